/* The operators that sum, rank or normalise along some axes, with no weights of their own. */
#include <math.h>

#include "daemon/compiler/onnx/operators/compose.h"

enum reduction {
    SUM,
    PRODUCT,
    LEAST,
    MOST,
    MEAN,
    SUM_OF_SQUARES,
    L1,
    L2,
    LOG_SUM,
    LOG_SUM_EXP,
};

/* A function of real numbers, for integers too. */
static rd_array *real_map(const struct rd_function *function, rd_array *x)
{
    return rd_is_real(x->element)
               ? rd_map(function, x)
               : rd_converted(rd_map(function, rd_converted(x, RD_F64)), x->element);
}

/* The largest element is taken out first, unless it is infinite. */
static rd_array *log_sum_exp(rd_array *x, unsigned axes)
{
    rd_array *top = rd_fold(RD_OP_MAX, x, axes), *shift = rd_array_like(top);
    rd_term *value = rd_read(top, shift->index);
    rd_define(shift, rd_select(rd_less(rd_apply(&rd_fabs, value), rd_like(value, INFINITY)), value,
                               rd_like(value, 0)));
    rd_array *sum = rd_fold(RD_OP_ADD, rd_map(&rd_exp, rd_zip(RD_OP_SUB, x, shift)), axes);
    return rd_zip(RD_OP_ADD, rd_map(&rd_log, sum), shift);
}

static rd_array *reduce(enum reduction kind, rd_array *x, unsigned axes)
{
    static const enum rd_op plain[] = {RD_OP_ADD, RD_OP_MUL, RD_OP_MIN, RD_OP_MAX};
    switch (kind) {
    case MEAN:
        return rd_mean(x, axes);
    case SUM_OF_SQUARES:
        return reduce(SUM, rd_zip(RD_OP_MUL, x, x), axes);
    case L1:
        return reduce(SUM, real_map(&rd_fabs, x), axes);
    case L2:
        return real_map(&rd_sqrt, reduce(SUM_OF_SQUARES, x, axes));
    case LOG_SUM:
        return real_map(&rd_log, reduce(SUM, x, axes));
    case LOG_SUM_EXP:
        return rd_converted(log_sum_exp(rd_is_real(x->element) ? x : rd_converted(x, RD_F64), axes),
                            x->element);
    default:
        return rd_fold(plain[kind], x, axes);
    }
}

static rd_array *keep_dims(rd_node *n, rd_array *y, unsigned axes)
{
    return rd_int_attribute(n, "keepdims", 1) ? y : rd_reshaped(y, rd_pick(y->shape, ~axes));
}

static void lower_reduce(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *list = rd_list(n, 1, "axes");
    unsigned axes = list ? rd_axes(list, x->shape.count) : 0;
    if (!rd_int_attribute(n, "noop_with_empty_axes", 0) && !axes)
        axes = rd_axes_from(x, 0);
    n->outputs[0] = keep_dims(n, reduce(n->op->variant, x, axes), axes);
}

static void lower_global_pool(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 2, RD_MAX_AXES);
    n->outputs[0] = reduce(n->op->variant, x, rd_axes_from(x, 2));
}

static struct rd_tuple with(struct rd_tuple tuple, unsigned axis, rd_term *item)
{
    tuple.at[axis] = item;
    return tuple;
}

rd_array *rd_find_extreme(enum rd_op op, rd_array *x, unsigned axis, bool last)
{
    rd_array *extreme = rd_fold(op, x, 1U << axis),
             *y = rd_array_new(x->graph, RD_I64, extreme->shape);
    rd_term *size = x->shape.at[axis], *k = rd_variable(size),
            *value = rd_read(x, with(y->index, axis, k));
    rd_term *found =
        rd_or(rd_equal(value, rd_read(extreme, y->index)), rd_not(rd_equal(value, value)));
    if (rd_is(size, 0))
        rd_reject(x->graph, "its axis is empty");
    return rd_define(y, rd_reduce(last ? RD_OP_MAX : RD_OP_MIN, k,
                                  rd_select(found, k, last ? rd_like(k, 0) : rd_plus(size, -1))));
}

static void lower_arg(rd_node *n)
{
    rd_array *x = rd_input(n, 0);
    unsigned axis = rd_axis_number(n->graph, rd_int_attribute(n, "axis", 0), x->shape.count);
    bool last = rd_int_attribute(n, "select_last_index", 0);
    n->outputs[0] = keep_dims(n, rd_find_extreme(n->op->variant, x, axis, last), 1U << axis);
}

/* The largest power is 1, and is left out of the sum, so that much smaller ones are not lost. */
static rd_array *log_softmax(rd_array *x, unsigned axis)
{
    rd_array *shifted = rd_zip(RD_OP_SUB, x, rd_fold(RD_OP_MAX, x, 1U << axis)),
             *y = rd_array_like(x);
    rd_array *logs = rd_array_new(x->graph, x->element, with(x->shape, axis, rd_int(x->graph, 1)));
    rd_term *k = rd_variable(x->shape.at[axis]),
            *value = rd_read(shifted, with(logs->index, axis, k));
    rd_term *is_top = rd_equal(value, rd_like(value, 0));
    rd_term *lesser =
        rd_reduce(RD_OP_ADD, k, rd_select(is_top, rd_like(value, 0), rd_apply(&rd_exp, value)));
    rd_term *ties = rd_cast_like(value, rd_plus(rd_reduce(RD_OP_ADD, k, is_top), -1));
    rd_define(logs, rd_apply(&rd_log1p, rd_add(lesser, ties)));
    return rd_define(y, rd_sub(rd_read(shifted, y->index), rd_read_broadcast(logs, y->index)));
}

static rd_array *hardmax(rd_array *x, unsigned axis)
{
    rd_array *top = rd_find_extreme(RD_OP_MAX, x, axis, false), *y = rd_array_like(x);
    return rd_define(
        y, rd_cast(x->element, rd_equal(y->index.at[axis], rd_read_broadcast(top, y->index))));
}

static void lower_softmax(rd_node *n)
{
    static rd_array *(*const kinds[])(rd_array *, unsigned) = {rd_softmax, log_softmax, hardmax};
    rd_array *x = rd_input(n, 0);
    unsigned rank = x->shape.count,
             axis = rd_axis_number(n->graph, rd_int_attribute(n, "axis", n->opset < 13 ? 1 : -1),
                                   rank);
    if (n->opset >= 13 || axis + 1 == rank) {
        n->outputs[0] = kinds[n->op->variant](x, axis);
        return;
    }
    /* Older opsets take all axes from this one on together. */
    struct rd_tuple shape = rd_tuple_part(x->shape, 0, axis);
    rd_push(&shape, rd_tuple_product(n->graph, rd_tuple_part(x->shape, axis, rank)));
    n->outputs[0] = rd_reshaped(kinds[n->op->variant](rd_reshaped(x, shape), axis), x->shape);
}

static void lower_cumulative(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *y = rd_array_like(x);
    unsigned axis = rd_axis_number(n->graph, rd_constant_item(rd_input(n, 1), 0), x->shape.count);
    rd_term *k = rd_variable(x->shape.at[axis]), *value = rd_read(x, with(y->index, axis, k));
    rd_term *ahead =
        rd_times(rd_sub(y->index.at[axis], k), rd_int_attribute(n, "reverse", 0) ? -1 : 1);
    rd_term *counts =
        rd_less(rd_int(n->graph, rd_int_attribute(n, "exclusive", 0) ? 0 : -1), ahead);
    rd_term *neither = rd_like(value, n->op->variant == RD_OP_MUL);
    n->outputs[0] = rd_define(y, rd_reduce(n->op->variant, k, rd_select(counts, value, neither)));
}

/* Each element's place once its axis is sorted. Ties keep their order, and NaN is the largest. */
static rd_array *ranks(rd_array *x, unsigned axis, bool descending)
{
    rd_array *y = rd_array_new(x->graph, RD_I32, x->shape);
    rd_term *k = rd_variable(x->shape.at[axis]);
    rd_term *pair[] = {rd_read(x, with(y->index, axis, k)), rd_read(x, y->index)}, *less[2];
    for (int i = 0; i < 2; i++)
        less[i] = rd_or(rd_less(pair[i], pair[!i]),
                        rd_less(rd_equal(pair[!i], pair[!i]), rd_equal(pair[i], pair[i])));
    rd_term *first = rd_and(rd_not(less[!descending]), rd_less(k, y->index.at[axis]));
    return rd_define(y, rd_reduce(RD_OP_ADD, k, rd_or(less[descending], first)));
}

static void lower_top_k(rd_node *n)
{
    rd_array *x = rd_input(n, 0);
    unsigned axis = rd_axis_number(n->graph, rd_int_attribute(n, "axis", -1), x->shape.count);
    rd_term *count =
        n->opset < 10 ? rd_int(n->graph, rd_int_attribute(n, "k", 0)) : rd_item(rd_input(n, 1), 0);
    rd_term *size = x->shape.at[axis], *k = rd_variable(size);
    rd_require(rd_not(rd_less(size, count)), "%s must be at least %s", rd_size_text(size),
               rd_size_text(count));
    rd_attribute(n, "sorted");

    rd_array *order = ranks(x, axis, rd_int_attribute(n, "largest", 1));
    rd_array *places = rd_array_new(n->graph, RD_I64, with(x->shape, axis, count));
    rd_term *found = rd_equal(rd_read(order, with(places->index, axis, k)), places->index.at[axis]);
    rd_define(places, rd_reduce(RD_OP_MAX, k, rd_select(found, k, rd_like(k, 0))));
    rd_array *y = rd_array_new(n->graph, x->element, places->shape);
    n->outputs[0] = rd_define(y, rd_read(x, with(y->index, axis, rd_read(places, y->index))));
    if (rd_wants_output(n, 1))
        n->outputs[1] = places;
}

static void lower_lp_normalization(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *y = rd_array_like(x);
    unsigned axis = rd_axis_number(n->graph, rd_int_attribute(n, "axis", -1), x->shape.count);
    int64_t p = rd_int_attribute(n, "p", 2);
    if (p != 1 && p != 2)
        rd_reject(n->graph, "p must be 1 or 2");
    rd_term *norm = rd_read_broadcast(reduce(p == 1 ? L1 : L2, x, 1U << axis), y->index),
            *zero = rd_like(norm, 0);
    n->outputs[0] =
        rd_define(y, rd_select(rd_equal(norm, zero), zero, rd_div(rd_read(x, y->index), norm)));
}

const struct rd_operator rd_reduction_operators[] = {
    {"ArgMax", lower_arg, 1, RD_OP_MAX, NULL},
    {"ArgMin", lower_arg, 1, RD_OP_MIN, NULL},
    {"CumProd", lower_cumulative, 2, RD_OP_MUL, NULL},
    {"CumSum", lower_cumulative, 2, RD_OP_ADD, NULL},
    {"GlobalAveragePool", lower_global_pool, 1, MEAN, NULL},
    {"GlobalMaxPool", lower_global_pool, 1, MOST, NULL},
    {"Hardmax", lower_softmax, 1, 2, NULL},
    {"LogSoftmax", lower_softmax, 1, 1, NULL},
    {"LpNormalization", lower_lp_normalization, 1, 0, NULL},
    {"ReduceL1", lower_reduce, 2, L1, NULL},
    {"ReduceL2", lower_reduce, 2, L2, NULL},
    {"ReduceLogSum", lower_reduce, 2, LOG_SUM, NULL},
    {"ReduceLogSumExp", lower_reduce, 2, LOG_SUM_EXP, NULL},
    {"ReduceMax", lower_reduce, 2, MOST, NULL},
    {"ReduceMean", lower_reduce, 2, MEAN, NULL},
    {"ReduceMin", lower_reduce, 2, LEAST, NULL},
    {"ReduceProd", lower_reduce, 2, PRODUCT, NULL},
    {"ReduceSum", lower_reduce, 2, SUM, NULL},
    {"ReduceSumSquare", lower_reduce, 2, SUM_OF_SQUARES, NULL},
    {"Softmax", lower_softmax, 1, 0, NULL},
    {"TopK", lower_top_k, 2, 0, NULL},
    {0},
};
