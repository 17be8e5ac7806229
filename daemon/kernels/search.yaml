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
  attributes: {type: words, max_items: 4, default: []}
  attribute_folder: {type: path, default: null}
  narrow_copy: {type: bool, default: true}
  durability: {type: word, choices: [disk, memory], default: disk}
  write_bytes: {type: int, min: 32768, max: 8388608, default: 1048576}
  inbox: {type: bool, default: false} # other kernels may send query, get and count
  write_inbox: {type: bool, default: false} # and upsert and remove

scope: grid
block: 256
# A small index takes few multiprocessors. Where one is too small for a block of this and one of a
# default kernel, which takes up to 35 KiB, a quarter of them are left to the others.
grid: "${min(processor_shared_bytes < 98304 ? processors * 3 / 4 : processors,
  1 + capacity * max(256, dim * (element == f16 ? 2 : 4)) / 32768)}"
shared_memory_bytes: "${!gpu_mib ? 229376 : processor_shared_bytes < 131072 ? 40960 : 81920}"
# For the queries of a pass, rounded, and then their lists of candidates.
workspace_bytes: "${131072 + 256 * (dim * (element == f16 ? 2 : 4) + 64) +
  min(2048 * (capacity + 512), max(12582912, min(134217728, capacity * dim / 16)))}"
max_input_bytes: "${256 + write_bytes}"
max_output_bytes: "${256 + 16 + max(min(capacity, 2048) * 12, dim * 4)}"
max_batch: "${processor_shared_bytes < 131072 ? 64 : 256}"
max_run_ms: 20000
durability: "${durability}"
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
    declared_writes: true
    row_range: # as for an upsert
      - "${element == f16 ? '0x1p' : '1e'}-${element == f16 ? 14 : 17}"
      - "${element == f16 ? '65504' : '1e17'}"
  ids: {type: u64, shape: ["${capacity}"], length: used, file: "${ids}", declared_writes: true}
  tags: {type: u64, shape: ["${capacity}"], length: used, file: "${tags}", declared_writes: true}
  "${attributes}":
    type: f64
    shape: ["${capacity}"]
    length: used
    file: "${attribute_folder}/${attributes[i]}.npy"
    row_range: [0, 9007199254740991]
  # The kernel's own: see search/index.h.
  norms: {type: f32, shape: ["${capacity}"], saved_rows: 0}
  table: {type: u32, shape: ["${2 * capacity + 1}"], saved_rows: 0}
  # Left out if it would add over 60% to f16 rows or 35% to f32, or fill the GPU past seven eighths.
  narrow:
    type: u8
    shape:
      - "${!narrow_copy || 5 * ((dim + 3) / 4 * 4 + 8) > dim * (element == f16 ? 6 : 7) ||
        gpu_mib && capacity * (dim * (element == f16 ? 3 : 5) + 40) > gpu_mib * 917504
        ? 1 : (capacity / 8 + 8) * 8 * ((dim + 3) / 4 * 4 + 8)}"
    saved_rows: 0
  summary: {type: u8, shape: ["${512 + 4 * dim}"], saved_rows: 0}
  work:
    type: u8
    shape: ["${5 * write_bytes + 65536 + write_bytes / (2 + dim) * 2 * len(attributes)}"]
    declared_writes: true

# search/index.h gives the reasons for the ranges.
statuses:
  1: "the index is full at ${capacity} rows; remove rows, or load it with a larger capacity"
  2: no row has that id
  3: k must be from 1 to 2,048
  4: a value is infinite or not a number
  5: "vectors must have ${dim} values for each id"
  6: tags must have one tag for each id, or be left out
  7: at most 64 tags can be removed at once
  8: remove takes ids or a filter such as tags, not both; ids alone remove those rows, and a filter every row that matches
  9: "a value is beyond ${element == f16 ? '65504' : '1e17'}, the limit of ${element} rows; scale the vectors down"
  10: "a row is not zero, but has no value of ${element == f16 ? 2 : 10}^-${element == f16 ? 14 : 17} or more, the least for ${element} rows; scale the vectors up"
  11: "a value of the query is beyond 1e${element == f16 && metric == ip ? 30 : 17}, where scores could overflow; scale it down"
  12: "the query is not zero, but has no value of 1e-${element == f16 ? 30 : 17} or more, so scores could underflow; scale it up"
  13: an attribute must have one number for each id, or be left out
  14: an attribute must be a number between -2^53 and 2^53, beyond which whole numbers merge; use a coarser unit
  15: a filter's bound is not a number, or a value of its set is not between -2^53 and 2^53

messages:
  - name: query
    inbox: "${inbox}"
    access: read
    batch: true
    request:
      vector: "f32[${dim}]"
      k: {type: u32, default: 10}
      tag: {type: u64, default: 18446744073709551615} # any
      <<: &filter # only with attributes; search/filter.h relies on this order
        "${len(attributes) ? 'tags' : ''}":
          {type: "tensor<u64>[?<=64]", default: [18446744073709551615]} # any
        "${len(attributes) ? 'tag_min' : ''}": {type: u64, default: 0}
        "${len(attributes) ? 'tag_max' : ''}": {type: u64, default: 18446744073709551615}
        "${attributes}_min": {type: f64, default: -1e308}
        "${attributes}_max": {type: f64, default: 1e308}
        "${attributes}": {type: "tensor<f64>[?<=64]", default: [1e308]} # any
    reply:
      ids: u64[]
      scores: f32[]
  - name: upsert
    inbox: "${write_inbox}"
    split_adding: added
    request:
      ids: u64[]
      tags: {type: "u64[]", default: []}
      vectors: {type: "f32[]", row_length: "${dim}"}
      "${attributes}": {type: "f64[]", default: []}
    reply:
      added: u64
      count: u64
  - name: remove
    inbox: "${write_inbox}"
    handler: remove_rows
    request:
      ids: {type: "u64[]", default: []}
      "${len(attributes) ? '' : 'tags'}": {type: "u64[]", default: []}
      <<: *filter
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
      "${attributes}": f64
      vector: "f32[${dim}]"
  - name: count
    inbox: "${inbox}"
    access: read
    request:
      tag: {type: u64, default: 18446744073709551615} # any
      <<: *filter
    reply:
      count: u64
      capacity: u64
