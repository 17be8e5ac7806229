# The built-in, with lanes small enough to have thousands.
extends: search
params: {write_bytes: 32768}
queue_capacity: 4
max_input_bytes: "${256 + 16 + 4 * dim}"
