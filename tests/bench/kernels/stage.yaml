# Stage n of a chain, which forwards to stage n - 1.
id: stage
source: stage.cu
scope: thread
params: {stage: 2}
messages:
  - name: pass
    inbox: true
    request: {trail: u64, data: "u64[7]"}
    forwards:
      next: {to: "stage${stage - 1}.pass", fields: {trail: u64, data: "u64[7]"}}
    reply: {trail: u64, data: "u64[7]"}
