# One small state, so that hundreds of copies take little.
id: accumulator
source: accumulator.cu
scope: thread
grid: 1
state:
  sum: i64
messages:
  - {name: add, access: write, request: {by: i64}, reply: {value: i64}}
