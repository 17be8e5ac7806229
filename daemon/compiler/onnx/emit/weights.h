/* The one file of all weights. A piece that is the same as an earlier one is not added again. */
#ifndef RD_ONNX_WEIGHTS_H
#define RD_ONNX_WEIGHTS_H

#include "daemon/compiler/onnx/plan/plan.h"
#include "proto/base/buffer.h"

/* All zeros is an empty one. Its owner frees `bytes`. */
struct rd_weights {
    struct rd_buffer bytes;
    RD_LIST(struct rd_piece) pieces;
};

/* These give the offset of a constant array: as its `kept_as`, and as f32. */
uint64_t rd_pack_array(struct rd_weights *weights, rd_array *array);
uint64_t rd_pack_floats(struct rd_weights *weights, rd_array *array);

/* The offset of a product's weights. Each row is padded to 16 bytes. */
uint64_t rd_pack_product(struct rd_weights *weights, const rd_step *step);

#endif
