/*
 * RNN, GRU and LSTM. The inputs of all times are projected at once. Then a loop of steps stores to
 * the state and to the output in place. A sequence of one needs no loop, and has one product for
 * its input and its state together.
 */
#include <strings.h>

#include "daemon/compiler/onnx/operators/compose.h"

enum cell {
    RNN,
    GRU,
    LSTM,
};

enum input {
    X,
    W,
    R,
    BIAS,
    LENGTHS,
    FIRST_H,
    FIRST_C,
    PEEPHOLES,
};

struct layer {
    rd_node *n;
    enum cell cell;
    int64_t hidden;
    rd_term *times, *batch, *directions;
    bool batch_first, loops;
    bool joins; /* `projected` has four sums for each unit, of the input and the state together */
};

/* One direction of a layer. The states are [batch, hidden], and `y` is [time, batch, hidden]. */
struct direction {
    const struct layer *layer;
    int64_t number;
    bool reverse;
    rd_array *projected, *state[2], *y;
};

static const int gate_counts[] = {[RNN] = 1, [GRU] = 3, [LSTM] = 4};

static rd_term *hiddens(const struct layer *l, int64_t count)
{
    return rd_int(l->n->graph, count * l->hidden);
}

/* An input, checked against its shape and with time before the batch; or NULL. */
static rd_array *input_of(const struct layer *l, enum input which, struct rd_tuple shape)
{
    if (which > R && !rd_optional_input(l->n, which))
        return NULL;
    rd_array *input = rd_input_of_rank(l->n, which, shape.count, shape.count);
    if (l->batch_first && (which == X || which == FIRST_H || which == FIRST_C))
        input = rd_transposed(input, (unsigned[]){1, 0, 2});
    for (unsigned i = 0; i < shape.count; i++)
        rd_same_size(input->shape.at[i], shape.at[i]);
    return input;
}

/* `x` times the weights of `count` gates from `first` on, plus their bias. */
static rd_array *project(const struct direction *d, rd_array *x, enum input which, int64_t first,
                         int64_t count)
{
    const struct layer *l = d->layer;
    int64_t gates = gate_counts[l->cell];
    rd_term *number = rd_int(x->graph, d->number), *depth = rd_last_size(x);
    rd_array *all = input_of(l, which, RD_TUPLE(l->directions, hiddens(l, gates), depth));
    rd_array *biases = input_of(l, BIAS, RD_TUPLE(l->directions, hiddens(l, 2 * gates)));
    rd_array *weights = rd_array_new(x->graph, all->element, RD_TUPLE(depth, hiddens(l, count)));
    rd_define(weights,
              rd_read(all, RD_TUPLE(number, rd_add(hiddens(l, first), weights->index.at[1]),
                                    weights->index.at[0])));

    rd_array *y = rd_matmul(x, weights);
    if (biases) {
        rd_array *bias = rd_array_new(x->graph, biases->element, RD_TUPLE(hiddens(l, count)));
        rd_term *at = rd_add(hiddens(l, first + (which == R ? gates : 0)), bias->index.at[0]);
        y = rd_zip(RD_OP_ADD, y, rd_define(bias, rd_read(biases, RD_TUPLE(number, at))));
    }
    return l->loops ? rd_stored(y) : y; /* else it might be read while the state is being stored */
}

/*
 * The part of W, R or the biases at `row` that goes into a column of the joined product, or 0. A
 * GRU's last gate takes two columns: the first for its input, and the second for its state.
 */
static rd_term *joined_factor(const struct direction *d, rd_array *all, enum input side,
                              rd_term *column, rd_term *row)
{
    const struct layer *l = d->layer;
    rd_term *four = rd_int(column->graph, RD_GATES), *slot = rd_remainder(column, four);
    rd_term *gate = rd_min(slot, rd_like(slot, gate_counts[l->cell] - 1));
    rd_term *at = rd_add(rd_times(gate, l->hidden), rd_quotient(column, four)),
            *number = rd_like(slot, (double)d->number);
    rd_term *value = rd_read(
        all, row ? RD_TUPLE(number, at, row)
                 : RD_TUPLE(number, rd_add(at, hiddens(l, side == R ? gate_counts[l->cell] : 0))));
    return l->cell == GRU ? rd_select(rd_equal(slot, rd_like(slot, side == W ? 3 : 2)),
                                      rd_like(value, 0), value)
                          : value;
}

static rd_array *project_joined(const struct direction *d, rd_array *x)
{
    const struct layer *l = d->layer;
    rd_term *gates = hiddens(l, gate_counts[l->cell]), *width = hiddens(l, RD_GATES);
    rd_array *operands[] = {rd_reshaped(x, rd_tuple_part(x->shape, 1, 3)), d->state[0]},
             *weights[2];
    for (int i = 0; i < 2; i++) {
        rd_array *all =
            input_of(l, W + i, RD_TUPLE(l->directions, gates, rd_last_size(operands[i])));
        rd_array *part = weights[i] =
            rd_array_new(x->graph, all->element, RD_TUPLE(rd_last_size(all), width));
        rd_define(part, joined_factor(d, all, W + i, part->index.at[1], part->index.at[0]));
    }
    rd_array *y = rd_matmul(rd_concatenated(operands, 2, 1), rd_concatenated(weights, 2, 0));
    rd_array *biases = input_of(l, BIAS, RD_TUPLE(l->directions, rd_times(gates, 2)));
    if (y->step)
        y->step->has_gates = true;
    if (!biases)
        return y;
    rd_array *bias = rd_array_new(x->graph, biases->element, RD_TUPLE(width));
    rd_define(bias, rd_add(joined_factor(d, biases, W, bias->index.at[0], NULL),
                           joined_factor(d, biases, R, bias->index.at[0], NULL)));
    return rd_stored(rd_zip(RD_OP_ADD, y, bias));
}

/* The cell's activation number `which`. Only that of an LSTM's output is not clipped. */
static rd_term *activate(const struct direction *d, int64_t which, rd_term *x)
{
    rd_node *n = d->layer->n;
    const Onnx__Attribute *names = rd_attribute(n, "activations"), *clip = rd_attribute(n, "clip");
    size_t at = (size_t)(d->number * (d->layer->cell + 1) + which);
    const char *name = names && at < names->n_strings   ? names->strings[at]
                       : which || d->layer->cell == RNN ? "Tanh"
                                                        : "Sigmoid";
    if (clip && which < 2)
        x = rd_clamp(x, rd_like(x, -clip->f), rd_like(x, clip->f));
    if (strcasecmp(name, "Relu") == 0)
        return rd_max(x, rd_like(x, 0));
    if (strcasecmp(name, "Tanh") != 0 && strcasecmp(name, "Sigmoid") != 0)
        rd_reject(n->graph, "the activation '%s' is not supported; Relu, Sigmoid and Tanh are",
                  rd_shown(n->graph, name));
    return rd_apply(strcasecmp(name, "Tanh") == 0 ? &rd_tanh : &rd_sigmoid, x);
}

static rd_term *length_of(const struct layer *l, rd_term *row)
{
    rd_array *lengths = input_of(l, LENGTHS, RD_TUPLE(l->batch));
    if (!lengths)
        return l->times;
    rd_term *length = rd_read_flat(lengths, row), *limit = rd_plus(l->times, 1);
    return rd_check(rd_select(rd_less(length, rd_like(length, 0)), limit, length), limit,
                    rd_status_for(row->graph, "a value of '%s' is outside 0 to %s",
                                  rd_shown(row->graph, lengths->name), rd_size_text(l->times)));
}

/* Where in its sequence a row of the batch is now. */
static rd_term *position(const struct direction *d, rd_term *row)
{
    rd_term *time = row->graph->time, *zero = rd_like(row, 0);
    if (!d->layer->loops)
        return zero;
    return rd_clamp(d->reverse ? rd_plus(rd_sub(length_of(d->layer, row), time), -1) : time, zero,
                    rd_plus(d->layer->times, -1));
}

/* These take a row of the batch and a unit. */
static rd_term *joined_sum(const struct direction *d, int gate, struct rd_tuple at)
{
    return rd_read(d->projected, RD_TUPLE(at.at[0], rd_plus(rd_times(at.at[1], RD_GATES), gate)));
}

static rd_term *from_h(const struct direction *d, rd_array *sums, int gate, struct rd_tuple at)
{
    if (sums)
        return rd_read(sums, RD_TUPLE(at.at[0], rd_add(hiddens(d->layer, gate), at.at[1])));
    return d->layer->cell == GRU && gate == 2 ? joined_sum(d, 3, at)
                                              : rd_like(d->projected->body, 0);
}

static rd_term *from_x(const struct direction *d, int gate, struct rd_tuple at)
{
    if (d->layer->joins)
        return joined_sum(d, gate, at);
    return rd_read(d->projected, RD_TUPLE(position(d, at.at[0]), at.at[0],
                                          rd_add(hiddens(d->layer, gate), at.at[1])));
}

static rd_term *gate_sum(const struct direction *d, rd_array *sums, int gate, struct rd_tuple at)
{
    return rd_add(from_x(d, gate, at), from_h(d, sums, gate, at));
}

static rd_term *step_gru(const struct direction *d, struct rd_tuple at)
{
    rd_array *h = d->state[0];
    bool resets_last = rd_int_attribute(d->layer->n, "linear_before_reset", 0);
    rd_array *sums = d->layer->joins ? NULL : project(d, h, R, 0, resets_last ? 3 : 2);
    rd_term *recurrent;
    if (resets_last) {
        recurrent = rd_mul(activate(d, 0, gate_sum(d, sums, 1, at)), from_h(d, sums, 2, at));
    } else {
        rd_array *reset = rd_array_like(h);
        rd_define(reset, rd_mul(activate(d, 0, gate_sum(d, sums, 1, reset->index)),
                                rd_read(h, reset->index)));
        recurrent = from_h(d, project(d, reset, R, 2, 1), 0, at);
    }
    rd_term *candidate = activate(d, 1, rd_add(from_x(d, 2, at), recurrent));
    return rd_add(candidate, rd_mul(activate(d, 0, gate_sum(d, sums, 0, at)),
                                    rd_sub(rd_read(h, at), candidate)));
}

static rd_term *lstm_gate(const struct direction *d, rd_array *sums, int gate, struct rd_tuple at,
                          rd_term *c)
{
    const struct layer *l = d->layer;
    rd_array *peepholes = input_of(l, PEEPHOLES, RD_TUPLE(l->directions, hiddens(l, 3)));
    rd_term *sum = gate_sum(d, sums, gate, at);
    if (peepholes)
        sum = rd_add(sum, rd_mul(c, from_h(d, peepholes, gate,
                                           RD_TUPLE(rd_int(c->graph, d->number), at.at[1]))));
    return activate(d, 0, sum);
}

/* The new h and c. The gates are in the order input, output, forget, cell. */
static void step_cell(const struct direction *d, struct rd_tuple at, rd_term *next[2])
{
    enum cell cell = d->layer->cell;
    if (cell != LSTM) {
        next[0] = cell == GRU
                      ? step_gru(d, at)
                      : activate(d, 0, gate_sum(d, project(d, d->state[0], R, 0, 1), 0, at));
        return;
    }
    rd_array *sums = d->layer->joins ? NULL : project(d, d->state[0], R, 0, 4);
    rd_term *c = rd_read(d->state[1], at), *input = lstm_gate(d, sums, 0, at, c);
    rd_term *forget = rd_int_attribute(d->layer->n, "input_forget", 0)
                          ? rd_sub(rd_like(c, 1), input)
                          : lstm_gate(d, sums, 2, at, c);
    next[1] = rd_add(rd_mul(forget, c), rd_mul(input, activate(d, 1, gate_sum(d, sums, 3, at))));
    next[0] = rd_mul(lstm_gate(d, sums, 1, at, next[1]), activate(d, 2, next[1]));
}

static rd_array *define_changing(rd_array *array, rd_term *first)
{
    array->depends |= RD_ON_DATA;
    array->changes = true;
    return rd_stored(rd_define(array, first));
}

static void start(struct direction *d, rd_array *x)
{
    const struct layer *l = d->layer;
    struct rd_tuple shape = RD_TUPLE(l->batch, hiddens(l, 1));
    for (int i = 0; i <= (l->cell == LSTM); i++) {
        rd_array *given = input_of(l, FIRST_H + i, rd_tuple_join(RD_TUPLE(l->directions), shape));
        rd_array *state = rd_array_new(x->graph, x->element, shape);
        rd_term *first =
            given
                ? rd_read(given, rd_tuple_join(RD_TUPLE(rd_int(x->graph, d->number)), state->index))
                : rd_like(x->body, 0);
        d->state[i] = (l->loops ? define_changing : rd_define)(state, first);
    }
    d->projected = l->joins ? project_joined(d, x) : project(d, x, W, 0, gate_counts[l->cell]);
    d->y = rd_array_new(x->graph, x->element, rd_tuple_join(RD_TUPLE(l->times), shape));
    if (l->loops)
        define_changing(d->y, rd_like(x->body, 0));
}

static void advance(struct direction *d)
{
    rd_array *cells = rd_array_like(d->state[0]);
    struct rd_tuple at = cells->index;
    rd_term *next[2] = {0}, *stores[3];
    step_cell(d, at, next);
    if (!d->layer->loops) {
        if (next[1]) {
            rd_array *c = rd_array_like(cells);
            d->state[1] = rd_define(c, rd_substitute(next[1], 2, at.at, c->index.at));
        }
        d->state[0] = rd_define(cells, next[0]);
        d->y = rd_reshaped(cells, d->y->shape);
        return;
    }
    rd_term *active = rd_less(cells->graph->time, length_of(d->layer, at.at[0]));
    unsigned count = 0;
    for (; count < 2 && next[count]; count++)
        stores[count] = rd_store(d->state[count], at, next[count], active);
    stores[count++] =
        rd_store(d->y, rd_tuple_join(RD_TUPLE(position(d, at.at[0])), at), next[0], active);
    rd_define_stores(cells, count, stores);
}

/* One or two arrays, along a new axis. */
static rd_array *stacked(const struct layer *l, rd_array *forward, rd_array *backward,
                         unsigned axis)
{
    struct rd_tuple shape = rd_tuple_part(forward->shape, 0, axis);
    rd_push(&shape, l->directions);
    shape = rd_tuple_join(shape, rd_tuple_part(forward->shape, axis, forward->shape.count));
    rd_array *y = rd_array_new(forward->graph, forward->element, shape);
    struct rd_tuple index = rd_pick(y->index, ~(1U << axis));
    rd_define(y, rd_branch(y->index.at[axis], rd_read(backward, index), rd_read(forward, index)));
    return !l->batch_first
               ? y
               : rd_transposed(y, axis ? (unsigned[]){2, 0, 1, 3} : (unsigned[]){1, 0, 2});
}

static void lower_recurrent(rd_node *n)
{
    rd_graph *graph = n->graph;
    unsigned way = rd_choice_attribute(
        n, "direction", (const char *[]){"forward", "reverse", "bidirectional", NULL});
    struct rd_tuple shape = rd_input_of_rank(n, X, 3, 3)->shape;
    bool batch_first = rd_int_attribute(n, "layout", 0);
    int last = way == 2;
    struct layer l = {.n = n,
                      .cell = n->op->variant,
                      .hidden = rd_static_size(rd_last_size(rd_input_of_rank(n, R, 3, 3))),
                      .times = shape.at[batch_first],
                      .batch = shape.at[!batch_first],
                      .directions = rd_int(graph, last + 1),
                      .batch_first = batch_first,
                      .loops = !rd_is(shape.at[batch_first], 1) || rd_optional_input(n, LENGTHS)};
    l.joins = !l.loops &&
              (l.cell == LSTM || (l.cell == GRU && rd_int_attribute(n, "linear_before_reset", 0)));
    struct direction ways[] = {{.layer = &l, .reverse = way == 1},
                               {.layer = &l, .number = 1, .reverse = true}};
    rd_array *x = input_of(&l, X, RD_TUPLE(l.times, l.batch, shape.at[2]));
    rd_attribute(n, "hidden_size");
    rd_attribute(n, "activation_alpha"); /* no activation that is supported has these */
    rd_attribute(n, "activation_beta");

    for (int i = 0; i <= last; i++)
        start(&ways[i], x);
    if (l.loops) {
        graph->loop = rd_graph_allocate(graph, 1, sizeof *graph->loop);
        graph->loop->length = l.times;
    }
    for (int i = 0; i <= last; i++)
        advance(&ways[i]);
    graph->loop = NULL;

    n->outputs[0] = stacked(&l, ways[0].y, ways[last].y, 1);
    for (size_t i = 0; i < 2; i++)
        if (rd_wants_output(n, i + 1) && ways[0].state[i])
            n->outputs[i + 1] = stacked(&l, ways[0].state[i], ways[last].state[i], 0);
}

const struct rd_operator rd_recurrent_operators[] = {
    {"GRU", lower_recurrent, 6, GRU, NULL},
    {"LSTM", lower_recurrent, 8, LSTM, NULL},
    {"RNN", lower_recurrent, 6, RNN, NULL},
    {0},
};
