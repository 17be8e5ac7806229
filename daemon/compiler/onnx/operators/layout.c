/* The operators that make constants, tell shapes, and rearrange elements in a fixed way. */
#include "daemon/compiler/onnx/ir/polynomial.h"
#include "daemon/compiler/onnx/operators/compose.h"

static void lower_constant(rd_node *n)
{
    const Onnx__Attribute *a;
    rd_array *y = rd_tensor_attribute(n, "value");
    y = y ? y : rd_ints_attribute(n, "value_ints");
    y = y ? y : rd_floats_attribute(n, "value_floats");
    if (!y && (a = rd_attribute(n, "value_int")))
        y = rd_constant(n->graph, RD_I64, (struct rd_tuple){0}, &a->i);
    if (!y && (a = rd_attribute(n, "value_float")))
        y = rd_constant(n->graph, RD_F32, (struct rd_tuple){0}, &a->f);
    n->outputs[0] = y;
}

static void lower_constant_of_shape(rd_node *n)
{
    rd_array *value = rd_tensor_attribute(n, "value");
    rd_array *y = rd_array_new(n->graph, value ? value->element : RD_F32, rd_items(rd_input(n, 0)));
    n->outputs[0] = rd_define(y, value ? rd_scalar(value) : rd_cast(RD_F32, rd_int(n->graph, 0)));
}

static void lower_eye_like(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 2, 2);
    enum rd_element element =
        rd_element_of(n->graph, rd_int_attribute(n, "dtype", rd_elements[x->element].onnx));
    rd_array *y = rd_array_new(n->graph, element, x->shape);
    rd_term *column = rd_plus(y->index.at[0], rd_int_attribute(n, "k", 0));
    n->outputs[0] = rd_define(y, rd_cast(element, rd_equal(y->index.at[1], column)));
}

static void lower_range(rd_node *n)
{
    rd_term *start = rd_scalar(rd_input(n, 0)), *delta = rd_scalar(rd_input(n, 2));
    rd_term *span = rd_sub(rd_scalar(rd_input(n, 1)), start), *length;
    rd_attribute(n, "stash_type");
    if (span->type != RD_WHOLE)
        length = rd_cast(RD_I64,
                         rd_apply(&rd_ceil, rd_div(rd_cast(RD_F64, span), rd_cast(RD_F64, delta))));
    else
        length = rd_negate(rd_quotient(rd_negate(span), delta));
    rd_array *y = rd_array_new(n->graph, n->inputs[0]->element,
                               RD_TUPLE(rd_max(length, rd_int(n->graph, 0))));
    n->outputs[0] = rd_define(y, rd_add(start, rd_mul(rd_cast_like(start, y->index.at[0]), delta)));
}

static unsigned clamped_axis(int64_t axis, unsigned rank)
{
    axis += axis < 0 ? rank : 0;
    return axis < 0 ? 0 : axis > rank ? rank : (unsigned)axis;
}

static void lower_shape(rd_node *n)
{
    struct rd_tuple shape = rd_input(n, 0)->shape;
    unsigned start = clamped_axis(rd_int_attribute(n, "start", 0), shape.count);
    unsigned end = clamped_axis(rd_int_attribute(n, "end", shape.count), shape.count);
    n->outputs[0] = rd_vector(n->graph, rd_tuple_part(shape, start, end > start ? end : start));
}

static void lower_size(rd_node *n)
{
    n->outputs[0] =
        rd_define(rd_array_new(n->graph, RD_I64, (struct rd_tuple){0}), rd_size(rd_input(n, 0)));
}

static void lower_reshape(rd_node *n)
{
    rd_array *x = rd_input(n, 0);
    struct rd_tuple shape = rd_items(rd_input(n, 1));
    bool copies = !rd_int_attribute(n, "allowzero", 0);
    rd_term **inferred = NULL;
    for (unsigned i = 0; i < shape.count; i++) {
        if (rd_is(shape.at[i], -1) && !inferred)
            *(inferred = &shape.at[i]) = rd_int(n->graph, 1);
        else if (rd_is(shape.at[i], 0) && copies && i < x->shape.count)
            shape.at[i] = x->shape.at[i];
        shape.at[i] = rd_as_size(shape.at[i]);
    }
    if (inferred)
        *inferred = rd_as_size(rd_quotient(rd_size(x), rd_tuple_product(n->graph, shape)));
    rd_require(rd_equal(rd_tuple_product(n->graph, shape), rd_size(x)),
               "%s cannot be reshaped to %s", rd_sizes_text(n->graph, x->shape),
               rd_sizes_text(n->graph, shape));
    n->outputs[0] = rd_reshaped(x, shape);
}

static void lower_flatten(rd_node *n)
{
    rd_array *x = rd_input(n, 0);
    int64_t given = rd_int_attribute(n, "axis", 1);
    unsigned rank = x->shape.count,
             axis = given == rank ? rank : rd_axis_number(n->graph, given, rank);
    n->outputs[0] =
        rd_reshaped(x, RD_TUPLE(rd_tuple_product(n->graph, rd_tuple_part(x->shape, 0, axis)),
                                rd_tuple_product(n->graph, rd_tuple_part(x->shape, axis, rank))));
}

static void lower_squeeze(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *list = rd_list(n, 1, "axes");
    unsigned axes = list ? rd_axes(list, x->shape.count) : 0;
    bool all = !axes;
    for (unsigned i = 0; i < x->shape.count; i++)
        if (axes >> i & 1)
            rd_same_size(x->shape.at[i], rd_int(n->graph, 1));
        else if (all && rd_is(x->shape.at[i], 1))
            axes |= 1U << i;
    n->outputs[0] = rd_reshaped(x, rd_pick(x->shape, ~axes));
}

static void lower_unsqueeze(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *list = rd_list(n, 1, "axes");
    struct rd_tuple shape = {0};
    size_t rank = x->shape.count + (list ? rd_list_length(list) : 0);
    while (shape.count < rank)
        rd_push(&shape, rd_int(n->graph, 1));
    unsigned axes = list ? rd_axes(list, shape.count) : 0;
    if ((unsigned)__builtin_popcount(axes) + x->shape.count != rank)
        rd_reject(n->graph, "an axis is given twice");
    n->outputs[0] = rd_reshaped(x, rd_put(shape, ~axes, x->shape));
}

static void lower_transpose(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *perm = rd_ints_attribute(n, "perm");
    unsigned order[RD_MAX_AXES], rank = x->shape.count;
    if (perm && (rd_list_length(perm) != rank || rd_axes(perm, rank) != rd_axes_from(x, 0)))
        rd_reject(n->graph, "perm must list each of %u axes once", rank);
    for (unsigned i = 0; i < rank; i++)
        order[i] = perm ? rd_axis_number(n->graph, rd_constant_item(perm, i), rank) : rank - 1 - i;
    n->outputs[0] = rd_transposed(x, order);
}

static void lower_expand(rd_node *n)
{
    rd_array *x = rd_input(n, 0);
    struct rd_tuple shape = rd_items(rd_input(n, 1));
    for (unsigned i = 0; i < shape.count; i++)
        shape.at[i] = rd_as_size(shape.at[i]);
    rd_array *y = rd_array_new(n->graph, x->element, rd_broadcast(x->shape, shape));
    n->outputs[0] = rd_define(y, rd_read_broadcast(x, y->index));
}

static void lower_tile(rd_node *n)
{
    rd_array *x = rd_input(n, 0);
    struct rd_tuple shape = x->shape;
    for (unsigned i = 0; i < shape.count; i++)
        shape.at[i] = rd_mul(shape.at[i], rd_as_size(rd_item(rd_input(n, 1), i)));
    rd_array *y = rd_array_new(n->graph, x->element, shape);
    struct rd_tuple index = y->index;
    for (unsigned i = 0; i < shape.count; i++)
        index.at[i] = rd_remainder(index.at[i], x->shape.at[i]);
    n->outputs[0] = rd_define(y, rd_read(x, index));
}

/* An end of a slice, counted from the start of the axis and kept from `low` to `high`. */
static rd_term *slice_end(rd_term *given, rd_term *size, int64_t low, rd_term *high)
{
    rd_term *at = rd_select(rd_less(given, rd_like(given, 0)), rd_add(given, size), given);
    return rd_clamp(at, rd_int(given->graph, low), high);
}

static void lower_slice(rd_node *n)
{
    rd_array *y = rd_input(n, 0), *starts = rd_list(n, 1, "starts"), *ends = rd_list(n, 2, "ends");
    rd_array *axes = rd_list(n, 3, "axes"), *steps = rd_optional_input(n, 4);
    if (!starts || !ends)
        rd_reject(n->graph, "it has no starts or no ends");
    for (unsigned i = 0, count = rd_items(starts).count; i < count; i++) {
        unsigned axis =
            rd_axis_number(n->graph, axes ? rd_constant_item(axes, i) : i, y->shape.count);
        int64_t step = steps ? rd_constant_item(steps, i) : 1;
        if (!step)
            rd_reject(n->graph, "a step is 0");
        step = step > RD_MAX_SIZE ? RD_MAX_SIZE : step < -RD_MAX_SIZE ? -RD_MAX_SIZE : step;

        rd_term *size = y->shape.at[axis], *top = step > 0 ? size : rd_plus(size, -1);
        rd_term *start = slice_end(rd_item(starts, i), size, 0, top);
        rd_term *end = slice_end(rd_item(ends, i), size, step > 0 ? 0 : -1, top);
        int64_t stride = step > 0 ? step : -step;
        rd_term *span = step > 0 ? rd_sub(end, start) : rd_sub(start, end);
        rd_term *length = rd_quotient(rd_plus(span, stride - 1), rd_int(n->graph, stride));
        y = rd_sliced(y, axis, start, step, rd_max(length, rd_int(n->graph, 0)));
    }
    n->outputs[0] = y;
}

static void lower_split(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *sizes = rd_list(n, 1, "split");
    unsigned axis = rd_axis_number(n->graph, rd_int_attribute(n, "axis", 0), x->shape.count);
    int64_t count = (int64_t)n->output_count;
    rd_term *size = x->shape.at[axis], *start = rd_int(n->graph, 0);
    rd_term *each = rd_quotient(rd_plus(size, count - 1), rd_int(n->graph, count));
    rd_attribute(n, "num_outputs");
    for (size_t i = 0; i < n->output_count; i++) {
        rd_term *length = sizes                     ? rd_item(sizes, i)
                          : i + 1 < n->output_count ? each
                                                    : rd_sub(size, start);
        n->outputs[i] = rd_sliced(x, axis, start, 1, length);
        start = rd_add(start, length);
    }
    rd_same_size(rd_as_size(start), size);
}

static void lower_concat(rd_node *n)
{
    unsigned rank = rd_input(n, 0)->shape.count;
    for (size_t i = 1; i < n->input_count; i++)
        rd_input_of_rank(n, i, rank, rank);
    n->outputs[0] = rd_concatenated(n->inputs, n->input_count,
                                    rd_axis_number(n->graph, rd_int_attribute(n, "axis", 0), rank));
}

enum padding {
    PAD_CONSTANT,
    PAD_EDGE,
    PAD_REFLECT,
    PAD_WRAP,
};

static rd_term *padded_index(enum padding mode, rd_term *at, rd_term *size)
{
    rd_term *last = rd_plus(size, -1), *period = rd_max(rd_times(last, 2), rd_like(at, 1));
    if (mode == PAD_REFLECT) {
        at = rd_remainder(at, period);
        return rd_min(at, rd_sub(period, at));
    }
    return mode == PAD_WRAP ? rd_remainder(at, size) : rd_clamp(at, rd_like(at, 0), last);
}

static void lower_pad(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *pads = rd_list(n, 1, "pads"), *axes = rd_optional_input(n, 3);
    enum padding mode = rd_choice_attribute(
        n, "mode", (const char *[]){"constant", "edge", "reflect", "wrap", NULL});
    rd_term *fill = rd_like(x->body, rd_float_attribute(n, "value", 0)), *before[RD_MAX_AXES] = {0};
    struct rd_tuple shape = x->shape;
    unsigned count = axes ? rd_items(axes).count : shape.count;
    if (!pads)
        rd_reject(n->graph, "it has no pads");
    for (unsigned i = 0; i < count; i++) {
        unsigned axis = rd_axis_number(n->graph, axes ? rd_constant_item(axes, i) : i, shape.count);
        rd_term *first = rd_item(pads, i), *last = rd_item(pads, count + i),
                *zero = rd_like(first, 0);
        shape.at[axis] = rd_add(rd_add(x->shape.at[axis], first), last);
        before[axis] = mode == PAD_CONSTANT ? first : rd_max(first, zero);
        if (mode != PAD_CONSTANT) /* what a negative pad cuts off is not repeated */
            x = rd_sliced(
                x, axis, rd_sub(before[axis], first), 1,
                rd_add(x->shape.at[axis], rd_add(rd_min(first, zero), rd_min(last, zero))));
    }

    rd_array *y = rd_array_new(n->graph, x->element, shape);
    struct rd_tuple index = y->index;
    rd_term *inside = rd_int(n->graph, 1);
    for (unsigned i = 0; i < shape.count; i++)
        if (before[i] && (!rd_is(before[i], 0) || y->shape.at[i] != x->shape.at[i])) {
            rd_term *at = rd_sub(index.at[i], before[i]);
            index.at[i] = padded_index(mode, at, x->shape.at[i]);
            if (mode == PAD_CONSTANT)
                inside = rd_and(inside,
                                rd_and(rd_less(rd_like(at, -1), at), rd_less(at, x->shape.at[i])));
        }
    if (rd_optional_input(n, 2))
        fill = rd_scalar(n->inputs[2]);
    n->outputs[0] = rd_define(y, rd_select(inside, rd_read(x, index), fill));
}

static void lower_trilu(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 2, RD_MAX_AXES), *y = rd_array_like(x);
    rd_term **at = &y->index.at[y->index.count - 2];
    rd_term *diagonal =
        rd_add(at[0], rd_optional_input(n, 1) ? rd_scalar(n->inputs[1]) : rd_like(at[0], 0));
    rd_term *outside =
        rd_int_attribute(n, "upper", 1) ? rd_less(at[1], diagonal) : rd_less(diagonal, at[1]);
    n->outputs[0] = rd_define(y, rd_select(outside, rd_like(x->body, 0), rd_read(x, y->index)));
}

/* The variant is 1 from depth to space, and 0 the other way. */
static void lower_blocks(rd_node *n)
{
    static const unsigned orders[2][2][6] = {{{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}},
                                             {{0, 3, 4, 1, 5, 2}, {0, 1, 4, 2, 5, 3}}};
    rd_array *x = rd_input_of_rank(n, 0, 4, 4);
    bool to_space = n->op->variant,
         channels_first = rd_choice_attribute(n, "mode", (const char *[]){"DCR", "CRD", NULL});
    rd_term *block = rd_as_size(rd_int(n->graph, rd_int_attribute(n, "blocksize", 0))),
            *area = rd_mul(block, block);
    rd_term *images = x->shape.at[0], *depth = x->shape.at[1], *height = x->shape.at[2],
            *width = x->shape.at[3];
    struct rd_tuple split, joined;
    if (to_space) {
        depth = rd_quotient(depth, area);
        split = channels_first ? RD_TUPLE(images, depth, block, block, height, width)
                               : RD_TUPLE(images, block, block, depth, height, width);
        joined = RD_TUPLE(images, depth, rd_mul(height, block), rd_mul(width, block));
    } else {
        height = rd_as_size(rd_quotient(height, block));
        width = rd_as_size(rd_quotient(width, block));
        split = RD_TUPLE(images, depth, height, block, width, block);
        joined = RD_TUPLE(images, rd_mul(depth, area), height, width);
    }
    rd_same_size(rd_as_size(rd_tuple_product(n->graph, split)), rd_size(x));
    n->outputs[0] =
        rd_reshaped(rd_transposed(rd_reshaped(x, split), orders[to_space][channels_first]), joined);
}

const struct rd_operator rd_layout_operators[] = {
    {"Concat", lower_concat, RD_MANY, 0, NULL},
    {"Constant", lower_constant, 0, 0, NULL},
    {"ConstantOfShape", lower_constant_of_shape, 1, 0, NULL},
    {"DepthToSpace", lower_blocks, 1, true, NULL},
    {"Expand", lower_expand, 2, 0, NULL},
    {"EyeLike", lower_eye_like, 1, 0, NULL},
    {"Flatten", lower_flatten, 1, 0, NULL},
    {"Pad", lower_pad, 4, 0, NULL},
    {"Range", lower_range, 3, 0, NULL},
    {"Reshape", lower_reshape, 2, 0, NULL},
    {"Shape", lower_shape, 1, 0, NULL},
    {"Size", lower_size, 1, 0, NULL},
    {"Slice", lower_slice, 5, 0, NULL},
    {"SpaceToDepth", lower_blocks, 1, false, NULL},
    {"Split", lower_split, 2, 0, NULL},
    {"Squeeze", lower_squeeze, 2, 0, NULL},
    {"Tile", lower_tile, 2, 0, NULL},
    {"Transpose", lower_transpose, 1, 0, NULL},
    {"Trilu", lower_trilu, 2, 0, NULL},
    {"Unsqueeze", lower_unsqueeze, 2, 0, NULL},
    {0},
};
