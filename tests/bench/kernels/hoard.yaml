# 3 GB of state, none of it zeros, and a write that is over at once.
id: hoard
source: hoard.cu
on_launch: fill
max_run_ms: 60000
state:
  words: {type: u64, shape: [375000000]}
messages:
  - {name: bump, request: {by: u64}, reply: {}}
