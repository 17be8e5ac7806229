/* Walks over terms. Each visits a shared part once. */
#ifndef RD_ONNX_REWRITE_H
#define RD_ONNX_REWRITE_H

#include "daemon/compiler/onnx/ir/term.h"

/* Gives what is to stand in place of a term, or NULL to have its arguments rewritten. */
typedef rd_term *rd_rewriter(rd_term *term, void *context);

rd_term *rd_rewrite(rd_term *term, rd_rewriter *rewriter, void *context);

/* The same, but what `rewriter` gives is rewritten in its turn. */
rd_term *rd_rewrite_fully(rd_term *term, rd_rewriter *rewriter, void *context);

/* Replaces variables, all at once. Any of `variables` that is a constant is passed over. */
rd_term *rd_substitute(rd_term *term, unsigned count, rd_term *const *variables,
                       rd_term *const *values);
rd_term *rd_substitute_one(rd_term *term, rd_term *variable, rd_term *value);

/* Replaces a part of any kind. */
rd_term *rd_replace(rd_term *term, rd_term *part, rd_term *value);

/* The first part for which `wanted` is true, or NULL. `wanted` must not start a walk. */
rd_term *rd_find_part(rd_term *term, bool (*wanted)(rd_term *part, void *context), void *context);

#endif
