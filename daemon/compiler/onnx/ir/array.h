/*
 * Arrays: a shape, and a term for the element at any index.
 *
 * An array has no memory until the plan gives it some. Most never get any: their terms are
 * inlined where they are read. A shape is that of one request, whatever the batch.
 */
#ifndef RD_ONNX_ARRAY_H
#define RD_ONNX_ARRAY_H

#include "daemon/compiler/onnx/ir/rewrite.h"

#define RD_MAX_AXES 8
#define RD_TYPICAL_AXIS 16             /* what a dynamic one counts as, where costs are compared */
#define RD_MAX_SIZE ((int64_t)1 << 30) /* elements of an array; for a dynamic one, of a batch's */

/* The bound of a product of sizes. rd_array_new() refuses the requests that would come near it. */
#define RD_MAX_PRODUCT ((int64_t)1 << 61)

/* A shape, or an index. */
struct rd_tuple {
    unsigned count;
    rd_term *at[RD_MAX_AXES];
};

#define RD_TUPLE(...) \
    ((struct rd_tuple){sizeof((rd_term *[]){__VA_ARGS__}) / sizeof(rd_term *), {__VA_ARGS__}})

enum rd_storage {
    RD_NOWHERE,
    RD_IN_WEIGHTS,
    RD_IN_WORKSPACE,
    RD_IN_REQUEST,
    RD_IN_REPLY,
    RD_IN_STATE,
};

/* A loop over time, as in an LSTM. */
struct rd_sweep {
    rd_term *length;
    unsigned last_level;
};

/* The strings that an array's integers stand for, as a classifier's labels do. */
struct rd_string_table {
    char *const *items;
    size_t count;
};

struct rd_array {
    rd_graph *graph;
    enum rd_element element;
    struct rd_tuple shape;
    struct rd_tuple index; /* the variables of `body` */
    rd_term *size;
    rd_term *body;
    unsigned depends;  /* RD_ON_SHAPE and RD_ON_DATA */
    int64_t low, high; /* of integer elements */
    const char *name;  /* in the file, or NULL */
    struct rd_sweep *loop;
    const struct rd_string_table *strings; /* or NULL */

    enum rd_storage storage;
    const void *data;        /* of a constant */
    enum rd_element data_as; /* an f16 that was folded is f32 there, as it would be on the device */
    unsigned port;           /* which of the graph's inputs, outputs or states it is */
    bool changes;            /* stores write to it, after it has been filled */
    rd_step *step;           /* that fills it */

    /* Where it comes from, for those who look for patterns. */
    bool follows_product;   /* it could be the epilogue of a product */
    rd_array *softmax_of;   /* along the last axis */
    rd_array *scores;       /* it is elementwise in this product of two activations */
    rd_array *left, *right; /* it is that product */

    /* The plan's. */
    RD_LIST(struct rd_use) uses;
    bool needed;
    rd_array *same_as;       /* it needs no memory of its own */
    unsigned readers;        /* the places in all steps */
    enum rd_element kept_as; /* in memory */
    struct rd_placement *placement;
};

struct rd_tuple rd_tuple_of(unsigned count, rd_term *const *terms);
struct rd_tuple rd_tuple_part(struct rd_tuple tuple, unsigned from, unsigned to);
struct rd_tuple rd_tuple_join(struct rd_tuple a, struct rd_tuple b);
void rd_push(struct rd_tuple *tuple, rd_term *term);
rd_term *rd_tuple_product(rd_graph *graph, struct rd_tuple tuple);

/* Between an index and its place in row-major order. */
rd_term *rd_flatten(rd_graph *graph, struct rd_tuple index, struct rd_tuple shape);
struct rd_tuple rd_unflatten(rd_term *flat, struct rd_tuple shape);

/* An array whose body is still to be defined, in terms of its `index`. */
rd_array *rd_array_new(rd_graph *graph, enum rd_element element, struct rd_tuple shape);

/* Returns `array`. Integers wrap to its element. One that is constant is worked out now. */
rd_array *rd_define(rd_array *array, rd_term *body);

/* Makes `array` one that is only ever loaded from memory, and returns it. */
rd_array *rd_define_in(rd_array *array, enum rd_storage storage);

/* `data` must last as long as the graph. */
rd_array *rd_constant(rd_graph *graph, enum rd_element element, struct rd_tuple shape,
                      const void *data);

/* An array of one axis with these integers. */
rd_array *rd_vector(rd_graph *graph, struct rd_tuple terms);

/* The same elements in another shape. */
rd_array *rd_reshaped(rd_array *array, struct rd_tuple shape);

/* An array with these elements that is sure to have memory. */
rd_array *rd_stored(rd_array *array);

static inline rd_term *rd_size(const rd_array *array)
{
    return array->size;
}

static inline bool rd_array_is_constant(const rd_array *array)
{
    return !array->depends;
}

static inline rd_term *rd_last_size(const rd_array *array)
{
    return array->shape.at[array->shape.count - 1];
}

/* The variable of its last axis that is longer than 1, or else the constant 0. */
rd_term *rd_last_variable(const rd_array *array);

/* Whether it only rearranges another array, or counts. It is then inlined as soon as it is read. */
bool rd_is_view(const rd_array *array);

rd_term *rd_read(rd_array *array, struct rd_tuple index);
rd_term *rd_read_flat(rd_array *array, rd_term *flat);

/* `index` is for a shape that `array` broadcasts to. */
rd_term *rd_read_broadcast(rd_array *array, struct rd_tuple index);

/* These are for arrays that have memory; rd_address() sees to that. */
rd_term *rd_element_at(rd_array *array, rd_term *flat);
rd_term *rd_address(rd_array *array, struct rd_tuple index);
rd_term *rd_store(rd_array *array, struct rd_tuple index, rd_term *value, rd_term *condition);

rd_term *rd_store_list(rd_graph *graph, unsigned count, rd_term **stores);

/* Has `stores` carried out at each index of `domain`, an array that is new. */
void rd_define_stores(rd_array *domain, unsigned count, rd_term **stores);

#endif
