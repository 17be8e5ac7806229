# Coins that go from account to account until the bank closes.
id: bank
source: bank.cu
scope: thread
grid: 4
types:
  counters: {hops: u64, stayed: u64, closed: bool}
state:
  balance: {type: i64, shape: [64]}
  counters: counters
sends:
  pay: pay
messages:
  - {name: mint, access: keyed, request: {coins: u32}}
  - {name: pay, access: keyed, request: {luck: u32, block: u32}}
  - {name: close, handler: close_bank}
  - {name: audit, access: read, reply: {total: i64, counters: counters}}
