/*
 * Changing the index. Every change is a list of rows to copy, from the redo log or from the index's
 * end, whose sources it does not touch. Everything here is collective, for the grid.
 *
 * Under `durability: disk` the engine undoes a write that is cut short. Under `memory` it does not,
 * so there the list is written down, then marked pending, then carried out: an engine that dies
 * leaves either no change, or one that the launch hook can make again. A snapshot of version 1 may
 * hold a pending change too. The journal is not told of the redo log, which it does not need.
 */
#pragma once

#include "filter.h"
#include "narrow.h"
#include "table.h"

namespace search
{

/* What a redo log has pending. */
enum : uint32_t {
    no_change,
    copy_staged_rows,
    copy_own_rows,
    number_ids,
};

/* In `norms`, while a row is being removed. */
constexpr float removed_norm = -1;

struct prefix_sum {
    uint32_t before, total;
};

/* A barrier. Sums a number over the threads before this one, and over all. */
SEARCH_OUTLINED prefix_sum add_up(const ringd_ctx *ctx, uint32_t own)
{
    ringd_ctx block = ringd_block(ctx);
    uint32_t *thread_counts = (uint32_t *)ringd_scratch(ctx);
    uint32_t *block_counts = work_of(ctx).block_counts;
    prefix_sum sums = {};

    thread_counts[ringd_rank(&block)] = own;
    ringd_sync(&block);
    for (uint32_t thread = 0; thread < ringd_rank(&block); thread++)
        sums.before += thread_counts[thread];
    if (ringd_rank(&block) + 1 == block_threads)
        block_counts[ringd_block_index(ctx)] = sums.before + own;
    ringd_sync(ctx);
    for (uint32_t b = 0; b < ringd_block_count(ctx); b++) {
        sums.before += b < ringd_block_index(ctx) ? block_counts[b] : 0;
        sums.total += block_counts[b];
    }
    return sums;
}

/* A barrier. */
RINGD_FN uint32_t grid_total(const ringd_ctx *ctx, uint32_t own)
{
    uint32_t total = add_up(ctx, own).total;

    ringd_sync(ctx);
    return total;
}

/*
 * A barrier. Calls take(i, j) for the j-th of the numbers i below n that are `chosen`, and returns
 * how many are. An atomic counter would be simpler, but the order of rows would then differ from
 * one run to the next, and that order decides between equal scores.
 */
template <class Chosen, class Take>
RINGD_FN uint32_t enumerate_if(const ringd_ctx *ctx, uint32_t n, Chosen chosen, Take take)
{
    const uint32_t share = divide_up(n, ringd_size(ctx));
    const uint32_t first = min_of(ringd_rank(ctx) * share, n), end = min_of(first + share, n);
    uint32_t own = 0;

#pragma unroll 1
    for (uint32_t i = first; i < end; i++) {
        own += chosen(i);
        report_step(ctx, i);
    }

    prefix_sum sums = add_up(ctx, own);

#pragma unroll 1
    for (uint32_t i = first; own && i < end; i++) {
        if (chosen(i))
            take(i, sums.before++);
        report_step(ctx, i);
    }
    ringd_sync(ctx);
    return sums.total;
}

/* What `used` becomes with a change. Replaying the change gives the same result. */
RINGD_FN uint64_t length_after(const redo_log &change, uint32_t kind, uint64_t length)
{
    uint64_t flags = length & ~RINGD_LENGTH_ROWS;

    if (kind == copy_own_rows)
        flags |= change.count ? RINGD_LENGTH_REORDERED : has_shrunk;
    else if (flags & has_shrunk && change.used > (length & RINGD_LENGTH_ROWS))
        flags |= RINGD_LENGTH_REORDERED;
    return flags | change.used;
}

RINGD_FN double *staged_attribute(redo_log &change, uint32_t a)
{
    return change.attributes + a * max_upserts;
}

/* A barrier. Carries out the logged change, which may have been begun before. */
SEARCH_OUTLINED void carry_out(const ringd_ctx *ctx, uint32_t kind)
{
    redo_log &change = work_of(ctx).change;
    uint64_t *ids = RINGD_STATE(ctx, ids), *tags = RINGD_STATE(ctx, tags);
    bool staged = kind == copy_staged_rows;

    RINGD_FOR (ctx, row, kind == number_ids ? change.used : 0) {
        RINGD_WROTE(ctx, ids, row, 1);
        ids[row] = row;
    }
    for_warps(ctx, change.count, [&](uint32_t i) {
        ringd_ctx warp = ringd_warp(ctx);
        move m = change.moves[i];

        RINGD_ONCE (&warp) {
            RINGD_WROTE(ctx, vectors, (uint64_t)m.to * dim, dim);
            RINGD_WROTE(ctx, ids, m.to, 1);
            RINGD_WROTE(ctx, tags, m.to, 1);
        }
        ringd_copy(&warp, row_at(ctx, m.to),
                   staged ? &change.vectors[m.from * dim] : row_at(ctx, m.from), row_bytes);
        RINGD_ONCE (&warp) {
            ids[m.to] = (staged ? change.ids : ids)[m.from];
            tags[m.to] = (staged ? change.tags : tags)[m.from];
            for (uint32_t a = 0; a != attribute_count; a++)
                attribute_column(ctx, a)[m.to] =
                    (staged ? staged_attribute(change, a) : attribute_column(ctx, a))[m.from];
        }
    });
    RINGD_ONCE (ctx)
        *RINGD_STATE(ctx, used) = length_after(change, kind, *RINGD_STATE(ctx, used));
    ringd_sync(ctx);
}

/* A barrier. */
RINGD_FN void set_pending(const ringd_ctx *ctx, uint32_t kind)
{
    RINGD_ONCE (ctx)
        work_of(ctx).change.pending = kind;
    ringd_sync(ctx);
}

/* A barrier. Makes the redo log's first `count` moves, and leaves the index with `used` rows. */
SEARCH_OUTLINED void commit(const ringd_ctx *ctx, uint32_t kind, uint32_t count, uint32_t used)
{
    redo_log &change = work_of(ctx).change;

    RINGD_ONCE (ctx) {
        change.count = count;
        change.used = used;
    }
    ringd_sync(ctx);
    if (RINGD_PARAM_IS(durability, memory))
        set_pending(ctx, kind);
    carry_out(ctx, kind);
    if (RINGD_PARAM_IS(durability, memory))
        set_pending(ctx, no_change);
}

/* For one warp. Whether a vector is not zero, but has no value of `row_min` or more. */
RINGD_FN bool is_too_small(const ringd_ctx *ctx, const float *vector)
{
    bool nonzero = false;

#pragma unroll 1
    for (uint32_t i = warp_of(block_team(ctx)).rank; i < round_up(dim, lanes); i += lanes) {
        float size = i < dim ? fabsf(vector[i]) : 0;

        if (lanes_where(!(size < row_min)))
            return false;
        nonzero |= size > 0;
    }
    return lanes_where(nonzero);
}

/* The attributes' fields follow `vectors`. */
RINGD_FN ringd_span_of<double> attribute_span(const upsert_request *in, uint32_t a)
{
    return ((const ringd_span_of<double> *)(&in->vectors + 1))[a];
}

/* Copies a request's rows to the redo log. Returns a status: the index may refuse one. */
SEARCH_OUTLINED int stage_upsert(const ringd_ctx *ctx, const upsert_request *in)
{
    redo_log &change = work_of(ctx).change;
    const float *vectors = RINGD_DATA(in, vectors);
    int status = RINGD_OK;

    for_warps(ctx, in->ids.len, [&](uint32_t i) {
        if (is_too_small(ctx, vectors + i * dim))
            status = row_too_small;
    });
    RINGD_FOR (ctx, i, in->ids.len) {
        change.ids[i] = RINGD_DATA(in, ids)[i];
        change.tags[i] = in->tags.len ? RINGD_DATA(in, tags)[i] : 0;
    }
    RINGD_FOR (ctx, i, in->vectors.len) {
        const float given = vectors[i];
        const element stored = given;

        change.vectors[i] = stored;
        if (!(fabsf(stored) <= row_max))
            status = is_finite(given) ? row_too_large : not_finite;
    }
    for (uint32_t a = 0; a != attribute_count; a++) {
        const ringd_span_of<double> span = attribute_span(in, a);
        const double *given = (const double *)((const uint8_t *)in + span.offset);

        RINGD_FOR (ctx, i, in->ids.len) {
            staged_attribute(change, a)[i] = span.len ? given[i] : 0;
            if (span.len && !(fabs(given[i]) <= max_attribute))
                status = bad_attribute;
        }
    }
    if (!grid_total(ctx, status != RINGD_OK))
        return RINGD_OK;
    return grid_total(ctx, status == bad_attribute)   ? bad_attribute
           : grid_total(ctx, status == not_finite)    ? not_finite
           : grid_total(ctx, status == row_too_large) ? row_too_large
                                                      : row_too_small;
}

/* Stores a request's rows from the redo log. False, with nothing changed, if not all fit. */
SEARCH_OUTLINED bool store_staged_rows(const ringd_ctx *ctx, const upsert_request *in)
{
    const uint32_t count = in->ids.len;
    write_area &work = work_of(ctx);
    move *moves = work.change.moves;
    const uint32_t used = rows_used(ctx);

    /* The table has twice `capacity` slots, so this keeps a quarter of them empty. */
    if (work.tombstones > capacity / 2)
        refill_row_table(ctx);

    const id_table rows = row_table(ctx), given = request_table(ctx, work.change.ids, count);
    auto row_of = [&](uint32_t i) { return find(rows, given.ids[i]); };
    uint32_t added = enumerate_if(
        ctx, count, [&](uint32_t i) { return !is_repeated_later(given, i) && row_of(i) == no_row; },
        [&](uint32_t i, uint32_t j) {
            moves[j] = {i, used + j};
        });

    if (added > capacity - used)
        return false;

    uint32_t replaced = enumerate_if(
        ctx, count, [&](uint32_t i) { return !is_repeated_later(given, i) && row_of(i) != no_row; },
        [&](uint32_t i, uint32_t j) {
            const uint32_t row = row_of(i);

            moves[added + j] = {i, row};
            if (!in->tags.len)
                work.change.tags[i] = RINGD_STATE(ctx, tags)[row];
            for (uint32_t a = 0; a != attribute_count; a++)
                if (!attribute_span(in, a).len)
                    staged_attribute(work.change, a)[i] = attribute_column(ctx, a)[row];
        });

    commit(ctx, copy_staged_rows, added + replaced, used + added);
    RINGD_FOR (ctx, j, added)
        enter(rows, used + j);

    /* The centre follows the mean while the index is small enough to derive again quickly. */
    const uint32_t centred = summary_of(ctx).centred_rows;

    if (has_narrow_copy && centred < 32768 && used + added > 2 * centred)
        derive_all_rows(ctx);
    else
        for_warps(ctx, added + replaced, [&](uint32_t j) { derive_row(ctx, moves[j].to); });
    return true;
}

/* A barrier. Removes the first `count` rows of `to_remove`, and fills the holes from the end. */
SEARCH_OUTLINED void discard_listed(const ringd_ctx *ctx, uint32_t count)
{
    write_area &work = work_of(ctx);
    move *moves = work.change.moves;
    float *norms = RINGD_STATE(ctx, norms);
    const id_table rows = row_table(ctx);
    const uint32_t left = rows_used(ctx) - count;

    RINGD_FOR (ctx, i, count) {
        uint32_t row = work.to_remove[i], &slot = slot_of(rows, rows.ids[row]);

        if (slot == row + 1) /* else a later row of a loaded file has its id */
            slot = tombstone;
        norms[row] = removed_norm;
    }

    uint32_t holes = enumerate_if(
        ctx, count, [&](uint32_t i) { return work.to_remove[i] < left; },
        [&](uint32_t i, uint32_t j) { moves[j].to = work.to_remove[i]; });

    enumerate_if(
        ctx, count, [&](uint32_t i) { return norms[left + i] != removed_norm; },
        [&](uint32_t i, uint32_t j) { moves[j].from = left + i; });
    commit(ctx, copy_own_rows, holes, left);
    RINGD_FOR (ctx, j, holes)
        slot_of(rows, rows.ids[moves[j].to]) = moves[j].to + 1;
    for_warps(ctx, holes, [&](uint32_t j) { derive_row(ctx, moves[j].to); });
    RINGD_ONCE (ctx) {
        work.tombstones += count;
        summary_of(ctx).centred_rows = min_of(summary_of(ctx).centred_rows, left);
    }
    ringd_sync(ctx);
}

/* Removes the rows of up to max_moves ids, as one change. */
SEARCH_OUTLINED void discard_ids(const ringd_ctx *ctx, const uint64_t *ids, uint32_t count)
{
    const id_table rows = row_table(ctx), given = request_table(ctx, ids, count);
    uint32_t found = enumerate_if(
        ctx, count,
        [&](uint32_t i) { return !is_repeated_later(given, i) && find(rows, ids[i]) != no_row; },
        [&](uint32_t i, uint32_t j) { work_of(ctx).to_remove[j] = find(rows, ids[i]); });

    if (found)
        discard_listed(ctx, found);
}

/* Removes the rows that are `unwanted`, up to max_moves with each change. */
template <class Unwanted>
RINGD_FN void discard_where(const ringd_ctx *ctx, Unwanted unwanted)
{
    uint32_t found;

    do {
        found = enumerate_if(ctx, rows_used(ctx), unwanted, [&](uint32_t row, uint32_t j) {
            if (j < max_moves)
                work_of(ctx).to_remove[j] = row;
        });
        if (found)
            discard_listed(ctx, min_of(found, max_moves));
        if (found > max_moves && ringd_rank(ctx) == 0)
            ringd_progress(ctx);
    } while (found > max_moves);
}

SEARCH_OUTLINED void discard_matching(const ringd_ctx *ctx, const remove_request *in)
{
    discard_where(ctx, [&](uint32_t row) { return matches(columns_of(ctx), in, row); });
}

SEARCH_OUTLINED uint32_t count_matching(const ringd_ctx *ctx, const count_request *in)
{
    uint32_t own = 0;

    RINGD_FOR (ctx, row, rows_used(ctx)) {
        own += matches(columns_of(ctx), in, row);
        report_step(ctx, row / ringd_size(ctx));
    }
    return grid_total(ctx, own);
}

/* Makes an index of whatever is there when ringd_state_is_new(). */
SEARCH_OUTLINED void rebuild(const ringd_ctx *ctx)
{
    write_area &work = work_of(ctx);
    const uint64_t *ids = RINGD_STATE(ctx, ids);
    bool has_ids = false;

    if (const uint32_t kind = work.change.pending) {
        carry_out(ctx, kind);
        RINGD_ONCE (ctx)
            RINGD_WROTE(ctx, work, 0, 1);
        set_pending(ctx, no_change);
    }
    RINGD_ONCE (ctx) {
        work.seed = ringd_clock_ns();
        summary_of(ctx).lists = {};
        if ((*RINGD_STATE(ctx, used) & RINGD_LENGTH_ROWS) > capacity)
            *RINGD_STATE(ctx, used) = capacity;
    }
    ringd_sync(ctx);

    const uint32_t used = rows_used(ctx);

    RINGD_FOR (ctx, row, used)
        has_ids |= ids[row] != 0;
    if (grid_total(ctx, has_ids) == 0)
        commit(ctx, number_ids, 0, used);
    derive_all_rows(ctx);
    refill_row_table(ctx);
    discard_where(ctx, [&](uint32_t row) { return is_repeated_later(row_table(ctx), row); });
}

} // namespace search
