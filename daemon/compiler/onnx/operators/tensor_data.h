/* The data of a file's tensors, be it in the file or beside it. */
#ifndef RD_ONNX_TENSOR_DATA_H
#define RD_ONNX_TENSOR_DATA_H

#include "daemon/compiler/onnx/operators/node.h"

struct rd_mapped_file {
    const char *path;
    void *data;
    size_t bytes;
};

struct rd_model_file {
    /* The folder that the model is named in, and the one that it lies in if that name is a link. */
    const char *folders[2];
    RD_LIST(struct rd_mapped_file) mapped; /* the model, then its external data */
};

/* Maps a regular file, once. */
const struct rd_mapped_file *rd_map_file(rd_graph *graph, struct rd_model_file *file,
                                         const char *path);
void rd_unmap_files(struct rd_model_file *file);

rd_array *rd_tensor_data(rd_graph *graph, struct rd_model_file *file, const Onnx__Tensor *tensor);

/* The indices of `items`, which must last as long as the graph. */
rd_array *rd_strings_array(rd_graph *graph, char *const *items, size_t count);

#endif
