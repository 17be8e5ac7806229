# Sits in front of a store for some visits: it forwards their writes, and sends to its inbox.
id: forwarder
source: forwarder.cu
params:
  store: {type: word, default: store0}
grid: 2
max_run_ms: 2000
sends:
  to_store: {to: "${store}.receive", fields: &write {account: u32, number: u32}}
messages:
  - {name: send_one, access: keyed, request: *write, reply: {sent: u64}}
  - name: write
    handler: pass_write
    access: write
    request: *write
    forwards: {written: {to: "${store}.write", fields: *write}}
    reply: {balance: u64}
  - name: keyed
    access: keyed
    request: *write
    forwards: {own: {to: "${store}.keyed", fields: *write}}
    reply: {balance: u64}
