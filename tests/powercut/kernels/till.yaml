# Takes numbered writes of every kind, so that its state shows which have run. See ../sequences.py.
id: till
source: till.cu
params:
  peer: {type: word, default: peer}
  payee: {type: word, default: peer} # the peer, or a kernel that passes credits on to it
  room: {type: int, default: 200000}
  durability: {type: word, choices: [disk, memory], default: disk}
durability: "${durability}"
grid: 4
block: 64
queue_capacity: 256
types:
  row: {caller: u32, number: u32}
state:
  last: {type: u32, shape: [16]} # the last number of each caller
  faults: u32 # writes that came twice, or after a gap
  areas: {type: u32, shape: [16, 4096]}
  used: u64
  rows: {type: row, shape: ["${room}"], length: used}
  keys: {type: u32, shape: [300], per_key: 64}
  note: {type: u32, shape: [1000]}
sends:
  credit: {to: "${payee}.credit", fields: row, optional: true}
messages:
  - {name: stamp, inbox: true, request: &row {caller: u32, number: u32}}
  - {name: bump, access: keyed, request: *row}
  - {name: pay, request: *row}
  - {name: credit, handler: count_credit, callers: false, request: *row}
  - {name: hear, subscribe: "for.${peer}", request: *row}
  - name: relay
    access: read
    request: *row
    forwards: {onward: {to: "${peer}.stamp", fields: row, optional: true}}
  - {name: crash, request: {address: u64}}
