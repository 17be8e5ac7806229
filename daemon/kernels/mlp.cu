/* Dense layers, each spread over the whole grid. */
#include "neural.h"

/* Where a request's output goes. embed.cu has it go elsewhere. */
#ifndef MLP_OUTPUT
#define MLP_OUTPUT(batch, i) RINGD_OUT(batch, i)->y
#endif

namespace mlp
{

using namespace neural;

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

constexpr uint32_t slots = RINGD_STATE_LEN(exchange) / exchange_rows;

#define MLP_CHOSEN(name)                                                                  \
    (Layer == last ? RINGD_PARAM_IS(output, name)                                         \
                   : RINGD_PARAM_AT(activations, Layer % RINGD_PARAM_LEN(activations)) == \
                         RINGD_CHOICE(activations, name))

template <uint32_t Layer>
RINGD_FN float activate(float x)
{
    if constexpr (MLP_CHOSEN(relu))
        return x < 0 ? 0 : x;
    else if constexpr (MLP_CHOSEN(gelu))
        return 0.5f * x * erfcf(x * -0.70710678f);
    else if constexpr (MLP_CHOSEN(tanh))
        return tanhf(x);
    else if constexpr (MLP_CHOSEN(sigmoid))
        return sigmoid(x);
    else if constexpr (MLP_CHOSEN(silu))
        return x * sigmoid(x);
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
    RINGD_FN float weight(const ringd_ctx *ctx, size_t unit, size_t, size_t column)
    {
        constexpr size_t stride = width(Layer);

        return RINGD_STATE_N(ctx, weight, Layer)[unit * stride + column];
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
            fold_column(ctx, u)[j] = network::weight<last>(ctx, j, 0, own.first + u);
        fold_column(ctx, fold_units)[j] = own.first == 0 ? network::bias<last>(ctx, j, 0) : 0;
    }
}

/* A call's requests. Those of a batch are looked up as needed; a lone one's stay in registers. */
template <uint32_t Tile>
struct requests {
    predict_batch batch;
    const float *first_x;
    float *first_y;

    NEURAL_METHOD explicit requests(predict_batch all)
        : batch(all), first_x(RINGD_IN(all, 0)->x), first_y(MLP_OUTPUT(all, 0))
    {
    }

    NEURAL_METHOD const float *x(uint32_t request) const
    {
        return Tile == 1 ? first_x : RINGD_IN(batch, request)->x;
    }

    NEURAL_METHOD float *y(uint32_t request) const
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
#pragma unroll 1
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

    NEURAL_METHOD stamped_value input(uint32_t request, size_t column) const
    {
        return Layer ? exchange.get(request, from + column)
                     : exchange.ready(all.x(request)[column]);
    }

    NEURAL_METHOD nothing prepare(uint32_t, uint32_t) const
    {
        return {};
    }

    NEURAL_METHOD void finish(uint32_t request, uint32_t unit, const float *sum, nothing) const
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

/* Collective. Each reply goes to one block. */
RINGD_FN void softmax(const ringd_ctx *ctx, predict_batch batch)
{
    ringd_ctx block = ringd_block(ctx);

    ringd_sync(ctx);
    for (uint32_t i = ringd_block_index(ctx); i < batch.count; i += ringd_block_count(ctx)) {
        float *y = MLP_OUTPUT(batch, i), top = y[0], sum = 0;

        RINGD_FOR (&block, j, outputs)
            top = fmaxf(top, y[j]);
        top = ringd_max(&block, top);
        RINGD_FOR (&block, j, outputs)
            sum += expf(y[j] - top);
        sum = ringd_sum(&block, sum);
        RINGD_FOR (&block, j, outputs)
            y[j] = expf(y[j] - top) / sum;
    }
}

} // namespace mlp

RINGD_HANDLER void launch(ringd_ctx *ctx)
{
    using namespace mlp;

    stamped_exchange::clear(ctx, RINGD_STATE(ctx, exchange), slots, &head_of(ctx)->calls);
    cache_layers<network>(ctx);
    if constexpr (folds)
        cache_fold(ctx);
}

RINGD_HANDLER int predict(ringd_ctx *ctx, predict_batch batch)
{
    using namespace mlp;

    if (batch.count == 1) {
        uint32_t *calls = &head_of(ctx)->calls;
        auto exchange = stamped_exchange::open(RINGD_STATE(ctx, exchange), calls);

        run_from<0>(ctx, requests<1>(batch), exchange);
        exchange.close(ctx, calls);
    } else {
        auto exchange = barrier_exchange<slots>::open(RINGD_STATE(ctx, exchange));

        run_from<0>(ctx, requests<batch_tile>(batch), exchange);
    }
    if constexpr (RINGD_PARAM_IS(output, softmax))
        softmax(ctx, batch);
    return RINGD_OK;
}
