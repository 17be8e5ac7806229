/*
 * A matrix product on a GPU's tensor cores. tiling.h defines the terms. For each of its tiles, a
 * block does this:
 *
 *   1. It starts to copy the first stages of the weights, which depend on nothing.
 *   2. It waits at the team's barrier, and then starts on the same stages of the inputs.
 *   3. Its warps multiply each stage as it arrives, while later ones are copied into free slots.
 *      Their sums start from the biases and the residuals, whose loads thus overlap the copies.
 *   4. The sums go through shared memory, where the parts are added, and on to the output in runs.
 *
 * In a panel, the 16-byte piece p of row r lies at place p ^ (r % 8), so that any piece of eight
 * rows can be read at once. The rows of the inputs come first.
 */
#ifndef OPS_PRODUCT_GPU_H
#define OPS_PRODUCT_GPU_H

#include "product.h"
#include "tiling.h"

namespace ops
{

/* Writes a piece of shared memory from a view of K columns, or with zeros unless `inside`. */
template <class T, uint32_t K, class View>
OPS_FN void copy_piece(uint32_t to, const View &view, uint32_t row, uint32_t column, bool inside)
{
    constexpr uint32_t piece = piece_of<T>;

    if constexpr (is_packed_as<View, T> && (has_async_copies || K % piece == 0)) {
        const T *from = view.at(row, column);

        inside &= column < K && (View::kind != layout::gapped || from);
        if constexpr (has_async_copies)
            start_copy(to, from,
                       !inside     ? 0
                       : K % piece ? min_of(K - column, piece) * sizeof(T)
                                   : 16);
        else
            in_shared<uint4>(to) = inside ? *(const uint4 *)from : uint4{};
    } else {
        OPS_UNROLLED
        for (uint32_t i = 0; i < piece; i += 4)
            in_shared<run<T, 4>>(to + i * sizeof(T)) =
                narrow<T>(inside ? read_run<4, K>(view, row, column + i) : floats<4>{});
    }
}

/* One tile. `Plan::value()` is its tiling. */
template <class Plan, class Product>
class tile
{
    typedef typename Product::element T;

    static constexpr uint32_t K = Product::depth, N = Product::width;
    static constexpr uint32_t rows = Plan::value().rows, columns = Plan::value().columns;
    static constexpr uint32_t down = Plan::value().warps_down, across = Plan::value().warps_across;
    static constexpr uint32_t parts = Plan::value().parts(), panels = Plan::value().panels;
    static constexpr uint32_t slots = Plan::value().slots,
                              stage_bytes = Plan::value().stage_bytes();
    static constexpr uint32_t sums_stride = Plan::value().sums_stride();
    static constexpr bool by_warpgroups = Plan::value().by_warpgroups;

    static constexpr uint32_t panel_depth = panel_bytes / sizeof(T);
    static constexpr uint32_t panel_stride = (rows + columns) * panel_bytes;
    static constexpr uint32_t stages = divide_up(K, panels *panel_depth);
    static constexpr uint32_t ahead =
        slots == stages ? stages : slots - 1; /* on their way at once */

    /* A warp's fragments. With a tile of 8 rows, the second half of each repeats the first. */
    static constexpr uint32_t high = divide_up(rows / down, 16), wide = columns / across / 8;
    static constexpr uint32_t halves = rows == 8 ? 1 : 2;

    const Product &p;
    const uint32_t first_row, first_column;
    const uint32_t thread = thread_in_block(), lane = thread % lanes, warp = thread / lanes;
    const uint32_t warp_row = warp % down * (rows / down);
    const uint32_t warp_column = warp / down % across * (columns / across);
    const uint32_t part = warp / (down * across);
    const uint32_t base = round_up(shared_address(scratch), by_warpgroups ? 1024 : 1);
    float sums[high][wide][4];

  public:
    OPS_METHOD tile(const Product &product, uint32_t index)
        : p(product), first_row(index / divide_up(N, columns) * rows),
          first_column(index % divide_up(N, columns) * columns)
    {
    }

    template <class Team, class In>
    OPS_METHOD void work_out(Team &team, const In &x)
    {
        OPS_UNROLLED
        for (uint32_t stage = 0; stage < ahead; stage++)
            copy_weights(stage, stage);
        start_from_biases();
        fetch_inputs(team, x);
        if constexpr (Product::has_residual)
            add_residuals();
        multiply_stages(x);
        rd::block_sync();
        store_sums();
        rd::block_sync();
        emit();
    }

  private:
    /* `line` counts the inputs' rows and then the weights'; `piece` counts through the panels. */
    OPS_METHOD uint32_t place(uint32_t slot, uint32_t line, uint32_t piece) const
    {
        return base + slot * stage_bytes + piece / 8 * panel_stride + line * panel_bytes +
               (piece ^ line) % 8 * 16;
    }

    /* Rows from `end` on are zeros, and are not looked up unless that is mere arithmetic. */
    template <uint32_t Lines, class View>
    OPS_METHOD void copy_lines(const View &view, uint32_t first, uint32_t end, uint32_t first_line,
                               uint32_t stage, uint32_t slot) const
    {
        constexpr uint32_t pieces = 8 * panels, step = threads / pieces;
        uint32_t piece = thread % pieces, line = thread / pieces;
        uint32_t column = (stage * pieces + piece) * piece_of<T>;

        if (stages * pieces * piece_of<T> == K)
            __builtin_assume(column < K);
        OPS_UNROLLED
        for (uint32_t i = 0; i < Lines; i += step) {
            uint32_t row = first + line + i;
            /* The same as place(slot, first_line + line + i, piece), in fewer instructions. */
            uint32_t to = place(slot, line + i % 8, piece) + (first_line + i / 8 * 8) * panel_bytes;

            if (i + step <= Lines || line + i < Lines)
                copy_piece<T, K>(to, view, is_matrix<View> ? row : min_of(row, end - 1), column,
                                 row < end);
        }
    }

    OPS_METHOD void copy_weights(uint32_t stage, uint32_t slot) const
    {
        copy_lines<columns>(p.weights.view, first_column, N % columns ? N : 0xffffffffu, rows,
                            stage, slot);
    }

    template <class In>
    OPS_METHOD void copy_inputs(const In &x, uint32_t stage, uint32_t slot) const
    {
        copy_lines<rows>(x, first_row, p.count, 0, stage, slot);
    }

    template <class Team, class In>
    OPS_METHOD void fetch_inputs(Team &team, const In &x) const
    {
        team.wait();
        OPS_UNROLLED
        for (uint32_t stage = 0; stage < ahead; stage++) {
            copy_inputs(x, stage, stage);
            end_group_of_copies();
        }
    }

    /* All stages have slots. Tiles of the same rows share the writing of `x.out`. */
    template <class Team, class In, class Out>
    OPS_METHOD void fetch_inputs(Team &team, const normalised_view<In, Out> &x) const
    {
        constexpr uint32_t rows_each = divide_up(rows, warps), stage_depth = panels * panel_depth;
        auto line_of = [&](uint32_t r) { return min_of(warp * rows_each + r, rows - 1); };
        auto store = [&](uint32_t r, uint32_t column, floats<4> values) {
            uint32_t at = column % stage_depth * sizeof(T);

            in_shared<run<T, 4>>(place(column / stage_depth, line_of(r), at / 16) + at % 16) =
                narrow<T>(values);
        };
        normaliser<K> norm(x.parameters);

        OPS_UNROLLED
        for (uint32_t stage = 0; stage < ahead; stage++)
            end_group_of_copies();
        OPS_UNROLLED
        for (uint32_t r = 0; r < rows_each; r++)
            for (uint32_t column = K + 4 * lane; column < stages * stage_depth; column += 4 * lanes)
                store(r, column, {});
        team.wait();
        norm.template apply<rows_each>(
            x.in, [&](uint32_t r) { return min_of(first_row + line_of(r), p.count - 1); },
            [&](uint32_t r, uint32_t column, floats<4> values) {
                uint32_t row = first_row + line_of(r);

                store(r, column, values);
                if (row < p.count && line_of(r) % divide_up(N, columns) == first_column / columns)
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
            uint32_t column = first_column + warp_column + 8 * j + lane % 4 * 2;
            floats<2> bias = {};

            if (N % columns == 0)
                __builtin_assume(column < N - 1);
            if (part == 0)
                bias = read_run<2, N>(p.weights.bias, 0, column);
            OPS_UNROLLED
            for (uint32_t i = 0; i < 4 * high; i++)
                sums[i / 4][j][i % 4] = bias.at[i % 2];
        }
    }

    /* Indices are clamped rather than tested, so that all the loads can start together. */
    OPS_METHOD void add_residuals()
    {
        if (part == 0)
            each_pair([&](uint32_t line, uint32_t column, float *pair) {
                uint32_t at = N % columns ? min_of(first_column + column, (N - 1) / 2 * 2)
                                          : first_column + column;

                __builtin_assume(at <= (N - 1) / 2 * 2);

                floats<2> residual =
                    read_run<2, N>(p.residual, min_of(first_row + line, p.count - 1), at);

                pair[0] += residual.at[0];
                pair[1] += residual.at[1];
            });
    }

    template <class In>
    OPS_METHOD void multiply_stages(const In &x)
    {
        uint32_t slot = 0, free_slot = ahead % slots;

#pragma unroll(slots == stages ? stages : 1)
        for (uint32_t stage = 0; stage < stages; stage++) {
            await_copies<ahead - 1>();
            if constexpr (by_warpgroups)
                fence_for_warpgroups();
            if (!is_normalised<In> || stage == 0)
                rd::block_sync(); /* this stage has arrived, and the one before is done with */
            if constexpr (by_warpgroups)
                start_warpgroup_product(sums[0], place(slot, warp_row / 64 * 64, 0),
                                        place(slot, rows, 0));
            if constexpr (slots < stages) {
                if (stage + ahead < stages) {
                    copy_weights(stage + ahead, free_slot);
                    copy_inputs(x, stage + ahead, free_slot);
                }
            }
            end_group_of_copies();
            if constexpr (by_warpgroups)
                await_warpgroup_product(sums[0]);
            else
                multiply_stage(slot);
            free_slot = slot;
            slot = slot + 1 == slots ? 0 : slot + 1;
        }
    }

    OPS_METHOD void multiply_stage(uint32_t slot)
    {
        OPS_UNROLLED
        for (uint32_t first = 0; first < 8 * panels; first += 2 * parts) {
            /* `first` and `2 * part` have no bits in common. */
            uint32_t piece = first % 8 ^ 2 * part, panel = first / 8 * panel_stride;

            if constexpr (is_same<T, float> && !has_tf32)
                multiply_floats(slot, first + 2 * part);
            else
                multiply_pieces(
                    place(slot, warp_row + lane % (8 * halves), piece + lane / 16) + panel,
                    place(slot, rows + warp_column + lane % 8, piece + lane / 8 % 2) + panel);
        }
    }

    /* Takes this lane's addresses in the first fragments of the inputs and of the weights. */
    OPS_METHOD void multiply_pieces(uint32_t inputs, uint32_t weights)
    {
        uint32_t a[high][4];

        OPS_UNROLLED
        for (uint32_t i = 0; i < high; i++)
            load_fragments(a[i], inputs + i * 16 * panel_bytes);
        OPS_UNROLLED
        for (uint32_t j = 0; j < wide; j += 2) {
            uint32_t b[2][2];

            if (j + 1 < wide)
                load_fragments((uint32_t(&)[4])b, weights + (j + lane / 16) * 8 * panel_bytes);
            else
                load_fragments(b[0], weights + j * 8 * panel_bytes);
            OPS_UNROLLED
            for (uint32_t i = 0; i < high * min_of(2, wide - j); i++)
                multiply_fragments<T>(sums[i % high][j + i / high], a[i % high], b[i / high]);
        }
    }

    /* The same sums without tensor cores, for two pieces. */
    OPS_METHOD void multiply_floats(uint32_t slot, uint32_t first_piece)
    {
        OPS_ROLLED
        for (uint32_t piece = first_piece; piece < first_piece + 2; piece++)
            each_pair([&](uint32_t line, uint32_t column, float *pair) {
                floats<4> a = in_shared<floats<4>>(place(slot, line, piece));

                OPS_UNROLLED
                for (uint32_t c = 0; c < 2; c++) {
                    floats<4> b = in_shared<floats<4>>(place(slot, rows + column + c, piece));

                    OPS_UNROLLED
                    for (uint32_t k = 0; k < 4; k++)
                        pair[c] += a.at[k] * b.at[k];
                }
            });
    }

    OPS_METHOD uint32_t place_of_sum(uint32_t of_part, uint32_t line, uint32_t column) const
    {
        return base + ((of_part * rows + line) * sums_stride + column) * 4;
    }

    OPS_METHOD void store_sums()
    {
        each_pair([&](uint32_t line, uint32_t column, const float *pair) {
            in_shared<floats<2>>(place_of_sum(part, line, column)) = {{pair[0], pair[1]}};
        });
    }

    OPS_METHOD void emit() const
    {
        constexpr uint32_t runs = columns / 4, rounds = divide_up(rows * runs, threads);

#pragma unroll(rounds % 4 ? 1 : 4)
        for (uint32_t round = 0; round < rounds; round++) {
            uint32_t i = round * threads + thread;
            uint32_t line = Product::writes_by_column ? i % rows : i / runs;
            uint32_t column = 4 * (Product::writes_by_column ? i / rows : i % runs);

            if (rows * runs % threads && i >= rows * runs)
                break;

            floats<4> total = in_shared<floats<4>>(place_of_sum(0, line, column));

            OPS_UNROLLED
            for (uint32_t other = 1; other < parts; other++) {
                floats<4> more = in_shared<floats<4>>(place_of_sum(other, line, column));

                OPS_UNROLLED
                for (uint32_t j = 0; j < 4; j++)
                    total.at[j] += more.at[j];
            }
            if (first_row + line < p.count && (N % columns == 0 || first_column + column < N))
                p.emit(first_row + line, first_column + column, total);
        }
    }
};

template <class Plan, class Team, class Product, class In>
OPS_FN void multiply_tiles(Team team, const Product &p, const In &x)
{
    static_assert(Plan::value().tile_cycles > 0, "shared_memory_bytes is too small for a product");

    if constexpr (is_normalised<In> && !Plan::value().fuses_norm) {
        multiply_tiles<Plan>(normalise_first<Product::depth>(team, p.count, x), p, x.out);
    } else {
        constexpr uint32_t rows = Plan::value().rows, columns = Plan::value().columns;
        uint32_t tiles = divide_up(p.count, rows) * divide_up(Product::width, columns);

        team.arrive();
        OPS_ROLLED
        for (uint32_t index = team.block(); index < tiles; index += team.blocks()) {
            tile<Plan, Product>(p, index).work_out(team, x);
            if (index + team.blocks() < tiles)
                rd::block_sync();
        }
        team.wait();
    }
}

template <uint32_t K, uint32_t N, uint32_t Bytes, uint32_t Blocks, bool Normalises, bool Computes>
struct problem_of {
    OPS_FN constexpr problem value()
    {
        return {K, N, Bytes, Blocks, Normalises, Computes};
    }
};

template <class Problem, uint32_t Count>
constexpr tiling chosen = choose_tiling<Problem, Count>();

template <class Problem, uint32_t Rows, uint32_t Columns>
struct plan {
    OPS_FN constexpr tiling value()
    {
        return arranged<Problem, Rows, Columns>;
    }
};

template <class Problem, uint32_t Count>
using plan_for = plan<Problem, chosen<Problem, Count>.rows, chosen<Problem, Count>.columns>;

/*
 * Code is made for the tilings that best suit `Count` rows and the counts after it, and the first
 * that is no slower than its successor is run.
 */
template <class Problem, uint32_t Count, uint32_t Most, class Team, class Product, class In>
OPS_FN void multiply_from(Team team, const Product &p, const In &x)
{
    constexpr uint32_t next = min_of(8 * max_of(Count, 16), Most);
    typedef plan_for<Problem, Count> own;

    if constexpr (Count >= min_of(Most, 8192)) {
        multiply_tiles<own>(team, p, x);
    } else {
        constexpr tiling small = own::value(), large = plan_for<Problem, next>::value();
        constexpr problem shape = Problem::value();

        if constexpr (!(small == large)) {
            if (p.count <= Count || small.cycles(shape, p.count) <= large.cycles(shape, p.count))
                return multiply_tiles<own>(team, p, x);
        }
        multiply_from<Problem, next, Most>(team, p, x);
    }
}

template <uint32_t Least, uint32_t Most, class Team, class Product, class In>
OPS_FN void multiply(Team team, const Product &p, const In &x)
{
    typedef typename Product::element T;
    typedef problem_of<Product::depth, Product::width, sizeof(T), Team::planned_blocks,
                       is_normalised<In>, !is_normalised<In> && !is_packed<In>>
        shape;

    multiply_from<shape, min_of(max_of(Least, 16), Most), Most>(team, p, x);
}

} // namespace ops

#endif
