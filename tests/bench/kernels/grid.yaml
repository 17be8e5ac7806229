# Gathers the whole GPU for each message, and then does nothing but hand a word back.
id: grid
source: grid.cu
scope: grid
messages:
  - name: gather
    request:
      word: u32
    reply:
      word: u32
