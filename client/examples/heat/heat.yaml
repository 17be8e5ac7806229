# Heat spreading over a plate with insulated edges. See docs/domains.md.
id: heat
source: heat.cu
domain: spatial_simulation
params:
  width: {type: int, default: 512, min: 1}
  height: {type: int, default: 512, min: 1}
  tile: {type: int, default: 16, min: 4, max: 32}
  halo: {type: int, default: 4, min: 1, max: 6} # steps for each trip to device memory
  start: {type: path, default: null} # a .npy file of height x width
  topic: {type: word, default: heat}
threads: ["${width}", "${height}"]
block: ["${tile}", "${tile}"]
state:
  plate: {type: f32, shape: ["${height}", "${width}"], file: "${start}"}
  spare: {type: f32, shape: ["${height}", "${width}"], saved_rows: 0}
  steps_taken: u64
statuses:
  1: rate must be from 0 to 0.25, beyond which the steps are unstable
  2: one message takes at most 10000 steps
publishes:
  frame:
    topic: "${topic}.frame"
    fields: {step: u64, width: u32, height: u32, cells: "f32[]"}
messages:
  - name: step
    request:
      steps: {type: u32, default: 1}
      rate: {type: f32, default: 0.2} # diffusivity x time step / spacing^2
      publish: {type: bool, default: true}
    reply:
      step: u64
      published: bool
