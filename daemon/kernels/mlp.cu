/* Dense layers: a few requests through ops/few_rows.h, and a larger batch on tensor cores. */

/* The manifest gives more registers with more scratch. */
#define OPS_MAX_SUMS (RINGD_SCRATCH_BYTES > 65536 ? 64 : 16)

#include "ops/dense.h"
#include "ops/few_rows.h"

/* Where a request's output goes. embed.cu has it go elsewhere. */
#ifndef MLP_OUTPUT
#define MLP_OUTPUT(batch, i) RINGD_OUT(batch, i)->y
#endif

namespace mlp
{

using namespace ops;
using namespace ops::few;

constexpr uint32_t layer_count = RINGD_PARAM_LEN(layers) > 1 ? RINGD_PARAM_LEN(layers) - 1 : 1;
constexpr uint32_t last = layer_count - 1;

static_assert(RINGD_PARAM_LEN(layers) >= 2, "layers needs the input's width and at least one more");
static_assert(RINGD_PARAM_LEN(activations) == 1 || RINGD_PARAM_LEN(activations) == last,
              "activations needs one name for all the hidden layers, or one for each");

/* The number of a layer's inputs. */
RINGD_FN constexpr uint32_t width(uint32_t layer)
{
    return (uint32_t)RINGD_PARAM_AT(layers, layer);
}

constexpr uint32_t outputs = width(layer_count);

/* Where a hidden layer's values start in an exchange. */
RINGD_FN constexpr uint32_t first_slot(uint32_t layer)
{
    uint32_t slot = 0;

    for (uint32_t l = 0; l < layer; l++)
        slot += width(l + 1);
    return slot;
}

static_assert(!RINGD_PARAM(reproducible) || RINGD_MAX_BATCH <= max_batch, "lower max_batch");

constexpr uint32_t slots = RINGD_STATE_LEN(exchange) / exchange_rows;

#define MLP_CHOSEN(name)                                                                  \
    (Layer == last ? RINGD_PARAM_IS(output, name)                                         \
                   : RINGD_PARAM_AT(activations, Layer % RINGD_PARAM_LEN(activations)) == \
                         RINGD_CHOICE(activations, name))

template <uint32_t Layer>
RINGD_FN float activate(float x)
{
    if constexpr (MLP_CHOSEN(relu))
        return relu(x);
    else if constexpr (MLP_CHOSEN(gelu))
        return gelu(x);
    else if constexpr (MLP_CHOSEN(tanh))
        return ops::tanh(x);
    else if constexpr (MLP_CHOSEN(sigmoid))
        return sigmoid(x);
    else if constexpr (MLP_CHOSEN(silu))
        return silu(x);
    else
        return x;
}

/*
 * A narrow last layer is folded into the one before: each block multiplies the values that it has
 * just made by their columns, and adds the result to the reply. That saves an exchange, but the
 * order of the additions, and so their rounding, is left to chance.
 */
constexpr uint32_t fold_limit = 512; /* floats of scratch */
constexpr uint32_t fold_units = largest_share(width(last));
constexpr uint64_t fold_floats = (uint64_t)(fold_units + 1) * outputs + batch_tile * fold_units;
constexpr bool folds = last > 0 && fold_floats <= fold_limit && !RINGD_PARAM(reproducible) &&
                       (RINGD_PARAM_IS(output, none) || RINGD_PARAM_IS(output, softmax));

struct network {
    static constexpr uint32_t layers = layer_count - folds, gates = 1;
    static constexpr uint32_t own_floats = folds ? (uint32_t)fold_floats : 0;

    RINGD_FN constexpr uint32_t units(uint32_t layer)
    {
        return width(layer + 1);
    }

    RINGD_FN constexpr uint32_t columns(uint32_t layer)
    {
        return width(layer);
    }

    template <uint32_t Layer>
    RINGD_FN const float *weight(const ringd_ctx *ctx, size_t unit, size_t, size_t column)
    {
        constexpr size_t stride = width(Layer);

        return RINGD_STATE_N(ctx, weight, Layer) + (unit * stride + column);
    }

    template <uint32_t Layer>
    RINGD_FN float bias(const ringd_ctx *ctx, uint32_t unit, uint32_t)
    {
        return RINGD_STATE_N(ctx, bias, Layer)[unit];
    }
};

/* The folded layer's scratch: a column for each unit of the block, the bias, then their values. */
RINGD_FN float *fold_column(const ringd_ctx *ctx, uint32_t unit)
{
    return own_scratch(ctx) + unit * outputs;
}

RINGD_FN float *fold_values(const ringd_ctx *ctx, uint32_t request)
{
    return fold_column(ctx, fold_units + 1) + request % batch_tile * fold_units;
}

RINGD_FN share fold_share(const ringd_ctx *ctx)
{
    constexpr uint32_t units = width(last);

    return share_of(ctx, units);
}

RINGD_FN void cache_fold(const ringd_ctx *ctx)
{
    ringd_ctx block = ringd_block(ctx);
    share own = fold_share(ctx);

    RINGD_FOR (&block, j, outputs) {
        for (uint32_t u = 0; u < own.count; u++)
            fold_column(ctx, u)[j] = *network::weight<last>(ctx, j, 0, own.first + u);
        fold_column(ctx, fold_units)[j] = own.first == 0 ? network::bias<last>(ctx, j, 0) : 0;
    }
}

/* A call's requests. Those of a batch are looked up as needed; a lone one's stay in registers. */
template <uint32_t Tile>
struct requests {
    predict_batch batch;
    const float *first_x;
    float *first_y;

    OPS_METHOD explicit requests(predict_batch all)
        : batch(all), first_x(RINGD_IN(all, 0)->x), first_y(MLP_OUTPUT(all, 0))
    {
    }

    OPS_METHOD const float *x(uint32_t request) const
    {
        return Tile == 1 ? first_x : RINGD_IN(batch, request)->x;
    }

    OPS_METHOD float *y(uint32_t request) const
    {
        return Tile == 1 ? first_y : MLP_OUTPUT(batch, request);
    }
};

template <uint32_t Tile>
RINGD_FN void add_fold(const ringd_ctx *ctx, const requests<Tile> &all, request_range range)
{
    ringd_ctx block = ringd_block(ctx);
    share own = fold_share(ctx);

    if (!own.count)
        return;
    OPS_ROLLED
    RINGD_FOR (&block, i, range.count * outputs) {
        uint32_t request = range.first + i / outputs, j = i % outputs;
        float *y = all.y(request), sum = fold_column(ctx, fold_units)[j];

        for (uint32_t u = 0; u < fold_units; u++)
            if (u < own.count)
                sum += fold_column(ctx, u)[j] * fold_values(ctx, request)[u];
#if RINGD_GPU
        __builtin_assume(__isGlobal(y)); /* or the addition would wait to learn where it went */
#endif
        ringd_atomic_add(y + j, sum);
    }
}

template <uint32_t Layer, uint32_t Tile, class Exchange>
struct stage {
    static constexpr bool feeds_fold = folds && Layer + 1 == last;
    static constexpr uint32_t from = first_slot(Layer ? Layer - 1 : 0), to = first_slot(Layer);

    struct nothing {
    };

    const ringd_ctx *ctx;
    const requests<Tile> &all;
    const Exchange &exchange;

    OPS_METHOD stamped_value input(uint32_t request, size_t column) const
    {
        return Layer ? exchange.get(request, from + column)
                     : exchange.ready(all.x(request)[column]);
    }

    OPS_METHOD nothing prepare(uint32_t, uint32_t) const
    {
        return {};
    }

    OPS_METHOD void finish(uint32_t request, uint32_t unit, const float *sum, nothing) const
    {
        float value = activate<Layer>(*sum);

        if constexpr (Layer == last)
            all.y(request)[unit] = value;
        else if constexpr (feeds_fold)
            fold_values(ctx, request)[unit - fold_share(ctx).first] = value;
        else
            exchange.put(request, to + unit, value);
    }
};

/* Collective. Runs the layers from `Layer` on. */
template <uint32_t Layer, uint32_t Tile, class Exchange>
RINGD_FN void run_from(const ringd_ctx *ctx, const requests<Tile> &all, const Exchange &exchange)
{
    typedef stage<Layer, Tile, Exchange> stage_type;

    each_tile<Tile>(all.batch.count, [&](request_range range) {
        run_layer<network, Layer, Tile>(ctx, stage_type{ctx, all, exchange}, range);
        if constexpr (stage_type::feeds_fold)
            add_fold(ctx, all, range);
    });
    if constexpr (Layer + 1 < network::layers) {
        exchange.sync(ctx);
        run_from<Layer + 1>(ctx, all, exchange);
    }
}

/* Up to this many weights, each block takes its own rows of a batch through all the layers. */
constexpr bool is_small = bytes_of_weights<network>() <= 128 * 1024;
/* Past this many, even a lone request takes as long as reading them, at which dense() is better. */
constexpr bool is_large = bytes_of_weights<network>() > 24 << 20;
constexpr uint32_t rows_in_a_block = divide_up(RINGD_MAX_BATCH, min_blocks);

/* A hidden layer's values for the rows of a batch from `first` on. */
template <uint32_t Layer>
RINGD_FN auto hidden_values(const ringd_ctx *ctx, uint32_t first)
{
    constexpr uint32_t stride = round_up(width(Layer + 1), 4);
    constexpr size_t start = (size_t)RINGD_MAX_BATCH * (first_slot(Layer) + 3 * Layer);

    static_assert((start + RINGD_MAX_BATCH * stride) * sizeof(float) <= RINGD_WORKSPACE_BYTES,
                  "raise workspace_bytes");
    return matrix<float, stride>{(float *)ringd_workspace(ctx) + start / 4 * 4 + first * stride};
}

/* Collective. Takes some rows, from `first` on, through the layers from `Layer` on. */
template <uint32_t Layer, class Team, class Rows, class In, class Out>
RINGD_FN void dense_from(const ringd_ctx *ctx, Team team, uint32_t first, Rows count, In x, Out y)
{
    constexpr uint32_t k = width(Layer), n = width(Layer + 1);
    auto layer = weights_in<float>(matrix<const float, k>{RINGD_STATE_N(ctx, weight, Layer)},
                                   each_row(RINGD_STATE_N(ctx, bias, Layer), 0));
    auto finish = [](uint32_t, uint32_t, float sum) { return activate<Layer>(sum); };

    if constexpr (Layer == last) {
        dense<k, n>(team, count, x, layer, y, finish);
    } else {
        auto values = hidden_values<Layer>(ctx, first);

        dense<k, n>(team, count, x, layer, values, finish);
        dense_from<Layer + 1>(ctx, team.synced(), first, count, values, y);
    }
}

RINGD_FN void multiply_batch(const ringd_ctx *ctx, predict_batch batch)
{
    uint32_t each = round_up(divide_up(batch.count, ringd_block_count(ctx)), 8);
    uint32_t first = is_small ? ringd_block_index(ctx) * each : 0;
    auto x = located<float, layout::packed>(
        [=](uint32_t i, uint32_t column) { return RINGD_IN(batch, first + i)->x + column; });
    auto y = located<float, layout::packed>(
        [=](uint32_t i, uint32_t column) { return MLP_OUTPUT(batch, first + i) + column; });

    if constexpr (!is_small)
        dense_from<0>(ctx, grid(ctx), 0, rows<1, RINGD_MAX_BATCH>{batch.count}, x, y);
    else if (first < batch.count)
        dense_from<0>(ctx, block(ctx), first,
                      rows<1, round_up(rows_in_a_block, 8)>{min_of(each, batch.count - first)}, x,
                      y);
}

RINGD_FN void multiply_few(const ringd_ctx *ctx, predict_batch batch)
{
    fill_scratch<network>(ctx, [&] {
        if constexpr (folds)
            cache_fold(ctx);
    });
    if (batch.count == 1) {
        uint32_t *calls = &head_of(ctx)->calls;
        auto exchange = stamped_exchange::open(RINGD_STATE(ctx, exchange), slots, calls);

        run_from<0>(ctx, requests<1>(batch), exchange);
        exchange.close(ctx, calls);
    } else {
        auto exchange = barrier_exchange<slots>::open(RINGD_STATE(ctx, exchange));

        run_from<0>(ctx, requests<batch_tile>(batch), exchange);
    }
}

} // namespace mlp

RINGD_HANDLER void launch(ringd_ctx *ctx)
{
    ops::few::start(ctx, RINGD_STATE(ctx, exchange), mlp::slots);
}

RINGD_HANDLER int predict(ringd_ctx *ctx, predict_batch batch)
{
    using namespace mlp;

    if ((batch.count <= batch_tile && !is_large) || RINGD_PARAM(reproducible))
        multiply_few(ctx, batch);
    else
        lend_scratch(ctx, [&] { multiply_batch(ctx, batch); });
    if constexpr (RINGD_PARAM_IS(output, softmax)) {
        auto y = located<float, layout::packed>(
            [=](uint32_t i, uint32_t column) { return MLP_OUTPUT(batch, i) + column; });

        ops::softmax(grid(ctx).synced(), batch.count, outputs, y, y);
    }
    return RINGD_OK;
}
