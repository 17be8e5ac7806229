/*
 * Exact nearest-neighbour search: the handlers. search/index.h says how the index is stored, and
 * search/write.h how it changes.
 *
 * TERMS
 *
 *   row        One stored vector, with its id and tag.
 *   lane       Here CUDA's word, not ringd's: one thread of a warp.
 *   piece      16 bytes of a row, which one lane loads at once.
 *   tile       The few rows that a warp scores at once.
 *   value      A row's score, negated for a distance, so that greater is always better.
 *   entry      A value and a row's number in one integer, which sorts by value.
 *   ranking    The best entries so far for one query, in a block's scratch.
 *   threshold  A ranking's worst entry, which a row must beat to get in.
 *   pass       One reading of all the rows, for as many queries as a block's scratch holds.
 *   scan       A way to make a pass: direct (direct.h), or on tensor cores (tensor.h).
 *
 * ALGORITHM (query.h)
 *
 *   1. Every block copies the pass's queries into its scratch, with an empty ranking for each.
 *   2. The grid's warps share the tiles. Each scores its own, and inserts the rows that beat the
 *      threshold into its block's rankings.
 *   3. Each block writes its rankings to device memory. After one grid barrier, one block for each
 *      query merges them and replies.
 *
 * The direct scan defines every score, so batching changes no answer. The tensor scan is faster for
 * several queries of f16 rows, but rounds the queries. So it ranks by an upper bound of the value,
 * and keeps a shortlist of a few more than k, which step 3 scores again directly. If a row outside
 * the shortlist could still be among the first k, that query is repeated with the direct scan.
 */
#include <ringd/kernel.h>

#include "search/query.h"
#include "search/write.h"

/* Each row is compared with each of a request's tags. */
constexpr uint32_t max_removed_tags = 64;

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
    if (rows > search::max_upserts)
        return RINGD_E_TOO_BIG;
    if (int status = search::stage_rows(ctx, in))
        return status;
    if (!search::store_staged_rows(ctx, rows, !in->tags.len))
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

    if (in->ids.len && in->tags.len)
        return search::ids_and_tags;
    if (in->tags.len > max_removed_tags)
        return search::too_many_tags;
    if (in->ids.len > search::max_moves)
        return RINGD_E_TOO_BIG;
    if (in->ids.len)
        search::discard_ids(ctx, RINGD_DATA(in, ids), in->ids.len);
    if (in->tags.len)
        search::discard_tags(ctx, RINGD_DATA(in, tags), in->tags.len);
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
    return RINGD_OK;
}

RINGD_HANDLER int count(ringd_ctx *ctx, const count_request *in, count_reply *out)
{
    const uint32_t rows =
        in->tag == search::any_tag ? search::rows_used(ctx) : search::count_tagged(ctx, in->tag);

    RINGD_ONCE (ctx)
        *out = {rows, search::capacity};
    return RINGD_OK;
}

RINGD_HANDLER void recover(ringd_ctx *ctx)
{
    if (ringd_state_is_new(ctx))
        search::rebuild(ctx);
}
