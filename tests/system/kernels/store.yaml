# A matrix to read and write by rows, and a small table of sessions.
id: store
source: store.cu
state:
  weights: {type: f32, shape: [3, 4]}
  session: {type: u64, shape: [3], per_key: 8}
messages:
  - {name: row, access: read, request: {index: u32}, reply: {values: "f32[4]"}}
  - {name: fill, request: {index: u32, value: f32}, reply: {}}
  - {name: visit, access: keyed, request: {leave: bool}, reply: {visits: u64, owner: u64}}
