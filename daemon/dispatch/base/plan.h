/*
 * What follows from the manifest, worked out at compile time, so that a kernel pays only for the
 * features that it uses.
 */
#ifndef RD_DISPATCH_PLAN_H
#define RD_DISPATCH_PLAN_H

#include <ringd/kernel.h>

#include "daemon/abi/control_block.h"

namespace rd
{

/* The most messages that a block claims in one poll. Only a grid's batch may gather more. */
constexpr uint32_t max_claim = 64;

/* The most shared memory for a reply: in a wave of many, and when it has the block to itself. */
constexpr uint32_t small_room = 176;
constexpr uint32_t large_room = 8192;

/* The most shared memory for the preview of a grid-scope request, which otherwise takes none. */
constexpr uint32_t grid_preview = 2048;

/* A large request runs alone, in the staging of a whole wave; see proto/wire/lane.h. */
constexpr bool has_large_requests = RINGD_SMALL_REQUEST_BYTES != 0;

RINGD_FN constexpr bool is_large(uint32_t request_bytes)
{
    return has_large_requests && request_bytes > RINGD_SMALL_REQUEST_BYTES;
}

struct type_plan {
    int scope, access;
    bool batch;
    bool series; /* small ones may run one after another in one wave (series.h) */
    uint32_t request_size, reply_size, max_request, max_reply;
    uint32_t small_reply; /* the largest reply to a request that is not large */
    uint32_t width;       /* the most messages of a wave, which run side by side or as a batch */
    uint32_t room;        /* the reply's bytes in shared memory; 0 if it is built in staging */
    uint32_t in_stride, out_stride; /* staging for each message of a wave */
    bool writes;                    /* it may change state */
};

RINGD_FN constexpr uint32_t min_u32(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

RINGD_FN constexpr uint32_t max_u32(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

RINGD_FN constexpr uint32_t whole_lines(uint32_t bytes)
{
    return (bytes + 127) / 128 * 128;
}

/* A buffer for a payload of up to `bytes`, which is moved 12 or 16 bytes at a time. */
RINGD_FN constexpr uint32_t buffer_for(uint32_t bytes)
{
    return ((max_u32(bytes, 1) + RD_CELL_BYTES - 1) / RD_CELL_BYTES * RD_CELL_BYTES + 15) / 16 * 16;
}

RINGD_FN constexpr uint32_t reply_staging(uint32_t bytes)
{
    return whole_lines(max_u32(bytes, small_room) + sizeof(reply_head));
}

RINGD_FN constexpr type_plan make_plan(int scope, int access, bool batch, uint32_t request_size,
                                       uint32_t reply_size, uint32_t max_request,
                                       uint32_t max_reply, uint32_t small_reply, bool read_only)
{
    uint32_t small_request = is_large(max_request) ? RINGD_SMALL_REQUEST_BYTES : max_request;
    bool grid = scope == RINGD_SCOPE_GRID;
    /* Staging must hold the largest messages, so large limits make for narrow waves. */
    uint32_t most = grid && batch ? RINGD_MAX_BATCH : max_claim;
    uint32_t budget = grid ? max_u32(most, max_claim) << 18 : batch ? 4u << 20 : 1u << 20;
    uint32_t groups = batch                          ? most
                      : access == RINGD_ACCESS_WRITE ? 1
                      : scope == RINGD_SCOPE_THREAD  ? block_threads
                      : scope == RINGD_SCOPE_WARP    ? block_threads / warp_threads
                                                     : 1;
    uint32_t width = max_u32(1, min_u32(min_u32(groups, most),
                                        budget / max_u32(1, max_u32(small_request, small_reply))));
    uint32_t room = min_u32(width == 1 ? large_room : small_room, buffer_for(max_reply));

    if (grid || reply_size > room || small_reply < max_reply)
        room = 0;

    bool series = scope == RINGD_SCOPE_BLOCK && access == RINGD_ACCESS_READ && !batch && room &&
                  !RINGD_HAS_ROUTES && max_u32(request_size, reply_size) <= RD_INLINE_BYTES;
    bool spills = !room || max_reply > (series ? min_u32(room, small_room) : room);

    return {scope,
            access,
            batch,
            series,
            request_size,
            reply_size,
            max_request,
            max_reply,
            small_reply,
            width,
            room,
            grid || max_request > RD_INLINE_BYTES ? whole_lines(small_request) : 0,
            spills ? reply_staging(small_reply) : 0,
            access != RINGD_ACCESS_READ && !read_only};
}

/* The bytes of the reply buffer that each message of a wave has, with its head. */
RINGD_FN constexpr uint32_t reply_stride(const type_plan &plan)
{
    return (plan.series ? min_u32(plan.room, small_room) : plan.room) + sizeof(reply_head);
}

/* `type` must be below message_count. */
RINGD_FN constexpr type_plan plan_of(uint32_t type)
{
#define RD_PLAN(index, name, ...)                          \
    if (index + 1 == message_count || type == index) {     \
        constexpr type_plan plan = make_plan(__VA_ARGS__); \
        return plan;                                       \
    }
    RINGD_MESSAGES(RD_PLAN)
#undef RD_PLAN
    return {};
}

struct kernel_plan {
    bool changes_state;
    bool reads, writes, keyed, keyed_below_grid, grid, batch, series, flat_requests, flat_replies;
    uint32_t width, block_width, reply_buffer_bytes;
    uint32_t inline_request; /* the largest that can come in its slot */
    uint32_t lone_request;   /* the largest that is copied to shared memory when it comes alone */
    uint32_t preview;        /* the largest whose preview is read */
    uint32_t block_batch; /* the most messages that one call of a handler takes, below grid scope */
    rd_staging_size block_staging, grid_staging;
};

RINGD_FN constexpr kernel_plan sum_plans()
{
    kernel_plan all = {};

    for (uint32_t type = 0; type < message_count; type++) {
        type_plan plan = plan_of(type);
        bool grid = plan.scope == RINGD_SCOPE_GRID;
        uint32_t most = plan.series ? max_claim : plan.width;
        rd_staging_size &staging = grid ? all.grid_staging : all.block_staging;

        all.changes_state |= state_count && plan.writes;
        all.reads |= plan.access == RINGD_ACCESS_READ;
        all.writes |= plan.access == RINGD_ACCESS_WRITE;
        all.keyed |= plan.access == RINGD_ACCESS_KEYED;
        all.keyed_below_grid |= plan.access == RINGD_ACCESS_KEYED && !grid;
        all.grid |= grid;
        all.block_batch = max_u32(all.block_batch, grid ? 0 : plan.batch ? plan.width : 1);
        all.batch |= plan.batch;
        all.series |= plan.series;
        all.flat_requests |= plan.max_request > RD_INLINE_BYTES;
        all.flat_replies |= plan.max_reply > RD_INLINE_BYTES;
        all.width = max_u32(all.width, plan.width);
        all.block_width = max_u32(all.block_width, grid ? 1 : most);
        all.reply_buffer_bytes =
            max_u32(all.reply_buffer_bytes,
                    max_u32(plan.room + 16, plan.room ? most * reply_stride(plan) : 0));
        all.preview =
            max_u32(all.preview, min_u32(plan.max_request, grid ? grid_preview : RD_PREVIEW_BYTES));
        if (plan.request_size <= RD_INLINE_BYTES)
            all.inline_request =
                max_u32(all.inline_request, min_u32(plan.max_request, RD_INLINE_BYTES));
        if (!grid && plan.request_size <= max_claim * small_room)
            all.lone_request =
                max_u32(all.lone_request, min_u32(plan.max_request, max_claim * small_room));
        staging.requests = max_u32(staging.requests, plan.width * plan.in_stride);
        staging.replies = max_u32(staging.replies, plan.width * plan.out_stride);
        if (is_large(plan.max_request) && plan.in_stride)
            staging.requests = max_u32(staging.requests, whole_lines(plan.max_request));
        if (plan.small_reply < plan.max_reply)
            staging.replies = max_u32(staging.replies, reply_staging(plan.max_reply));
    }
    return all;
}

constexpr bool has_state = state_count > 0;
constexpr bool changes_state = sum_plans().changes_state;
constexpr bool has_keyed = sum_plans().keyed;
constexpr bool has_grid = sum_plans().grid;
constexpr bool has_batch = sum_plans().batch;
constexpr bool has_series = sum_plans().series;
constexpr bool has_flat_requests = sum_plans().flat_requests;
constexpr bool has_flat_replies = sum_plans().flat_replies;
constexpr uint32_t widest_wave = sum_plans().width;
constexpr uint32_t widest_claim = max_u32(widest_wave, max_claim);
constexpr bool has_wide_batches = widest_wave > max_claim;
constexpr uint32_t widest_block_wave = sum_plans().block_width;

/* send_replies() reads a whole slot's worth of the last reply, whatever its room. */
constexpr uint32_t reply_buffer_bytes = sum_plans().reply_buffer_bytes + small_room;

/* Whether a block has the warps for watch.h. */
constexpr bool can_watch = block_threads >= 128;
constexpr uint32_t max_preview_cells =
    can_watch && has_flat_requests ? (sum_plans().preview + RD_CELL_BYTES - 1) / RD_CELL_BYTES : 0;

/* The request buffer has a row for each request of a poll. A lone flat one may take all rows. */
constexpr uint32_t request_row_bytes = buffer_for(sum_plans().inline_request);
/* A poll reads only the cells of a slot that a request within the kernel's limits can use. */
constexpr uint32_t polled_cells = RD_HEADER_CELLS + request_row_bytes / RD_CELL_BYTES;
constexpr uint32_t lone_request_bytes =
    max_u32(sum_plans().lone_request, buffer_for(max_preview_cells *RD_CELL_BYTES));
constexpr uint32_t request_rows =
    max_u32(max_claim, (lone_request_bytes + request_row_bytes - 1) / request_row_bytes);

#define RD_PER_KEY(index, name, bytes, per_key, idle_ms) || per_key != 0
constexpr bool has_key_tables = false RINGD_STATES(RD_PER_KEY);
#undef RD_PER_KEY

/* Whether some messages must exclude others, beyond those with the same key. */
constexpr bool has_access_lock = sum_plans().writes || (sum_plans().reads && has_keyed);

/* The grid runs one claim at a time, so its keys need locks only against a sweep for idle ones. */
#define RD_EXPIRES(index, name, bytes, per_key, idle_ms) || idle_ms != 0
constexpr bool has_key_locks = sum_plans().keyed_below_grid RINGD_STATES(RD_EXPIRES);
#undef RD_EXPIRES

/* No more than any table has chains, so that one lock covers each chain. */
RINGD_FN constexpr uint32_t count_key_locks()
{
    uint32_t locks = RD_KEY_LOCKS;

#define RD_FIT(index, name, bytes, per_key, idle_ms)                      \
    while (per_key != 0 && locks > RD_MIN_CHAINS && locks / 2 >= per_key) \
        locks /= 2;
    RINGD_STATES(RD_FIT)
#undef RD_FIT
    return locks;
}

constexpr uint32_t key_lock_count = count_key_locks();

/* To gather a batch, or to call in the grid, one block must see all lanes. */
constexpr bool single_poller = RINGD_SINGLE_POLLER;
constexpr bool has_shares = can_watch && !single_poller;

/* On the CPU engine, a block's scratch follows its staged requests. */
constexpr uint32_t block_requests = sum_plans().block_staging.requests;
constexpr rd_staging_size block_staging = {block_requests +
                                               (RINGD_GPU ? 0 : whole_lines(RINGD_SCRATCH_BYTES)),
                                           sum_plans().block_staging.replies};
constexpr rd_staging_size grid_staging = {sum_plans().grid_staging.requests,
                                          sum_plans().grid_staging.replies};

/* A flat request or reply, for copy_job.h. A reply that is only to be cleared has no `in_lane`. */
struct flat_payload {
    uint8_t *in_lane, *staged;
    uint32_t bytes;
};

struct grid_memory {
    grid_barrier barrier;
    alignas(128) message messages[widest_claim];
    uint32_t caller, longest_payload;
    flat_payload payloads[widest_claim];
};

static_assert(sizeof(grid_memory) <= RD_GRID_MEMORY_BYTES, "its place in the control block");

/* The grid may have to wait for a block that is in a handler of its own, perhaps with a batch. */
constexpr uint32_t messages_per_count = has_grid ? 1 + sum_plans().block_batch : 1;

static_assert(max_blocks == RD_MAX_BLOCKS && state_count <= RD_MAX_STATES, "limits");

} // namespace rd

#endif
