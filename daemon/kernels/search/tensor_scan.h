/*
 * A scan for many queries, as a matrix product on tensor cores. A block keeps to one set of 128
 * queries, and takes tiles of 128 rows, a chunk at a time through stages in scratch. Each warp has
 * a band of 16 of the queries. The products never leave its registers: only rows whose upper bound
 * reaches a query's threshold go on that query's list.
 */
#pragma once

#include "narrow_scan.h"

namespace search
{

constexpr uint32_t band_queries = 16, set_queries = band_queries * block_warps;
constexpr uint32_t stage_groups = 16, stage_rows = stage_groups * group_rows;

/* A lane's results for a tile: for each group, two rows for one query, then for the eighth next. */
constexpr uint32_t lane_results = 4 * stage_groups;

/* In a sample, a lane's rows of four groups make a class. */
constexpr uint32_t class_rows = 8, stage_classes = stage_rows / class_rows;

/* The chunks are as mma.h describes. The terms come with a tile's last chunk. */
struct stage {
    uint8_t rows[stage_rows * chunk_width], queries[set_queries * chunk_width];
    union {
        packed_terms terms[stage_rows];
        float norms[stage_rows];
    };
};

constexpr bool has_large_scratch = pool_bytes >= 4 * sizeof(stage) + 10752;
constexpr uint32_t stage_count = has_large_scratch ? 4 : 2;
constexpr uint32_t queue_room = has_large_scratch ? 128 : 32;

/* What the scan needs of a query. The threshold is less its offset, as are the list's values. */
struct alignas(16) scan_terms {
    float scale, weight, slack, threshold;
};

struct scan_scratch {
    stage stages[stage_count];
    scan_terms terms[set_queries];
    /* Rows on their way to the lists, each with its query in the lowest bits of its key. */
    entry queues[block_warps][queue_room];
};

static_assert(sizeof(scan_scratch) + chunk_bytes <= pool_bytes, "shared_memory_bytes is too small");

/* One block's part of a scan. All that is for each query starts at the block's set. */
struct scan_job {
    const uint8_t *rows; /* in the scan's form */
    const float *norms;
    const uint8_t *codes; /* of the queries: a chunk of each, then the next chunk */
    entry *lists;
    uint32_t *lengths;
    const query_request *const *filters; /* NULL for a query without one */
    columns filtered;
    uint32_t used, queries, list_room;
    uint32_t first_tile, tile_step, tiles;
    uint32_t group_step; /* above 1, it spreads a sample's tiles over the index */
    bool sampling;       /* list each class's best value, in place of the rows that pass */
};

/* Where word `i` of a query's codes goes among those of its set, in bytes. */
RINGD_FN uint32_t set_word_place(uint32_t query, uint32_t i)
{
    return i / 16 * sizeof(stage::queries) + query * chunk_width + i % 16 * 4;
}

/* The first of a lane's two queries, in its set. */
RINGD_FN uint32_t query_of_thread(uint32_t thread)
{
    return thread / lanes * band_queries + thread % lanes / 4;
}

/* The row at a place in a tile. Groups past the index's end repeat its last. */
RINGD_FN uint32_t row_in_tile(const scan_job &job, uint32_t tile, uint32_t place)
{
    const uint32_t group = (tile * stage_groups + place / group_rows) * job.group_step;

    return min_of(group, (job.used - 1) / group_rows) * group_rows + place % group_rows;
}

/* Four threads copy a row's chunk. Each has one row in either half of a tile, and a piece of it. */
constexpr uint32_t half_chunk_bytes = stage_rows / 2 * chunk_width;

RINGD_FN const uint8_t *first_piece(narrow_form, const scan_job &job, uint32_t row, uint32_t thread)
{
    return job.rows + (uint64_t)(row / group_rows) * group_bytes + thread % lanes * sizeof(piece);
}

RINGD_FN const uint8_t *first_piece(stored_form, const scan_job &job, uint32_t row, uint32_t thread)
{
    return job.rows + (uint64_t)min_of(row, job.used - 1) * row_bytes + thread % 4 * sizeof(piece);
}

/* Starts to copy a thread's piece of a chunk other than the last, and moves on to the next chunk.
 */
RINGD_FN void fetch_piece(narrow_form, uint8_t *to, const uint8_t *&from)
{
    start_copy<16>(to, from);
    from += chunk_bytes;
}

/* The same for a row's piece of which only `bytes` may be there. */
RINGD_FN void fetch_piece(stored_form, uint8_t *to, const uint8_t *&from, int bytes = sizeof(piece))
{
    struct alignas(16) units {
        unit_of<element> each[sizeof(piece) / unit_bytes];
    } held = {};

    if (unit_bytes == sizeof(piece) && bytes > 0) {
        start_copy<16>(to, from);
    } else {
#pragma unroll
        for (int u = 0; u < (int)(sizeof(piece) / unit_bytes); u++)
            if (u * (int)unit_bytes < bytes)
                held.each[u] = ((const unit_of<element> *)from)[u];
        *(units *)to = held;
    }
    from += chunk_width;
}

/* For a block. Starts to copy a tile's last chunk, and its terms. */
RINGD_FN void fetch_last(narrow_form, const scan_job &job, uint32_t thread, stage &to,
                         const uint8_t *(&from)[2], uint32_t tile)
{
    constexpr uint32_t unit = alignment_of(last_width), bytes = group_rows * last_width;
    const uint32_t lane = thread % lanes;

    /* What it leaves of the stage meets zeros in the queries. */
#pragma unroll
    for (uint32_t first = 0; first < bytes; first += lanes * unit) {
        const uint32_t at = first + lane * unit;
        const uint32_t place =
            swizzled(thread / lanes * group_rows + at / last_width, at % last_width);

#pragma unroll
        for (uint32_t half = 0; half < 2; half++)
            if (first + lanes * unit <= bytes || at < bytes)
                start_copy<unit>(to.rows + half * half_chunk_bytes + place,
                                 from[half] - lane * sizeof(piece) + at);
    }
    if (thread < stage_rows / 2)
        start_copy<16>(to.terms + 2 * thread,
                       terms_of(job.rows) + row_in_tile(job, tile, 2 * thread));
}

RINGD_FN void fetch_last(stored_form form, const scan_job &job, uint32_t thread, stage &to,
                         const uint8_t *(&from)[2], uint32_t tile)
{
    constexpr int width = row_bytes - (stored_form::chunks - 1) * chunk_width;
    const int column = thread % 4 * sizeof(piece);

#pragma unroll
    for (uint32_t half = 0; half < 2; half++)
        fetch_piece(form, to.rows + half * half_chunk_bytes + swizzled(thread / 4, column),
                    from[half], width - column);
    if (thread < stage_rows)
        start_copy<4>(to.norms + thread,
                      job.norms + min_of(row_in_tile(job, tile, thread), job.used - 1));
}

/* What a thread copies next. Past the block's last tile it repeats one, which saves a branch. */
struct fetcher {
    const uint8_t *rows[2], *codes;
    uint32_t tile, chunks_left;
};

template <class Form>
RINGD_FN fetcher start_tile(const scan_job &job, uint32_t thread, uint32_t tile)
{
    return {{first_piece(Form(), job, row_in_tile(job, tile, thread / 4), thread),
             first_piece(Form(), job, row_in_tile(job, tile, thread / 4 + stage_rows / 2), thread)},
            job.codes + thread * sizeof(piece),
            tile,
            Form::chunks};
}

/* For a block. Starts to fill a stage. Its instructions set the pace of the whole scan. */
template <class Form>
RINGD_FN void fetch(const scan_job &job, fetcher &f, uint32_t thread, uint32_t queries, stage &to)
{
    uint8_t *own = to.rows + swizzled(thread / 4, thread % 4 * sizeof(piece));

    start_copy<16>(own + sizeof to.rows, f.codes);
    if (queries > set_queries / 2)
        start_copy<16>(own + sizeof to.rows + half_chunk_bytes, f.codes + half_chunk_bytes);
    f.codes += sizeof to.queries;
    if (Form::chunks > 1 && --f.chunks_left) {
        fetch_piece(Form(), own, f.rows[0]);
        fetch_piece(Form(), own + half_chunk_bytes, f.rows[1]);
    } else {
        fetch_last(Form(), job, thread, to, f.rows, f.tile);
        f = start_tile<Form>(job, thread,
                             f.tile + (f.tile + job.tile_step < job.tiles) * job.tile_step);
    }
    commit_copies();
}

/* The terms of an even row and the next. */
RINGD_FN void staged_terms(narrow_form, const stage &from, uint32_t row, row_terms (&rows)[2])
{
    packed_terms packed[2];

    copy_aligned<16>(packed, from.terms + row);
    rows[0] = unpack(packed[0]);
    rows[1] = unpack(packed[1]);
}

RINGD_FN void staged_terms(stored_form, const stage &from, uint32_t row, row_terms (&rows)[2])
{
    float norms[2];

    copy_aligned<8>(norms, from.norms + row);
    rows[0] = stored_form::terms(norms[0]);
    rows[1] = stored_form::terms(norms[1]);
}

/* For a warp. Moves the rows in its queue that match to their lists, which may overflow. */
RINGD_FN void empty_queue(const scan_job &job, entry *queue, uint32_t count, team warp)
{
    constexpr uint32_t depth = queue_room / lanes;
    uint32_t places[depth];

    sync(warp);
#pragma unroll 1
    for (uint32_t i = warp.rank; job.filters && i < count; i += lanes) {
        const query_request *filter = job.filters[key_in(queue[i]) % set_queries];

        if (filter && !matches(job.filtered, filter, row_of(queue[i])))
            queue[i] = no_entry;
    }
#pragma unroll
    for (uint32_t i = 0; i < depth; i++) {
        const entry e = warp.rank + i * lanes < count ? queue[warp.rank + i * lanes] : no_entry;

        places[i] = e ? ringd_atomic_add(&job.lengths[key_in(e) % set_queries], 1) : ~0u;
    }
#pragma unroll
    for (uint32_t i = 0; i < depth; i++) {
        if (places[i] < job.list_room) {
            const entry e = queue[warp.rank + i * lanes];

            job.lists[key_in(e) % set_queries * job.list_room + places[i]] =
                e | (entry)(set_queries - 1) << 32;
        }
    }
    sync(warp);
}

/* A lane's results for a tile, and where they belong. */
struct tile_results {
    float values[lane_results];
    uint32_t query, first_row, row_step;
};

RINGD_FN uint32_t query_at(const tile_results &results, uint32_t n)
{
    return results.query + n % 4 / 2 * 8;
}

RINGD_FN uint32_t row_at(const tile_results &results, uint32_t n)
{
    return results.first_row + n / 4 * results.row_step + n % 2;
}

/* One of `Count` values from `first` on. Registers cannot be indexed, so it goes by n's bits. */
template <uint32_t Count>
RINGD_FN float value_at(const tile_results &results, uint32_t n, uint32_t first = 0)
{
    if constexpr (Count == 1) {
        return results.values[first];
    } else {
        const float low = value_at<Count / 2>(results, n, first);
        const float high = value_at<Count / 2>(results, n, first + Count / 2);

        return n & Count / 2 ? high : low;
    }
}

/* A class's place in it goes into the lowest bits of each value, and so comes with the best. */
RINGD_FN void list_class_bests(const scan_job &job, const tile_results &results, uint32_t first)
{
#pragma unroll
    for (uint32_t c = 0; c < lane_results / class_rows; c++) {
        const uint32_t start = c / 2 * 16 + c % 2 * 2;
        float best = -FLT_MAX;

#pragma unroll
        for (uint32_t i = 0; i < class_rows; i++) {
            const uint32_t bits = __float_as_uint(results.values[start + i / 2 * 4 + i % 2]);

            best = fmaxf(best, __uint_as_float(bits / class_rows * class_rows + i));
        }

        const uint32_t i = __float_as_uint(best) % class_rows;
        const uint32_t row = row_at(results, start + i / 2 * 4 + i % 2);

        if (query_at(results, start) < job.queries)
            job.lists[query_at(results, start) * job.list_room + first + c / 2 * 4] =
                row < job.used ? make_entry(best, row) : no_entry;
    }
}

/* For a warp. Queues the results that reach their thresholds, one from each lane at a time. */
RINGD_FN void queue_passing(const scan_job &job, const tile_results &results,
                            const scan_terms (&terms)[2], entry *queue, uint32_t &queued, team warp)
{
    uint32_t signs[2] = {};

#pragma unroll
    for (uint32_t n = lane_results; n--;)
        signs[n / 32] = __funnelshift_l(
            __float_as_uint(results.values[n] - terms[n % 4 / 2].threshold), signs[n / 32], 1);

    /* A query that has no part in the scan has an infinite threshold, and any values. */
    const uint64_t asked = (terms[0].threshold < INFINITY ? 0x3333333333333333ull : 0) |
                           (terms[1].threshold < INFINITY ? 0xccccccccccccccccull : 0);

    for (uint64_t passing = ~((uint64_t)signs[1] << 32 | signs[0]) & asked; lanes_where(passing);
         passing &= passing - 1) {
        const uint32_t n = __ffsll((long long)passing) - 1;
        const float value = value_at<lane_results>(results, n);
        const bool found = passing && row_at(results, n) < job.used && value == value;
        const uint32_t finders = lanes_where(found);

        if (found)
            queue[queued + __popc(finders & ((1u << warp.rank) - 1))] =
                entry_of(key_of(value) / set_queries * set_queries + query_at(results, n),
                         row_at(results, n));
        queued += __popc(finders);
        if (queued + lanes > queue_room) {
            empty_queue(job, queue, queued, warp);
            queued = 0;
        }
    }
}

/* For a block, with the terms of its set in scratch. Ends with a barrier. */
template <class Form>
RINGD_FN void scan_set(const scan_job &job, scan_scratch &scratch, uint32_t thread)
{
    const team block = {thread, block_threads}, warp = warp_of(block);
    const uint32_t queries = job.queries;
    entry *queue = scratch.queues[thread / lanes];
    auto stage_at = [&](uint32_t at) -> stage & {
        return *(stage *)((uint8_t *)scratch.stages + at);
    };
    uint32_t last = (stage_count - 1) * sizeof(stage), queued = 0;

    if (job.first_tile >= job.tiles)
        return sync(block);

    fetcher f = start_tile<Form>(job, thread, job.first_tile);

#pragma unroll 1
    for (uint32_t i = 0; i + 1 < stage_count; i++)
        fetch<Form>(job, f, thread, queries, scratch.stages[i]);
#pragma unroll 1
    for (uint32_t tile = job.first_tile; tile < job.tiles; tile += job.tile_step) {
        typename Form::sum sums[stage_groups][4] = {};

#pragma unroll 1
        for (uint32_t chunk = 0; chunk < Form::chunks; chunk++) {
            const uint32_t now =
                last + sizeof(stage) < sizeof scratch.stages ? last + sizeof(stage) : 0;

            await_copies<stage_count - 2>();
            sync(block);
            start_product(sums, stage_at(now).queries, stage_at(now).rows, thread, queries);
            fetch<Form>(job, f, thread, queries, stage_at(last));
            await_product(sums);
            last = now;
        }
        if (thread / lanes * band_queries >= queries)
            continue;

        const scan_terms terms[] = {scratch.terms[query_of_thread(thread)],
                                    scratch.terms[query_of_thread(thread) + 8]};
        tile_results results;

        results.query = query_of_thread(thread);
        results.row_step = job.group_step * group_rows;
        results.first_row = tile * stage_groups * results.row_step + warp.rank % 4 * 2;
#pragma unroll
        for (uint32_t g = 0; g < stage_groups; g++) {
            row_terms rows[2];

            staged_terms(Form(), stage_at(last), g * group_rows + warp.rank % 4 * 2, rows);
#pragma unroll
            for (uint32_t n = 0; n < 4; n++) {
                const scan_terms &q = terms[n / 2];

                results.values[4 * g + n] =
                    estimate(q.scale, q.weight, rows[n % 2], (float)sums[g][n]) +
                    q.slack * rows[n % 2].radius;
            }
        }
        if (job.sampling)
            list_class_bests(job, results, tile * stage_classes + warp.rank % 4);
        else
            queue_passing(job, results, terms, queue, queued, warp);
    }
    if (queued)
        empty_queue(job, queue, queued, warp);
    await_copies<0>();
    sync(block);
}

} // namespace search
