/*
 * Tiles of 128 x 128 in f16, multiplied by sm_90's warpgroups. Their products run while the threads
 * start the copies of a later stage. Sums go from registers straight to the output, which leaves
 * shared memory free for the next tile's first stages meanwhile.
 */
#ifndef OPS_WARPGROUP_TILE_H
#define OPS_WARPGROUP_TILE_H

#include "staging.h"

namespace ops
{

/* Lane 4g + t of warp w has rows 16w + g and 16w + g + 8, and columns 8t to 8t + 7 of each 32. */
template <class Plan, class Product>
class warpgroup_tile
{
    typedef staging<Plan, Product> staged;

    static constexpr uint32_t N = Product::width;
    static constexpr uint32_t slots = staged::slots, stages = staged::stages, ahead = staged::ahead;

    const Product &p;
    const staged operands;
    const uint32_t thread = thread_in_block(), lane = thread % lanes;
    const floats<4> biases = read_run<4, N>(p.weights.bias, 0, operands.first_column + 4 * lane);
    float sums[16][4] = {};

  public:
    OPS_METHOD warpgroup_tile(const Product &product, uint32_t index)
        : p(product), operands(product, index)
    {
    }

    /* The first stages are on their way already. */
    template <class In>
    OPS_METHOD void multiply(const In &x)
    {
        uint32_t first_line = rd::warp_read(thread / 128 * 64, 0); /* known to be uniform */
        uint32_t slot = 0, free_slot = ahead % slots;

        OPS_ROLLED
        for (uint32_t stage = 0; stage < stages; stage++) {
            await_copies<ahead - 1>();
            fence_for_warpgroups();
            rd::block_sync(); /* this stage has arrived, and the one before is done with */
            start_warpgroup_product(sums, operands.place(slot, first_line, 0),
                                    operands.place(slot, staged::rows, 0));
            if (stage + ahead < stages) {
                operands.copy_inputs(x, thread, stage + ahead, free_slot);
                operands.copy_weights(thread, stage + ahead, free_slot);
            }
            end_group_of_copies();
            await_warpgroup_product(sums);
            free_slot = slot;
            slot = slot + 1 == slots ? 0 : slot + 1;
        }
    }

    /* Finishes the first or the second of this lane's rows. `meanwhile()` overlaps its loads. */
    template <uint32_t Half, class Meanwhile>
    OPS_METHOD void emit(Meanwhile meanwhile) const
    {
        uint32_t row = operands.first_row + thread / lanes * 16 + lane / 4 + 8 * Half;
        uint32_t first = operands.first_column + lane % 4 * 8;
        auto is_inside = [&](uint32_t column) {
            return row < p.count && (N % 128 == 0 || column < N);
        };
        typename Product::residual_run residuals[8] = {};

        OPS_UNROLLED
        for (uint32_t i = 0; i < 8; i++)
            if (Product::has_residual && is_inside(first + i / 2 * 32 + i % 2 * 4))
                residuals[i] = p.fetch_residual(row, first + i / 2 * 32 + i % 2 * 4);
        meanwhile();
        OPS_UNROLLED
        for (uint32_t group = 0; group < 4; group++) {
            floats<8> total;

            OPS_UNROLLED
            for (uint32_t i = 0; i < 8; i++) {
                total.at[i] = sums[4 * group + i / 2][2 * Half + i % 2] +
                              rd::warp_read(biases.at[i % 4], 8 * group + lane % 4 * 2 + i / 4);
                if constexpr (Product::has_residual)
                    total.at[i] += widen(residuals[2 * group + i / 4]).at[i % 4];
            }
            if (is_inside(first + 32 * group))
                p.emit(row, first + 32 * group, total);
        }
    }
};

/* Collective. */
template <class Plan, class Team, class Product, class In>
OPS_FN void multiply_by_warpgroups(Team &team, const Product &p, const In &x)
{
    typedef staging<Plan, Product> staged;
    uint32_t tiles = staged::count_tiles(p), thread = thread_in_block();

    if (team.block() >= tiles)
        return;

    const staged first(p, team.block());

    first.copy_first_weights(thread);
    team.wait();
    OPS_UNROLLED
    for (uint32_t stage = 0; stage < staged::ahead; stage++) {
        first.copy_inputs(x, thread, stage, stage);
        end_group_of_copies();
    }
    OPS_ROLLED
    for (uint32_t index = team.block(); index < tiles; index += team.blocks()) {
        warpgroup_tile<Plan, Product> tile(p, index);
        auto start_next = [&](uint32_t from, uint32_t end) {
            const staged next(p, index + team.blocks());

            OPS_UNROLLED
            for (uint32_t stage = from; stage < end; stage++) {
                if (index + team.blocks() < tiles) {
                    next.copy_inputs(x, thread, stage, stage);
                    next.copy_weights(thread, stage, stage);
                }
                end_group_of_copies();
            }
        };

        tile.multiply(x);
        rd::block_sync();
        tile.template emit<0>([&] { start_next(0, 1); });
        tile.template emit<1>([&] { start_next(1, staged::ahead); });
    }
}

} // namespace ops

#endif
