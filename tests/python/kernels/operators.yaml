# Runs one of the library's operators on arrays that test_operators.py sends. That file writes
# cases.h, with a function for each case, and a manifest that extends this one.
source: operators.cu
block: 256
shared_memory_bytes: "${min(100352, processor_shared_bytes - 40960)}"
max_input_bytes: 16777216
max_output_bytes: 16777216
max_run_ms: 60000
state:
  memory: {type: u8, shape: [33554432], saved_rows: 0}
messages:
  - name: run
    scope: grid
    access: read
    request:
      number: u32
      count: u32
      offsets: u32[8] # of the operands in `memory`; the first is the result
      result_bytes: u32
      operands: bytes
    reply:
      result: bytes
