/* Keeping the best few of many rows. What takes a team is collective, and ends with a barrier. */
#pragma once

#include "index.h"

namespace search
{

/*
 * A row and its value in one number, such that the greater is the better: the greater value, then
 * the earlier row. The value is the score, negated for a distance.
 */
typedef uint64_t entry;

constexpr entry no_entry = 0;

/* A number that sorts as the value does. */
RINGD_FN uint32_t key_of(float value)
{
    const uint32_t bits = __float_as_uint(value + 0.0f); /* -0 ties with 0 */

    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

RINGD_FN entry entry_of(uint32_t key, uint32_t row)
{
    return (entry)key << 32 | ~row;
}

RINGD_FN entry make_entry(float value, uint32_t row)
{
    return is_finite(value) ? entry_of(key_of(value), row) : no_entry;
}

/* The threshold that every row with this value passes. */
RINGD_FN entry threshold_at(float value)
{
    return make_entry(value, no_row);
}

RINGD_FN uint32_t row_of(entry e)
{
    return ~(uint32_t)e;
}

RINGD_FN uint32_t key_in(entry e)
{
    return (uint32_t)(e >> 32);
}

/* Minus infinity for no_entry. */
RINGD_FN float value_of(entry e)
{
    const uint32_t key = max(key_in(e), key_of(-INFINITY));

    return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key);
}

/* Rounding can take a cosine just past 1. */
RINGD_FN float score_of(entry e)
{
    if (by_cosine)
        return fminf(fmaxf(value_of(e), -1), 1);
    return by_distance ? 0 - value_of(e) : value_of(e);
}

constexpr uint32_t bin_count = 256;

/*
 * One query's best rows so far, in no order. It lies in scratch, and `room` entries follow it. The
 * first `scored` have exact values; the rest are candidates, whose values are only upper bounds.
 */
struct alignas(16) ranking {
    uint32_t bins[bin_count]; /* for find_cut() and for sorting */
    entry threshold;          /* no row below it is in the answer */
    uint32_t count, scored, room, k;
};

RINGD_FN entry *entries_of(ranking &r)
{
    return (entry *)(&r + 1);
}

/* Any thread. */
RINGD_FN void add_entry(ranking &r, entry e)
{
    entries_of(r)[increment(r.count)] = e;
}

/* The most entries that trim() leaves. A few spare ones let find_cut() stop sooner. */
RINGD_FN uint32_t kept_for(uint32_t k)
{
    return min_of(k + k / 8, max_k);
}

/* A lane's run of the bins, and the sum of those before it. Each warp has all of them. */
struct bin_run {
    static constexpr uint32_t size = bin_count / lanes;

    uint32_t bins[size];
    uint32_t before, through;
};

RINGD_FN bin_run read_bins(const uint32_t *bins, uint32_t lane)
{
    bin_run run;
    uint32_t sum = 0;

    copy_aligned<16>(run.bins, bins + lane * run.size);
#pragma unroll
    for (uint32_t i = 0; i < run.size; i++)
        sum += run.bins[i];
    run.through = sum;
#pragma unroll
    for (uint32_t apart = 1; apart < lanes; apart *= 2) {
        const uint32_t earlier = from_lane(run.through, lane - apart);

        run.through += lane >= apart ? earlier : 0;
    }
    run.before = run.through - sum;
    return run;
}

RINGD_FN void clear_bins(team t, uint32_t *bins)
{
    SEARCH_FOR(t, i, bin_count)
    bins[i] = 0;
}

/*
 * Returns a threshold that from `least` to `most` of the entries pass; more only if they are equal,
 * and no_entry if there are too few. It counts a range of them into bins, and goes on with the bin
 * that holds the answer. The first range is the four binary orders below the best, so that one
 * round is usually enough.
 */
SEARCH_OUTLINED entry find_cut(team t, uint32_t *bins, const entry *all, uint32_t count,
                               uint32_t least, uint32_t most)
{
    const uint32_t lane = t.rank % lanes;
    auto load = [&](uint32_t i) { return all[i]; };
    uint32_t ends[2] = {}; /* the highest key, and the lowest inverted */

    SEARCH_IN_SCRATCH(bins);
    if (count < least)
        return no_entry;
    clear_bins(t, bins);
    for_loaded<8>(t, count, load, [&](uint32_t, entry e) {
        ends[0] = max(ends[0], key_in(e));
        ends[1] = max(ends[1], ~key_in(e));
    });
    max_each(t, ends);

    const entry bottom = entry_of(~ends[1], no_row);
    entry top = entry_of(ends[0], 0), width = min(top - bottom, ((entry)1 << 57) - 1);

    for (;;) {
        const int shift = 56 - __clzll((long long)(width | (bin_count - 1)));

        for_loaded<8>(t, count, load, [&](uint32_t, entry e) {
            if (top - e <= width && e <= top)
                increment(bins[(uint32_t)((top - e) >> shift)]);
        });
        sync(t);

        const bin_run run = read_bins(bins, lane);
        const uint32_t finders = lanes_where(run.through >= least);
        const uint32_t finder = finders ? __ffs((int)finders) - 1 : lanes - 1;
        uint32_t bin = lane * run.size, above = run.before, passing = run.through, sum = above;

#pragma unroll
        for (uint32_t i = 0; i < run.size; i++) {
            sum += run.bins[i];
            bin += sum < least;
            above = sum < least ? sum : above;
            passing = sum < least ? passing : min_of(passing, sum);
        }
        bin = from_lane(bin, finder);
        above = from_lane(above, finder);
        passing = from_lane(passing, finder);
        sync(t);

        /* The bin that holds it, or all below the range. */
        top -= finders ? (entry)bin << shift : width + 1;
        width = finders ? min(((entry)1 << shift) - 1, top - bottom) : top - bottom;
        if (finders && (passing <= most || width == 0))
            return top - width;
        least -= above;
        most -= above;
        clear_bins(t, bins);
        sync(t);
    }
}

/* Drops the entries from `first` on that are not wanted. */
template <class Wanted>
RINGD_FN void keep_if(team t, ranking &r, uint32_t first, Wanted wanted)
{
    const uint32_t count = r.count;

    sync(t);
    if (t.rank == 0)
        r.count = first;
#pragma unroll 1
    for (; first < count; first += t.size) {
        const entry e = first + t.rank < count ? entries_of(r)[first + t.rank] : no_entry;
        const bool kept = e != no_entry && wanted(e);

        sync(t);
        if (kept)
            add_entry(r, e);
    }
    sync(t);
}

/* For entries that are all exact. Keeps the best `k`, or a few more, and raises the threshold. */
SEARCH_OUTLINED void trim(team t, ranking &r)
{
    SEARCH_IN_SCRATCH(&r);

    const uint32_t k = r.k, most = kept_for(k);
    entry threshold = r.threshold;
    uint32_t lowest; /* the key of the worst that is kept, inverted */

    for (bool cut = threshold == no_entry;; cut = true) {
        if (cut && r.count > most)
            threshold = max(threshold, find_cut(t, r.bins, entries_of(r), r.count, k, most));
        lowest = 0;
        keep_if(t, r, 0, [&](entry e) {
            lowest = e >= threshold ? max(lowest, ~key_in(e)) : lowest;
            return e >= threshold;
        });
        if (r.count <= most)
            break;
    }
    if (r.count >= k)
        threshold = max(threshold, entry_of(~team_max(t, lowest), no_row));
    if (t.rank == 0) {
        r.threshold = threshold;
        r.scored = r.count;
    }
    sync(t);
}

/* Bins of equal width in value, the best first. */
struct binning {
    float top, scale;
};

RINGD_FN uint32_t bin_of(const binning &b, entry e)
{
    return (uint32_t)fminf((b.top - value_of(e)) * b.scale, bin_count - 1);
}

/* The most entries that a thread holds while sorting, and the most that need no bins. */
constexpr uint32_t sort_depth = max_k / block_threads, unbinned = 48;

/* The first half of a sort. Puts the entries in order of their bins, each of which gets its end. */
RINGD_FN binning sort_into_bins(team t, ranking &r)
{
    const uint32_t count = r.count, depth = RINGD_GPU ? sort_depth : count;
    entry *entries = entries_of(r), held[sort_depth];
    uint32_t ends[2] = {};

    if (count <= unbinned) {
        if (t.rank == 0)
            r.bins[0] = count;
        sync(t);
        return {0, 0};
    }
    clear_bins(t, r.bins);
#pragma unroll
    for (uint32_t j = 0; j < depth; j++) {
        held[j] = entries[min(t.rank + j * t.size, count - 1)];
        ends[0] = max(ends[0], key_in(held[j]));
        ends[1] = max(ends[1], ~key_in(held[j]));
    }
    max_each(t, ends);

    const float top = value_of(entry_of(ends[0], 0)), width = top - value_of(entry_of(~ends[1], 0));
    const binning b = {top, width > 1e-30f ? __fdividef(bin_count - 1, width) : 0};

#pragma unroll 1
    SEARCH_FOR(t, i, count)
    increment(r.bins[bin_of(b, entries[i])]);
    sync(t);
    if (t.rank < lanes) {
        bin_run run = read_bins(r.bins, t.rank);

#pragma unroll
        for (uint32_t i = 0; i < run.size; i++) {
            r.bins[t.rank * run.size + i] = run.before;
            run.before += run.bins[i];
        }
    }
    sync(t);
#pragma unroll
    for (uint32_t j = 0; j < depth; j++)
        if (t.rank + j * t.size < count)
            entries[increment(r.bins[bin_of(b, held[j])])] = held[j];
    sync(t);
    return b;
}

/* Any thread. After that, how many of the first entries hold the best `k`. */
RINGD_FN uint32_t end_of_best(ranking &r, const binning &b)
{
    return r.count > r.k ? r.bins[bin_of(b, entries_of(r)[r.k - 1])] : r.count;
}

/* Any thread. The second half: how many of the entries are better than one. */
RINGD_FN uint32_t place_of(ranking &r, const binning &b, entry e)
{
    const uint32_t bin = bin_of(b, e), first = bin ? r.bins[bin - 1] : 0;
    uint32_t place = first;

#pragma unroll 4
    for (uint32_t i = first, end = r.bins[bin]; i < end; i++)
        place += entries_of(r)[i] > e;
    return place;
}

} // namespace search
