# Accounts that pay each other by messages. The key is the account's number. See docs/domains.md.
id: accounts
source: accounts.cu
domain: actor_model
params:
  accounts: {type: int, default: 65536, min: 1, max: 100000000}
types:
  account: {deposited: u64, received: u64, sent: u64, heir: u32}
state:
  # Not per_key: a full table would refuse a credit after its sender had been debited.
  book: {type: account, shape: "${accounts}"}
statuses:
  1: there is no such account
  2: the balance is too low
sends:
  credit: credit
messages:
  - name: deposit
    request: {amount: {type: u32, default: 0}}
    reply: {balance: u64}
  - name: transfer
    request: {to: u32, amount: u32}
    reply: {balance: u64}
  - name: credit
    callers: false # or they could make money
    request: {amount: u32}
  - name: redirect # later credits go on to that account; naming this one ends that
    request: {to: u32}
  - name: audit
    access: read
    scope: block
    reply: {deposited: u64, balances: u64, in_flight: i64}
