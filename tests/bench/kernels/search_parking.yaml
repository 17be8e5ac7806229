# The built-in, leaving the GPU to other programs between sparse calls.
extends: search
mode: event_driven
idle_ms: 1
