# Keeps two accounts for each caller, one by writes and one by keyed messages. See ../ledger.h.
id: books
source: books.cu
grid: 8
max_run_ms: 2000
state:
  accounts: {type: u64, shape: [65536]}
  repeats: u32
  own: {type: u64, per_key: 65536}
messages:
  - name: read
    handler: read_books
    access: read
    request: {account: u32, mask: u32, words: "u32[]"}
    reply: {balance: u64, repeats: u32, words: "u32[]"}
  - name: write
    handler: write_books
    request: {account: u32, number: u32}
    reply: {balance: u64}
  - {name: keyed, access: keyed, request: {account: u32, number: u32}, reply: {balance: u64}}
  - {name: fault_reading, access: read, request: {kind: u32, address: u64}, reply: {word: u32}}
  - {name: fault_writing, request: {kind: u32, address: u64}, reply: {word: u32}}
