# The built-in counter, for the rows of durable writes.
extends: counter
id: counter_memory
params: {durability: memory}
