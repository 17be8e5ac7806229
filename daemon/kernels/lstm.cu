/*
 * One step of a stacked LSTM. Each layer is one product, of W_ih and W_hh side by side with its
 * input and its old h end to end.
 *
 * Sessions change only as the last layer finishes, each unit by the block that owns it. No block
 * may then still need the old h, so a layer gets its old h through the exchange, from its owners.
 * The first of several layers can read the session itself: whoever has had all of that layer's
 * results knows that every block is past it.
 */
#define OPS_MAX_SUMS 16

#include "ops/cells.h"
#include "ops/dense.h"
#include "ops/few_rows.h"

namespace lstm
{

using namespace ops;
using namespace ops::few;

constexpr uint32_t hidden = RINGD_PARAM(hidden), layer_count = RINGD_PARAM(layers);
constexpr uint32_t inputs = RINGD_PARAM(input), last = layer_count - 1;

/* A session has one for each layer. */
struct layer_state {
    float h[hidden], c[hidden];
};

/* A layer's slots in an exchange: the new h of the one below, its own old h, the new c below. */
constexpr uint32_t below_h = 0, old_h = hidden, below_c = 2 * hidden, layer_slots = 3 * hidden;
constexpr uint32_t slots = layer_count * layer_slots;

static_assert(RINGD_STATE_LEN(work) == exchange_rows * slots, "the manifest must agree");
static_assert(RINGD_MAX_BATCH <= max_batch, "lower max_batch");

struct network {
    static constexpr uint32_t layers = layer_count, gates = 4, own_floats = 0;

    RINGD_FN constexpr uint32_t units(uint32_t)
    {
        return hidden;
    }

    RINGD_FN constexpr uint32_t columns(uint32_t layer)
    {
        return (layer ? hidden : inputs) + hidden;
    }

    template <uint32_t Layer>
    RINGD_FN const float *weight(const ringd_ctx *ctx, size_t unit, size_t gate, size_t column)
    {
        constexpr uint32_t width = Layer ? hidden : inputs;
        const float *top = column < width
                               ? RINGD_STATE_N(ctx, weight_ih_l, Layer) + column
                               : RINGD_STATE_N(ctx, weight_hh_l, Layer) + (column - width);
        size_t stride = column < width ? width : hidden;

        return top + unit * stride + gate * hidden * stride;
    }

    template <uint32_t Layer>
    RINGD_FN float bias(const ringd_ctx *ctx, uint32_t unit, uint32_t gate)
    {
        uint32_t row = gate * hidden + unit;

        return RINGD_STATE_N(ctx, bias_ih_l, Layer)[row] +
               RINGD_STATE_N(ctx, bias_hh_l, Layer)[row];
    }
};

struct request {
    const float *x;
    float *h;
    layer_state *session;
};

RINGD_FN request request_at(const ringd_ctx *ctx, step_batch batch, uint32_t i)
{
    return {RINGD_IN(batch, i)->x, RINGD_OUT(batch, i)->h,
            (layer_state *)RINGD_STATE_OF(ctx, batch, i, session)};
}

/* A call's requests. Those of a batch are looked up as needed; a lone one stays in registers. */
template <uint32_t Tile>
struct requests {
    const ringd_ctx *ctx;
    step_batch batch;
    request first;

    OPS_METHOD request operator[](uint32_t i) const
    {
        return Tile == 1 ? first : request_at(ctx, batch, i);
    }
};

template <uint32_t Layer, uint32_t Tile, class Exchange>
struct stage {
    static constexpr uint32_t own = Layer * layer_slots, above = own + layer_slots;

    struct prepared {
        float c;
        float above_h;                            /* but for the last layer */
        float new_h[Layer + 1], new_c[Layer + 1]; /* of the layers below the last, for the last */
    };

    const requests<Tile> &all;
    const Exchange &exchange;

    OPS_METHOD stamped_value input(uint32_t i, size_t column) const
    {
        if constexpr (Layer > 0)
            return exchange.get(i, own + below_h + column); /* and on into old_h */
        else if constexpr (last > 0)
            return exchange.ready(
                *(column < inputs ? all[i].x + column : all[i].session->h + (column - inputs)));
        else
            return column < inputs ? exchange.ready(all[i].x[column])
                                   : exchange.get(i, old_h + column - inputs);
    }

    /* The slots read here are this block's own, so they need no waiting for. */
    OPS_METHOD prepared prepare(uint32_t i, uint32_t unit) const
    {
        const layer_state *session = all[i].session;
        prepared ahead = {};

        ahead.c = session[Layer].c[unit];
        if constexpr (Layer < last) {
            ahead.above_h = session[Layer + 1].h[unit];
        } else if constexpr (Layer > 0) {
            OPS_UNROLLED
            for (uint32_t l = 0; l < Layer; l++) {
                ahead.new_h[l] = exchange.get(i, (l + 1) * layer_slots + below_h + unit).value;
                ahead.new_c[l] = exchange.get(i, (l + 1) * layer_slots + below_c + unit).value;
            }
        }
        return ahead;
    }

    OPS_METHOD void finish(uint32_t i, uint32_t unit, const float (&sums)[4], prepared ahead) const
    {
        float c = ahead.c, h = lstm_cell(sums, c);

        if constexpr (Layer < last) {
            exchange.put(i, above + below_h + unit, h);
            exchange.put(i, above + old_h + unit, ahead.above_h);
            exchange.put(i, above + below_c + unit, c);
        } else {
            const request ending = all[i];

            ahead.new_h[Layer] = h;
            ahead.new_c[Layer] = c;
            OPS_UNROLLED
            for (uint32_t l = 0; l <= Layer; l++) {
                ending.session[l].h[unit] = ahead.new_h[l];
                ending.session[l].c[unit] = ahead.new_c[l];
            }
            ending.h[unit] = h;
        }
    }
};

/* Collective. With one layer, no layer below passes its old h on, so this does. */
template <uint32_t Tile, class Exchange>
RINGD_FN void pass_old_h(const ringd_ctx *ctx, const requests<Tile> &all, const Exchange &exchange)
{
    ringd_ctx block = ringd_block(ctx);
    share own = share_of(ctx, hidden);

    RINGD_FOR (&block, n, all.batch.count * own.count) {
        uint32_t i = n / own.count, unit = own.first + n % own.count;

        exchange.put(i, old_h + unit, all[i].session->h[unit]);
    }
    ringd_sync(&block); /* the loads above come before this block's own stores to the sessions */
    exchange.sync(ctx);
}

/* Collective. Runs the layers from `Layer` on. */
template <uint32_t Layer, uint32_t Tile, class Exchange>
RINGD_FN void run_from(const ringd_ctx *ctx, const requests<Tile> &all, const Exchange &exchange)
{
    if constexpr (last == 0)
        pass_old_h(ctx, all, exchange);
    each_tile<Tile>(all.batch.count, [&](request_range range) {
        run_layer<network, Layer, Tile>(ctx, stage<Layer, Tile, Exchange>{all, exchange}, range);
    });
    if constexpr (Layer < last) {
        exchange.sync(ctx);
        run_from<Layer + 1>(ctx, all, exchange);
    }
}

/* Collective. The same for a larger batch, with the same stages, on tensor cores. */
template <uint32_t Layer>
RINGD_FN void dense_from(const ringd_ctx *ctx, const requests<max_batch> &all,
                         const barrier_exchange<slots> &exchange)
{
    constexpr layout kind =
        (Layer ? 0 : inputs % 4) + hidden % 4 ? layout::scattered : layout::packed;
    const stage<Layer, max_batch, barrier_exchange<slots>> own = {all, exchange};
    auto x = located<float, kind>([&](uint32_t i, uint32_t column) -> const float * {
        const float *exchanged = exchange.slots + i * slots + own.own;

        if constexpr (Layer > 0)
            return exchanged + below_h + column;
        else if (column < inputs)
            return all[i].x + column;
        else
            return (last > 0 ? all[i].session->h : exchanged + old_h) + (column - inputs);
    });
    auto w = located<float, kind>([&](uint32_t row, uint32_t column) {
        return network::weight<Layer>(ctx, row / 4, row % 4, column);
    });
    auto bias = [&](uint32_t, uint32_t row) { return network::bias<Layer>(ctx, row / 4, row % 4); };

    if constexpr (last == 0)
        pass_old_h(ctx, all, exchange);
    dense<network::columns(Layer), 4 * hidden>(
        Layer ? grid(ctx).synced() : grid(ctx), rows<max_batch, max_batch>{all.batch.count}, x,
        weights_in<float>(w, bias), gates([&](uint32_t i, uint32_t unit, const float(&sums)[4]) {
            own.finish(i, unit, sums, own.prepare(i, unit));
        }));
    if constexpr (Layer < last)
        dense_from<Layer + 1>(ctx, all, exchange);
}

} // namespace lstm

RINGD_HANDLER void launch(ringd_ctx *ctx)
{
    using namespace lstm;

    start(ctx, RINGD_STATE(ctx, work), slots);
}

RINGD_HANDLER int step(ringd_ctx *ctx, step_batch batch)
{
    using namespace lstm;

    auto for_batch = barrier_exchange<slots>::open(RINGD_STATE(ctx, work));

    if (batch.count > batch_tile) {
        lend_scratch(ctx, [&] { dense_from<0>(ctx, {ctx, batch, {}}, for_batch); });
        return RINGD_OK;
    }
    fill_scratch<network>(ctx, [] {});
    if (batch.count == 1) {
        uint32_t *calls = &head_of(ctx)->calls;
        auto exchange = stamped_exchange::open(RINGD_STATE(ctx, work), slots, calls);

        run_from<0>(ctx, requests<1>{ctx, batch, request_at(ctx, batch, 0)}, exchange);
        exchange.close(ctx, calls);
    } else {
        run_from<0>(ctx, requests<batch_tile>{ctx, batch, {}}, for_batch);
    }
    return RINGD_OK;
}

RINGD_HANDLER int reset(ringd_ctx *ctx, const reset_request *, reset_reply *)
{
    RINGD_ONCE (ctx)
        RINGD_DROP(ctx, session);
    return RINGD_OK;
}
