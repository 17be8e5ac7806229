/* From a file to a graph. */
#ifndef RD_ONNX_READ_H
#define RD_ONNX_READ_H

#include "daemon/compiler/onnx/import.h"
#include "daemon/compiler/onnx/operators/tensor_data.h"

/* Fills in the graph's inputs and states, and its outputs, whose arrays have no memory yet. */
void rd_read_model(rd_graph *graph, struct rd_model_file *file,
                   const struct rd_import_options *options);

#endif
