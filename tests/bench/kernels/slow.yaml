# Holds a block for 100 microseconds. With two blocks, a few queues are enough to saturate it.
id: slow
source: slow.cu
params: {us: 100}
grid: [2]
messages:
  - name: linger
    request:
      word: u32
    reply:
      word: u32
