# Two growable arrays of one length, a hook that state can spoil, and state that no file can hold.
# tests/golden has a snapshot of it, which fixes its id and the names of its states.
id: shelf
source: shelf.cu
on_launch: on_launch
params:
  capacity: {type: int, min: 1, default: 40000000}
  points: {type: path, default: null}
  ids: {type: path, default: null}
types:
  place: {x: f32, y: f32}
state:
  used: u64
  points: {type: f32, shape: ["${capacity}", 2], length: used, file: "${points}"}
  ids: {type: u64, shape: ["${capacity}"], length: used, file: "${ids}"}
  news: u64
  trap: u64
  origin: place
  session: {type: u64, per_key: 8}
messages:
  - {name: look, access: read, request: {row: u64}, reply: {used: u64, id: u64, x: f32, y: f32}}
  - {name: stamp, request: {row: u64, value: u32}, reply: {}}
  - {name: visit, access: keyed, request: {}, reply: {}}
