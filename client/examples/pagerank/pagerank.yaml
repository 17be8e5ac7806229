# PageRank of a graph that stays on the GPU. docs/domains.md shows how to load one.
id: pagerank
source: pagerank.cu
domain: graph_analytics
params:
  max_nodes: {type: int, default: 1000000, min: 1, max: 1000000000}
  max_links: {type: int, default: 16000000, min: 1, max: 2000000000}
  graph: {type: path, default: null} # a folder with offsets.npy and sources.npy
state:
  # The nodes that link to node v are sources[offsets[v]] up to sources[offsets[v + 1] - 1].
  offsets: {type: u32, shape: "${max_nodes + 1}", length: offset_count, file: "${graph}/offsets.npy"}
  sources: {type: u32, shape: "${max_links}", length: link_count, file: "${graph}/sources.npy"}
  offset_count: u64
  link_count: u64
  score: {type: f32, shape: "${max_nodes}", length: score_count}
  score_count: u64
  # Working memory, which snapshots leave out.
  out_links: {type: u32, shape: "${max_nodes}", saved_rows: 0}
  share: {type: f32, shape: [2, "${max_nodes}"], saved_rows: 0}
  hubs: {type: u32, shape: "${max_nodes}", saved_rows: 0}
  hub_count: u32
statuses:
  1: there is no graph; put offsets and sources
  2: offsets must rise from 0 to the number of sources
  3: a source is not one of the graph's nodes
  4: damping must be from 0 to 1, and max_iterations at most 1000
  5: a node has no score; call rank first
messages:
  - name: rank
    handler: rank_nodes
    request:
      damping: {type: f64, default: 0.85}
      tolerance: {type: f64, default: 1e-6}
      max_iterations: {type: u32, default: 100}
    reply:
      iterations: u32
      converged: bool
      change: f64 # in the last iteration, summed over the nodes
  - name: scores
    access: read
    request:
      nodes: u32[]
    reply:
      scores: f32[]
