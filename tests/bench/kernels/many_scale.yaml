# A user's own kernel, of any scope: multiplies a vector by the factors that it was loaded with.
id: scale
source: scale.cu
params:
  width: {type: int, min: 1}
  group: {type: word, choices: [thread, warp, block, grid]}
  weights: {type: path}
scope: "${group}"
queue_capacity: 4
max_input_bytes: "${256 + 4 * width}"
max_output_bytes: "${256 + 4 * width}"
state:
  factors: {type: f32, shape: ["${width}"], file: "${weights}/factors.npy"}
messages:
  - name: apply
    access: read
    request: {x: "f32[${width}]"}
    reply: {y: "f32[${width}]"}
