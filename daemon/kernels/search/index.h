/*
 * The index as it lies in state. Its contents are rows 0 to `used` - 1 of `vectors`, `ids`, `tags`
 * and the attributes, plus the redo log while a change is pending. `norms`, `table`, `narrow` and
 * `summary` are derived from those, and the launch hook rebuilds them when they may be out of date.
 */
#pragma once

#include <float.h>

#include "simd.h"
#include "warp.h"

namespace search
{

/* The kernel's own statuses. search.yaml has their words. */
enum {
    index_full = 1,
    not_found,
    bad_k,
    not_finite,
    wrong_vector_count,
    wrong_tag_count,
    too_many_tags,
    ids_and_filter,
    row_too_large,
    row_too_small,
    query_too_large,
    query_too_small,
    wrong_attribute_count,
    bad_attribute,
    bad_filter,
};

typedef ringd_state_type_vectors element;

constexpr uint32_t dim = RINGD_PARAM(dim);
constexpr uint32_t capacity = RINGD_PARAM(capacity);
constexpr bool by_cosine = RINGD_PARAM_IS(metric, cosine);
constexpr bool by_distance = RINGD_PARAM_IS(metric, l2);

constexpr uint32_t row_bytes = dim * sizeof(element);
constexpr uint32_t no_row = 0xffffffffu;
constexpr uint64_t any_tag = ~0ull;

/* In `used`: a row has been removed, so the next new one takes a place that another had. */
constexpr uint64_t has_shrunk = 1ull << 62;

/*
 * The range of a vector's largest magnitude, unless that is 0. Within it, f16 keeps its precision,
 * and no score of up to 4,096 terms overflows or underflows in f32. A cosine query is normalised
 * first, and a distance from a short query is as good as any. search.yaml repeats the numbers.
 */
constexpr bool half_rows = sizeof(element) == 2;
constexpr float row_min = half_rows ? 0x1p-14f : 1e-17f;
constexpr float row_max = half_rows ? 65504 : 1e17f;
constexpr float query_min = by_cosine || by_distance ? 0 : half_rows ? 1e-30f : 1e-17f;
constexpr float query_max = by_cosine ? FLT_MAX : half_rows && !by_distance ? 1e30f : 1e17f;

constexpr uint32_t max_k = 2048;
constexpr uint32_t attribute_count = RINGD_PARAM_LEN(attributes);
constexpr uint32_t max_upserts = RINGD_PARAM(write_bytes) / (8 + 4 * dim);
constexpr uint32_t max_moves = RINGD_PARAM(write_bytes) / 8;

struct move {
    uint32_t from, to;
};

/* A change that is written down before it is made; see write.h. Snapshots have this layout. */
struct redo_log {
    uint32_t pending;
    uint32_t count; /* of moves */
    uint32_t used;  /* afterwards */
    move moves[max_moves];
    uint64_t ids[max_upserts], tags[max_upserts];
    alignas(16) element vectors[max_upserts * dim];
    double attributes[max_upserts * attribute_count + 1];
};

/* Of this, only `change`, `seed` and `tombstones` mean anything between two messages. */
struct write_area {
    redo_log change;
    uint64_t seed;       /* of the id table's hash */
    uint64_t tombstones; /* an upper bound of those that removals have left in the table */

    uint32_t request_slots[2 * max_moves + 1];
    uint32_t to_remove[max_moves];
    uint32_t block_counts[RINGD_GRID_BLOCKS];
};

static_assert(sizeof(write_area) <= RINGD_STATE_LEN(work), "its size in search.yaml");

constexpr uint32_t few_queries = RINGD_GPU ? 8 : 32;

/* A pass for a few queries counts in one half, and clears the other for the next pass. */
struct list_lengths {
    uint32_t turn, halves[2][few_queries];
};

/* What is derived from all the rows together. */
struct summary {
    list_lengths lists;
    uint32_t centred_rows; /* how many there were when the centre was found, or fewer since */
    float mean_radius;
    float centre_squared, centre[dim];
};

static_assert(sizeof(summary) <= RINGD_STATE_LEN(summary), "its size in search.yaml");

constexpr uint32_t workspace_bytes = RINGD_WORKSPACE_BYTES;

RINGD_FN constexpr uint32_t max_of(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

RINGD_FN constexpr uint32_t min_of(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

RINGD_FN constexpr uint32_t divide_up(uint32_t a, uint32_t b)
{
    return (a + b - 1) / b;
}

RINGD_FN constexpr uint32_t round_up(uint32_t a, uint32_t b)
{
    return divide_up(a, b) * b;
}

/* Of things that lie `stride` bytes apart, up to that of a piece. */
RINGD_FN constexpr uint32_t alignment_of(uint32_t stride)
{
    return min_of(stride & (0 - stride), sizeof(piece));
}

RINGD_FN bool is_finite(float x)
{
    return fabsf(x) <= FLT_MAX;
}

RINGD_FN write_area &work_of(const ringd_ctx *ctx)
{
    return *(write_area *)RINGD_STATE(ctx, work);
}

RINGD_FN summary &summary_of(const ringd_ctx *ctx)
{
    return *(summary *)RINGD_STATE(ctx, summary);
}

RINGD_FN double *attribute_column(const ringd_ctx *ctx, uint32_t a)
{
    return (double *)RINGD_STATE_AFTER(ctx, tags, 1 + a);
}

RINGD_FN uint32_t rows_used(const ringd_ctx *ctx)
{
    return (uint32_t)*RINGD_STATE(ctx, used);
}

RINGD_FN element *row_at(const ringd_ctx *ctx, uint32_t row)
{
    return RINGD_STATE(ctx, vectors) + (uint64_t)row * dim;
}

/*
 * Call at each step of a loop over the rows, so that the CPU engine does not take a long loop for a
 * hang. A GPU reads all of its memory long before `max_run_ms`.
 */
RINGD_FN void report_step(const ringd_ctx *ctx, uint32_t step)
{
    if (!RINGD_GPU && step % 1024 == 1023)
        ringd_progress(ctx);
}

/* Shares 0 to n - 1 among the grid's warps: all lanes of one call `visit` with the same number. */
template <class Visit>
RINGD_FN void for_warps(const ringd_ctx *ctx, uint32_t n, Visit visit)
{
    for (uint32_t i = ringd_rank(ctx) / lanes; i < n; i += ringd_size(ctx) / lanes) {
        visit(i);
        report_step(ctx, i / ringd_size(ctx));
    }
}

} // namespace search
