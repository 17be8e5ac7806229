rd_add_protobuf(rd_onnx_proto onnx.proto)

add_library(rd_onnx STATIC
  import.c ports.c read.c
  ir/array.c ir/compute.c ir/element.c ir/evaluate.c ir/graph.c ir/intern.c ir/polynomial.c
  ir/read.c ir/reduce.c ir/rewrite.c ir/shape.c ir/step.c ir/term.c ir/tuple.c
  operators/attention.c operators/attention_node.c operators/compose.c operators/elementwise.c operators/indexing.c
  operators/layout.c operators/node.c operators/normalising.c operators/products.c
  operators/recurrent.c operators/reductions.c operators/table.c operators/tensor_data.c
  operators/windows.c
  operators/forest.c operators/scoring.c operators/tabular.c operators/trees.c
  plan/fuse.c plan/gates.c plan/inline.c plan/layer_norm.c plan/memory.c plan/plan.c
  plan/schedule.c
  emit/manifest.c emit/source.c emit/steps.c emit/terms.c emit/weights.c emit/writer.c)
target_link_libraries(rd_onnx PUBLIC rd_onnx_proto rd_compiler_base rd_proto m)
