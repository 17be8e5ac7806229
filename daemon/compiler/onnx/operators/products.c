/* Matrix products. One with constant weights is a step of its own; any other is a plain sum. */
#include <ctype.h>
#include <string.h>

#include "daemon/compiler/onnx/operators/compose.h"

#define LABELS 128 /* an einsum's letters by their codes, and below those the axes of its "..." */

bool rd_suits_product(const rd_array *x, const rd_array *weights)
{
    return rd_array_is_constant(weights) && !rd_array_is_constant(x) &&
           x->body->type == RD_SINGLE && weights->body->type == RD_SINGLE &&
           !rd_is(rd_size(x), 0) && !rd_is(rd_size(weights), 0);
}

rd_step *rd_product(rd_array *result, rd_array *x, rd_array *weights)
{
    rd_graph *graph = x->graph;
    int64_t width = weights->shape.at[0]->high;
    x = rd_stored(x);
    rd_define_in(result, RD_IN_WORKSPACE)->follows_product = true;
    rd_step *step =
        rd_step_new(RD_PRODUCT, result, rd_quotient(rd_size(result), rd_int(graph, width)), width);
    step->x = x;
    step->depth = rd_size(weights)->high / width;
    step->body = step->sum = rd_named(graph, RD_SINGLE, "sum", INT64_MAX);
    RD_APPEND(graph, step->weights, weights);
    return step;
}

/* A product needs rows of a fixed width, so a dynamic axis that must have that size gets it. */
static rd_array *with_last_size(rd_array *x, rd_term *size)
{
    struct rd_tuple shape = x->shape;
    shape.at[shape.count - 1] = size;
    return rd_last_size(x) == size ? x : rd_reshaped(x, shape);
}

rd_array *rd_matmul(rd_array *a, rd_array *b)
{
    rd_graph *graph = a->graph;
    unsigned a_rank = a->shape.count, b_rank = b->shape.count;
    if (!a_rank || !b_rank)
        rd_reject(graph, "an input has no axes");
    if (a_rank == 1 || b_rank == 1) { /* a vector is a row on the left, and a column on the right */
        rd_term *one = rd_int(graph, 1);
        rd_array *y = rd_matmul(a_rank == 1 ? rd_reshaped(a, RD_TUPLE(one, rd_size(a))) : a,
                                b_rank == 1 ? rd_reshaped(b, RD_TUPLE(rd_size(b), one)) : b);
        unsigned added = (unsigned)((a_rank == 1) + 2 * (b_rank == 1)) << (y->shape.count - 2);
        return rd_reshaped(y, rd_pick(y->shape, ~added));
    }

    rd_term *depth = rd_same_size(rd_last_size(a), b->shape.at[b_rank - 2]);
    struct rd_tuple shape = rd_broadcast(rd_tuple_part(a->shape, 0, a_rank - 2),
                                         rd_tuple_part(b->shape, 0, b_rank - 2));
    rd_array *y =
        rd_array_new(graph, a->element,
                     rd_tuple_join(shape, RD_TUPLE(a->shape.at[a_rank - 2], rd_last_size(b))));
    if (rd_suits_product(a, b) && rd_size(b) == rd_mul(depth, rd_last_size(b))) {
        rd_product(y, with_last_size(a, depth),
                   rd_swapped(rd_reshaped(b, RD_TUPLE(depth, rd_last_size(b)))));
        return y;
    }
    rd_array *attended = rd_attend(a, b);
    if (attended)
        return attended;

    struct rd_tuple left = y->index, right = y->index;
    rd_term *k = left.at[left.count - 1] = right.at[right.count - 2] = rd_variable(depth);
    rd_define(y, rd_reduce(RD_OP_ADD, k,
                           rd_mul(rd_read_broadcast(a, left), rd_read_broadcast(b, right))));
    y->scores = y;
    y->left = a;
    y->right = b;
    return y;
}

static void lower_matmul(rd_node *n)
{
    n->outputs[0] = rd_matmul(rd_input(n, 0), rd_input(n, 1));
}

static rd_array *scaled(rd_node *n, rd_array *x, const char *factor)
{
    double value = rd_float_attribute(n, factor, 1);
    if (value == 1)
        return x;
    rd_array *real = rd_is_real(x->element) ? x : rd_converted(x, RD_F64);
    return rd_converted(rd_zip(RD_OP_MUL, real, rd_scalar_array(real, rd_like(real->body, value))),
                        x->element);
}

static void lower_gemm(rd_node *n)
{
    rd_array *a = rd_input(n, 0), *b = rd_input_of_rank(n, 1, 2, 2), *c = rd_optional_input(n, 2);
    a = rd_int_attribute(n, "transA", 0) && a->shape.count > 1 ? rd_swapped(a) : a;
    b = rd_int_attribute(n, "transB", 0) ? rd_swapped(b) : b;
    rd_array *y = scaled(n, rd_matmul(a, b), "alpha");
    if (c)
        rd_broadcast_to(c, y->shape);
    n->outputs[0] =
        rd_float_attribute(n, "beta", 1) != 0 && c ? rd_zip(RD_OP_ADD, y, scaled(n, c, "beta")) : y;
}

struct labels {
    unsigned count;
    unsigned char at[RD_MAX_AXES];
};

/* Reads one operand's labels, in which "..." stands for `dotted` axes. Moves past a comma. */
static struct labels read_labels(rd_graph *graph, const char **text, unsigned dotted)
{
    struct labels labels = {0};
    while (**text && **text != '-' && !rd_skip_prefix(text, ",")) {
        bool dots = rd_skip_prefix(text, "...");
        if ((!dots && !isalpha((unsigned char)**text)) ||
            labels.count + (dots ? dotted : 1) > RD_MAX_AXES)
            rd_reject(graph, "its equation is not valid");
        for (unsigned i = 0; dots && i < dotted; i++)
            labels.at[labels.count++] = (unsigned char)(RD_MAX_AXES - dotted + i);
        if (!dots)
            labels.at[labels.count++] = (unsigned char)*(*text)++;
    }
    return labels;
}

/* Each input's labels, and the size and the uses of each label. */
static void label_inputs(rd_node *n, const char **text, struct labels *inputs, rd_term **sizes,
                         unsigned *uses)
{
    for (size_t i = 0; i < n->input_count; i++) {
        struct rd_tuple shape = rd_input(n, i)->shape;
        const char *ahead = *text;
        unsigned named = read_labels(n->graph, &ahead, 0).count;
        inputs[i] = read_labels(n->graph, text, shape.count > named ? shape.count - named : 0);
        if (inputs[i].count != shape.count)
            rd_reject(n->graph, "its equation does not fit the shape of input %zu", i);
        for (unsigned axis = 0; axis < shape.count; axis++) {
            unsigned label = inputs[i].at[axis];
            sizes[label] =
                uses[label]++ ? rd_broadcast(RD_TUPLE(sizes[label]), RD_TUPLE(shape.at[axis])).at[0]
                              : shape.at[axis];
        }
    }
}

static struct labels label_output(rd_graph *graph, const char *text, const unsigned *uses)
{
    char implied[LABELS] = "...";
    unsigned dotted = 0, length = 3;
    for (unsigned label = 0; label < LABELS; label++)
        if (label < RD_MAX_AXES)
            dotted += uses[label] != 0;
        else if (uses[label] == 1)
            implied[length++] = (char)label;
    if (!rd_skip_prefix(&text, "->") && !*text)
        text = implied;
    struct labels labels = read_labels(graph, &text, dotted);
    for (unsigned i = 0; i < labels.count; i++)
        if (!uses[labels.at[i]] || memchr(labels.at, labels.at[i], i))
            text = "?";
    if (*text)
        rd_reject(graph, "its equation is not valid");
    return labels;
}

static void lower_einsum(rd_node *n)
{
    const Onnx__Attribute *equation = rd_attribute(n, "equation");
    const char *text = rd_without(n->graph->arena, equation && equation->s ? equation->s : "", " ");
    struct labels *inputs = rd_graph_allocate(n->graph, n->input_count, sizeof *inputs);
    rd_term *sizes[LABELS] = {0}, *at[LABELS] = {0};
    unsigned uses[LABELS] = {0};
    label_inputs(n, &text, inputs, sizes, uses);
    struct labels output = label_output(n->graph, text, uses);

    struct rd_tuple shape = {0}, summed = {0};
    for (unsigned i = 0; i < output.count; i++)
        rd_push(&shape, sizes[output.at[i]]);
    rd_array *y = rd_array_new(n->graph, rd_input(n, 0)->element, shape);
    for (unsigned i = 0; i < output.count; i++)
        at[output.at[i]] = y->index.at[i];
    for (unsigned label = 0; label < LABELS; label++)
        if (uses[label] && !at[label])
            rd_push(&summed, at[label] = rd_variable(sizes[label]));

    rd_term *body = rd_like(n->inputs[0]->body, 1);
    for (size_t i = 0; i < n->input_count; i++) {
        struct rd_tuple index = {0};
        for (unsigned axis = 0; axis < inputs[i].count; axis++)
            rd_push(&index, at[inputs[i].at[axis]]);
        body = rd_mul(body, rd_read_broadcast(n->inputs[i], index));
    }
    while (summed.count)
        body = rd_reduce(RD_OP_ADD, summed.at[--summed.count], body);
    n->outputs[0] = rd_define(y, body);
}

const struct rd_operator rd_product_operators[] = {
    {"Einsum", lower_einsum, RD_MANY, 0, NULL},
    {"Gemm", lower_gemm, 3, 0, NULL},
    {"MatMul", lower_matmul, 2, 0, NULL},
    {0},
};
