# The built-in, which fills itself with the rows of python/search_rows.py. That takes milliseconds,
# where files of many gigabytes would take most of the benchmark's time.
extends: search
source: search_filled.cu
params:
  seed: {type: int, min: 0, default: 0}
  durability: memory
on_launch: fill
