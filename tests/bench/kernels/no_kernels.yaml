# Not a manifest: the configuration of a daemon that starts empty.
kernels: []
metrics: {listen: "http://127.0.0.1:0"}
snapshots: {interval_ms: 0} # one has a row of its own, and must not fall into another's
limits: {lanes: 16384} # for eight callers of a thousand kernels
