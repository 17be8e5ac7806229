/* The operators that take indices as data. Each index is checked before it is used. */
#include "daemon/compiler/onnx/operators/compose.h"

static rd_term *checked(rd_term *index, const rd_array *table, unsigned axis)
{
    rd_graph *graph = index->graph;
    rd_term *size = table->shape.at[axis], *plain = rd_check(index, size, 0);
    if (plain->op != RD_OP_CHECK)
        return plain;
    return rd_check(index, size,
                    rd_status_for(graph, "an index is outside '%s', which has %s entries",
                                  rd_shown(graph, table->name), rd_size_text(size)));
}

static unsigned axis_of(rd_node *n, const rd_array *x)
{
    return rd_axis_number(n->graph, rd_int_attribute(n, "axis", 0), x->shape.count);
}

/* `tuple` with `items` in place of those from `from` to below `to`. */
static struct rd_tuple spliced(struct rd_tuple tuple, unsigned from, unsigned to,
                               struct rd_tuple items)
{
    return rd_tuple_join(rd_tuple_join(rd_tuple_part(tuple, 0, from), items),
                         rd_tuple_part(tuple, to, tuple.count));
}

static void lower_gather(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *indices = rd_input(n, 1);
    unsigned axis = axis_of(n, x), end = axis + indices->shape.count;
    rd_array *y =
        rd_array_new(n->graph, x->element, spliced(x->shape, axis, axis + 1, indices->shape));
    rd_term *at = checked(rd_read(indices, rd_tuple_part(y->index, axis, end)), x, axis);
    n->outputs[0] = rd_define(y, rd_read(x, spliced(y->index, axis, end, RD_TUPLE(at))));
}

static void require_within(const rd_array *indices, const rd_array *x, unsigned but_for)
{
    for (unsigned i = 0; i < x->shape.count; i++)
        if (i != but_for)
            rd_require(rd_not(rd_less(x->shape.at[i], indices->shape.at[i])),
                       "indices of shape %s do not fit data of shape %s",
                       rd_sizes_text(x->graph, indices->shape), rd_sizes_text(x->graph, x->shape));
}

static void lower_gather_elements(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *indices = rd_input_of_rank(n, 1, x->shape.count, x->shape.count);
    rd_array *y = rd_array_new(n->graph, x->element, indices->shape);
    unsigned axis = axis_of(n, x);
    struct rd_tuple index = y->index;
    require_within(indices, x, axis);
    index.at[axis] = checked(rd_read(indices, y->index), x, axis);
    n->outputs[0] = rd_define(y, rd_read(x, index));
}

/* How many axes of `x`, from `first` on, a row of `indices` picks from. */
static unsigned picked_axes(const rd_array *indices, const rd_array *x, int64_t first)
{
    int64_t count = rd_static_size(rd_last_size(indices));
    if (first < 0 || first >= indices->shape.count || first + count > x->shape.count)
        rd_reject(x->graph, "indices of shape %s do not fit data of shape %s",
                  rd_sizes_text(x->graph, indices->shape), rd_sizes_text(x->graph, x->shape));
    return (unsigned)count;
}

static struct rd_tuple read_indices(rd_array *indices, struct rd_tuple row, const rd_array *x,
                                    unsigned first)
{
    struct rd_tuple index = {0};
    for (unsigned i = 0; i < picked_axes(indices, x, first); i++)
        rd_push(&index, checked(rd_read(indices, rd_tuple_join(row, RD_TUPLE(rd_int(x->graph, i)))),
                                x, first + i));
    return index;
}

static void lower_gather_nd(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *indices = rd_input_of_rank(n, 1, 1, RD_MAX_AXES);
    int64_t given = rd_int_attribute(n, "batch_dims", 0);
    unsigned count = picked_axes(indices, x, given), shared = (unsigned)given,
             rows = indices->shape.count - 1;
    for (unsigned i = 0; i < shared; i++)
        rd_same_size(x->shape.at[i], indices->shape.at[i]);
    rd_array *y =
        rd_array_new(n->graph, x->element,
                     spliced(x->shape, 0, shared + count, rd_tuple_part(indices->shape, 0, rows)));
    struct rd_tuple picked = read_indices(indices, rd_tuple_part(y->index, 0, rows), x, shared);
    n->outputs[0] = rd_define(y, rd_read(x, spliced(y->index, shared, rows, picked)));
}

/* One of the updates that might land on an element, and whether it does. */
struct update {
    rd_term *value, *lands;
};

typedef struct update find_update(rd_node *n, struct rd_tuple index, rd_term *which);

enum scattering {
    REPLACE,
    ADD,
    MULTIPLY,
    MOST,
    LEAST,
    MEAN,
};

/* Combines, for each element, the values of the updates that land on it, or else their numbers. */
static rd_array *collect(rd_node *n, rd_term *count, find_update *find, enum rd_op op, bool values)
{
    rd_array *x = n->inputs[0],
             *all = rd_array_new(n->graph, values ? rd_widest(x->body->type) : RD_I64, x->shape);
    rd_term *which = rd_variable(count);
    struct update update = find(n, all->index, which);
    rd_term *value = values            ? update.value
                     : op == RD_OP_ADD ? rd_like(which, 1)
                                       : rd_plus(which, 1);
    rd_term *neither = values ? rd_number_term(n->graph, value->type, rd_identity(op, value->type))
                              : rd_like(which, 0);
    return rd_define(all, rd_is(count, 0)
                              ? neither
                              : rd_reduce(op, which, rd_select(update.lands, value, neither)));
}

/* Each element looks through the updates, since parallel stores would lose their order. */
static void scatter(rd_node *n, rd_term *count, find_update *find)
{
    static const enum rd_op ops[] = {RD_OP_MAX, RD_OP_ADD, RD_OP_MUL,
                                     RD_OP_MAX, RD_OP_MIN, RD_OP_ADD};
    enum scattering how = rd_choice_attribute(
        n, "reduction", (const char *[]){"none", "add", "mul", "max", "min", "mean", NULL});
    rd_array *y = rd_array_like(n->inputs[0]);
    rd_term *old = rd_read(n->inputs[0], y->index),
            *all = rd_read(collect(n, count, find, ops[how], how != REPLACE), y->index);
    if (how == REPLACE) {
        rd_term *last = rd_max(rd_plus(all, -1), rd_like(all, 0));
        n->outputs[0] =
            rd_define(y, rd_select(rd_cast(RD_BOOL, all), find(n, y->index, last).value, old));
        return;
    }
    all = rd_binary(ops[how], old, all);
    if (how == MEAN) {
        rd_term *members = rd_plus(rd_read(collect(n, count, find, RD_OP_ADD, false), y->index), 1);
        all = rd_binary(all->type == RD_WHOLE ? RD_OP_QUOTIENT : RD_OP_DIV, all,
                        rd_cast_like(all, members));
    }
    n->outputs[0] = rd_define(y, all);
}

static struct update find_element(rd_node *n, struct rd_tuple index, rd_term *which)
{
    rd_array *x = n->inputs[0], *indices = n->inputs[1];
    unsigned axis = axis_of(n, x);
    struct rd_tuple from = index;
    rd_term *lands = rd_int(n->graph, 1);
    for (unsigned i = 0; i < index.count; i++) {
        from.at[i] = i == axis ? which : rd_min(index.at[i], rd_plus(indices->shape.at[i], -1));
        lands = i == axis ? lands : rd_and(lands, rd_equal(from.at[i], index.at[i]));
    }
    return (struct update){
        rd_read(n->inputs[2], from),
        rd_and(lands, rd_equal(checked(rd_read(indices, from), x, axis), index.at[axis]))};
}

static void lower_scatter_elements(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *indices = rd_input_of_rank(n, 1, x->shape.count, x->shape.count);
    rd_array *updates = rd_input_of_rank(n, 2, x->shape.count, x->shape.count);
    unsigned axis = axis_of(n, x);
    for (unsigned i = 0; i < x->shape.count; i++)
        rd_same_size(indices->shape.at[i], updates->shape.at[i]);
    require_within(indices, x, axis);
    scatter(n, rd_is(rd_size(indices), 0) ? rd_size(indices) : indices->shape.at[axis],
            find_element);
}

static struct update find_slice(rd_node *n, struct rd_tuple index, rd_term *which)
{
    rd_array *indices = n->inputs[1];
    struct rd_tuple row =
        rd_unflatten(which, rd_tuple_part(indices->shape, 0, indices->shape.count - 1));
    struct rd_tuple target = read_indices(indices, row, n->inputs[0], 0);
    rd_term *lands = rd_int(n->graph, 1);
    for (unsigned i = 0; i < target.count; i++)
        lands = rd_and(lands, rd_equal(target.at[i], index.at[i]));
    return (struct update){rd_read(n->inputs[2], spliced(index, 0, target.count, row)), lands};
}

static void lower_scatter_nd(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *indices = rd_input_of_rank(n, 1, 1, RD_MAX_AXES);
    struct rd_tuple rows = rd_tuple_part(indices->shape, 0, indices->shape.count - 1);
    struct rd_tuple shape = spliced(x->shape, 0, picked_axes(indices, x, 0), rows);
    rd_array *updates = rd_input_of_rank(n, 2, shape.count, shape.count);
    for (unsigned i = 0; i < shape.count; i++)
        rd_same_size(shape.at[i], updates->shape.at[i]);
    scatter(n, rd_tuple_product(n->graph, rows), find_slice);
}

static void lower_one_hot(rd_node *n)
{
    rd_array *indices = rd_input(n, 0), *values = rd_input_of_rank(n, 2, 1, 1);
    rd_term *depth = rd_cast(RD_I64, rd_scalar(rd_input(n, 1)));
    unsigned axis =
        rd_axis_number(n->graph, rd_int_attribute(n, "axis", -1), indices->shape.count + 1);
    rd_array *y = rd_array_new(n->graph, values->element,
                               spliced(indices->shape, axis, axis, RD_TUPLE(depth)));
    rd_term *at = rd_cast(RD_I64, rd_read(indices, rd_pick(y->index, ~(1U << axis))));
    rd_term *hot =
        rd_or(rd_equal(at, y->index.at[axis]), rd_equal(rd_add(at, depth), y->index.at[axis]));
    rd_same_size(values->shape.at[0], rd_int(n->graph, 2));
    n->outputs[0] = rd_define(y, rd_select(hot, rd_read_flat(values, rd_like(at, 1)),
                                           rd_read_flat(values, rd_like(at, 0))));
}

const struct rd_operator rd_indexing_operators[] = {
    {"Gather", lower_gather, 2, 0, NULL},
    {"GatherElements", lower_gather_elements, 2, 0, NULL},
    {"GatherND", lower_gather_nd, 2, 0, NULL},
    {"OneHot", lower_one_hot, 3, 0, NULL},
    {"Scatter", lower_scatter_elements, 3, 0, NULL},
    {"ScatterElements", lower_scatter_elements, 3, 0, NULL},
    {"ScatterND", lower_scatter_nd, 3, 0, NULL},
    {0},
};
