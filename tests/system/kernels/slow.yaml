# Handlers that take longer than max_run_ms. Each message is `steps` steps of 20 ms.
id: slow
source: slow.cu
grid: 2
max_run_ms: 300
messages:
  - {name: batched, batch: true, request: {steps: u32}, reply: {together: u32}}
  - {name: reporting, request: {steps: u32, reported: u32}}
