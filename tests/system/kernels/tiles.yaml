# Visits an extent that its tiles do not divide, in both ways that kernel.h has.
id: tiles
source: tiles.cu
threads: [37, 21, 11]
messages:
  - {name: by_points, request: {}, reply: {marks: "u32[]"}}
  - {name: by_tiles, request: {}, reply: {marks: "u32[]"}}
