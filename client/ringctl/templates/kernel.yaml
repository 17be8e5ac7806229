# Load it:  ringctl load @NAME@.yaml
# Call it:  ringctl call @NAME@ '{"x": [1, 2, 3]}'
id: "@NAME@"
source: @NAME@.cu
messages:
  - name: run
    request:
      x: f32[]
    reply:
      y: f32[]
