# The same with batches and grid scope, for which one block at a time takes the messages.
extends: probe.yaml
messages:
  - {name: look, handler: many, batch: true, access: read, scope: grid,
     request: {bytes: "u8[]", words: "u64[]"}, reply: {count: u64, bytes: "u8[]"}}
  - {name: change, access: write,
     request: {bytes: "u8[]", words: "u64[]"}, reply: {count: u64, bytes: "u8[]"}}
  - {name: visit, handler: many, batch: true, access: keyed,
     request: {bytes: "u8[]", words: "u64[]"}, reply: {count: u64, bytes: "u8[]"}}
