# Sends requests back, in the shapes that tests/system/kernels/types.yaml does not have.
id: mirror
source: mirror.cu
params:
  element: {type: word, choices: [f32, i32], default: f32}
  scale: {type: int, default: 2}
scope: thread
types:
  note: {text: string, weight: {type: u8, default: 9}}
messages:
  - name: value
    request: {x: "${element}", scale: {type: u32, default: "${scale}"}}
    reply: {x: "${element}"}
  - name: rows
    request:
      rows: {type: "f32[][3]", default: [[1, 2, 3]]}
      small: {type: "u8[]", default: []}
      large: {type: "u64[]", default: [18446744073709551615]}
      grid: {type: "f16[2][2]", default: [[0, 0], [0, 0]]}
    reply: {rows: "f32[][3]", small: "u8[]", large: "u64[]", grid: "f16[2][2]"}
  - name: notes
    request: {notes: "note[2]"}
    reply: {notes: "note[2]"}
  - name: close
    handler: options
    access: keyed
    request: {key: u32, timeout: u32}
    reply: {key: u32, timeout: u32, actor: u64}
  - name: fail
    request: {status: i32}
    reply: {}
