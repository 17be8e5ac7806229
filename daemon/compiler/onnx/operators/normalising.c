/* The normalising layers, spelled out. The plan recognises a layer norm among the terms. */
#include "daemon/compiler/onnx/operators/compose.h"

/* In the element that it is computed in, which holds an epsilon. */
static rd_array *widened(rd_array *x)
{
    return rd_converted(x, rd_widest(rd_elements[x->element].kind));
}

static rd_array *deviation(rd_node *n, rd_array *variance)
{
    rd_term *epsilon = rd_like(variance->body, rd_float_attribute(n, "epsilon", 1e-5));
    return rd_map(&rd_sqrt,
                  rd_zip(RD_OP_ADD, widened(variance), rd_scalar_array(variance, epsilon)));
}

static rd_array *root_mean_square(rd_node *n, rd_array *x, unsigned axes)
{
    rd_attribute(n, "stash_type"); /* nothing is computed in less than f32 */
    return deviation(n, rd_mean(rd_zip(RD_OP_MUL, x, x), axes));
}

static rd_array *standardised(rd_node *n, rd_array *x, unsigned axes)
{
    rd_array *centred = rd_zip(RD_OP_SUB, x, rd_mean(widened(x), axes));
    return rd_zip(RD_OP_DIV, centred, root_mean_square(n, centred, axes));
}

/* `operand` may be NULL, and must not make `x` larger. */
static rd_array *combine(enum rd_op op, rd_array *x, rd_array *operand)
{
    if (!operand)
        return x;
    rd_broadcast_to(operand, x->shape);
    bool same_kind = rd_elements[operand->element].kind == rd_elements[x->element].kind;
    return rd_zip(op, x, same_kind ? operand : rd_converted(operand, widened(x)->element));
}

/* An input with a value for each channel, shaped so that it broadcasts along axis 1 of `x`. */
static rd_array *per_channel(rd_node *n, size_t input, const rd_array *x)
{
    rd_array *values = rd_input_of_rank(n, input, 1, 1);
    struct rd_tuple shape = values->shape;
    while (shape.count + 1 < x->shape.count)
        rd_push(&shape, rd_int(n->graph, 1));
    return rd_converted(rd_reshaped(values, shape), rd_widest(rd_elements[x->element].kind));
}

static rd_array *scaled_by_channel(rd_node *n, rd_array *x)
{
    return combine(RD_OP_ADD, combine(RD_OP_MUL, x, per_channel(n, 1, x)), per_channel(n, 2, x));
}

static unsigned last_axes(rd_node *n, const rd_array *x)
{
    return rd_axes_from(x,
                        rd_axis_number(n->graph, rd_int_attribute(n, "axis", -1), x->shape.count));
}

static void lower_layer(rd_node *n)
{
    rd_array *x = rd_input(n, 0);
    unsigned axes = last_axes(n, x);
    n->outputs[0] = combine(RD_OP_ADD, combine(RD_OP_MUL, standardised(n, x, axes), rd_input(n, 1)),
                            rd_optional_input(n, 2));
    if (!rd_wants_output(n, 1) && !rd_wants_output(n, 2))
        return;
    enum rd_element stash = rd_element_of(n->graph, rd_int_attribute(n, "stash_type", 1));
    rd_array *mean = rd_mean(widened(x), axes), *one = rd_scalar_array(x, rd_int(n->graph, 1));
    n->outputs[1] = rd_converted(mean, stash);
    if (rd_wants_output(n, 2))
        n->outputs[2] = rd_converted(
            rd_zip(RD_OP_DIV, one, root_mean_square(n, rd_zip(RD_OP_SUB, x, mean), axes)), stash);
}

static void lower_rms(rd_node *n)
{
    rd_array *x = rd_input(n, 0), *scale = rd_input(n, 1);
    rd_array *unit = rd_zip(RD_OP_DIV, x, root_mean_square(n, x, last_axes(n, x)));
    n->outputs[0] = combine(RD_OP_MUL, rd_converted(unit, scale->element), scale);
}

static void lower_instance(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 2, RD_MAX_AXES);
    n->outputs[0] = scaled_by_channel(n, standardised(n, x, rd_axes_from(x, 2)));
}

static void lower_group(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 2, RD_MAX_AXES);
    int64_t groups = rd_int_attribute(n, "num_groups", 0);
    if (groups < 1 || rd_static_size(x->shape.at[1]) % groups)
        rd_reject(n->graph, "num_groups must divide the channels");
    rd_term *each =
        rd_quotient(rd_tuple_product(n->graph, rd_tuple_part(x->shape, 1, x->shape.count)),
                    rd_int(n->graph, groups));
    rd_array *y = rd_reshaped(x, RD_TUPLE(x->shape.at[0], rd_int(n->graph, groups), each));
    y = standardised(n, y, rd_axes_from(y, 2));
    /* The scale was once for each group. */
    n->outputs[0] = n->opset < 21 ? rd_reshaped(scaled_by_channel(n, y), x->shape)
                                  : scaled_by_channel(n, rd_reshaped(y, x->shape));
}

static void lower_batch(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 2, RD_MAX_AXES);
    rd_attribute(n, "momentum");
    if (rd_int_attribute(n, "training_mode", 0) || rd_wants_output(n, 1))
        rd_reject(n->graph, "training is not supported; export the model in evaluation mode");
    rd_array *scale = rd_zip(RD_OP_DIV, per_channel(n, 1, x), deviation(n, per_channel(n, 4, x)));
    rd_array *centred = combine(RD_OP_SUB, x, per_channel(n, 3, x));
    n->outputs[0] = combine(RD_OP_ADD, combine(RD_OP_MUL, centred, scale), per_channel(n, 2, x));
}

const struct rd_operator rd_normalising_operators[] = {
    {"BatchNormalization", lower_batch, 5, 0, NULL},
    {"GroupNormalization", lower_group, 3, 0, NULL},
    {"InstanceNormalization", lower_instance, 3, 0, NULL},
    {"LayerNormalization", lower_layer, 3, 0, NULL},
    {"RMSNormalization", lower_rms, 2, 0, NULL},
    {0},
};
