/* A manifest's `model`: an ONNX file, imported as a kernel's files by way of the cache. */
#ifndef RD_COMPILER_MODEL_H
#define RD_COMPILER_MODEL_H

#include "daemon/compiler/job.h"

/* Starts as zeros but for the first two. */
struct rd_model_import {
    struct rd_arena *arena;
    const char *cache_dir; /* NULL to import into a temporary folder */

    char *temporary;
    struct rd_data_file *files; /* the model, then its external data */
    size_t file_count;
};

/* An rd_model_importer, whose context is an rd_model_import. */
int rd_import_cached(void *context, const struct rd_yaml *node, const char *precision,
                     struct rd_imported_model *imported, struct rd_error *err);

void rd_model_close(struct rd_model_import *model);

#endif
