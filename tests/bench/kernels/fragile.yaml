# Faults when asked to, with 4 GiB of state for the next engine to take over; less on the CPU.
id: fragile
source: fragile.cu
state:
  ballast: {type: u64, shape: ["${processors > 4 ? 536870912 : 8388608}"]}
messages:
  - name: touch
    access: read
    request: &touch
      address: u64
      stray: u32 # nonzero: touch that address
    reply:
      word: u32
  - {name: scrawl, request: *touch} # changes the state, and then touches that address
