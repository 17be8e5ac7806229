# Publishes bursts of small events. They are writes, so that one burst ends before the next begins.
id: ticker
source: ticker.cu
publishes:
  tick: {topic: bench.tick, fields: {n: u64, mark: u64}}
messages:
  - {name: burst, access: write, request: {first: u64, count: u64, salt: u64}}
