/* Works out terms in the compiler, as the device would. */
#ifndef RD_ONNX_EVALUATE_H
#define RD_ONNX_EVALUATE_H

#include "daemon/compiler/onnx/ir/array.h"

/* A size's value for a typical request, by which choices are made. At least 1. */
double rd_typical(rd_term *size);

/*
 * Writes all of a constant array as `element`, which must be of its kind of number. Each run of
 * `width` elements starts `stride` after the last.
 */
void rd_evaluate_array(rd_array *array, enum rd_element element, void *out, size_t width,
                       size_t stride);

#endif
