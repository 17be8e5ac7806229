/* Elementwise operations, views and reductions of whole arrays. */
#include "daemon/compiler/onnx/operators/compose.h"

rd_array *rd_array_like(const rd_array *like)
{
    return rd_array_new(like->graph, like->element, like->shape);
}

rd_array *rd_zip(enum rd_op op, rd_array *a, rd_array *b)
{
    bool compares = op == RD_OP_LESS || op == RD_OP_EQUAL;
    rd_array *y =
        rd_array_new(a->graph, compares ? RD_BOOL : a->element, rd_broadcast(a->shape, b->shape));
    return rd_define(y,
                     rd_binary(op, rd_read_broadcast(a, y->index), rd_read_broadcast(b, y->index)));
}

rd_array *rd_map(const struct rd_function *function, rd_array *x)
{
    rd_array *y = rd_array_like(x);
    return rd_define(y, rd_apply(function, rd_read(x, y->index)));
}

rd_array *rd_converted(rd_array *x, enum rd_element element)
{
    if (x->element == element)
        return x;
    rd_array *y = rd_array_new(x->graph, element, x->shape);
    y->softmax_of = rd_is_real(element) ? x->softmax_of : NULL;
    return rd_define(y, rd_cast(element, rd_read(x, y->index)));
}

rd_array *rd_scalar_array(const rd_array *like, rd_term *value)
{
    /* A count or an epsilon may be beyond the range of f16. */
    enum rd_element element = rd_widest(rd_elements[like->element].kind);
    return rd_define(rd_array_new(like->graph, element, (struct rd_tuple){0}),
                     rd_cast(element, value));
}

rd_array *rd_transposed(rd_array *x, const unsigned *order)
{
    struct rd_tuple shape = x->shape, index = x->index;
    for (unsigned i = 0; i < shape.count; i++)
        shape.at[i] = x->shape.at[order[i]];
    rd_array *y = rd_array_new(x->graph, x->element, shape);
    for (unsigned i = 0; i < shape.count; i++)
        index.at[order[i]] = y->index.at[i];
    return rd_define(y, rd_read(x, index));
}

rd_array *rd_swapped(rd_array *x)
{
    unsigned order[RD_MAX_AXES], last = x->shape.count - 1;
    for (unsigned i = 0; i < RD_MAX_AXES; i++)
        order[i] = i == last ? last - 1 : i + 1 == last ? last : i;
    return rd_transposed(x, order);
}

/* The element at `index` of `count` arrays, end to end. Every read stays within its array. */
static rd_term *read_joined(rd_array **parts, size_t count, unsigned axis, struct rd_tuple index)
{
    rd_term *at = index.at[axis], *middle = rd_like(at, 0);
    if (count == 1) {
        index.at[axis] = rd_clamp(at, middle, rd_plus(parts[0]->shape.at[axis], -1));
        return rd_read(parts[0], index);
    }
    for (size_t i = 0; i < count / 2; i++)
        middle = rd_add(middle, parts[i]->shape.at[axis]);
    rd_term *before = read_joined(parts, count / 2, axis, index);
    index.at[axis] = rd_sub(at, middle);
    return rd_branch(rd_less(at, middle), before,
                     read_joined(parts + count / 2, count - count / 2, axis, index));
}

rd_array *rd_concatenated(rd_array **parts, size_t count, unsigned axis)
{
    struct rd_tuple shape = parts[0]->shape;
    for (size_t i = 1; i < count; i++)
        for (unsigned j = 0; j < shape.count; j++)
            shape.at[j] = j == axis ? rd_add(shape.at[j], parts[i]->shape.at[j])
                                    : rd_same_size(shape.at[j], parts[i]->shape.at[j]);
    rd_array *y = rd_array_new(parts[0]->graph, parts[0]->element, shape);
    return rd_define(y, read_joined(parts, count, axis, y->index));
}

rd_array *rd_sliced(rd_array *x, unsigned axis, rd_term *start, int64_t step, rd_term *length)
{
    struct rd_tuple shape = x->shape;
    shape.at[axis] = length;
    rd_array *y = rd_array_new(x->graph, x->element, shape);
    struct rd_tuple index = y->index;
    index.at[axis] = rd_add(start, rd_times(index.at[axis], step));
    return rd_define(y, rd_read(x, index));
}

unsigned rd_axes_from(const rd_array *x, unsigned first)
{
    return (1U << x->shape.count) - (1U << first);
}

struct rd_tuple rd_pick(struct rd_tuple tuple, unsigned axes)
{
    struct rd_tuple picked = {0};
    for (unsigned i = 0; i < tuple.count; i++)
        if (axes >> i & 1)
            rd_push(&picked, tuple.at[i]);
    return picked;
}

struct rd_tuple rd_put(struct rd_tuple tuple, unsigned axes, struct rd_tuple items)
{
    for (unsigned i = 0, next = 0; i < tuple.count; i++)
        if (axes >> i & 1)
            tuple.at[i] = items.at[next++];
    return tuple;
}

rd_array *rd_fold(enum rd_op op, rd_array *x, unsigned axes)
{
    rd_graph *graph = x->graph;
    struct rd_tuple reduced = rd_pick(x->shape, axes), shape = x->shape;
    for (unsigned i = 0; i < shape.count; i++)
        shape.at[i] = axes >> i & 1 ? rd_int(graph, 1) : shape.at[i];
    rd_array *y = rd_array_new(graph, x->element, shape);
    rd_term *k = rd_variable(rd_tuple_product(graph, reduced));
    rd_term *all = rd_reduce(op, k, rd_read(x, rd_put(y->index, axes, rd_unflatten(k, reduced))));
    if (all->type == RD_WHOLE && rd_is(rd_size(x), 0)) /* the identity of this element */
        all = rd_clamp(all, rd_int(graph, rd_elements[x->element].low),
                       rd_int(graph, rd_elements[x->element].high));
    return rd_define(y, all);
}

rd_array *rd_mean(rd_array *x, unsigned axes)
{
    rd_term *count = rd_tuple_product(x->graph, rd_pick(x->shape, axes));
    rd_array *wide = rd_converted(x, rd_widest(rd_elements[x->element].kind));
    rd_array *sum = rd_fold(RD_OP_ADD, wide, axes),
             *mean = rd_array_new(x->graph, x->element, sum->shape);
    return rd_define(mean, rd_div(rd_read(sum, mean->index), rd_cast_like(x->body, count)));
}

rd_array *rd_softmax(rd_array *x, unsigned axis)
{
    rd_array *powers = rd_map(&rd_exp, rd_zip(RD_OP_SUB, x, rd_fold(RD_OP_MAX, x, 1U << axis)));
    rd_array *y = rd_zip(RD_OP_DIV, powers, rd_fold(RD_OP_ADD, powers, 1U << axis));
    y->softmax_of = axis + 1 == x->shape.count ? x : NULL;
    return y;
}
