# A network of dense layers in f32, spread over the GPU. docs/neural.md describes it.
#   ringctl load mlp --set layers=256,1024,1024,16 --set weights=folder
id: mlp
source: mlp.cu
params:
  layers: {type: ints, min: 1, max: 1048576} # the input's width, then each layer's
  activations: {type: words, choices: [none, relu, gelu, tanh, sigmoid, silu], default: [relu]}
  output: {type: word, choices: [none, relu, gelu, tanh, sigmoid, silu, softmax], default: none}
  weights: {type: path, default: null} # a folder of weight0.npy, bias0.npy, ...
  reproducible: {type: bool, default: false}
  blocks: {type: int, min: 0, default: 0} # 0: one for eight units of the widest layer
  scratch: # bytes of shared memory for each block
    type: int
    min: 4096
    default: "${max(layers) >= 2048 && processor_shared_bytes > 200000 ? 100352 : 43008}"
  inbox: {type: bool, default: false} # other kernels may send to it
# Where a multiprocessor is too small for a block of this and one of a default kernel, which takes
# up to 35 KiB, a quarter of them are left to the others.
grid: "${blocks > 0 ? blocks : min(processor_shared_bytes < 98304 ? processors * 3 / 4 : processors,
  (max(layers) + 7) / 8)}"
shared_memory_bytes: "${max(scratch, 8320)}" # the least that a batch needs
max_input_bytes: "${256 + 4 * layers[0]}"
max_output_bytes: "${256 + 4 * layers[len(layers) - 1]}"
max_batch: "${processor_shared_bytes < 98304 ? 64 : reproducible ? 64 : 128}"
workspace_bytes: "${128 * 4 * (sum(layers) + 3 * len(layers))}" # a batch's hidden values
max_run_ms: 10000 # a full batch through a large network, on the CPU engine
compile: {max_registers: "${scratch > 65536 ? 128 : inbox ? 72 : 64}"}
on_launch: launch
state:
  weight:
    count: "${len(layers) - 1}"
    type: f32
    shape: ["${layers[i + 1]}", "${layers[i]}"]
    file: "${weights}/weight${i}.npy"
    required: true
    whole_folder: true
  bias:
    count: "${len(layers) - 1}"
    type: f32
    shape: ["${layers[i + 1]}"]
    file: "${weights}/bias${i}.npy"
    required: true
  # The hidden values of a few requests: see ops/exchange.h.
  exchange:
    type: u64
    shape: [33, "${max(1, sum(layers) - layers[0] - layers[len(layers) - 1])}"]
messages:
  - name: predict
    inbox: "${inbox}"
    scope: grid
    access: read
    batch: true
    request:
      x: "f32[${layers[0]}]"
    reply:
      y: "f32[${layers[len(layers) - 1]}]"
