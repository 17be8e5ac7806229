/* Whole-array operations, of which several operators are composed. */
#ifndef RD_ONNX_COMPOSE_H
#define RD_ONNX_COMPOSE_H

#include "daemon/compiler/onnx/ir/step.h"
#include "daemon/compiler/onnx/operators/node.h"

/* A new array with the element and the shape of `like`. */
rd_array *rd_array_like(const rd_array *like);

/* Elementwise, with broadcasting. The result has the element of `a`. */
rd_array *rd_zip(enum rd_op op, rd_array *a, rd_array *b);
rd_array *rd_map(const struct rd_function *function, rd_array *x);
rd_array *rd_converted(rd_array *x, enum rd_element element);

/* An array with no axes. Its element is that of `like`. */
rd_array *rd_scalar_array(const rd_array *like, rd_term *value);

/* `x` with its axis `order[i]` as axis i. */
rd_array *rd_transposed(rd_array *x, const unsigned *order);

/* `x` with its last two axes exchanged. */
rd_array *rd_swapped(rd_array *x);

/* `count` arrays, end to end along an axis. */
rd_array *rd_concatenated(rd_array **parts, size_t count, unsigned axis);

/* Part of an axis. */
rd_array *rd_sliced(rd_array *x, unsigned axis, rd_term *start, int64_t step, rd_term *length);

/* `axes` has a bit for each axis that is reduced, which keeps the size 1. */
rd_array *rd_fold(enum rd_op op, rd_array *x, unsigned axes);
rd_array *rd_mean(rd_array *x, unsigned axes);

/* The bits of the axes from `first` on. */
unsigned rd_axes_from(const rd_array *x, unsigned first);

/* The items of a shape or an index at those axes. */
struct rd_tuple rd_pick(struct rd_tuple tuple, unsigned axes);

/* `tuple` with `items` in place of those at these axes. */
struct rd_tuple rd_put(struct rd_tuple tuple, unsigned axes, struct rd_tuple items);

/* Where along an axis its least or greatest element is. A NaN beats every number. */
rd_array *rd_find_extreme(enum rd_op op, rd_array *x, unsigned axis, bool last);

rd_array *rd_softmax(rd_array *x, unsigned axis);

/* NumPy's matmul. */
rd_array *rd_matmul(rd_array *a, rd_array *b);

/* Whether rd_product() takes these. */
bool rd_suits_product(const rd_array *x, const rd_array *weights);

/* Fills `result`, which is new, with the rows of `x` times those of `weights`. */
rd_step *rd_product(rd_array *result, rd_array *x, rd_array *weights);

/* `probabilities` times `values` as one step, if they are those of attention; else NULL. */
rd_array *rd_attend(rd_array *probabilities, rd_array *values);

#endif
