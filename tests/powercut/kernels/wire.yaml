# Has no state, and lies between the tills: the payments of `left` go through it.
id: wire
source: wire.cu
scope: thread
grid: 4
queue_capacity: 256
sends:
  onward: {to: right.credit, fields: &row {caller: u32, number: u32}}
messages:
  - {name: credit, access: write, callers: false, request: *row}
