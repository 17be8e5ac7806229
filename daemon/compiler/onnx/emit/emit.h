/* The text of the kernel that a plan becomes. */
#ifndef RD_ONNX_EMIT_H
#define RD_ONNX_EMIT_H

#include "daemon/compiler/onnx/emit/weights.h"

struct rd_model_kernel {
    struct rd_plan plan;
    const char *source_file, *weights_file;
    const char *search; /* the kernel that it forwards to, or NULL */
    uint32_t sessions;  /* if it has state; 0 for the default */
    struct rd_weights weights;
    bool one_block; /* it is too small for a grid's barriers to pay */
};

/* source.c. It fills in the weights and `one_block`, so it comes first. */
const char *rd_model_source(struct rd_model_kernel *kernel);

/* manifest.c */
const char *rd_model_manifest(const struct rd_model_kernel *kernel);

#endif
