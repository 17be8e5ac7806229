# Has no state and one message, so a lone call takes the dispatch loop's fast path.
id: forwarder
source: forwarder.cu
scope: thread
grid: 1
max_run_ms: 15000
publishes:
  started: {topic: forwarder.started, fields: {waits_ms: u32}}
messages:
  - name: add_or_wait
    request: {waits_ms: u32}
    forwards:
      sum: {to: ledger.add, fields: {by: i64, trick: u32}}
    reply: {value: i64}
