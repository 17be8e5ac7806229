# Sends, forwards and publishes, mostly to ledger. It has no state.
id: relay
source: relay.cu
scope: thread
grid: 2
max_input_bytes: 4352
max_output_bytes: 4352
sends:
  note: {to: ledger.note, fields: {n: u32, trick: u32}}
  parcel: {to: ledger.parcel, fields: {mark: u8, data: bytes, numbers: "f64[]"}}
publishes:
  tick: {topic: relay.tick, fields: {n: u32, text: string}}
  noise: {topic: noise, fields: {data: bytes}}
messages:
  - name: notes
    inbox: true
    request: &run {first: {type: u32, default: 0}, count: u32, trick: {type: u32, default: 0}}
    reply: &outcome {sent: u32, status: i32}
  - {name: ticks, request: *run, reply: *outcome}
  - {name: wrap, scope: block, request: {data: bytes}, reply: *outcome}
  - {name: shout, scope: block, request: {data: bytes}}
  - name: add
    request: {by: i64, trick: {type: u32, default: 0}}
    forwards:
      sum: {to: ledger.add, fields: {by: i64, trick: u32}}
    reply: {value: i64}
  - name: bounce
    scope: warp
    inbox: true
    request: {hops: u32, data: bytes}
    forwards:
      again: bounce
      last: {to: ledger.mirror, fields: {data: bytes}}
    reply: {data: bytes, key: u64}
