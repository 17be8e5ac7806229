# The built-in as it comes, which never leaves the GPU.
extends: search
