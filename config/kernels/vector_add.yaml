# Adds two vectors of the same length.
id: vector_add
source: vector_add.cu
statuses:
  1: a and b differ in length
messages:
  - name: add
    request:
      a: f32[]
      b: f32[]
    reply:
      sum: f32[]
