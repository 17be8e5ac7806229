/* A matrix product on a GPU: picks a tiling for the number of rows, and runs its tiles. */
#ifndef OPS_PRODUCT_GPU_H
#define OPS_PRODUCT_GPU_H

#include "warp_tile.h"
#include "warpgroup_tile.h"

namespace ops
{

template <class Plan, class Team, class Product, class In>
OPS_FN void multiply_tiles(Team team, const Product &p, const In &x)
{
    static_assert(Plan::value().tile_cycles > 0, "shared_memory_bytes is too small for a product");

    if constexpr (is_normalised<In> && !Plan::value().fuses_norm) {
        multiply_tiles<Plan>(normalise_first<Product::depth>(team, p.count, x), p, x.out);
    } else {
        team.arrive();
        if constexpr (Plan::value().by_warpgroups)
            multiply_by_warpgroups<Plan>(team, p, x);
        else
            multiply_by_warps<Plan>(team, p, x);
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
