# Each kind of state that a commit must find changes in, and writes that can crash halfway.
id: vault
source: vault.cu
grid: 2
max_run_ms: 20000
state:
  used: u64
  rows: {type: u64, shape: [40000, 80], length: used, declared_writes: true}
  odd: {type: u8, shape: [5001]}
  sheet: {type: u8, shape: [3, 1100], saved_rows: 2}
  box: {type: u8, shape: [3], per_key: 16}
messages:
  - {name: store, request: {first: u32, count: u32, used: u32, value: u32, crash: u32}}
  - {name: digest, access: read, reply: {digest: u64}}
  - {name: keep, access: keyed, request: {value: u32, crash: u32}, reply: {old: u32}}
  - {name: peek, access: keyed, read_only: true, reply: {value: u32}}
