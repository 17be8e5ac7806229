/*
 * Attention on tensor cores. A warp takes 16 queries of one head, and 16 keys at a time. If that
 * leaves warps idle, several share the keys of the same queries, and merge their results.
 *
 * Operands go straight from device memory to fragments, 16 bytes to a lane. That puts a head's
 * columns in another order than the instruction's, which does not matter while queries and keys
 * agree. The values' order is such that lane 4g + t ends with columns 8t to 8t + 7 of each 32.
 */
#ifndef OPS_ATTENTION_GPU_H
#define OPS_ATTENTION_GPU_H

#include "attention_operands.h"
#include "mma.h"

namespace ops
{

template <class Operands>
constexpr bool suits_tensor_cores = Operands::all_packed &&Operands::size % 32 == 0 &&
                                    Operands::size * sizeof(typename Operands::element) <= 256 &&
                                    (has_tf32 || !is_same<typename Operands::element, float>);

template <class Operands>
class query_tile
{
    typedef typename Operands::element T;
    typedef run<uint32_t, 4> piece;

    static constexpr uint32_t size = Operands::size, pieces = size / piece_of<T> / 4;

    const Operands &a;
    const sequence own;
    const uint32_t head, first_query;
    const uint32_t lane = thread_in_block() % lanes, g = lane / 4, t = lane % 4;

    /* For rows g and g + 8. Each lane has a part of `total`. */
    float top[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {}, sums[size / 8][4] = {};

  public:
    static constexpr uint32_t shared_bytes = (size / 8 + 1) * lanes * sizeof(floats<4>);

    OPS_METHOD query_tile(const Operands &operands, sequence of, uint32_t in_head, uint32_t first)
        : a(operands), own(of), head(in_head), first_query(first)
    {
    }

    /* Takes each `parts`-th 16 keys. Each load starts as soon as its registers are free. */
    OPS_METHOD void attend(uint32_t part, uint32_t parts)
    {
        piece queries[2][pieces], keys[2][pieces], values[2][pieces];
        float masks[2][4];

        if (parts == 1 && own.end - own.first > 16)
            prefetch_own_rows();
        load_rows(queries, a.q, first_query);
        load_rows(keys, a.k, own.first + 16 * part);
        load_masks(masks, own.first + 16 * part);
        load_values(values, own.first + 16 * part);
        OPS_ROLLED
        for (uint32_t first = own.first + 16 * part; first < own.end; first += 16 * parts) {
            uint32_t next = first + 16 * parts;
            float scores[2][4] = {};
            OPS_UNROLLED
            for (uint32_t i = 0; i < 2 * pieces; i++) {
                const uint32_t *low = &queries[0][i / 2].at[i % 2 * 2];
                const uint32_t *high = &queries[1][i / 2].at[i % 2 * 2];

                OPS_UNROLLED
                for (uint32_t j = 0; j < 2; j++)
                    multiply_fragments<T>(
                        scores[j], {low[0], high[0], low[1], high[1]},
                        {keys[j][i / 2].at[i % 2 * 2], keys[j][i / 2].at[i % 2 * 2 + 1]});
            }
            if (next < own.end)
                load_rows(keys, a.k, next);
            weigh(scores, masks, first);
            if (next < own.end)
                load_masks(masks, next);
            add_values(scores, values);
            if (next < own.end)
                load_values(values, next);
        }
    }

    OPS_METHOD void save(uint32_t to) const
    {
        floats<4> *saved = &in_shared<floats<4>>(to) + lane;

        saved[0] = {{top[0], top[1], total[0], total[1]}};
        OPS_UNROLLED
        for (uint32_t j = 0; j < size / 8; j++)
            saved[(j + 1) * lanes] = {{sums[j][0], sums[j][1], sums[j][2], sums[j][3]}};
    }

    /* Adds what `count` other warps have saved, one after the other. */
    OPS_METHOD void merge(uint32_t from, uint32_t count)
    {
        const floats<4> *saved = &in_shared<floats<4>>(from) + lane;
        constexpr uint32_t stride = shared_bytes / sizeof *saved;

        OPS_UNROLLED
        for (uint32_t r = 0; r < 2; r++) {
            float highest = top[r];

            OPS_UNROLLED
            for (uint32_t other = 0; other < warps - 1; other++)
                highest = fmaxf(highest, saved[min_of(other, count - 1) * stride].at[r]);
            raise_top(r, highest);
        }
#pragma unroll 4
        for (uint32_t other = 0; other < count; other++, saved += stride) {
            floats<4> head = saved[0];
            float factors[2] = {exp(head.at[0] - top[0]), exp(head.at[1] - top[1])};

            total[0] += factors[0] * head.at[2];
            total[1] += factors[1] * head.at[3];
            OPS_UNROLLED
            for (uint32_t j = 0; j < size / 8; j++) {
                floats<4> more = saved[(j + 1) * lanes];

                OPS_UNROLLED
                for (uint32_t i = 0; i < 4; i++)
                    sums[j][i] += factors[i / 2] * more.at[i];
            }
        }
    }

    OPS_METHOD void write() const
    {
        OPS_UNROLLED
        for (uint32_t r = 0; r < 2; r++) {
            float factor = inverse_of_total(sum_of_lanes<4>(total[r]));

            OPS_UNROLLED
            for (uint32_t first = 0; first < size; first += 32) {
                floats<8> values;

                OPS_UNROLLED
                for (uint32_t i = 0; i < 8; i++)
                    values.at[i] =
                        factor * (is_same<T, float> ? sums[first / 8 + i % 4][2 * r + i / 4]
                                                    : sums[first / 8 + i / 2][2 * r + i % 2]);
                if (first_query + g + 8 * r < own.end)
                    write_run<size>(a.in_head(a.y, head), first_query + g + 8 * r, first + 8 * t,
                                    values);
            }
        }
    }

  private:
    /* Rows past the sequence's end repeat its last one. */
    OPS_METHOD uint32_t clamp(uint32_t row) const
    {
        return min_of(row, own.end - 1);
    }

    template <class View>
    OPS_METHOD void load_rows(piece (&to)[2][pieces], const View &view, uint32_t first) const
    {
        OPS_UNROLLED
        for (uint32_t i = 0; i < 2 * pieces; i++)
            to[i % 2][i / 2] =
                ((const piece *)view.at(clamp(first + g + i % 2 * 8), head * size))[i / 2 * 4 + t];
    }

    /* Between them, a sequence's tiles bring all its keys and values into the L2 cache at once. */
    OPS_METHOD void prefetch_own_rows() const
    {
        uint32_t row = clamp(first_query + lane % 16);
        const T *start = lane < 16 ? a.k.at(row, head * size) : a.v.at(row, head * size);

        OPS_UNROLLED
        for (uint32_t column = 0; column < size; column += 64 / sizeof(T))
            asm volatile("prefetch.global.L2 [%0];" : : "l"(start + column));
    }

    /* Halves are loaded as keys are, and transposed later. Floats come transposed. */
    OPS_METHOD void load_values(piece (&to)[2][pieces], uint32_t first) const
    {
        if constexpr (is_same<T, float>) {
            OPS_UNROLLED
            for (uint32_t i = 0; i < 2 * pieces; i++) {
                uint32_t key = clamp(first + i % 2 * 8 + 2 * t + i / 2 % 2);

                to[i % 2][i / 2] = ((const piece *)a.v.at(key, head * size))[i / 4 * 8 + g];
            }
        } else {
            load_rows(to, a.v, first);
        }
    }

    OPS_METHOD void load_masks(float (&to)[2][4], uint32_t first) const
    {
        OPS_UNROLLED
        for (uint32_t i = 0; i < 8; i++)
            to[i / 4][i % 4] = a.mask_of(own, head, clamp(first_query + g + i / 2 % 2 * 8),
                                         clamp(first + i / 4 * 8 + 2 * t + i % 2));
    }

    OPS_METHOD void raise_top(uint32_t r, float highest)
    {
        float shrink = exp(top[r] - highest);

        top[r] = highest;
        total[r] *= shrink;
        OPS_UNROLLED
        for (uint32_t i = 0; i < size / 4; i++)
            sums[i / 2][2 * r + i % 2] *= shrink;
    }

    /* Turns the products of the keys from `first` on into their weights. */
    OPS_METHOD void weigh(float (&scores)[2][4], const float (&masks)[2][4], uint32_t first)
    {
        OPS_UNROLLED
        for (uint32_t r = 0; r < 2; r++) {
            float highest = top[r];

            OPS_UNROLLED
            for (uint32_t i = 0; i < 4; i++) {
                uint32_t key = first + i / 2 * 8 + 2 * t + i % 2;
                float &score = scores[i / 2][2 * r + i % 2];

                score = key < own.end ? score * a.scale + masks[i / 2][2 * r + i % 2] : -INFINITY;
                highest = fmaxf(highest, score);
            }
            raise_top(r, max_of_lanes<4>(highest));
            OPS_UNROLLED
            for (uint32_t i = 0; i < 4; i++) {
                float &score = scores[i / 2][2 * r + i % 2];

                score = exp(score - top[r]);
                total[r] += score;
            }
        }
    }

    OPS_METHOD void add_values(const float (&weights)[2][4], const piece (&values)[2][pieces])
    {
        auto pair = [&](uint32_t j, uint32_t i) {
            return bit_cast<uint32_t>(to_halves(floats<2>{{weights[j][i], weights[j][i + 1]}}));
        };
        auto bits = [&](uint32_t j, uint32_t i) { return __float_as_uint(weights[j][i]); };

        OPS_UNROLLED
        for (uint32_t n = 0; n < size / 8; n++) {
            if constexpr (is_same<T, float>) {
                OPS_UNROLLED
                for (uint32_t j = 0; j < 2; j++)
                    multiply_fragments<T>(
                        sums[n], {bits(j, 0), bits(j, 2), bits(j, 1), bits(j, 3)},
                        {values[j][n / 4 * 2].at[n % 4], values[j][n / 4 * 2 + 1].at[n % 4]});
            } else {
                multiply_fragments<T>(
                    sums[n], {pair(0, 0), pair(0, 2), pair(1, 0), pair(1, 2)},
                    {transpose(values[0][n / 4].at[n % 4]), transpose(values[1][n / 4].at[n % 4])});
            }
        }
    }
};

template <class Team, class Operands>
OPS_FN void attend_by_tiles(Team team, const Operands &a)
{
    typedef query_tile<Operands> tile_type;
    constexpr uint32_t most_parts =
        warps * tile_type::shared_bytes <= RINGD_SCRATCH_BYTES ? warps : 1;

    team.arrive();

    uint32_t each = max_of(1, divide_up(a.all.longest, 16)),
             tiles = a.all.count * Operands::heads * each;
    uint32_t at_once = min_of(warps, divide_up(tiles, team.blocks())); /* in a block */
    uint32_t parts = min_of(min_of(each, most_parts), warps / max_of(at_once, 1));
    uint32_t warp = thread_in_block() / lanes, group = warp / parts, part = warp % parts;
    uint32_t saved = shared_address(scratch) + warp * tile_type::shared_bytes;

    /* With several parts there is only one round, so scratch is not used twice. */
    OPS_ROLLED
    for (uint32_t first = team.block() * at_once; first < tiles; first += team.blocks() * at_once) {
        uint32_t index = min_of(first + group, tiles - 1);
        sequence own = a.all.at(index / each / Operands::heads);
        uint32_t first_query = own.first + index % each * 16;
        bool works = group < at_once && first + group < tiles && first_query < own.end;
        tile_type tile(a, own, index / each % Operands::heads, first_query);

        team.wait();
        if (works)
            tile.attend(part, parts);
        if (parts > 1) {
            if (works && part)
                tile.save(saved);
            rd::block_sync();
            if (works && !part)
                tile.merge(saved + tile_type::shared_bytes, parts - 1);
        }
        if (works && !part)
            tile.write();
    }
    team.wait();
}

} // namespace ops

#endif
