# Counts what other kernels and topics bring it.
# tests/golden has a snapshot of it, which fixes its id, its states, and `note` and `parcel`.
id: ledger
source: ledger.cu
scope: thread
max_input_bytes: 2304
max_output_bytes: 2304
queue_capacity: 256
types:
  counts: {notes: u64, ticks: u64, disorder: u64, bytes: u64, value: i64}
state:
  counts: counts
  next: {type: u32, shape: [9]} # for each key's notes, then for ticks
statuses: {1: it was told to fail}
sends:
  back: {to: relay.notes, fields: {first: u32, count: u32, trick: u32}, optional: true}
messages:
  - {name: totals, access: read, reply: {counts: counts}}
  - {name: note, inbox: true, access: keyed, request: {n: u32, trick: u32}}
  - {name: parcel, callers: false, request: {mark: u8, data: bytes, numbers: "f64[]"}}
  - {name: add, inbox: true, request: {by: i64, trick: u32}, reply: {value: i64}}
  - name: mirror
    inbox: true
    access: read
    scope: block
    batch: true
    request: {data: bytes}
    reply: {data: bytes, key: u64}
  - {name: tick, subscribe: relay.tick, request: {n: u32, text: string}}
  - {name: blob, subscribe: blobs, request: {data: bytes}}
  - {name: poke, request: {count: u32}, reply: {status: i32}}
