# Echoes under each kind of access. Without batches, every block takes messages for itself.
id: probe
source: probe.cu
grid: 3
max_input_bytes: 1280 # with a header: payloads of 1,024
max_output_bytes: 1280
state:
  writes: {type: u64, shape: [1]}
  visits: {type: u64, per_key: 256}
messages:
  - {name: look, handler: one, access: read, request: {bytes: "u8[]", words: "u64[]"},
     reply: {count: u64, bytes: "u8[]"}}
  - {name: change, access: write, request: {bytes: "u8[]", words: "u64[]"},
     reply: {count: u64, bytes: "u8[]"}}
  - {name: visit, handler: one, access: keyed, request: {bytes: "u8[]", words: "u64[]"},
     reply: {count: u64, bytes: "u8[]"}}
