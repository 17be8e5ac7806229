# Crashes in a function that its handlers call.
id: crashing
source: crashing.cu
compile: {preset: debug}
messages:
  - {name: poke, access: read, request: {address: u64}, reply: {word: u32}}
  - {name: recurse, access: read, request: {depth: u32}, reply: {word: u32}}
