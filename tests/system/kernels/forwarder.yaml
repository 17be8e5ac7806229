# Only reads and forwards, so a lone message takes the dispatch loop's shortest way.
id: forwarder
source: forwarder.cu
scope: thread
grid: 1
max_run_ms: 15000
messages:
  - name: add_or_wait
    request: {waits_ms: u32}
    forwards:
      sum: {to: ledger.add, fields: {by: i64, trick: u32}}
    reply: {value: i64}
