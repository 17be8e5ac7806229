id: rows
source: rows.cu
max_input_bytes: 1024
state:
  sum: f64
messages:
  - name: add
    split_adding: rows
    request:
      weights: u64[]
      spare: {type: "f32[]", default: []}
      pairs: {type: "f32[]", row_length: 2}
    reply:
      rows: u32
      sum: f64
