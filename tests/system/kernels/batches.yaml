# Handlers that take all the waiting messages of their type.
id: batches
source: batches.cu
grid: 3
state:
  total: {type: i32, per_key: 16}
messages:
  - name: on_block
    handler: count_up
    batch: true
    access: read
    request: {n: i32}
    reply: {together: u32, numbers: "i32[]"}
  - name: on_grid
    handler: count_up
    batch: true
    access: read
    scope: grid
    request: {n: i32}
    reply: {together: u32, numbers: "i32[]"}
  - name: add
    batch: true
    access: keyed
    request: {n: i32}
    reply: {key: u64, total: i32}
  - name: add_one
    batch: true
    access: read
    scope: grid
    request: {numbers: "u32[]"}
    reply: {together: u32, numbers: "u32[]"}
