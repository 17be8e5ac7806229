# Not a manifest: the configuration of a daemon that starts empty.
kernels: []
