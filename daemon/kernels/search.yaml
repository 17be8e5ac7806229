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
# Where a multiprocessor is too small for a block of this and one of a default kernel, which takes
# up to 35 KiB, a quarter of them are left to the others.
grid: "${processor_shared_bytes < 98304 ? processors * 3 / 4 : processors}"
shared_memory_bytes: "${processor_shared_bytes < 131072 ? 40960 : 73728}"
max_input_bytes: "${256 + write_bytes}"
max_output_bytes: "${256 + 16 + max(128 * 12, dim * 4)}"
max_run_ms: 20000
on_launch: recover
compile:
  max_registers: 128

state:
  used: u64
  vectors:
    type: "${element}"
    shape: ["${capacity}", "${dim}"]
    length: used
    file: "${vectors}"
    row_range: # as for an upsert
      - "${element == f16 ? '0x1p' : '1e'}-${element == f16 ? 14 : 17}"
      - "${element == f16 ? '65504' : '1e17'}"
  ids: {type: u64, shape: ["${capacity}"], length: used, file: "${ids}"}
  tags: {type: u64, shape: ["${capacity}"], length: used, file: "${tags}"}
  # The kernel's own: see search/index.h.
  norms: {type: f32, shape: ["${capacity}"]}
  table: {type: u32, shape: ["${2 * capacity + 1}"]}
  work:
    type: u8
    shape: ["${5 * write_bytes + 33792 * processors + 65536}"]
    saved_rows: "${5 * write_bytes + 65536}" # the journal, so that a snapshot suits any device

# search/index.h gives the reasons for the ranges.
statuses:
  1: "the index is full at ${capacity} rows; remove rows, or load it with a larger capacity"
  2: no row has that id
  3: k must be from 1 to 128
  4: a value is infinite or not a number
  5: "vectors must have ${dim} values for each id"
  6: tags must have one tag for each id, or be left out
  7: at most 64 tags can be removed at once
  8: remove takes ids or tags, not both; ids alone remove those rows, and tags alone every row that has one
  9: "a value is beyond ${element == f16 ? '65504' : '1e17'}, the limit of ${element} rows; scale the vectors down"
  10: "a row is not zero, but has no value of ${element == f16 ? 2 : 10}^-${element == f16 ? 14 : 17} or more, the least for ${element} rows; scale the vectors up"
  11: "a value of the query is beyond 1e${element == f16 && metric == ip ? 30 : 17}, where scores could overflow; scale it down"
  12: "the query is not zero, but has no value of 1e-${element == f16 ? 30 : 17} or more, so scores could underflow; scale it up"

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
      vectors: {type: "f32[]", row_length: "${dim}"}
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
