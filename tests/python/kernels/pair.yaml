# An identity model, as tests/bench/python/triton_server.py has under the same name.
id: pair
source: pair.cu
scope: thread
messages:
  - name: pair
    request: {x: "f32[][2]", n: i8}
    reply: {x: "f32[][2]", n: i8}
