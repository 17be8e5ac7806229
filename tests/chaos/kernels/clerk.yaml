# Stands before `books` for some callers: it forwards their writes, and sends letters for them.
id: clerk
source: clerk.cu
grid: 2
max_run_ms: 2000
sends:
  letter: {to: books.letter, fields: &write {account: u32, number: u32}}
messages:
  - {name: post, access: keyed, request: *write, reply: {sent: u64}}
  - name: write
    handler: pass_write
    access: write
    request: *write
    forwards: {written: {to: books.write, fields: *write}}
    reply: {balance: u64}
  - name: keyed
    access: keyed
    request: *write
    forwards: {own: {to: books.keyed, fields: *write}}
    reply: {balance: u64}
