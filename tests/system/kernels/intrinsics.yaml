# Checks CUDA's intrinsics against values that hold on both engines.
id: intrinsics
source: intrinsics.cu
scope: thread
state:
  words: {type: i32, shape: [1]}
  sums: {type: f32, shape: [1]}
messages:
  - {name: check, request: {one: i32}, reply: {failed_line: u32}}
