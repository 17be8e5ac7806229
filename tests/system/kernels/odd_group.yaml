# The survey on blocks whose last warp is short, which rules out warp scope.
id: odd_group
source: group.cu
include: [findings.yml]
shared_memory_bytes: 8192
grid: [3, 2, 2]
block: [7, 5, 3]
messages:
  - name: on_thread
    handler: survey
    scope: thread
    request: {x: "i32[]"}
    reply: {found: findings, copy: "i32[]", reversed: "i32[]"}
  - name: on_block
    handler: survey
    scope: block
    request: {x: "i32[]"}
    reply: {found: findings, copy: "i32[]", reversed: "i32[]"}
  - name: on_grid
    handler: survey
    scope: grid
    request: {x: "i32[]"}
    reply: {found: findings, copy: "i32[]", reversed: "i32[]"}
