# Exact nearest neighbours among resident vectors. See docs/search.md.
id: search
source: search.cu
params:
  dim: {type: int, min: 1, max: 4096}
  capacity: {type: int, min: 1, max: 4000000000, default: 100000}
  element: {type: word, choices: [f16, f32], default: f16}
  metric: {type: word, choices: [ip, cosine, l2], default: ip}
  vectors: {type: path, default: null}
  ids: {type: path, default: null}
  tags: {type: path, default: null}
  write_bytes: {type: int, min: 32768, max: 8388608, default: 1048576}
  inbox: {type: bool, default: false} # other kernels may send query, get and count
  write_inbox: {type: bool, default: false} # and upsert and remove

scope: grid
block: 256
# A GPU of up to 72 multiprocessors may be a Turing, which gives a block only 64 KiB.
shared_memory_bytes: "${processors > 72 ? 73728 : 40960}"
max_input_bytes: "${256 + write_bytes}"
max_output_bytes: "${256 + 16 + max(128 * 12, dim * 4)}"
max_run_ms: 20000
on_launch: recover
compile:
  max_registers: 128

state:
  used: u64
  vectors: {type: "${element}", shape: ["${capacity}", "${dim}"], length: used, file: "${vectors}"}
  ids: {type: u64, shape: ["${capacity}"], length: used, file: "${ids}"}
  tags: {type: u64, shape: ["${capacity}"], length: used, file: "${tags}"}
  # The kernel's own: see search/index.h.
  norms: {type: f32, shape: ["${capacity}"]}
  table: {type: u32, shape: ["${2 * capacity + 1}"]}
  work:
    type: u8
    shape: ["${5 * write_bytes + 33792 * processors + 65536}"]
    saved_rows: "${5 * write_bytes + 65536}" # the journal, so that a snapshot suits any device

statuses:
  1: the index is full; remove rows, or load it with a larger capacity
  2: no row has that id
  3: "a count is wrong: k is 1 to 128, each id has one vector and one tag, and up to 64 tags are removed at once"
  4: a value is infinite, not a number, or too large for the index's element type

messages:
  - name: query
    inbox: "${inbox}"
    access: read
    batch: true
    request:
      vector: "f32[${dim}]"
      k: {type: u32, default: 10}
      tag: {type: u64, default: 18446744073709551615} # any
    reply:
      ids: u64[]
      scores: f32[]
  - name: upsert
    inbox: "${write_inbox}"
    request:
      ids: u64[]
      tags: {type: "u64[]", default: []}
      vectors: f32[]
    reply:
      added: u64
      count: u64
  - name: remove
    inbox: "${write_inbox}"
    handler: remove_rows
    request:
      ids: {type: "u64[]", default: []}
      tags: {type: "u64[]", default: []}
    reply:
      removed: u64
      count: u64
  - name: get
    inbox: "${inbox}"
    access: read
    request:
      id: u64
    reply:
      tag: u64
      vector: "f32[${dim}]"
  - name: count
    inbox: "${inbox}"
    access: read
    request:
      tag: {type: u64, default: 18446744073709551615} # any
    reply:
      count: u64
      capacity: u64
