/*
 * Steps: the pieces of work that the handler runs one after another, each over the whole batch.
 *
 * The requests' parts of an array lie end to end in memory. So the rows of all requests are one
 * matrix to a product, whatever their shapes, and no model need have an axis for the batch.
 */
#ifndef RD_ONNX_STEP_H
#define RD_ONNX_STEP_H

#include "daemon/compiler/onnx/ir/array.h"

#define RD_GATES 4
#define RD_FEW_ROWS 4 /* for which each block of a product works out its input rather than wait */

enum rd_step_kind {
    RD_MAP,        /* works out `body` at each index of `result` */
    RD_LAYER_NORM, /* normalises the rows that `body` gives */
    RD_PRODUCT,    /* multiplies `x` by constant weights; `body` is what becomes of each sum */
    RD_ATTENTION,  /* `body` is added to each score */
};

/* Some columns of an array. */
struct rd_matrix {
    rd_array *array;
    int64_t offset, stride;
};

/* The sizes of a convolution, each as height and width. */
struct rd_convolution {
    int64_t channels, in[2], out[2], kernel[2], stride[2], dilation[2], before[2];
    rd_term *images;
    rd_array *work; /* for a copy of `x` with the channels last */
};

struct rd_layer_norm {
    rd_array *x;            /* unless it comes from a step's body */
    rd_array *gamma, *beta; /* constant; either may be NULL */
    double epsilon;
};

struct rd_attention {
    struct rd_matrix operands[3]; /* queries, keys and values, with a row for each position */
    int64_t heads, head_size;
    rd_term *sequences, *length;
    rd_term *sequence, *head, *query, *key; /* variables */
    double scale;
};

struct rd_step {
    enum rd_step_kind kind;
    rd_array *result;
    rd_term *body;
    struct rd_sweep *loop;
    size_t order;   /* before it has a level */
    unsigned level; /* a barrier lies between one level and the next */
    unsigned size;  /* the terms that have been inlined into it */

    /* Of all but a map. `place` is where a row and a column are in the result. */
    rd_term *rows, *row, *column, *place;
    int64_t width;

    /* Of a product. */
    int64_t depth;
    rd_term *sum;
    rd_array *x;
    RD_LIST(rd_array) weights; /* constant, `depth` wide, and one below another */
    rd_array *bias, *residual; /* either may be NULL */
    struct rd_convolution *convolution;
    rd_step *prologue; /* a layer norm or a map that fills `x`, and that the product runs itself */
    bool has_gates;    /* its columns go in fours. If `body` is a list, `column` counts the fours */

    struct rd_layer_norm *norm;
    struct rd_attention *attention;
};

/* The step that fills `result`, with its rows in row-major order. */
rd_step *rd_step_new(enum rd_step_kind kind, rd_array *result, rd_term *rows, int64_t width);

bool rd_is_row_major(const rd_step *step);

/* A variable over things of `width` elements, which the limit on sizes therefore bounds. */
rd_term *rd_step_variable(rd_term *extent, int64_t width);

#endif
