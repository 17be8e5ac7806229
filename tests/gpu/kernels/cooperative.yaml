# Meets through cooperative groups' own grid barrier, so it needs a GPU.
id: cooperative
source: cooperative.cu
scope: grid
grid: 6
compile: {cooperative_groups: true}
messages:
  - {name: count, request: {}, reply: {arrived: u32, saw_all: u32}}
