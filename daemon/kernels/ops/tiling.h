/*
 * Chooses, at compile time, how a GPU's blocks divide a matrix product.
 *
 * TERMS
 *
 *   tile    The part of the output that one block works out at a time.
 *   panel   128 bytes of each of the tile's rows of inputs and of weights.
 *   stage   The panels that are copied to shared memory together. It has room for `slots` stages.
 *   part    A warp's share of each stage's depth, if several warps work on the same outputs.
 *
 * With few rows, a product takes about as long as its slowest block takes to fetch its operands, so
 * tiles are small and many. With many rows they are as large as registers allow. The estimates are
 * in an H100's cycles. They need only rank the shapes: every shape gives right results.
 */
#ifndef OPS_TILING_H
#define OPS_TILING_H

#include "mma.h"

/* The most sums that a thread may hold. A kernel with fewer than 128 registers lowers it. */
#ifndef OPS_MAX_SUMS
#define OPS_MAX_SUMS 64
#endif

namespace ops
{

constexpr uint32_t panel_bytes = 128, fragment_bytes = 32, max_slots = 8;

struct problem {
    uint32_t depth, width, element_bytes, blocks;
    bool normalises, computes_inputs;
};

struct tiling {
    uint32_t rows, columns;            /* of a tile */
    uint32_t warps_down, warps_across; /* the rest are parts */
    uint32_t panels, slots;
    bool by_warpgroups, fuses_norm;
    uint32_t setup_cycles, tile_cycles; /* 0 for a shape that cannot be used */

    OPS_METHOD constexpr uint32_t parts() const
    {
        return warps / warps_down / warps_across;
    }

    /* Of the first slot. Copies to lines that straddle 128 bytes take half as long again. */
    OPS_METHOD constexpr uint32_t alignment() const
    {
        return by_warpgroups ? 1024 : panel_bytes;
    }

    OPS_METHOD constexpr uint32_t stage_bytes() const
    {
        return (rows + columns) * panels * panel_bytes;
    }

    /* In floats, for the sums in shared memory. An odd multiple of 8 avoids conflicts of banks. */
    OPS_METHOD constexpr uint32_t sums_stride() const
    {
        return columns | 8;
    }

    OPS_METHOD constexpr uint32_t stages(problem p) const
    {
        return divide_up(p.depth * p.element_bytes, panels * panel_bytes);
    }

    OPS_METHOD constexpr uint64_t cycles(problem p, uint32_t count) const
    {
        uint32_t tiles = divide_up(count, rows) * divide_up(p.width, columns);

        return setup_cycles + (uint64_t)divide_up(tiles, p.blocks) * tile_cycles;
    }

    OPS_METHOD constexpr bool operator==(tiling other) const
    {
        return rows == other.rows && columns == other.columns; /* the rest follows from these */
    }
};

/* Fills in the rest of a shape, whose tile, warps and panels are given. */
OPS_FN constexpr tiling estimate(problem p, tiling t)
{
    constexpr uint32_t fetched_per_cycle = 40, latency = 700, stage_cycles = 90, step_cycles = 3500;
    bool f32 = p.element_bytes == 4;
    uint32_t room = RINGD_SCRATCH_BYTES - t.alignment();
    uint32_t warp_rows = max_of(t.rows / t.warps_down, 16),
             warp_columns = t.columns / t.warps_across;
    uint32_t stages = t.stages(p),
             sums_bytes = t.by_warpgroups ? 0 : t.parts() * t.rows * t.sums_stride() * 4;

    t.slots = min_of(min_of(room / t.stage_bytes(), max_slots), stages);
    if (t.slots < min_of(stages, 2) || sums_bytes > room ||
        t.panels * panel_bytes / fragment_bytes < t.parts() ||
        warp_rows * warp_columns > OPS_MAX_SUMS * lanes / (f32 && OPS_MAX_SUMS > 32 ? 2 : 1))
        return t;

    /* Tensor cores round towards zero, by which an f32 sum loses about 1e-5 in this many terms. */
    if (f32 && p.depth > 4096 * t.parts() && t.parts() < warps)
        return t;

    /* For a depth of one fragment. */
    uint32_t tile_warps = t.warps_down * t.warps_across;
    uint32_t multiplying = tile_warps * warp_rows * warp_columns * (f32 ? 3 : 1) / 70;
    uint32_t reading = tile_warps * (warp_rows + warp_columns) * fragment_bytes / 128;
    uint32_t working = t.by_warpgroups
                           ? t.rows * t.columns / 110
                           : max_of(multiplying, reading) + min_of(multiplying, reading) / 3;
    /* Some of the weights come during the barrier. */
    uint32_t bytes = p.depth * p.element_bytes;
    uint32_t early = min_of(t.columns * min_of(bytes, t.slots * t.panels * panel_bytes), 24576);
    uint32_t fetching =
        ((t.rows * (p.computes_inputs ? 8 : 1) + t.columns) * bytes - early) / fetched_per_cycle;

    working = working * (stages * t.panels * panel_bytes / fragment_bytes) + stages * stage_cycles;
    if (t.slots < stages)
        fetching = max_of(fetching,
                          stages * (latency + t.stage_bytes() / fetched_per_cycle) / (t.slots - 1));
    t.tile_cycles = latency + max_of(fetching, working) +
                    min_of(fetching, working) / min_of(stages, 4) +
                    (t.by_warpgroups ? 500 : sums_bytes / 40);
    t.fuses_norm = p.normalises && !t.by_warpgroups && t.slots == stages && p.depth <= 1024 &&
                   p.depth % 4 == 0 && t.rows * p.depth <= 48 * threads;
    if (t.fuses_norm)
        t.tile_cycles += t.rows * p.depth / 16;
    else if (p.normalises)
        t.setup_cycles = step_cycles;
    return t;
}

/* The best way to work out a tile of this size. */
OPS_FN constexpr tiling arrange(problem p, uint32_t rows, uint32_t columns)
{
    tiling best = {};

    if (has_warpgroups && p.element_bytes == 2 && rows == 128 && columns == 128 && warps == 8)
        best = estimate(p, {rows, columns, warps, 1, 1, 0, true});
    for (uint32_t down = 1; down <= warps && (down == 1 || rows >= 16 * down); down *= 2) {
        for (uint32_t across = 1; down * across <= warps && columns % (8 * across) == 0;
             across *= 2) {
            if (rows * columns > OPS_MAX_SUMS * lanes * down * across)
                continue;
            for (uint32_t panels = 1; panels <= min_of(8, threads / 8); panels *= 2) {
                tiling t = estimate(p, {rows, columns, down, across, panels});

                if (t.tile_cycles &&
                    (!best.tile_cycles ||
                     t.setup_cycles + t.tile_cycles < best.setup_cycles + best.tile_cycles))
                    best = t;
            }
        }
    }
    return best;
}

/* Each size is a constant of its own, as a compiler limits the steps that one may take. */
template <class Problem, uint32_t Rows, uint32_t Columns>
constexpr tiling arranged = arrange(Problem::value(), Rows, Columns);

template <class Problem, uint32_t Count, uint32_t Rows, uint32_t... Columns>
OPS_FN constexpr tiling best_of(tiling best)
{
    constexpr problem p = Problem::value();
    constexpr tiling candidates[] = {arranged<Problem, Rows, Columns>...};

    for (tiling t : candidates)
        if (t.tile_cycles && (!best.tile_cycles || t.cycles(p, Count) < best.cycles(p, Count)))
            best = t;
    return best;
}

/* The best tiling for `Count` rows. Its `tile_cycles` is 0 if scratch is too small for any. */
template <class Problem, uint32_t Count, uint32_t Rows = 8>
OPS_FN constexpr tiling choose_tiling()
{
    tiling best = {};

    if constexpr (Rows < Count && Rows < 128)
        best = choose_tiling<Problem, Count, 2 * Rows>();
    return best_of<Problem, Count, Rows, 8, 16, 24, 32, 48, 64, 96, 128>(best);
}

} // namespace ops

#endif
