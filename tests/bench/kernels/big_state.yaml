# 3 GB of state, a way to leave none of it zeros, and a write that is over at once.
id: big_state
source: big_state.cu
max_run_ms: 60000
params:
  length: 375000000
  durability: {type: word, choices: [disk, memory], default: memory}
durability: "${durability}"
state:
  words: {type: u64, shape: ["${length}"], declared_writes: true}
messages:
  - {name: bump, request: {by: u64}, reply: {}}
  - {name: fill, scope: grid, request: {by: u64}, reply: {}}
