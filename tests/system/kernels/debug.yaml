# Prints, and indexes wherever it is told to.
id: debug
source: debug.cu
compile: {preset: debug}
state:
  table: {type: i32, shape: [4]}
messages:
  - name: pick
    request: {x: "i32[]", index: u32, slot: u32}
    reply: {value: i32}
