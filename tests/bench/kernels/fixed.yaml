# The cheapest way to move 64 bytes: no span, and one thread for each message.
id: fixed
source: fixed.cu
scope: thread
messages:
  - name: copy
    request:
      data: u64[8]
    reply:
      data: u64[8]
