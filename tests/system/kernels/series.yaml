# Short block-scope reads that use the block's scratch, with replies of any length.
id: series
source: series.cu
grid: 2
shared_memory_bytes: 16
max_run_ms: 300
messages:
  - name: fill
    request: {value: u32, count: u32, hold_us: u32}
    reply: {words: "u32[]"}
