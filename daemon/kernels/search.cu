/*
 * Exact nearest-neighbour search: the handlers. search/index.h says how the index is stored, and
 * search/write.h how it changes.
 *
 * TERMS
 *
 *   row        One stored vector, with its id, tag and attributes.
 *   lane       Here CUDA's word, not ringd's: one thread of a warp.
 *   team       The threads that work on one query together: a warp, or a block.
 *   value      A row's score, negated for a distance, so that greater is always better.
 *   entry      A value and a row's number in one integer, which sorts by value.
 *   codes      A vector rounded to 8 bits. The narrow copy (narrow.h) has those of all rows.
 *   bound      What a row's value is at most, as worked out from codes (bounds.h).
 *   threshold  A value that k rows reach, so that no row below it is in the answer.
 *   candidate  A row whose bound reaches the threshold, and which must therefore be scored.
 *   ranking    A query's candidates and best rows so far, in a block's scratch (ranking.h).
 *   list       The same in device memory, to which all blocks add.
 *   pass       One reading of the index, for some of a batch's queries.
 *
 * ALGORITHM (query.h)
 *
 *   1. Work out the bounds of a sample of the rows, and guess from them a threshold that somewhat
 *      more than k of all rows will reach.
 *   2. Scan the narrow copy for the candidates.
 *   3. Score those from the stored rows (exact.h), and reply with the best k.
 *   4. If fewer than k reach the threshold, the guess was too high: repeat without one.
 *
 * A row that is not scored has a bound below the threshold, and k scored rows reach that. So the
 * answer is that of scoring every row, whatever the data; a poor guess or a wide bound only costs
 * time. few.h has these steps for a few queries, on both engines, and many.h for more on a GPU.
 * The CPU engine makes no guess: its thresholds rise as rows are scored.
 */
#include <ringd/kernel.h>

#include "search/query.h"
#include "search/write.h"

RINGD_HANDLER int query(ringd_ctx *ctx, query_batch batch)
{
    search::answer(ctx, batch);
    return RINGD_OK;
}

RINGD_HANDLER int upsert(ringd_ctx *ctx, const upsert_request *in, upsert_reply *out)
{
    const uint32_t rows = in->ids.len, before = search::rows_used(ctx);

    if (in->vectors.len != (uint64_t)rows * search::dim)
        return search::wrong_vector_count;
    if (in->tags.len && in->tags.len != rows)
        return search::wrong_tag_count;
    for (uint32_t a = 0; a != search::attribute_count; a++)
        if (search::attribute_span(in, a).len && search::attribute_span(in, a).len != rows)
            return search::wrong_attribute_count;
    if (rows > search::max_upserts)
        return RINGD_E_TOO_BIG;
    if (int status = search::stage_upsert(ctx, in))
        return status;
    if (!search::store_staged_rows(ctx, in))
        return search::index_full;
    RINGD_ONCE (ctx) {
        out->count = search::rows_used(ctx);
        out->added = out->count - before;
    }
    return RINGD_OK;
}

RINGD_HANDLER int remove_rows(ringd_ctx *ctx, const remove_request *in, remove_reply *out)
{
    const uint32_t before = search::rows_used(ctx);

    const bool filtered = search::has_filter(in);

    if (in->ids.len && filtered)
        return search::ids_and_filter;
    if (in->tags.len > search::max_set)
        return search::too_many_tags;
    if (int status = search::check_filter(in))
        return status;
    if (in->ids.len > search::max_moves)
        return RINGD_E_TOO_BIG;
    if (in->ids.len)
        search::discard_ids(ctx, RINGD_DATA(in, ids), in->ids.len);
    if (filtered)
        search::discard_matching(ctx, in);
    RINGD_ONCE (ctx) {
        out->count = search::rows_used(ctx);
        out->removed = before - out->count;
    }
    return RINGD_OK;
}

RINGD_HANDLER int get(ringd_ctx *ctx, const get_request *in, get_reply *out)
{
    const uint32_t row = search::find(search::row_table(ctx), in->id);

    if (row == search::no_row)
        return search::not_found;
    RINGD_FOR (ctx, i, search::dim)
        out->vector[i] = search::row_at(ctx, row)[i];
    RINGD_ONCE (ctx)
        out->tag = RINGD_STATE(ctx, tags)[row];
    RINGD_FOR (ctx, a, search::attribute_count) /* their fields follow the tag */
        ((double *)(&out->tag + 1))[a] = search::attribute_column(ctx, a)[row];
    return RINGD_OK;
}

RINGD_HANDLER int count(ringd_ctx *ctx, const count_request *in, count_reply *out)
{
    if (int status = search::check_filter(in))
        return status;

    const uint32_t rows =
        search::has_filter(in) ? search::count_matching(ctx, in) : search::rows_used(ctx);

    RINGD_ONCE (ctx)
        *out = {rows, search::capacity};
    return RINGD_OK;
}

RINGD_HANDLER void recover(ringd_ctx *ctx)
{
    if (ringd_state_is_new(ctx))
        search::rebuild(ctx);
}
