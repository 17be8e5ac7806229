# The same survey of some numbers in every scope, by every means that kernel.h has.
id: group
source: group.cu
include: [findings.yml]
shared_memory_bytes: 8192
messages:
  - name: on_thread
    handler: survey
    scope: thread
    request: {x: "i32[]"}
    reply: {found: findings, copy: "i32[]", reversed: "i32[]"}
  - name: on_warp
    handler: survey
    scope: warp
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
