/*
 * What an operator is written with. It takes a node's inputs and attributes, and defines arrays for
 * its outputs. Inferring shapes, folding constants, fusing and batching all follow from those.
 */
#ifndef RD_ONNX_NODE_H
#define RD_ONNX_NODE_H

#include "daemon/compiler/onnx/ir/shape.h"
#include "onnx.pb-c.h"

#define RD_MANY 100000
#define RD_MOST_OUTPUTS 4 /* that an operator may set whether or not the node has them */

typedef struct rd_node {
    rd_graph *graph;
    const Onnx__Node *proto;
    const struct rd_operator *op;
    int64_t opset;
    struct rd_model_file *file;
    size_t input_count, output_count;
    rd_array **inputs, **outputs; /* an input that is left out is NULL */
    bool *attribute_read;         /* one that is not, is refused */
} rd_node;

struct rd_operator {
    const char *name;
    void (*lower)(rd_node *node);
    unsigned most_inputs;
    int variant; /* these two are for `lower` */
    const void *detail;
};

/* Each ends with a row of zeros. */
extern const struct rd_operator rd_elementwise_operators[], rd_layout_operators[],
    rd_indexing_operators[], rd_reduction_operators[], rd_normalising_operators[],
    rd_product_operators[], rd_attention_operators[], rd_window_operators[],
    rd_recurrent_operators[], rd_tabular_operators[], rd_tree_operators[];

struct rd_operator_table {
    const char *domain;
    const struct rd_operator *operators;
};

extern const struct rd_operator_table rd_operator_tables[];
extern const size_t rd_operator_table_count;

/* NULL if it is not supported. */
const struct rd_operator *rd_find_operator(const char *domain, const char *name);

rd_array *rd_input(const rd_node *n, size_t index);
rd_array *rd_optional_input(const rd_node *n, size_t index);
rd_array *rd_input_of_rank(const rd_node *n, size_t index, unsigned least, unsigned most);

/* Whether the model has a name for that output. */
bool rd_wants_output(const rd_node *n, size_t index);

/* NULL if the node has none. */
const Onnx__Attribute *rd_attribute(rd_node *n, const char *name);

int64_t rd_int_attribute(rd_node *n, const char *name, int64_t otherwise);
double rd_float_attribute(rd_node *n, const char *name, double otherwise);

/* Which of `choices`, a list that ends with NULL, it is. The first is the default. */
unsigned rd_choice_attribute(rd_node *n, const char *name, const char *const *choices);

/* These give constants, or NULL. */
rd_array *rd_ints_attribute(rd_node *n, const char *name);
rd_array *rd_floats_attribute(rd_node *n, const char *name);
rd_array *rd_tensor_attribute(rd_node *n, const char *name);

/* Integers that newer opsets give as an input, and older ones as an attribute; or NULL. */
rd_array *rd_list(rd_node *n, size_t input, const char *attribute);

/* A list's items, which must follow from constants and shapes. */
size_t rd_list_length(const rd_array *list);
rd_term *rd_item(rd_array *list, size_t index);
struct rd_tuple rd_items(rd_array *list);

/* One that must follow from constants alone. */
int64_t rd_constant_item(rd_array *list, size_t index);

/* The one element of an array. */
rd_term *rd_scalar(rd_array *array);

/* An axis that may count from the end, as one from 0; and a list of them as a bit for each. */
unsigned rd_axis_number(rd_graph *graph, int64_t axis, unsigned rank);
unsigned rd_axes(rd_array *list, unsigned rank);

int64_t rd_static_size(rd_term *size);
enum rd_element rd_element_of(rd_graph *graph, int64_t onnx_type);

#endif
