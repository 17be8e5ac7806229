# A signed 64-bit counter for each key. A counter at zero takes no room.
id: counter
source: counter.cu
params:
  capacity: {type: int, min: 1, max: 1073741824, default: 1000000} # keys
  inbox: {type: bool, default: false} # other kernels may send to it
  durability: {type: word, choices: [disk, memory], default: disk}
durability: "${durability}"
scope: thread
compile: {max_registers: 64} # left to itself, the compiler takes 48 and spills
state:
  value: {type: i64, per_key: "${capacity}"}
messages:
  - name: add
    inbox: "${inbox}"
    access: keyed
    request:
      by: i64
    reply:
      value: i64
  - name: get
    inbox: "${inbox}"
    access: keyed
    read_only: true
    request: {}
    reply:
      value: i64
