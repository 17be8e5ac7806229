/*
 * The compiler from an ONNX file to an ordinary kernel. docs/architecture.md has its passes.
 */
#ifndef RD_ONNX_IMPORT_H
#define RD_ONNX_IMPORT_H

#include <stdint.h>

#include "daemon/compiler/base/support.h"

#define RD_MODEL_MANIFEST "model.yaml"
#define RD_MODEL_SOURCE "model.cu"
#define RD_MODEL_WEIGHTS "weights.bin"

/* All but `path` may be NULL or 0. */
struct rd_import_options {
    const char *path;
    const char *precision; /* "f32" or "f16" */
    double effort;         /* scales the limits on the compiler's own memory and time; 0 is 1 */

    /* An input, then the output that is its value in the key's next call; and so on, until NULL. */
    const char *const *state;
    uint32_t sessions; /* how many keys may have such state */

    /* These replace the outputs by one, `embedding`. */
    const char *pool;   /* "mean", "first" or "max", over the second axis */
    const char *mask;   /* the input that says which positions count */
    const char *output; /* the output to start from */
    bool normalize;
    const char *search; /* the kernel whose `query` it is forwarded to */
};

/* Writes the three files above into `folder`, and lists the files of external data that it read. */
int rd_import_model(const struct rd_import_options *options, const char *folder,
                    struct rd_strings *files_read, struct rd_error *err);

#endif
