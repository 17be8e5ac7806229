/* Convolution and pooling: the operators that slide a window over any number of axes. */
#include <math.h>

#include "daemon/compiler/onnx/operators/compose.h"

#define MAX_SPAN 65536 /* of a window's size, stride, dilation or padding */

/* Each list has an item for each axis after the batch and the channels. */
struct window {
    rd_array *x;
    struct rd_tuple kernel, before, after, out;
    int64_t stride[RD_MAX_AXES], dilation[RD_MAX_AXES];
};

/* One element under a window. */
struct tap {
    struct rd_tuple index; /* the nearest that is within the input */
    rd_term *inside;       /* the input */
    rd_term *padded;       /* whether it is inside the input with its padding */
};

enum auto_pad {
    NOT_SET,
    VALID,
    SAME_UPPER,
    SAME_LOWER,
};

static int64_t setting(rd_node *n, const char *name, unsigned item, int64_t least)
{
    rd_array *list = rd_ints_attribute(n, name);
    int64_t value = list ? rd_constant_item(list, item) : least;
    if (value < least || value > MAX_SPAN)
        rd_reject(n->graph, "%s must be from %lld to %d", name, (long long)least, MAX_SPAN);
    return value;
}

static void add_axis(rd_node *n, struct window *w, unsigned axis, bool rounds_up)
{
    enum auto_pad mode = rd_choice_attribute(
        n, "auto_pad", (const char *[]){"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL});
    rd_graph *graph = n->graph;
    int64_t step = w->stride[axis] = setting(n, "strides", axis, 1);
    w->dilation[axis] = setting(n, "dilations", axis, 1);
    int64_t span = (rd_static_size(w->kernel.at[axis]) - 1) * w->dilation[axis] + 1;
    rd_term *size = w->x->shape.at[axis + 2], *stride = rd_int(graph, step), *last;
    rd_term *before = rd_int(graph, setting(n, "pads", axis, 0));
    rd_term *after = rd_int(graph, setting(n, "pads", w->kernel.count + axis, 0));
    if (mode >= SAME_UPPER) {
        last = rd_quotient(rd_plus(size, -1), stride);
        rd_term *total =
            rd_max(rd_sub(rd_plus(rd_times(last, step), span), size), rd_int(graph, 0));
        before = rd_quotient(rd_plus(total, mode == SAME_LOWER), rd_int(graph, 2));
        after = rd_sub(total, before);
    } else {
        rd_term *room = rd_plus(rd_add(rd_add(size, before), after), -span);
        last = rd_quotient(rd_plus(room, rounds_up && mode == NOT_SET ? step - 1 : 0), stride);
        if (rounds_up) /* no window starts in the padding at the end */
            last = rd_min(last, rd_quotient(rd_plus(rd_add(size, before), -1), stride));
    }
    rd_push(&w->before, before);
    rd_push(&w->after, after);
    rd_push(&w->out, rd_as_size(rd_plus(last, 1)));
}

static struct window read_window(rd_node *n, struct rd_tuple kernel, bool rounds_up)
{
    struct window w = {.x = n->inputs[0], .kernel = kernel};
    if (kernel.count + 2 != w.x->shape.count || rd_tuple_product(n->graph, kernel)->low < 1)
        rd_reject(n->graph, "a kernel of shape %s does not fit an input of shape %s",
                  rd_sizes_text(n->graph, kernel), rd_sizes_text(n->graph, w.x->shape));
    for (unsigned axis = 0; axis < kernel.count; axis++)
        add_axis(n, &w, axis, rounds_up);
    return w;
}

/* `at` is an image, a channel of the input and a place in the output. */
static struct tap find_tap(const struct window *w, struct rd_tuple at, struct rd_tuple offset)
{
    struct tap tap = {at, rd_int(w->x->graph, 1), rd_int(w->x->graph, 1)};
    for (unsigned i = 0; i < offset.count; i++) {
        rd_term *size = w->x->shape.at[i + 2];
        rd_term *place =
            rd_add(rd_times(at.at[i + 2], w->stride[i]), rd_times(offset.at[i], w->dilation[i]));
        place = rd_sub(place, w->before.at[i]);
        tap.index.at[i + 2] = rd_clamp(place, rd_like(place, 0), rd_plus(size, -1));
        tap.inside =
            rd_and(tap.inside, rd_and(rd_less(rd_like(place, -1), place), rd_less(place, size)));
        tap.padded = rd_and(tap.padded, rd_less(place, rd_add(size, w->after.at[i])));
    }
    return tap;
}

static rd_term *read_tap(const struct window *w, struct tap tap, double outside)
{
    return rd_select(tap.inside, rd_read(w->x, tap.index), rd_like(w->x->body, outside));
}

static struct rd_tuple with_channel(struct rd_tuple index, rd_term *channel)
{
    index.at[1] = channel;
    return index;
}

/* Has a product's columns, the filters, go to axis 1 of its result. */
static void place_planes(rd_step *step, rd_term *pixels)
{
    rd_term *image = rd_quotient(step->row, pixels);
    rd_term *plane = rd_add(rd_times(image, step->width), step->column);
    step->place = rd_add(rd_mul(plane, pixels), rd_remainder(step->row, pixels));
}

/* Any sizes: the patches are laid out as the rows of a matrix. */
static rd_step *multiply_patches(const struct window *w, rd_array *weights, rd_array *y)
{
    rd_graph *graph = y->graph;
    struct rd_tuple patch = rd_tuple_part(weights->shape, 1, weights->shape.count);
    rd_array *rows = rd_array_new(
        graph, y->element,
        RD_TUPLE(y->shape.at[0], rd_tuple_product(graph, w->out), rd_tuple_product(graph, patch)));
    struct rd_tuple within = rd_unflatten(rows->index.at[2], patch);
    struct rd_tuple at = rd_tuple_join(RD_TUPLE(rows->index.at[0], within.at[0]),
                                       rd_unflatten(rows->index.at[1], w->out));
    rd_define(rows, read_tap(w, find_tap(w, at, rd_tuple_part(within, 1, within.count)), 0));
    return rd_product(y, rows, weights);
}

/* Fixed sizes in one or two dimensions: the patches are never stored. */
static rd_step *convolve_planes(const struct window *w, rd_array *weights, rd_array *y)
{
    rd_graph *graph = y->graph;
    struct rd_convolution *c = rd_graph_allocate(graph, 1, sizeof *c);
    *c = (struct rd_convolution){weights->shape.at[1]->low,
                                 {1, 1},
                                 {1, 1},
                                 {1, 1},
                                 {1, 1},
                                 {1, 1},
                                 {0, 0},
                                 y->shape.at[0],
                                 NULL};
    for (unsigned i = 0, to = 2 - w->out.count; to < 2; i++, to++) {
        c->in[to] = w->x->shape.at[i + 2]->low;
        c->out[to] = w->out.at[i]->low;
        c->kernel[to] = w->kernel.at[i]->low;
        c->stride[to] = w->stride[i];
        c->dilation[to] = w->dilation[i];
        c->before[to] = w->before.at[i]->low;
    }
    int64_t piece = graph->half ? 8 : 4; /* the elements in 16 bytes */
    rd_term *padded = rd_int(graph, (c->channels + piece - 1) / piece * piece);
    c->work =
        rd_define_in(rd_array_new(graph, RD_F32,
                                  RD_TUPLE(c->images, rd_int(graph, c->in[0] * c->in[1]), padded)),
                     RD_IN_WORKSPACE);

    rd_array *filters = rd_array_new(
        graph, RD_F32, RD_TUPLE(weights->shape.at[0], rd_tuple_product(graph, w->kernel), padded));
    rd_term **at = filters->index.at, *channel = rd_min(at[2], rd_int(graph, c->channels - 1));
    rd_term *weight =
        rd_read(weights, rd_tuple_join(RD_TUPLE(at[0], channel), rd_unflatten(at[1], w->kernel)));
    rd_define(filters, rd_select(rd_less(at[2], weights->shape.at[1]), weight, rd_like(weight, 0)));
    rd_step *step = rd_product(y, w->x, filters);
    step->convolution = c;
    return step;
}

static void sum_taps(const struct window *w, rd_array *weights, rd_array *y, rd_term *filters_each)
{
    struct rd_tuple patch = rd_tuple_part(weights->shape, 1, weights->shape.count);
    rd_term *k = rd_variable(rd_tuple_product(y->graph, patch)), *filter = y->index.at[1];
    struct rd_tuple within = rd_unflatten(k, patch);
    rd_term *channel = rd_add(rd_mul(rd_quotient(filter, filters_each), patch.at[0]), within.at[0]);
    struct tap tap =
        find_tap(w, with_channel(y->index, channel), rd_tuple_part(within, 1, within.count));
    rd_term *weight = rd_read(weights, rd_tuple_join(RD_TUPLE(filter), within));
    rd_define(y, rd_reduce(RD_OP_ADD, k, rd_mul(read_tap(w, tap, 0), weight)));
}

static void lower_conv(rd_node *n)
{
    rd_graph *graph = n->graph;
    rd_array *x = rd_input_of_rank(n, 0, 3, RD_MAX_AXES);
    unsigned rank = x->shape.count;
    rd_array *weights = rd_input_of_rank(n, 1, rank, rank);
    struct window w = read_window(n, rd_tuple_part(weights->shape, 2, rank), false);
    int64_t groups = rd_int_attribute(n, "group", 1),
            filters = rd_static_size(weights->shape.at[0]);
    rd_attribute(n, "kernel_shape");
    if (groups < 1 || groups > filters || filters % groups)
        rd_reject(graph, "group must divide the filters");
    rd_same_size(x->shape.at[1], rd_times(weights->shape.at[1], groups));

    rd_array *y = rd_array_new(
        graph, x->element, rd_tuple_join(RD_TUPLE(x->shape.at[0], weights->shape.at[0]), w.out));
    bool fixed =
        rank <= 4 && rd_is_constant(rd_tuple_product(graph, rd_tuple_part(x->shape, 1, rank)));
    if (groups == 1 && rd_suits_product(x, weights) && !rd_is(rd_size(y), 0))
        place_planes((fixed ? convolve_planes : multiply_patches)(&w, weights, y),
                     rd_tuple_product(graph, w.out));
    else
        sum_taps(&w, weights, y, rd_int(graph, filters / groups));
    n->outputs[0] = y;

    if (rd_optional_input(n, 2)) {
        rd_array *bias = rd_input_of_rank(n, 2, 1, 1), *biased = rd_array_like(y);
        rd_same_size(rd_size(bias), y->shape.at[1]);
        n->outputs[0] = rd_define(
            biased, rd_add(rd_read(y, biased->index), rd_read_flat(bias, biased->index.at[1])));
    }
}

/* A pooling's result, still to be defined, and the tap at `k` under its window. */
struct pooling {
    rd_array *y;
    rd_term *k;
    struct tap tap;
};

static struct window read_pool(rd_node *n)
{
    rd_array *kernel = rd_ints_attribute(n, "kernel_shape");
    rd_input_of_rank(n, 0, 3, RD_MAX_AXES);
    struct rd_tuple shape = kernel ? rd_items(kernel) : (struct rd_tuple){0};
    return read_window(n, rd_array_new(n->graph, RD_BOOL, shape)->shape,
                       rd_int_attribute(n, "ceil_mode", 0));
}

/* One that is the same for all images and channels has only one of each. */
static struct pooling pool(const struct window *w, enum rd_element element, bool shared)
{
    rd_graph *graph = w->x->graph;
    struct rd_tuple planes =
        shared ? RD_TUPLE(rd_int(graph, 1), rd_int(graph, 1)) : rd_tuple_part(w->x->shape, 0, 2);
    rd_array *y = rd_array_new(graph, element, rd_tuple_join(planes, w->out));
    rd_term *k = rd_variable(rd_tuple_product(graph, w->kernel));
    return (struct pooling){y, k, find_tap(w, y->index, rd_unflatten(k, w->kernel))};
}

static rd_array *places_of_maxima(const struct window *w, rd_array *maxima, bool by_columns)
{
    struct pooling p = pool(w, RD_I64, false);
    struct rd_tuple index = p.tap.index, shape = w->x->shape;
    for (unsigned i = 2; by_columns && i < shape.count; i++) {
        index.at[i] = p.tap.index.at[shape.count + 1 - i];
        shape.at[i] = w->x->shape.at[shape.count + 1 - i];
    }
    rd_term *found =
        rd_and(p.tap.inside, rd_equal(rd_read(w->x, p.tap.index), rd_read(maxima, p.y->index)));
    rd_term *last = rd_plus(rd_tuple_product(p.y->graph, w->kernel), -1);
    rd_term *first = rd_reduce(RD_OP_MIN, p.k, rd_select(found, p.k, last));
    return rd_define(p.y, rd_substitute_one(rd_flatten(p.y->graph, index, shape), p.k, first));
}

static void lower_max_pool(rd_node *n)
{
    struct window w = read_pool(n);
    struct pooling p = pool(&w, w.x->element, false);
    double lowest = rd_is_real(w.x->element) ? -INFINITY : (double)rd_elements[w.x->element].low;
    bool by_columns = rd_int_attribute(n, "storage_order", 0);
    n->outputs[0] = rd_define(p.y, rd_reduce(RD_OP_MAX, p.k, read_tap(&w, p.tap, lowest)));
    if (rd_wants_output(n, 1))
        n->outputs[1] = places_of_maxima(&w, p.y, by_columns);
}

static void lower_average_pool(rd_node *n)
{
    struct window w = read_pool(n);
    struct pooling sum = pool(&w, w.x->element, false),
                   count = pool(&w, rd_widest(w.x->body->type), true);
    rd_term *counts =
        rd_int_attribute(n, "count_include_pad", 0) ? count.tap.padded : count.tap.inside;
    rd_define(count.y,
              rd_cast(count.y->element, rd_is(counts, 1) ? rd_tuple_product(n->graph, w.kernel)
                                                         : rd_reduce(RD_OP_ADD, count.k, counts)));
    rd_define(sum.y, rd_reduce(RD_OP_ADD, sum.k, read_tap(&w, sum.tap, 0)));
    n->outputs[0] = rd_zip(RD_OP_DIV, sum.y, count.y);
}

static void lower_lp_pool(rd_node *n)
{
    struct window w = read_pool(n);
    struct pooling p = pool(&w, w.x->element, false);
    rd_term *size = rd_apply(&rd_fabs, read_tap(&w, p.tap, 0));
    double order = (double)rd_int_attribute(n, "p", 2);
    rd_term *sum = rd_reduce(RD_OP_ADD, p.k, rd_binary(RD_OP_POW, size, rd_like(size, order)));
    n->outputs[0] = rd_define(p.y, rd_binary(RD_OP_POW, sum, rd_like(sum, 1 / order)));
}

const struct rd_operator rd_window_operators[] = {
    {"AveragePool", lower_average_pool, 1, 0, NULL},
    {"Conv", lower_conv, 3, 0, NULL},
    {"LpPool", lower_lp_pool, 1, 0, NULL},
    {"MaxPool", lower_max_pool, 1, 0, NULL},
    {0},
};
