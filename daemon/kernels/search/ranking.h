/* Keeping the best few of many rows, in scratch memory. */
#pragma once

#include "index.h"

namespace search
{

/*
 * A row and its value in one number, such that the greater is the better: the greater value, then
 * the earlier row. The value is the score, negated for a distance.
 */
typedef uint64_t entry;

constexpr entry no_entry = 0, max_entry = ~0ull;

RINGD_FN entry make_entry(float value, uint32_t row)
{
    uint32_t bits;

    value += 0.0f; /* -0 ties with 0 */
    memcpy(&bits, &value, sizeof bits);
    bits = bits >> 31 ? ~bits : bits | 0x80000000u;
    return is_finite(value) ? (entry)bits << 32 | ~row : no_entry;
}

RINGD_FN uint32_t row_of(entry e)
{
    return ~(uint32_t)e;
}

/* Not a number for no_entry and max_entry. */
RINGD_FN float value_of(entry e)
{
    uint32_t bits = (uint32_t)(e >> 32);
    float value;

    bits = bits >> 31 ? bits & 0x7fffffffu : ~bits;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Rounding can take a cosine just past 1. */
RINGD_FN float score_of(entry e)
{
    if (by_cosine)
        return fminf(fmaxf(value_of(e), -1), 1);
    return by_distance ? 0 - value_of(e) : value_of(e);
}

/* The best `size` entries so far, worst first. A block's warps share it. */
struct ranking {
    entry *entries;
    uint32_t size;
    uint32_t *lock;
};

/* From 0. */
RINGD_FN entry &nth_best(const ranking &r, uint32_t n)
{
    return r.entries[r.size - 1 - n];
}

/* What a row must beat. It only rises, so it can be read without the lock. */
RINGD_FN entry threshold_of(const ranking &r)
{
    return *(const volatile entry *)r.entries;
}

/* For a warp with the lock. Entries worse than `e` move down, and the worst drops out. */
RINGD_FN void insert(const ringd_ctx *ctx, const ranking &r, entry e)
{
    uint32_t first = 0;

    do {
        uint32_t i = first + lane_index(ctx);
        entry here = i < r.size ? r.entries[i] : max_entry;
        entry above = i + 1 < r.size ? r.entries[i + 1] : max_entry;

        sync_warp(ctx);
        if (e > here)
            r.entries[i] = e < above ? e : above;
        sync_warp(ctx);
        first += lanes;
    } while (first < r.size && e > r.entries[first]);
}

/* For a warp, with an entry from each lane. False if none beats the threshold, as is usual. */
RINGD_FN bool offer(const ringd_ctx *ctx, const ranking &r, entry own)
{
    if (!lanes_where(own > threshold_of(r)))
        return false;

    if (lane_index(ctx) == 0) {
        while (ringd_atomic_cas(r.lock, 0, 1))
            continue;
        block_fence(); /* acquire: pairs with the release below */
    }
    sync_warp(ctx);
    for (uint32_t waiting = lanes_where(own > threshold_of(r)); waiting; waiting &= waiting - 1)
        insert(ctx, r, from_lane(own, lowest_bit(waiting)));
    if (lane_index(ctx) == 0) {
        block_fence(); /* release */
        *(volatile uint32_t *)r.lock = 0;
    }
    return true;
}

/*
 * For a block, with a barrier before and after. Fills a ranking with the best of `count` entries.
 * Each entry's place is the number of entries that are better.
 */
RINGD_FN void rank_all(const ringd_ctx *block, const ranking &r, const entry *all, uint32_t count)
{
#pragma unroll 1
    RINGD_FOR (block, i, r.size)
        r.entries[i] = no_entry;
    ringd_sync(block);
#pragma unroll 1
    RINGD_FOR (block, i, count) {
        entry own = all[i];
        uint32_t rank = 0;

#pragma unroll 8
        for (uint32_t j = 0; j < count; j++)
            rank += all[j] > own;
        if (rank < r.size)
            nth_best(r, rank) = own;
    }
    ringd_sync(block);
}

} // namespace search
