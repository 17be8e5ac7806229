id: lookup
source: lookup.cu
params:
  table: {type: path, default: lookup.cu} # any file will do
constants: "${table}"
workspace_bytes: 1048576
scope: grid
grid: 2
messages:
  - name: reverse # the first `count` bytes of the constants, backwards
    request: {count: u32}
    reply: {size: u64, data: bytes}
