# The same, with each token staying in its block while that has room.
extends: swarm.yaml
id: swarm_local
messaging: shared_memory
