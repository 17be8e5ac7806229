# Tokens that hop from actor to actor. All its messages are keyed, so none waits for another key.
id: swarm
source: swarm.cu
domain: actor_model
durability: memory
grid: "${processors}"
state:
  visits: {type: u32, shape: 1048576}
  arrivals: u64
  refusals: u32
sends:
  hop: hop
messages:
  - {name: release, scope: block, request: {first: u32, hops: u32}, reply: {tokens: u32}}
  - {name: hop, request: {value: u32, left: u32}}
  - {name: progress, reply: {arrived: u32, sum: u32, refused: u32}}
  - {name: census, scope: block, reply: {visits: u32}}
