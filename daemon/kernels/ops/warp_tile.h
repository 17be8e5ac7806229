/*
 * A tile of a product, multiplied by warps. The block does this:
 *
 *   1. It starts to copy the first stages of the weights, and loads the biases as its first sums.
 *   2. It waits at the team's barrier, and then starts on the same stages of the inputs.
 *   3. It multiplies each stage as it arrives. Copies of a later stage go in between, because a
 * warp stalls once the multiprocessor has about 32 KiB on their way.
 *   4. The sums go through shared memory, where the parts are added, and on to the output in runs.
 */
#ifndef OPS_WARP_TILE_H
#define OPS_WARP_TILE_H

#include "staging.h"

namespace ops
{

template <class Plan, class Product>
class warp_tile
{
    typedef typename Product::element T;
    typedef staging<Plan, Product> staged;

    static constexpr uint32_t K = Product::depth, N = Product::width;
    static constexpr uint32_t rows = staged::rows, columns = staged::columns;
    static constexpr uint32_t slots = staged::slots, stages = staged::stages, ahead = staged::ahead;
    static constexpr uint32_t down = Plan::value().warps_down, across = Plan::value().warps_across;
    static constexpr uint32_t parts = Plan::value().parts(),
                              sums_stride = Plan::value().sums_stride();

    /* A warp's fragments. With a tile of 8 rows, the second half of each repeats the first. */
    static constexpr uint32_t high = divide_up(rows / down, 16), wide = columns / across / 8;
    static constexpr uint32_t halves = rows == 8 ? 1 : 2;

    /* The runs of four in a row of the tile, and how many of all of them a thread finishes. */
    static constexpr uint32_t runs = columns / 4, rounds = divide_up(rows * runs, threads);

    const Product &p;
    const staged operands;
    const uint32_t thread = thread_in_block(), lane = thread % lanes, warp = thread / lanes;
    const uint32_t warp_row = warp % down * (rows / down);
    const uint32_t warp_column = warp / down % across * (columns / across);
    const uint32_t part = warp / (down * across);
    float sums[high][wide][4], corrections[high][wide][4] = {};
    typename Product::residual_run residuals[rounds];

  public:
    OPS_METHOD warp_tile(const Product &product, uint32_t index)
        : p(product), operands(product, index)
    {
    }

    template <class Team, class In>
    OPS_METHOD void work_out(Team &team, const In &x)
    {
        constexpr bool has_spare_registers = rounds <= 3;

        operands.copy_first_weights(thread);
        start_from_biases();
        fetch_inputs(team, x);
        if constexpr (has_spare_registers)
            fetch_residuals();
        multiply_stages(x);
        rd::block_sync();
        store_sums();
        if constexpr (!has_spare_registers)
            fetch_residuals();
        rd::block_sync();
        emit();
    }

  private:
    template <class Team, class In>
    OPS_METHOD void fetch_inputs(Team &team, const In &x) const
    {
        team.wait();
        OPS_UNROLLED
        for (uint32_t stage = 0; stage < ahead; stage++) {
            operands.copy_inputs(x, thread, stage, stage);
            end_group_of_copies();
        }
    }

    /* All stages have slots. Tiles of the same rows share the writing of `x.out`. */
    template <class Team, class In, class Out>
    OPS_METHOD void fetch_inputs(Team &team, const normalised_view<In, Out> &x) const
    {
        constexpr uint32_t rows_each = divide_up(rows, warps), depth = staged::stage_depth;
        auto line_of = [&](uint32_t r) { return min_of(warp * rows_each + r, rows - 1); };
        auto store = [&](uint32_t r, uint32_t column, floats<4> values) {
            uint32_t at = column % depth * sizeof(T);

            in_shared<run<T, 4>>(operands.place(column / depth, line_of(r), at / 16) + at % 16) =
                narrow<T>(values);
        };
        normaliser<K> norm(x.parameters);

        OPS_UNROLLED
        for (uint32_t stage = 0; stage < ahead; stage++)
            end_group_of_copies();
        OPS_UNROLLED
        for (uint32_t r = 0; r < rows_each; r++)
            for (uint32_t column = K + 4 * lane; column < stages * depth; column += 4 * lanes)
                store(r, column, {});
        team.wait();
        norm.template apply<rows_each>(
            x.in, [&](uint32_t r) { return min_of(operands.first_row + line_of(r), p.count - 1); },
            [&](uint32_t r, uint32_t column, floats<4> values) {
                uint32_t row = operands.first_row + line_of(r);

                store(r, column, values);
                if (row < p.count &&
                    line_of(r) % staged::tiles_across == operands.first_column / columns)
                    write_run<K>(x.out, row, column, values);
            });
    }

    /* Calls `visit(line, column, pair)` for each two adjacent sums that this thread has. */
    template <class Visit>
    OPS_METHOD void each_pair(Visit visit)
    {
        OPS_UNROLLED
        for (uint32_t i = 0; i < high * halves; i++) {
            OPS_UNROLLED
            for (uint32_t j = 0; j < wide; j++)
                visit(warp_row + 8 * i + lane / 4, warp_column + 8 * j + lane % 4 * 2,
                      &sums[i / 2][j][i % 2 * 2]);
        }
    }

    OPS_METHOD void start_from_biases()
    {
        OPS_UNROLLED
        for (uint32_t j = 0; j < wide; j++) {
            uint32_t column = operands.first_column + warp_column + 8 * j + lane % 4 * 2;
            floats<2> bias = {};

            if (N % columns == 0)
                __builtin_assume(column + 2 <= N);
            if (part == 0)
                bias = read_run<2, N>(p.weights.bias, 0, column);
            OPS_UNROLLED
            for (uint32_t i = 0; i < 4 * high; i++)
                sums[i / 4][j][i % 4] = bias.at[i % 2];
        }
    }

    template <class In>
    OPS_METHOD void multiply_stages(const In &x)
    {
        constexpr uint32_t steps = staged::panels * panel_bytes / fragment_bytes / parts;
        uint32_t slot = 0, free_slot = ahead % slots;

#pragma unroll(slots == stages ? stages : 1)
        for (uint32_t stage = 0; stage < stages; stage++) {
            await_copies<ahead - 1>();
            if (!is_normalised<In> || stage == 0)
                rd::block_sync(); /* this stage has arrived, and the one before is done with */
            OPS_UNROLLED
            for (uint32_t step = 0; step < steps; step++) {
                if constexpr (slots < stages) {
                    operands.copy_inputs(x, thread, stage + ahead, free_slot, {step, steps});
                    operands.copy_weights(thread, stage + ahead, free_slot, {step, steps});
                }
                if constexpr (is_same<T, float> && !has_tf32)
                    multiply_plainly(slot, 2 * (step * parts + part));
                else
                    multiply_pieces(slot, 2 * step * parts);
            }
            end_group_of_copies();
            free_slot = slot;
            slot = slot + 1 == slots ? 0 : slot + 1;
        }
        await_copies<0>(); /* of zeros, which must not land on the sums */
        if constexpr (is_same<T, float> && has_tf32) {
            OPS_UNROLLED
            for (uint32_t n = 0; n < high * wide * 4; n++) {
                float &sum = sums[n / 4 / wide][n / 4 % wide][n % 4];

                sum = corrected(sum, corrections[n / 4 / wide][n / 4 % wide][n % 4]);
            }
        }
    }

    /* The first part takes two pieces from `first` on, and the others those after them. */
    OPS_METHOD void multiply_pieces(uint32_t slot, uint32_t first)
    {
        uint32_t piece = first % 8 + 2 * part, panel = first / 8 * staged::panel_stride;
        uint32_t inputs = operands.place(slot, warp_row + lane % (8 * halves), piece + lane / 16);
        uint32_t weights =
            operands.place(slot, rows + warp_column + lane % 8, piece + lane / 8 % 2);
        uint32_t a[high][4];

        OPS_UNROLLED
        for (uint32_t i = 0; i < high; i++)
            load_fragments(a[i], inputs + panel + i * 16 * panel_bytes);
        OPS_UNROLLED
        for (uint32_t j = 0; j < wide; j += 2) {
            uint32_t b[2][2];

            if (j + 1 < wide)
                load_fragments((uint32_t(&)[4])b,
                               weights + panel + (j + lane / 16) * 8 * panel_bytes);
            else
                load_fragments(b[0], weights + panel + j * 8 * panel_bytes);
            OPS_UNROLLED
            for (uint32_t n = 0; n < high * min_of(2, wide - j); n++) {
                uint32_t i = n % high, k = n / high;

                if constexpr (is_same<T, float>)
                    multiply_floats(sums[i][j + k], corrections[i][j + k], a[i], b[k]);
                else
                    multiply_fragments<T>(sums[i][j + k], a[i], b[k]);
            }
        }
    }

    /* The same sums without tensor cores, for this part's two pieces. */
    OPS_METHOD void multiply_plainly(uint32_t slot, uint32_t first)
    {
        OPS_ROLLED
        for (uint32_t piece = first; piece < first + 2; piece++)
            each_pair([&](uint32_t line, uint32_t column, float *pair) {
                floats<4> a = in_shared<floats<4>>(operands.place(slot, line, piece));

                OPS_UNROLLED
                for (uint32_t c = 0; c < 2; c++) {
                    floats<4> b =
                        in_shared<floats<4>>(operands.place(slot, rows + column + c, piece));

                    OPS_UNROLLED
                    for (uint32_t k = 0; k < 4; k++)
                        pair[c] += a.at[k] * b.at[k];
                }
            });
    }

    OPS_METHOD uint32_t place_of_sum(uint32_t of_part, uint32_t line, uint32_t column) const
    {
        return operands.base + ((of_part * rows + line) * sums_stride + column) * 4;
    }

    OPS_METHOD void store_sums()
    {
        each_pair([&](uint32_t line, uint32_t column, const float *pair) {
            in_shared<floats<2>>(place_of_sum(part, line, column)) = {{pair[0], pair[1]}};
        });
    }

    /* Calls `visit(round, line, column)` for each run that this thread finishes. */
    template <class Visit>
    OPS_METHOD void each_run(Visit visit) const
    {
#pragma unroll(Product::has_residual ? rounds : rounds % 4 ? 1 : 4)
        for (uint32_t round = 0; round < rounds; round++) {
            uint32_t i = round * threads + thread;
            uint32_t line = Product::writes_by_column ? i % rows : i / runs;
            uint32_t column = 4 * (Product::writes_by_column ? i / rows : i % runs);

            if ((rows * runs % threads == 0 || i < rows * runs) &&
                operands.first_row + line < p.count &&
                (N % columns == 0 || operands.first_column + column < N))
                visit(round, line, column);
        }
    }

    OPS_METHOD void fetch_residuals()
    {
        if constexpr (Product::has_residual) {
            OPS_UNROLLED
            for (auto &residual : residuals)
                residual = {};
            each_run([&](uint32_t round, uint32_t line, uint32_t column) {
                residuals[round] =
                    p.fetch_residual(operands.first_row + line, operands.first_column + column);
            });
        }
    }

    OPS_METHOD void emit() const
    {
        each_run([&]([[maybe_unused]] uint32_t round, uint32_t line, uint32_t column) {
            floats<4> total = in_shared<floats<4>>(place_of_sum(0, line, column));

            OPS_UNROLLED
            for (uint32_t other = 1; other < parts; other++)
                total += in_shared<floats<4>>(place_of_sum(other, line, column));
            if constexpr (Product::has_residual)
                total += widen(residuals[round]);
            p.emit(operands.first_row + line, operands.first_column + column, total);
        });
    }
};

/* Collective. */
template <class Plan, class Team, class Product, class In>
OPS_FN void multiply_by_warps(Team &team, const Product &p, const In &x)
{
    uint32_t tiles = staging<Plan, Product>::count_tiles(p);

    OPS_ROLLED
    for (uint32_t index = team.block(); index < tiles; index += team.blocks()) {
        warp_tile<Plan, Product>(p, index).work_out(team, x);
        if (index + team.blocks() < tiles)
            rd::block_sync();
    }
}

} // namespace ops

#endif
