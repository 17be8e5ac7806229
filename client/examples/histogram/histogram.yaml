# Counts how many of an 8-bit image's pixels have each value.
id: histogram
source: histogram.cu
messages:
  - name: histogram
    request:
      pixels: bytes
    reply:
      counts: u32[256]
