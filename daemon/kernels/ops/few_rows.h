/*
 * A chain of layers for one row or a few, where time goes on waiting and not on arithmetic. Unlike
 * dense(), it keeps weights in scratch between calls, needs no barrier for a lone row, and rounds
 * a row the same way alone and in a batch.
 *
 * TERMS
 *
 *   unit      One output of a layer. It has a row of weights for each of its gates: one gate in an
 *             mlp, four in an LSTM. A row has a column for each input.
 *   share     The consecutive units that one block owns.
 *   exchange  Device memory through which a layer's outputs reach every block (exchange.h).
 *   tile      The requests that are multiplied together: one, or up to `batch_tile` of a batch.
 *   pass      The rows of its share that a block works on at once.
 *   group     The warps that work on the same rows of a pass, each on a part of the columns.
 *   stage     Where a layer's inputs come from and its outputs go; see run_layer().
 *
 * ALGORITHM
 *
 * Each block first copies its share of the layers that fit into scratch, unless they are there.
 * Then, for each layer, tile and pass:
 *
 *   1. Each thread loads the weights of its columns, then polls the exchange for the inputs of the
 *      same columns. So the loads overlap the wait, and an input goes straight into a register.
 *   2. Each warp adds up its threads' products with shuffles, and leaves partial sums in scratch.
 *   3. After a block barrier, one thread for each unit and request adds the partial sums, and gives
 *      them to the stage, which applies the activation and passes the result on.
 *
 * A network is a type with these static members:
 *   layers, gates                       constants
 *   own_floats                          how much scratch it needs for itself
 *   units(layer), columns(layer)        constexpr
 *   weight<Layer>(ctx, unit, gate, column)    the address in its state
 *   bias<Layer>(ctx, unit, gate)              the value
 */
#ifndef OPS_FEW_ROWS_H
#define OPS_FEW_ROWS_H

#include "exchange.h"
#include "team.h"

namespace ops::few
{

/* A thread holds rows x depth weights and rows x tile sums, so these are bounded by registers. */
constexpr uint32_t single_rows = 8, single_depth = 4;
constexpr uint32_t batch_rows = 4, batch_depth = 2, batch_tile = 4;

/* Scratch is laid out for this many, as the CPU engine may run fewer than the manifest's grid. */
constexpr uint32_t min_blocks = grid::planned_blocks;

static_assert(!RINGD_GPU ||
                  power_of_two_from(warps) * lanes == RINGD_BLOCK_X * RINGD_BLOCK_Y * RINGD_BLOCK_Z,
              "block must be a power of two, and at least 32");
static_assert(single_rows <= batch_rows * batch_tile && batch_rows * batch_tile <= 32,
              "a warp's sums must fit in its partials, and have a lane each");

/* Scratch holds this, then the network's own floats, then the layers that fit. */
struct alignas(16) scratch_head {
    float partials[warps * batch_rows * batch_tile];
    uint32_t calls; /* see stamped_exchange */
    bool has_layers;
};

RINGD_FN scratch_head *head_of(const ringd_ctx *ctx)
{
    return (scratch_head *)ringd_scratch(ctx);
}

RINGD_FN float *own_scratch(const ringd_ctx *ctx)
{
    return (float *)(head_of(ctx) + 1);
}

/* The units that a block owns. */
struct share {
    uint32_t first, count;
};

RINGD_FN constexpr uint32_t largest_share(uint32_t units)
{
    return divide_up(units, min_blocks);
}

RINGD_FN share share_of(const ringd_ctx *ctx, uint32_t units)
{
    uint32_t each = divide_up(units, RINGD_GPU ? min_blocks : ringd_block_count(ctx));
    uint32_t first = ringd_block_index(ctx) * each;

    if (RINGD_GPU && units % each == 0)
        return {first, first < units ? each : 0};
    return {first, first < units ? min_of(each, units - first) : 0};
}

constexpr uint32_t not_cached = 0xffffffffu;

/*
 * Where a block keeps its rows of a layer, each followed by its bias, in floats from own_scratch().
 * Later layers choose first, as the first one's loads overlap the longer wait for the request.
 */
template <class Net>
RINGD_FN constexpr uint32_t cache_place(uint32_t layer)
{
    constexpr uint32_t room = (RINGD_SCRATCH_BYTES - sizeof(scratch_head)) / sizeof(float);
    uint32_t used = Net::own_floats, place = not_cached;

    static_assert(sizeof(scratch_head) + Net::own_floats * sizeof(float) <= RINGD_SCRATCH_BYTES,
                  "raise the parameter scratch");
    for (uint32_t l = Net::layers; l-- > layer;) {
        uint64_t floats =
            (uint64_t)largest_share(Net::units(l)) * Net::gates * (Net::columns(l) + 1);

        place = floats <= room - used ? used : not_cached;
        if (place != not_cached)
            used += (uint32_t)floats;
    }
    return place;
}

/*
 * A block's rows of a layer, wherever they are; its units count from 0. Indices are size_t, which
 * lets the compiler turn the constant part of one into the offset of a load.
 */
template <class Net, uint32_t Layer>
struct block_rows {
    static constexpr uint32_t gates = Net::gates, columns = Net::columns(Layer);
    static constexpr uint32_t all_units = Net::units(Layer), place = cache_place<Net>(Layer);

    const ringd_ctx *ctx;
    share units;

    OPS_METHOD explicit block_rows(const ringd_ctx *grid)
        : ctx(grid), units(share_of(grid, all_units))
    {
    }

    /* Past its last unit a block repeats it, which takes fewer instructions than skipping loads. */
    OPS_METHOD uint32_t clamp(uint32_t unit) const
    {
        return min_of(unit, units.count - 1);
    }

    OPS_METHOD float *cached(size_t unit, size_t gate) const
    {
        return own_scratch(ctx) + place + (unit * gates + gate) * (columns + 1);
    }

    OPS_METHOD const float *stored(uint32_t unit, size_t gate, size_t column) const
    {
        return Net::template weight<Layer>(ctx, units.first + unit, gate, column);
    }

    OPS_METHOD float stored_bias(uint32_t unit, uint32_t gate) const
    {
        return Net::template bias<Layer>(ctx, units.first + unit, gate);
    }

    OPS_METHOD float weight(uint32_t unit, size_t gate, size_t column) const
    {
        return place == not_cached ? *stored(unit, gate, column) : cached(unit, gate)[column];
    }

    OPS_METHOD float bias(uint32_t unit, uint32_t gate) const
    {
        return place == not_cached ? stored_bias(unit, gate) : cached(unit, gate)[columns];
    }
};

/* Collective, for a block. Copies the layers from `Layer` on into scratch, if they fit. */
template <class Net, uint32_t Layer = 0>
RINGD_FN void cache_layers(const ringd_ctx *ctx)
{
    typedef block_rows<Net, Layer> rows_type;

    if constexpr (rows_type::place != not_cached) {
        constexpr uint32_t columns = rows_type::columns, gates = Net::gates, depth = 8;
        const rows_type rows(ctx);
        uint32_t count = rows.units.count * gates, thread = thread_in_block();

        /* Several loads are in flight before the first store. */
        OPS_ROLLED
        for (uint32_t first = thread; first < count * columns; first += depth * threads) {
            float held[depth];

            OPS_UNROLLED
            for (uint32_t step = 0; step < 2 * depth; step++) {
                uint32_t d = step % depth, i = min_of(first + d * threads, count * columns - 1);
                uint32_t unit = i / columns / gates, gate = i / columns % gates;

                if (step < depth)
                    held[d] = *rows.stored(unit, gate, i % columns);
                else
                    rows.cached(unit, gate)[i % columns] = held[d];
            }
        }
        for (uint32_t row = thread; row < count; row += threads)
            rows.cached(row / gates, row % gates)[columns] =
                rows.stored_bias(row / gates, row % gates);
    }
    if constexpr (Layer + 1 < Net::layers)
        cache_layers<Net, Layer + 1>(ctx);
}

/* Collective, in the launch hook. */
RINGD_FN void start(const ringd_ctx *ctx, uint64_t *exchange_memory, size_t slots)
{
    stamped_exchange::clear(ctx, exchange_memory, slots, &head_of(ctx)->calls);
    head_of(ctx)->has_layers = false;
}

/* Collective, before a call's first layer. `fill_own()` fills the network's own floats. */
template <class Net, class Fill>
RINGD_FN void fill_scratch(const ringd_ctx *ctx, Fill fill_own)
{
    if (__builtin_expect(head_of(ctx)->has_layers, true))
        return;
    cache_layers<Net>(ctx);
    fill_own();
    rd::block_sync();
    head_of(ctx)->has_layers = true;
}

/* Collective. Calls `use()`, which may overwrite scratch, as the other operators do. */
template <class Use>
RINGD_FN void lend_scratch(const ringd_ctx *ctx, Use use)
{
    uint32_t calls = head_of(ctx)->calls;

    rd::block_sync();
    use();
    rd::block_sync();
    head_of(ctx)->calls = calls;
    head_of(ctx)->has_layers = false;
}

/*
 * How a block goes through its rows for `Tile` requests. In one pass, each group of warps takes
 * `rows` rows, and each warp of a group takes a part of the columns. The parts do not depend on
 * `Tile`, so a request's sums round the same way alone and in a batch.
 */
template <class Net, uint32_t Layer, uint32_t Tile>
struct tiling {
    static constexpr uint32_t tile = Tile, columns = Net::columns(Layer);
    static constexpr uint32_t max_rows = largest_share(Net::units(Layer)) * Net::gates;

    static constexpr uint32_t parts =
        min_of(warps, power_of_two_from(divide_up(columns, lanes *single_depth)));
    static constexpr uint32_t groups = warps / parts, group_threads = parts * lanes;
    static constexpr uint32_t depth =
        min_of(Tile == 1 ? single_depth : batch_depth, divide_up(columns, group_threads));

    /* A group takes this many columns in each step, and maybe fewer in the last. */
    static constexpr uint32_t step_columns = depth * group_threads;
    static constexpr uint32_t last_step_columns = (columns - 1) % step_columns + 1;

    static constexpr uint32_t rows = min_of(Tile == 1 ? single_rows : batch_rows,
                                            power_of_two_from(divide_up(max_rows, groups)));
    static constexpr uint32_t pass_rows = groups * rows, pass_units = pass_rows / Net::gates;

    /* A thread's sums, and how many of them it has the totals of once its warp has added up. */
    static constexpr uint32_t sums = Tile * rows, totals = divide_up(sums, lanes);

    static_assert(pass_rows % Net::gates == 0, "a unit's gates must be in one pass");
};

/*
 * Collective, for a warp. Adds up each of the sums over the lanes, leaving total
 * `lane * Count / lanes + i` in sums[i]. Every step halves the sums that a lane carries on with,
 * which takes about Count shuffles in all, rather than five for each.
 */
template <uint32_t Count, uint32_t Step = lanes / 2>
RINGD_FN void add_across_warp([[maybe_unused]] float *sums, [[maybe_unused]] uint32_t lane)
{
#if RINGD_GPU
    constexpr uint32_t half = Count / 2;

    if constexpr (Count == 1) {
        sums[0] += __shfl_xor_sync(0xffffffffu, sums[0], Step);
    } else {
        OPS_UNROLLED
        for (uint32_t i = 0; i < half; i++) {
            float low = sums[i], high = sums[half + i];
            bool upper = lane & Step;

            sums[i] = (upper ? high : low) + __shfl_xor_sync(0xffffffffu, upper ? low : high, Step);
        }
    }
    if constexpr (Step > 1)
        add_across_warp<divide_up(Count, 2), Step / 2>(sums, lane);
#endif
}

template <class Net>
RINGD_FN constexpr uint64_t bytes_of_weights()
{
    uint64_t floats = 0;

    for (uint32_t l = 0; l < Net::layers; l++)
        floats += (uint64_t)Net::units(l) * Net::gates * Net::columns(l);
    return floats * sizeof(float);
}

/* Up to a tile of a batch's requests. */
struct request_range {
    uint32_t first, count;
};

/* Adds the products of `depth` columns, from `column` on, to the sums of the rows from `row` on. */
template <class Plan, class Rows, class Stage>
RINGD_FN void add_products(const Rows &rows, const Stage &stage, request_range requests,
                           uint32_t row, uint32_t column, float *sums)
{
    /* `row` is a multiple of Plan::rows, so it starts a unit, or its rows stay within one. */
    uint32_t unit = row / Rows::gates, gate = Plan::rows < Rows::gates ? row % Rows::gates : 0;
    size_t at[Plan::depth];
    bool inside[Plan::depth];
    float weights[Plan::depth][Plan::rows];
    stamped_value inputs[Plan::depth][Plan::tile];

    OPS_UNROLLED
    for (uint32_t d = 0; d < Plan::depth; d++) {
        uint32_t offset = d * Plan::group_threads;

        inside[d] = offset + Plan::group_threads <= Plan::last_step_columns ||
                    column + offset < Plan::columns;
        at[d] = inside[d] ? (size_t)column + offset : Plan::columns - 1;
        OPS_UNROLLED
        for (uint32_t r = 0; r < Plan::rows; r++)
            weights[d][r] = rows.weight(rows.clamp(unit + r / Rows::gates),
                                        (size_t)gate + r % Rows::gates, at[d]);
    }
    for (;; rd::relax()) {
        bool fresh = true;

        OPS_UNROLLED
        for (uint32_t i = 0; i < Plan::depth * Plan::tile; i++) {
            uint32_t d = i / Plan::tile, t = i % Plan::tile;

            inputs[d][t] = stage.input(requests.first + min_of(t, requests.count - 1), at[d]);
            fresh &= stage.exchange.is_fresh(inputs[d][t]);
        }
        if (fresh)
            break;
    }
    OPS_UNROLLED
    for (uint32_t d = 0; d < Plan::depth; d++) {
        OPS_UNROLLED
        for (uint32_t i = 0; i < Plan::sums; i++) {
            float input = inside[d] ? inputs[d][i / Plan::rows].value : 0;

            sums[i] += weights[d][i % Plan::rows] * input;
        }
    }
}

/* Where the parts of a row's sum lie, for a row of the pass and a request of the tile. */
template <class Plan>
RINGD_FN float *partials_of(const ringd_ctx *ctx, uint32_t request, uint32_t row)
{
    return head_of(ctx)->partials + (request * Plan::pass_rows + row) * Plan::parts;
}

/* Collective, for a block. Fills the partials for the pass that starts at `first_row`. */
template <class Plan, class Rows, class Stage>
RINGD_FN void sum_parts(const Rows &rows, const Stage &stage, request_range requests,
                        uint32_t first_row, uint32_t thread)
{
    uint32_t lane = thread % lanes, part = thread / lanes % Plan::parts;
    uint32_t group_row = Plan::groups > 1 ? thread / Plan::group_threads * Plan::rows : 0;
    uint32_t first_total = lane * Plan::sums / lanes;
    float sums[Plan::sums] = {}, biases[Plan::totals];

    OPS_UNROLLED
    for (uint32_t i = 0; i < Plan::totals; i++) {
        uint32_t row = first_row + group_row + (first_total + i) % Plan::rows;

        biases[i] = rows.bias(rows.clamp(row / Rows::gates), row % Rows::gates);
    }
    OPS_ROLLED
    for (uint32_t done = 0; done < Plan::columns; done += Plan::step_columns)
        add_products<Plan>(rows, stage, requests, first_row + group_row,
                           done + thread % Plan::group_threads, sums);
    add_across_warp<Plan::sums>(sums, lane);
    if (lane * Plan::sums % lanes)
        return; /* a lower lane has the same total */
    OPS_UNROLLED
    for (uint32_t i = 0; i < Plan::totals; i++) {
        uint32_t request = (first_total + i) / Plan::rows, row = (first_total + i) % Plan::rows;

        partials_of<Plan>(rows.ctx, request, group_row + row)[part] =
            part ? sums[i] : sums[i] + biases[i];
    }
}

/*
 * Collective, for a block, and a barrier if it owns any units. Runs them for some requests.
 * A stage has an `exchange`, and these methods:
 *   input(request, column)                 a stamped_value, read again until it is fresh
 *   prepare(request, unit)                 loads what finish() needs, before the wait for inputs
 *   finish(request, unit, sums, prepared)  takes a sum for each gate, with its bias
 */
template <class Net, uint32_t Layer, uint32_t Tile, class Stage>
RINGD_FN void run_layer(const ringd_ctx *ctx, const Stage &stage, request_range requests)
{
    typedef tiling<Net, Layer, Tile> plan;
    constexpr uint32_t rounds = divide_up(Tile * plan::pass_units, threads);
    const block_rows<Net, Layer> rows(ctx);
    ringd_ctx block = ringd_block(ctx);
    uint32_t thread = thread_in_block();

    OPS_ROLLED
    for (uint32_t row = 0; row < plan::max_rows && row / Net::gates < rows.units.count;
         row += plan::pass_rows) {
        decltype(stage.prepare(0, 0)) prepared[rounds] = {};
        auto each_result = [&](auto visit) {
            OPS_UNROLLED
            for (uint32_t round = 0; round < rounds; round++) {
                uint32_t i = round * threads + thread;
                uint32_t t = i / plan::pass_units, u = i % plan::pass_units;

                if (t < requests.count && row / Net::gates + u < rows.units.count)
                    visit(prepared[round], t, u, rows.units.first + row / Net::gates + u);
            }
        };

        each_result([&](auto &ahead, uint32_t t, uint32_t, uint32_t unit) {
            ahead = stage.prepare(requests.first + t, unit);
        });
        sum_parts<plan>(rows, stage, requests, row, thread);
        ringd_sync(&block);
        each_result([&](auto &ahead, uint32_t t, uint32_t u, uint32_t unit) {
            const float *partials = partials_of<plan>(ctx, t, u * Net::gates);
            float sums[Net::gates];

            OPS_UNROLLED
            for (uint32_t gate = 0; gate < Net::gates; gate++) {
                sums[gate] = partials[gate * plan::parts];
                OPS_UNROLLED
                for (uint32_t part = 1; part < plan::parts; part++)
                    sums[gate] += partials[gate * plan::parts + part];
            }
            stage.finish(requests.first + t, unit, sums, ahead);
        });
        ringd_sync(&block);
    }
}

/* Calls `visit` with each tile of `count` requests. A tile of one means that there is only one. */
template <uint32_t Tile, class Visit>
RINGD_FN void each_tile(uint32_t count, Visit visit)
{
    if constexpr (Tile == 1) {
        visit(request_range{0, 1});
    } else {
        OPS_ROLLED
        for (uint32_t first = 0; first < count; first += Tile)
            visit(request_range{first, min_of(Tile, count - first)});
    }
}

} // namespace ops::few

#endif
