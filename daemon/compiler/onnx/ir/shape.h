/* Sizes that depend on the request, and what a request must satisfy for them to agree. */
#ifndef RD_ONNX_SHAPE_H
#define RD_ONNX_SHAPE_H

#include "daemon/compiler/onnx/ir/array.h"

/*
 * A term as the size of an axis: a constant from 0, or a product of positive atoms. So the size of
 * an array is one product. A request for which a dynamic size would be 0 is refused.
 */
rd_term *rd_as_size(rd_term *term);

/* Refuses the requests for which `condition` is false, or the model if it always is. */
void rd_require(rd_term *condition, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Requires two sizes to be equal, and gives the simpler. */
rd_term *rd_same_size(rd_term *a, rd_term *b);

/* NumPy's rule, but that a dynamic axis is never stretched. */
struct rd_tuple rd_broadcast(struct rd_tuple a, struct rd_tuple b);

/* Requires that `array` broadcasts to `shape`. */
void rd_broadcast_to(const rd_array *array, struct rd_tuple shape);

const char *rd_size_text(rd_term *size);
const char *rd_sizes_text(rd_graph *graph, struct rd_tuple shape);

#endif
