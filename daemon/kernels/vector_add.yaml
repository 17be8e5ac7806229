# Adds two vectors of the same length.
id: vector_add
source: vector_add.cu
params:
  inbox: {type: bool, default: false} # other kernels may send to it
statuses:
  1: a and b differ in length
messages:
  - name: add
    inbox: "${inbox}"
    request:
      a: f32[]
      b: f32[]
    reply:
      sum: f32[]
