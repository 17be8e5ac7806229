# The last stage of a chain, and by itself a chain of one.
id: stage1
source: stage.cu
scope: thread
params: {stage: 1}
messages:
  - name: pass
    inbox: true
    request: {trail: u64, data: "u64[7]"}
    reply: {trail: u64, data: "u64[7]"}
