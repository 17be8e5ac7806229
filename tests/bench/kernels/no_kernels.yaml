# Not a manifest: the configuration of a daemon that starts empty.
kernels: []
metrics: {listen: "http://127.0.0.1:0"}
