# An mlp whose output goes straight on to a search kernel: the caller gets the neighbours of its
# input's embedding. docs/messaging.md describes it.
#   ringctl load search --set dim=16 --set inbox=true
#   ringctl load embed --set layers=256,1024,16 --set weights=folder
extends: mlp
id: embed
source: embed.cu
params:
  index: {type: word, default: search} # the id of the search kernel
max_input_bytes: "${256 + 4 * layers[0] + 16}"
max_output_bytes: "${256 + 16 + max(2048 * 12, 4 * layers[len(layers) - 1])}" # as that kernel's
compile: {max_registers: "${scratch > 65536 ? 128 : 72}"}
statuses: # the index's, which answers the caller
  3: k must be from 1 to 2,048
  4: a value of the embedding is infinite or not a number
  11: a value of the embedding is so large that scores could overflow
  12: the embedding is so small that scores could underflow
messages:
  - name: query
    scope: grid
    access: read
    batch: true
    inbox: "${inbox}"
    request:
      x: "f32[${layers[0]}]"
      k: {type: u32, default: 10}
      tag: {type: u64, default: 18446744073709551615} # any
    forwards:
      nearest:
        to: "${index}.query"
        fields:
          vector: "f32[${layers[len(layers) - 1]}]"
          k: u32
          tag: u64
    reply:
      ids: u64[]
      scores: f32[]
