id: scale
source: scale.cu
messages:
  - name: scale
    request:
      a: f32
      x: f32[]
    reply:
      y: f32[]
