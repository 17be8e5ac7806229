/*
 * Finds self-attention, however it is spelled: a product of two activations, then anything that
 * amounts to a scale and an added mask, a softmax, and a product with the values.
 */
#include <math.h>

#include "daemon/compiler/onnx/operators/compose.h"

#define MAX_HEAD_SIZE 256
#define ABSORBING -1e30 /* a score that is added to this leaves it as it is */

struct scores {
    rd_array *logits, *product;
    rd_term *score; /* stands for the product's element */
    bool strayed;   /* another of its elements is read */
};

/* Inlines all that lies between the product and the logits. */
static rd_term *expand(rd_term *term, void *context)
{
    struct scores *s = context;
    rd_graph *graph = term->graph;
    if (term->op != RD_OP_READ || term->array->scores != s->product)
        return NULL;
    rd_array *array = term->array;
    if (array != s->product)
        return rd_substitute(array->body, term->count, array->index.at, term->args);
    s->strayed |= rd_flatten(graph, rd_tuple_of(term->count, term->args), array->shape) !=
                  rd_flatten(graph, s->logits->index, s->logits->shape);
    return s->score;
}

/* Writes `term` as *scale times `score`, plus what is returned; or returns NULL. */
static rd_term *split_linear(rd_term *term, rd_term *score, double *scale)
{
    *scale = 1;
    if (term == score)
        return rd_like(score, 0);
    if (term->op == RD_OP_CAST && term->type == RD_SINGLE && term->args[0]->type == RD_SINGLE)
        return split_linear(term->args[0], score, scale);
    if (term->count < 2 || term->type != RD_SINGLE)
        return NULL;

    rd_term **args = term->args + term->count - 2;
    bool second = !rd_uses(args[0], score);
    rd_term *other = args[!second];
    rd_term *mask = rd_uses(other, score) ? NULL : split_linear(args[second], score, scale);
    if (!mask)
        return NULL;
    if (term->op == RD_OP_ADD || (term->op == RD_OP_SUB && !second))
        return rd_binary(term->op, mask, other);
    if (!rd_is_constant(other))
        return NULL;
    if (term->op == RD_OP_MUL || (term->op == RD_OP_DIV && !second)) {
        *scale *= term->op == RD_OP_MUL ? other->value.real : 1 / other->value.real;
        return rd_binary(term->op, mask, other);
    }
    if (term->op == RD_OP_SELECT && other->value.real <= ABSORBING &&
        !rd_uses(term->args[0], score))
        return rd_select(term->args[0], second ? other : mask, second ? mask : other);
    return NULL;
}

/* `x` with a row for each position, and the heads side by side. `leading` are its other axes. */
static struct rd_matrix operand(const struct rd_attention *a, rd_array *x, struct rd_tuple leading,
                                bool transposed)
{
    rd_graph *graph = x->graph;
    rd_term *size = rd_int(graph, a->head_size);
    rd_array *rows =
        rd_array_new(graph, RD_F32, RD_TUPLE(a->sequences, a->length, rd_times(size, a->heads)));
    rd_term **at = rows->index.at, *within = rd_remainder(at[2], size);
    struct rd_tuple index =
        rd_unflatten(rd_add(rd_times(at[0], a->heads), rd_quotient(at[2], size)), leading);
    index = rd_tuple_join(index, transposed ? RD_TUPLE(within, at[1]) : RD_TUPLE(at[1], within));
    rows->depends |= RD_ON_DATA;
    return (struct rd_matrix){rd_stored(rd_define(rows, rd_read_broadcast(x, index))), 0,
                              a->heads * a->head_size};
}

static bool is_self_attention(const rd_array *logits, const rd_array *values)
{
    const rd_array *product = logits->scores;
    unsigned rank = logits->shape.count;
    if (!product || rank < 2 || values->shape.count != rank || product->body->type != RD_SINGLE ||
        values->body->type != RD_SINGLE || rd_is(rd_size(logits), 0))
        return false;
    rd_term *length = rd_last_size(logits), *size = rd_last_size(values);
    for (unsigned i = 0; i < rank - 1; i++)
        if (values->shape.at[i] != logits->shape.at[i] &&
            (i == rank - 2 || !rd_is(values->shape.at[i], 1)))
            return false;
    return logits->shape.at[rank - 2] == length && rd_last_size(product) == length &&
           product->shape.at[product->shape.count - 2] == length &&
           rd_last_size(product->left) == size && rd_is_constant(size) && size->low > 0 &&
           size->low <= MAX_HEAD_SIZE;
}

rd_array *rd_attend(rd_array *probabilities, rd_array *values)
{
    rd_graph *graph = values->graph;
    rd_array *logits = probabilities->softmax_of;
    if (!logits || !is_self_attention(logits, values))
        return NULL;
    struct scores s = {logits, logits->scores, rd_named(graph, RD_SINGLE, "score", INT64_MAX),
                       false};
    struct rd_attention *a = rd_graph_allocate(graph, 1, sizeof *a);
    rd_term *mask = split_linear(rd_rewrite_fully(rd_read(logits, logits->index), expand, &s),
                                 s.score, &a->scale);
    if (!mask || s.strayed || !isfinite(a->scale))
        return NULL;

    unsigned rank = logits->shape.count;
    struct rd_tuple leading = rd_tuple_part(logits->shape, 0, rank - 2);
    struct rd_tuple as_multiplied = rd_tuple_part(s.product->shape, 0, s.product->shape.count - 2);
    a->heads = rank > 3 && rd_is_constant(leading.at[rank - 3]) ? leading.at[rank - 3]->low : 1;
    a->head_size = rd_last_size(values)->low;
    a->sequences = rd_quotient(rd_tuple_product(graph, leading), rd_int(graph, a->heads));
    a->length = rd_last_size(logits);
    a->operands[0] = operand(a, s.product->left, as_multiplied, false);
    a->operands[1] = operand(a, s.product->right, as_multiplied, true);
    a->operands[2] = operand(a, values, leading, false);
    a->sequence = rd_step_variable(a->sequences, 1);
    a->head = rd_variable(rd_int(graph, a->heads));
    a->query = rd_variable(a->length);
    a->key = rd_variable(a->length);

    rd_array *rows = rd_define_in(rd_array_like(a->operands[0].array), RD_IN_WORKSPACE);
    rd_step *step =
        rd_step_new(RD_ATTENTION, rows, rd_mul(a->sequences, a->length), a->heads * a->head_size);
    struct rd_tuple index = rd_unflatten(rd_add(rd_times(a->sequence, a->heads), a->head), leading);
    index = rd_tuple_join(index, RD_TUPLE(a->query, a->key));
    step->attention = a;
    step->body = rd_substitute(mask, rank, logits->index.at, index.at);

    rd_array *y = rd_array_new(graph, probabilities->element,
                               rd_tuple_join(leading, RD_TUPLE(a->length, rd_last_size(values))));
    rd_term *flat = rd_flatten(graph, y->index, leading), *heads = rd_int(graph, a->heads);
    rd_term *column =
        rd_add(rd_times(rd_remainder(flat, heads), a->head_size), y->index.at[rank - 1]);
    return rd_define(
        y, rd_read(rows, RD_TUPLE(rd_quotient(flat, heads), y->index.at[rank - 2], column)));
}
