/*
 * Attention over sequences of different lengths, whose rows are packed end to end. Keys are taken a
 * few at a time, and what has been summed so far is rescaled whenever the top score rises, so no
 * matrix of scores is stored.
 */
#ifndef OPS_ATTENTION_H
#define OPS_ATTENTION_H

#include "attention_operands.h"

#if RINGD_GPU
#include "attention_gpu.h"
#endif

namespace ops
{

/* Collective, for a warp. One query, of any size and layout, without tensor cores. */
template <class Operands>
OPS_FN void attend_plainly(const Operands &a, sequence keys, uint32_t head, uint32_t query)
{
    /* A lane has `scored` keys of each 32, and then `runs` runs of the result. */
    constexpr uint32_t size = Operands::size, scored = 32 / lanes;
    constexpr uint32_t length = RINGD_GPU ? 1 : 4, runs = divide_up(size, length * lanes);
    uint32_t lane = thread_in_block() % lanes;
    auto q = a.in_head(a.q, head), k = a.in_head(a.k, head), v = a.in_head(a.v, head);
    floats<length> sums[runs] = {};
    float top = -FLT_MAX, total = 0;

    for (uint32_t first = keys.first; first < keys.end; first += 32) {
        uint32_t count = min_of(32, keys.end - first);
        float weights[scored], old_top = top;

        for (uint32_t i = 0; i < scored; i++) {
            uint32_t key = first + i + lane;

            weights[i] = key < keys.end ? dot<size>(q, query, k, key) * a.scale +
                                              a.mask_of(keys, head, query, key)
                                        : -INFINITY;
            top = larger(top, weights[i]);
        }
        top = max_of_lanes(top);

        float shrink = exp(old_top - top);

        total *= shrink;
        OPS_VECTORISED
        for (uint32_t i = 0; i < scored; i++)
            weights[i] = exp(weights[i] - top);
        for (floats<length> &sum : sums)
            for (float &value : sum.at)
                value *= shrink;
        for (uint32_t i = 0; i < count; i++) {
            float weight = rd::warp_read(weights[i % scored], i);

            total += weight;
            OPS_UNROLLED
            for (uint32_t r = 0; r < runs; r++) {
                floats<length> value =
                    read_run<length, size>(v, first + i, (r * lanes + lane) * length);

                OPS_VECTORISED
                for (uint32_t j = 0; j < length; j++)
                    sums[r].at[j] += weight * value.at[j];
            }
        }
    }
    OPS_UNROLLED
    for (uint32_t r = 0; r < runs; r++) {
        uint32_t column = (r * lanes + lane) * length;

        for (float &value : sums[r].at)
            value *= inverse_of_total(total);
        if (column < size)
            write_run<size>(a.in_head(a.y, head), query, column, sums[r]);
    }
}

template <class Team, class Operands>
OPS_FN void attend_by_queries(Team team, const Operands &a)
{
    uint32_t longest = a.all.longest, queries = a.all.count * Operands::heads * longest;

    team.arrive();
    team.wait();
    for (uint32_t i = team.warp(); i < queries; i += team.all_warps()) {
        sequence own = a.all.at(i / longest / Operands::heads);

        if (own.first + i % longest < own.end)
            attend_plainly(a, own, i / longest % Operands::heads, own.first + i % longest);
    }
}

/*
 * y = softmax(scale q k' + mask) v, for each head of each sequence. The operands are matrices, in
 * which a head has `Size` columns. `mask(sequence, head, query, key)` is given packed rows.
 */
template <uint32_t Heads, uint32_t Size, class Team, class Start, class Q, class K, class V,
          class Y, class Mask = none>
OPS_FN void attention(Team team, sequences<Start> all, Q q, K k, V v, Y y, float scale,
                      Mask mask = {})
{
    typedef attention_operands<Heads, Size, Start, Q, K, V, Y, Mask> operands;
    const operands a = {all, q, k, v, y, scale, mask};

#if RINGD_GPU
    if constexpr (suits_tensor_cores<operands>)
        attend_by_tiles(team, a);
    else
#endif
        attend_by_queries(team, a);
}

} // namespace ops

#endif
