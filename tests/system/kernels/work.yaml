# Takes as long as it is told to, and reports what ran before it and beside it. See harness/work.h.
id: work
source: work.cu
grid: 4
durability: memory # its writes wait for each other, and so cannot wait for a commit
max_run_ms: 15000
on_launch: count_launch
types:
  job: {hold_us: u32, until: u32, open: u32, status: i32}
  seen: {ticket: u32, beside: "u32[3]", writes: u32, visits: u32, launches: u32}
  counters: {started: u32, running: "u32[3]", writes: u32, opened: u32, launches: u32}
state:
  counters: {type: counters, shape: [1]}
  visits: {type: u32, per_key: 64}
messages:
  - {name: look, access: read, request: {job: job}, reply: {seen: seen}}
  - {name: change, access: write, request: {job: job}, reply: {seen: seen}}
  - {name: visit, access: keyed, request: {job: job}, reply: {seen: seen}}
  - {name: poke, access: read, request: {address: u64}, reply: {word: u32}}
  - {name: stray, access: read, request: {address: u64}, reply: {}}
