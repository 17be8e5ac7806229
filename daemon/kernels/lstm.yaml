# A stacked LSTM in f32, with a session for each key. docs/neural.md describes it.
#   ringctl load lstm --set input=96 --set hidden=96 --set layers=2 --set weights=folder
id: lstm
source: lstm.cu
params:
  input: {type: int, min: 1, max: 65536}
  hidden: {type: int, min: 1, max: 16384}
  layers: {type: int, min: 1, max: 7, default: 1}
  sessions: {type: int, min: 1, default: 4096}
  idle_ms: {type: int, min: 0, default: 0} # a session unused for this long is dropped; 0: never
  weights: {type: path, default: null} # a folder of weight_ih_l0.npy, ..., as PyTorch names them
  blocks: {type: int, min: 0, default: 0} # 0: one for two units, up to 80
  scratch: {type: int, min: 4096, default: 32768} # bytes of shared memory for each block
  inbox: {type: bool, default: false} # other kernels may send to it
  durability: {type: word, choices: [disk, memory], default: disk}
durability: "${durability}"
# Where a multiprocessor is too small for a block of this and one of a default kernel, which takes
# up to 35 KiB, a quarter of them are left to the others.
grid: "${blocks > 0 ? blocks : min(processor_shared_bytes < 98304 ? processors * 3 / 4 : processors,
  80, (hidden + 1) / 2)}"
shared_memory_bytes: "${max(scratch, 8320)}" # the least that a batch needs
max_input_bytes: "${256 + 4 * input}"
max_output_bytes: "${256 + 4 * hidden}"
max_run_ms: 10000 # a full batch through a large network, on the CPU engine
compile: {max_registers: 64}
on_launch: launch
state: # no handler writes the weights, so commits need not look through them
  weight_ih_l:
    count: "${layers}"
    type: f32
    shape: ["${4 * hidden}", "${i == 0 ? input : hidden}"]
    file: "${weights}/weight_ih_l${i}.npy"
    required: true
    declared_writes: true
    whole_folder: true
  weight_hh_l:
    count: "${layers}"
    type: f32
    shape: ["${4 * hidden}", "${hidden}"]
    file: "${weights}/weight_hh_l${i}.npy"
    required: true
    declared_writes: true
  bias_ih_l:
    count: "${layers}"
    type: f32
    shape: ["${4 * hidden}"]
    file: "${weights}/bias_ih_l${i}.npy"
    required: true
    declared_writes: true
  bias_hh_l:
    count: "${layers}"
    type: f32
    shape: ["${4 * hidden}"]
    file: "${weights}/bias_hh_l${i}.npy"
    required: true
    declared_writes: true
  session: # each layer's h, then its c
    type: f32
    shape: ["${layers}", 2, "${hidden}"]
    per_key: "${sessions}"
    idle_ms: "${idle_ms}"
  # Working memory for the layers' values: see ops/exchange.h.
  work: {type: u64, shape: ["${33 * 3}", "${layers * hidden}"], saved_rows: 0}
messages:
  - name: step
    inbox: "${inbox}"
    scope: grid
    access: keyed
    batch: true
    request:
      x: "f32[${input}]"
    reply:
      h: "f32[${hidden}]"
  - name: reset
    inbox: "${inbox}"
    scope: grid # as step is, so that keys need no locks
    access: keyed
    request: {}
    reply: {}
