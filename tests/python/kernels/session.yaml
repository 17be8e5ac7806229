# A total for each key, with the `reset` that starts and ends a sequence.
id: session
source: session.cu
scope: thread
state:
  total: {type: i64, per_key: 64}
statuses:
  1: it adds nothing negative
messages:
  - {name: add, access: keyed, request: {by: i64}, reply: {total: i64}}
  - {name: reset, access: keyed, request: {}, reply: {}}
