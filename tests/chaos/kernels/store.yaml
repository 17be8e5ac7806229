# Keeps accounts for each caller: by writes, keyed messages and inbox messages. See ../ledger.h.
id: store
source: store.cu
grid: 8
max_run_ms: 2000
state:
  accounts: {type: u64, shape: [65536]}
  repeats: u32
  stall: u32
  own: {type: u64, shape: [2], per_key: 65536}
messages:
  - name: read
    handler: read_store
    access: read
    request: {account: u32, mask: u32, words: "u32[]"}
    reply: {balance: u64, repeats: u32, words: "u32[]"}
  - name: write
    handler: write_store
    inbox: true
    request: {account: u32, number: u32}
    reply: {balance: u64}
  - name: keyed
    access: keyed
    inbox: true
    request: {account: u32, number: u32}
    reply: {balance: u64}
  - {name: fault_reading, access: read, request: {kind: u32, address: u64}, reply: {word: u32}}
  - {name: fault_writing, request: {kind: u32, address: u64}, reply: {word: u32}}
  - name: receive
    access: keyed
    inbox: true
    request: {account: u32, number: u32}
    reply: {balance: u64}
  - {name: stall, handler: stall_next}
