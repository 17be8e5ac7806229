# Uses CUDA's own warp primitives, so it needs a GPU.
id: raw
source: raw.cu
scope: warp
messages:
  - {name: vote, request: {every: u32}, reply: {ballot: u32, ayes: u32}}
