# What group.cu finds. Not a manifest: two of them share these types.
types:
  reductions: {sum: i64, halves: f64, least: i32, most: i32, parity: i32, any: bool, all: bool}
  atomics:
    sum: i64
    halves: f64
    least: i32
    most: i32
    some_bits: u32
    no_bits: u32
    count: f32
    swapped: u32
    winners: u32
    exchanged: u64
    token: u64
  findings:
    size: u32
    blocks: u32
    ranks: u64
    broadcast: u32
    agreed: u32
    sum_of_warps: i64
    sum_of_blocks: i64
    last_block: u32
    scratch_bytes: u32
    scratch_errors: u32
    reduced: reductions
    atomic: atomics
