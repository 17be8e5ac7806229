# A sample configuration, for `ringd --config`. Every key is optional, and flags win over it.
# Relative paths start at this file. docs/daemon.md describes each key.

# auto takes the CPU engine only where there is no GPU or driver; cuda insists on the GPU.
# The default is auto, and under the systemd units cuda.
# backend: auto

# ONNX models in Triton's layout, NAME/VERSION/model.onnx, to load too. See docs/http.md.
# model_repository: []

# Addresses for calls, beside the socket in the runtime directory.
# listen:
#   - tcp://127.0.0.1:7411
#   - tls+tcp://0.0.0.0:7414
#   - http://127.0.0.1:8000
#   - grpc://127.0.0.1:8001

# For tls+tcp://, https:// and grpcs://, which let in only callers with a certificate from `ca`.
# tls: {cert: server.pem, key: server.key, ca: callers.pem}

# Local users who may connect, beside root and the daemon's own: a group, or `anyone`.
# Under systemd the group ringd already may.
# socket_group: ml

# Who may do what: see docs/security.md. With no rules, whoever connects can call and publish.
# access:
#   call:
#     "*": {groups: [ringd], certificates: [shop.example.com]}
#     echo: anyone
#     counter: {groups: [ringd], transports: [nats]}
#   put_state:
#     search: {users: [indexer]}

# What events.sock exports, by default every topic, and more addresses for subscribers.
# events:
#   local_topics: [prices.]
#   listen:
#     - url: tcp://127.0.0.1:7412
#       topics: [prices., news]

# Allows plain TCP on addresses other than loopback. Whoever can reach them can call every kernel.
insecure: false

# /metrics, /healthz and /readyz; see docs/monitoring.md. Off loopback, add `insecure: true` here.
# metrics:
#   listen: http://127.0.0.1:9411

# runtime_dir: /run/ringd
# cache_dir: /var/cache/ringd
# state_dir: /var/lib/ringd

# The time between snapshots of state that has changed; 0 for only when the journal has grown.
# Writes are safe without them: see docs/durability.md.
snapshots:
  interval_ms: 0

# Serves these kernels, and mirrors these topics, in a NATS cluster: see docs/nats.md.
# nats:
#   servers: [nats://127.0.0.1:4222]
#   name: gpu-a
#   kernels: [echo, counter]
#   topics: [alerts.]

# The manifests to load at the start. Without this key, the same three built-ins.
kernels:
  - kernels/echo.yaml
  - kernels/vector_add.yaml
  - kernels/counter.yaml

# Some of the defaults; docs/limits.md has all. One user gets three quarters of the first five.
limits:
  connections: 1024
  subscribers: 256
  lanes: 8192
  # pinned_bytes: 8589934592   # or a quarter of the memory, if that is more
  reply_bytes: 536870912
  connection_messages: 256
  connection_bytes: 8388608
  message_bytes: 67108864
  batch_frames: 4096
  batch_reply_bytes: 33554432
  compile_ms: 120000
  drain_ms: 1000
  stall_ms: 30000

# How many faults get a caller, or a kernel, refused: see docs/faults.md. These are the defaults.
quarantine:
  caller_faults: 3
  kernel_faults: 10
  forget_ms: 300000
  probation_ms: 10000
