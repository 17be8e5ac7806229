/* Makes the arrays of requests, replies and states, and the pooling that a manifest may add. */
#include "daemon/compiler/onnx/ports.h"

#include <ctype.h>
#include <string.h>

#include "daemon/compiler/onnx/operators/compose.h"
#include "proto/base/names.h"

#define USUAL_MASK "attention_mask"

struct rd_axis_name {
    const char *name;
    rd_term *size;
};

struct rd_port *rd_port_new(const char *name, rd_array *array)
{
    struct rd_port *port = rd_graph_allocate(array->graph, 1, sizeof *port);
    *port = (struct rd_port){.name = name, .array = array};
    return port;
}

const char *rd_state_source(const struct rd_import_options *options, const char *input)
{
    for (const char *const *pair = options->state; pair && *pair; pair += 2)
        if (strcmp(pair[0], input) == 0)
            return pair[1];
    return NULL;
}

/* The nearest thing to `name` that C allows. With `repeat`, it ends with that number. */
static const char *identifier(rd_graph *graph, const char *name, size_t repeat)
{
    struct rd_error ignored;
    if (!repeat && !rd_identifier_check(name, "", &ignored))
        return name;
    char *plain = rd_format(graph->arena, "%.40s", name);
    for (char *at = plain; *at; at++)
        *at = isalnum((unsigned char)*at) ? *at : '_';
    if (!repeat && !rd_identifier_check(plain, "", &ignored))
        return plain;
    const char *numbered = rd_format(graph->arena, "x%s_%zu", plain, repeat);
    return rd_identifier_check(numbered, "", &ignored) ? rd_format(graph->arena, "x%zu", repeat)
                                                       : numbered;
}

static rd_term *new_symbol(rd_graph *graph, const char *name)
{
    for (size_t repeat = 0;; repeat++) {
        const char *wanted = identifier(graph, name, repeat);
        bool taken = false;
        rd_charge(graph, 100 + (double)graph->symbols.count);
        RD_EACH_ITEM (rd_term, symbol, graph->symbols)
            taken |= strcmp(symbol->name, wanted) == 0;
        if (!taken)
            return rd_symbol(graph, wanted);
    }
}

static rd_term *read_axis(rd_graph *graph, struct rd_axis_names *axes, const Onnx__Value *value,
                          size_t number, bool is_state)
{
    const Onnx__Axis *axis = value->type->tensor->shape->axes[number];
    if (axis->has_size && axis->size >= 0)
        return rd_int(graph, axis->size);
    if (!axis->name || !*axis->name || strcmp(axis->name, "?") == 0)
        return is_state
                   ? rd_int(graph, 1)
                   : new_symbol(graph, rd_format(graph->arena, "%s_axis%zu", value->name, number));
    RD_EACH_ITEM (struct rd_axis_name, known, axes->list)
        if (strcmp(known->name, axis->name) == 0)
            return known->size;
    struct rd_axis_name *named = rd_graph_allocate(graph, 1, sizeof *named);
    *named = (struct rd_axis_name){axis->name,
                                   is_state ? rd_int(graph, 1) : new_symbol(graph, axis->name)};
    RD_APPEND(graph, axes->list, named);
    return named->size;
}

rd_array *rd_add_input(rd_graph *graph, struct rd_axis_names *axes, const Onnx__Value *value,
                       bool is_state)
{
    if (!value->name || !value->type || !value->type->tensor)
        rd_reject(graph, "only tensors are supported");
    if (!value->type->tensor->shape)
        rd_reject(graph, "it has no shape; export the model with the number of its axes");
    struct rd_tuple shape = {0};
    for (size_t i = 0; i < value->type->tensor->shape->n_axes; i++)
        rd_push(&shape, read_axis(graph, axes, value, i, is_state));
    rd_array *array =
        rd_array_new(graph, rd_element_of(graph, value->type->tensor->element), shape);
    array->port = (unsigned)(is_state ? graph->states.count : graph->inputs.count);
    if (is_state)
        RD_APPEND(graph, graph->states, rd_port_new(value->name, array));
    else
        RD_APPEND(graph, graph->inputs, rd_port_new(value->name, array));
    return rd_define_in(array, is_state ? RD_IN_STATE : RD_IN_REQUEST);
}

static rd_array *find_port(struct rd_port *const *ports, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(ports[i]->name, name) == 0)
            return ports[i]->array;
    return NULL;
}

static rd_array *output_named(rd_graph *graph, const char *name)
{
    rd_array *array = find_port(graph->outputs.items, graph->outputs.count, name);
    if (!array)
        rd_reject(graph, "the model has no output '%s'", rd_shown(graph, name));
    return array;
}

/* A call that fails leaves the state as it was. */
static void keep_state(rd_array *state, rd_array *next)
{
    rd_graph *graph = state->graph;
    if (next->element != state->element || next->shape.count != state->shape.count)
        rd_reject(graph, "an output of %s %s cannot be kept as an input of %s %s",
                  rd_elements[next->element].name, rd_sizes_text(graph, next->shape),
                  rd_elements[state->element].name, rd_sizes_text(graph, state->shape));
    for (unsigned i = 0; i < state->shape.count; i++)
        rd_same_size(state->shape.at[i], next->shape.at[i]);
    rd_array *domain = rd_array_like(state);
    rd_term *store = rd_store(state, domain->index,
                              rd_element_at(next, rd_flatten(graph, domain->index, next->shape)),
                              graph->succeeds);
    rd_define_stores(domain, 1, &store);
}

/* 1 where a position counts, shaped as [batch, positions, 1]. */
static rd_array *read_mask(rd_array *x, const char *name)
{
    rd_graph *graph = x->graph;
    rd_array *mask = find_port(graph->inputs.items, graph->inputs.count, name ? name : USUAL_MASK);
    rd_array *weights =
        rd_array_new(graph, RD_F32, RD_TUPLE(x->shape.at[0], x->shape.at[1], rd_int(graph, 1)));
    if (mask ? mask->shape.count != 2 : name != NULL)
        rd_reject(graph, "the model has no input '%s' of two axes",
                  rd_shown(graph, name ? name : USUAL_MASK));
    if (mask)
        rd_broadcast_to(mask, rd_tuple_part(x->shape, 0, 2));
    rd_term *counts =
        mask ? rd_read_broadcast(mask, rd_tuple_part(weights->index, 0, 2)) : rd_int(graph, 1);
    return rd_define(weights, rd_cast(RD_F32, rd_cast(RD_BOOL, counts)));
}

static rd_array *at_least(rd_array *x, double least)
{
    return rd_zip(RD_OP_MAX, x, rd_scalar_array(x, rd_like(x->body, least)));
}

static rd_array *pool(rd_array *x, const struct rd_import_options *options)
{
    rd_graph *graph = x->graph;
    rd_array *pooled;
    if (x->shape.count != 3)
        rd_reject(graph, "an output of [batch, positions, width] is needed, not %s",
                  rd_sizes_text(graph, x->shape));
    if (strcmp(options->pool, "first") == 0) {
        pooled = rd_sliced(x, 1, rd_int(graph, 0), 1, rd_min(x->shape.at[1], rd_int(graph, 1)));
    } else {
        bool mean = strcmp(options->pool, "mean") == 0;
        rd_array *mask = read_mask(x, options->mask), *kept = rd_array_like(x);
        rd_term *left_out = rd_equal(rd_read_broadcast(mask, kept->index), rd_like(x->body, 0));
        rd_define(kept,
                  rd_select(left_out, rd_like(x->body, mean ? 0 : -1e9), rd_read(x, kept->index)));
        pooled = rd_fold(mean ? RD_OP_ADD : RD_OP_MAX, kept, 1U << 1);
        pooled = mean ? rd_zip(RD_OP_DIV, pooled, at_least(rd_fold(RD_OP_ADD, mask, 1U << 1), 1))
                      : pooled;
    }
    rd_same_size(pooled->shape.at[1], rd_int(graph, 1));
    return rd_reshaped(pooled, RD_TUPLE(x->shape.at[0], x->shape.at[2]));
}

static void make_embedding(rd_graph *graph, const struct rd_import_options *options)
{
    rd_array *x = rd_converted(options->output ? output_named(graph, options->output)
                                               : graph->outputs.items[0]->array,
                               RD_F32);
    graph->place = "pool";
    x = options->pool ? pool(x, options) : x;
    graph->place = options->search ? "search" : "normalize";
    if (!x->shape.count)
        rd_reject(graph, "the output has no axes");
    if (options->normalize) {
        rd_array *squares =
            rd_fold(RD_OP_ADD, rd_zip(RD_OP_MUL, x, x), rd_axes_from(x, x->shape.count - 1));
        x = rd_zip(RD_OP_DIV, x, at_least(rd_map(&rd_sqrt, squares), 1e-12));
    }
    if (options->search) {
        rd_term *width = rd_int(graph, rd_static_size(rd_last_size(x))),
                *rows = rd_quotient(rd_size(x), width);
        if (rows->op == RD_OP_SYMBOL)
            rows->high = 1;
        rd_require(rd_equal(rows, rd_int(graph, 1)),
                   "a search takes one embedding in a call, not %s", rd_size_text(rows));
        x = rd_reshaped(x, RD_TUPLE(width));
    }
    graph->place = NULL;
    graph->outputs.count = 0;
    RD_APPEND(graph, graph->outputs, rd_port_new(options->search ? "vector" : "embedding", x));
}

static void name_members(rd_graph *graph, struct rd_port *const *ports, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t repeat = 0; !ports[i]->member; repeat++) {
            ports[i]->member = identifier(graph, ports[i]->name, repeat);
            rd_charge(graph, 100 + (double)count);
            for (size_t j = 0; j < count && ports[i]->member; j++)
                if (j < i ? strcmp(ports[j]->member, ports[i]->member) == 0
                          : ports[i]->member != ports[i]->name &&
                                strcmp(ports[j]->name, ports[i]->member) == 0)
                    ports[i]->member = NULL;
        }
}

/* A copy that is no constant and no view, and so is sure to get a step. */
static rd_array *copy_to(rd_array *source, enum rd_storage storage)
{
    rd_array *copy = rd_array_like(source);
    copy->depends |= RD_ON_DATA;
    copy->strings = source->strings;
    rd_define(copy, rd_read(source, copy->index))->storage = storage;
    return copy;
}

void rd_finish_ports(rd_graph *graph, const struct rd_import_options *options)
{
    RD_LIST(rd_array) next = {0};
    graph->place = "state";
    for (const char *const *pair = options->state; pair && *pair; pair += 2)
        if (!find_port(graph->states.items, graph->states.count, *pair))
            rd_reject(graph, "the model has no input '%s'", rd_shown(graph, *pair));
    RD_EACH_ITEM (struct rd_port, state, graph->states)
        RD_APPEND(
            graph, next,
            copy_to(output_named(graph, rd_state_source(options, state->name)), RD_IN_WORKSPACE));

    graph->place = NULL;
    if (options->pool || options->normalize || options->search)
        make_embedding(graph, options);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        struct rd_port *output = graph->outputs.items[i];
        output->array = copy_to(output->array, RD_IN_REPLY);
        output->array->port = (unsigned)i;
    }
    graph->place = "state";
    for (size_t i = 0; i < next.count; i++) /* last, so that all else reads the old state */
        keep_state(graph->states.items[i]->array, next.items[i]);
    graph->place = NULL;
    name_members(graph, graph->inputs.items, graph->inputs.count);
    name_members(graph, graph->outputs.items, graph->outputs.count);
    name_members(graph, graph->states.items, graph->states.count);
}
