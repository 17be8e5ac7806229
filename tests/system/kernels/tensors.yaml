id: tensors
source: tensors.cu
grid: 2
messages:
  - name: spread # y[i][j][k] = x[i][j] + offset[i] + k
    scope: grid
    batch: true
    request:
      x: tensor<f32>[batch, 1<=length<=4096]
      offset.0: {type: "tensor<i64>[batch]", member: offset}
    reply:
      y: tensor<f32>[batch, length, 16]
      batch size: {type: "tensor<u32>[]", member: together}
  - name: mirror
    request:
      flags: tensor<bool>[?<=4, 2]
      half: {type: "tensor<f16>[]", default: 1.5}
      table: {type: "tensor<i8>[2, ?<=3]", default: [[1], [2]]}
    reply:
      flags: tensor<bool>[?<=4, 2]
      half: tensor<f16>[]
      table: tensor<i8>[2, ?<=3]
  - name: name
    handler: name_pets
    request: {numbers: "tensor<i64>[n<=8]"}
    reply: {pets: {type: "tensor<i64>[n<=8]", labels: [cat, "007", émeu]}}
  - name: overreach # asks for `rows`, whatever `batch` is
    request: {rows: u32, x: "tensor<u8>[batch]"}
    reply: {y: "tensor<f32>[batch, 64]"}
