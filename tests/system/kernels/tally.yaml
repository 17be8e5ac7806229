# Keeps its sum in a variable of its source, and not in a state.
id: tally
source: tally.cu
scope: thread
grid: 1
messages:
  - {name: add, access: write, request: {by: i64}, reply: {value: i64}}
