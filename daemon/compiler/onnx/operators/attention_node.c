/* The Attention operator, spelled out in products. attention.c then finds it, where it can. */
#include <math.h>

#include "daemon/compiler/onnx/operators/compose.h"

enum input {
    Q,
    K,
    V,
    MASK,
    PAST_K,
    PAST_V,
    LENGTHS,
};

static const unsigned heads_and_positions_swapped[] = {0, 2, 1, 3};

/* An input as [batch, heads, positions, size]. */
static rd_array *by_heads(rd_node *n, enum input which)
{
    rd_array *x = rd_input_of_rank(n, which, 3, 4);
    rd_term *heads =
        rd_int(n->graph, rd_int_attribute(n, which == Q ? "q_num_heads" : "kv_num_heads", 0));
    if (x->shape.count == 4)
        return x;
    if (heads->low < 1 || !rd_is(rd_remainder(x->shape.at[2], heads), 0))
        rd_reject(n->graph, "the number of heads must divide the width of input %d", which);
    x = rd_reshaped(
        x, RD_TUPLE(x->shape.at[0], x->shape.at[1], heads, rd_quotient(x->shape.at[2], heads)));
    return rd_transposed(x, heads_and_positions_swapped);
}

/* The keys or the values after their past, with a head for each of the queries'. */
static rd_array *with_past(rd_node *n, enum input which, rd_term *heads)
{
    rd_array *x = by_heads(n, which);
    size_t past = which - K + PAST_K;
    if (rd_optional_input(n, past))
        x = rd_concatenated((rd_array *[]){rd_input_of_rank(n, past, 4, 4), x}, 2, 2);
    n->outputs[which] = x;

    rd_term *each = rd_as_size(rd_quotient(heads, x->shape.at[1]));
    rd_array *y =
        rd_array_new(n->graph, x->element,
                     RD_TUPLE(x->shape.at[0], rd_same_size(heads, rd_mul(each, x->shape.at[1])),
                              x->shape.at[2], x->shape.at[3]));
    struct rd_tuple index = y->index;
    index.at[1] = rd_quotient(index.at[1], each);
    return rd_define(y, rd_read(x, index));
}

/* Whether a query may see a key, by their positions. */
static rd_term *is_in_view(rd_node *n, const rd_array *scores)
{
    rd_term *const *at = scores->index.at;
    rd_term *offset =
        rd_optional_input(n, PAST_K) ? n->inputs[PAST_K]->shape.at[2] : rd_int(n->graph, 0);
    rd_term *seen = rd_int(n->graph, 1);
    if (rd_optional_input(n, LENGTHS)) {
        rd_array *lengths = rd_input_of_rank(n, LENGTHS, 1, 1);
        rd_broadcast_to(lengths, RD_TUPLE(scores->shape.at[0]));
        rd_term *length = rd_read_broadcast(lengths, RD_TUPLE(at[0]));
        seen = rd_less(at[3], length);
        offset = rd_sub(length, scores->shape.at[2]);
    }
    rd_term *ahead = rd_sub(at[3], rd_add(at[2], offset));
    int64_t left = rd_int_attribute(n, "left_window_size", -1),
            right = rd_int_attribute(n, "right_window_size", -1);
    right = rd_int_attribute(n, "is_causal", 0) ? 0 : right;
    if (left >= 0)
        seen = rd_and(seen, rd_not(rd_less(ahead, rd_int(n->graph, -left))));
    return right < 0 ? seen : rd_and(seen, rd_not(rd_less(rd_int(n->graph, right), ahead)));
}

static rd_array *masked(rd_node *n, rd_array *scores)
{
    rd_array *y = rd_array_like(scores);
    rd_term *seen = is_in_view(n, y), *score = rd_read(scores, y->index);
    if (rd_optional_input(n, MASK)) { /* it may be short of keys */
        rd_array *mask = rd_input_of_rank(n, MASK, 1, 4);
        struct rd_tuple shape = y->shape, index = y->index;
        shape.at[3] = rd_last_size(mask);
        rd_broadcast_to(mask, shape);
        seen = rd_and(seen, rd_less(index.at[3], shape.at[3]));
        index.at[3] = rd_min(index.at[3], rd_plus(shape.at[3], -1));
        rd_term *value = rd_read_broadcast(mask, index);
        if (mask->element == RD_BOOL)
            seen = rd_and(seen, value);
        else
            score = rd_add(score, rd_cast_like(score, value));
    }
    return rd_define(y, rd_select(seen, score, rd_like(score, -INFINITY)));
}

/* A query that sees no key has no weights. */
static rd_array *weights_of(rd_array *logits)
{
    rd_array *plain = rd_softmax(logits, 3), *y = rd_array_like(plain);
    rd_term *weight = rd_read(plain, y->index);
    y->softmax_of = logits;
    return rd_define(y, rd_select(rd_equal(weight, weight), weight, rd_like(weight, 0)));
}

static rd_array *times(rd_array *x, double factor)
{
    return rd_zip(RD_OP_MUL, x, rd_scalar_array(x, rd_like(x->body, factor)));
}

static void lower_attention(rd_node *n)
{
    rd_array *q = by_heads(n, Q), *k = with_past(n, K, q->shape.at[1]),
             *v = with_past(n, V, q->shape.at[1]), *stages[4];
    double scale =
        rd_float_attribute(n, "scale", 1 / sqrt((double)rd_static_size(rd_last_size(q))));
    double cap = rd_float_attribute(n, "softcap", 0);
    rd_attribute(n, "softmax_precision");
    stages[0] = times(rd_matmul(q, rd_swapped(k)), scale);
    stages[1] = cap > 0 ? times(rd_map(&rd_tanh, times(stages[0], 1 / cap)), cap) : stages[0];
    stages[2] = masked(n, stages[1]);
    stages[3] = weights_of(stages[2]);
    n->outputs[3] =
        stages[rd_axis_number(n->graph, rd_int_attribute(n, "qk_matmul_output_mode", 0), 4)];

    rd_array *y = n->outputs[0] = rd_matmul(stages[3], v);
    if (n->inputs[Q]->shape.count == 3)
        n->outputs[0] = rd_reshaped(
            rd_transposed(y, heads_and_positions_swapped),
            RD_TUPLE(y->shape.at[0], y->shape.at[2], rd_mul(y->shape.at[1], y->shape.at[3])));
}

const struct rd_operator rd_attention_operators[] = {
    {"Attention", lower_attention, 7, 0, NULL},
    {0},
};
