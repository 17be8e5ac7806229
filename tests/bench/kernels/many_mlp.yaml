# The built-in, with lanes small enough to have thousands.
extends: mlp
queue_capacity: 4
