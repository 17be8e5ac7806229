# Leaves the GPU between calls, so that each call pays for a launch.
id: parking
source: fixed.cu
mode: event_driven
idle_ms: 50
messages:
  - name: copy
    request:
      data: u64[8]
    reply:
      data: u64[8]
