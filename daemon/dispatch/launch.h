/* A launch from start to end: the blocks arrive, run the hook, serve, and leave. */
#ifndef RD_DISPATCH_LAUNCH_H
#define RD_DISPATCH_LAUNCH_H

#include "daemon/dispatch/loop.h"

#ifdef RINGD_HAS_HOOK
RINGD_HANDLER void ringd_hook(ringd_ctx *ctx);
#endif

namespace rd
{

#ifdef RINGD_HAS_HOOK
constexpr bool has_hook = true;
#else
constexpr bool has_hook = false;
#endif

enum : uint32_t {
    undecided,
    all_arrived,
    cancelled
};

/*
 * One thread. A grid barrier would hang for good if some block found no room on the device, so
 * a kernel that may use one first waits for all its blocks, or for the engine to give up.
 *
 * Only the first to come reads the stop signal. A GPU serves reads of one host address a
 * microsecond apart, and every fence on the device waits behind that queue.
 */
RINGD_FN bool arrive(const block &b, bool wait)
{
    rd_control_head &head = b.head();
    uint32_t decision = undecided;
    uint32_t place = fetch_add(&head.arrived, 1u);

    if (place + 1 == b.launch.blocks &&
        compare_swap(&head.decision, undecided, all_arrived) == undecided)
        store_host(&b.launch.signals->resident, b.launch.serial);
    for (uint32_t spins = 1; wait && !(decision = load(&head.decision)); spins++) {
        if (!place && spins % 32 == 0 && read_host(&b.launch.signals->host).stop)
            compare_swap(&head.decision, undecided, cancelled);
        relax();
    }
    return decision != cancelled;
}

/* One thread. The last block out resets the control block, which saves the next launch a memset. */
RINGD_FN void depart(const block &b)
{
    rd_control_head &head = b.head();

    fence(); /* release, and acquire in the last block: pairs with itself */
    if (fetch_add(&head.left, 1u) + 1 != b.launch.blocks)
        return;
    fence();
    store(&head.status.stop, 0u);
    store(&head.status.idle, 0u);
    write_device(&head.cues, rd_poll_cues{});
    write_device(&head.grid_request, rd_grid_request{});
    store(&head.access_lock, (uint64_t)0);
    store(&head.arrived, 0u);
    store(&head.decision, undecided);
    store(&head.left, 0u);
    release_to_host(&b.launch.signals->left, b.launch.serial);
}

RINGD_FN void start_block(const block &b, bool meet)
{
    block_state &s = b.s;

    RD_EACH (i, sizeof(block_memory<has_messaging>) / sizeof(rd_cell))
        ((rd_cell *)&s)[i] = {};
    block_sync();
    if (has_messaging)
        load_routes(b);
    RD_EACH (type, message_count)
        s.quota[type] = (uint8_t)min_u32(plan_of(type).width, max_claim);
    RD_ONCE_LAST () {
        s.clock_offset = b.launch.host_ns - now_ns();
        s.status = read_device(&b.head().status);
        s.opening = b.launch.opening;
        s.handler_count = b.launch.serial
                          << 14; /* unlike any count that the engine saw last launch */
    }
    RD_ONCE ()
        s.entered = arrive(b, meet);
    block_sync();
}

/*
 * Collective, for the grid. Rebuilds the key tables and runs the hook, as the launch's flags ask.
 */
RINGD_FN void prepare(const block &b)
{
    ringd_ctx ctx = make_context(b, RINGD_SCOPE_GRID);

    ctx.state_is_new = b.launch.flags & RD_LAUNCH_FRESH;
    RD_ONCE_LAST ()
        count_handler(b);
    if (b.launch.flags & RD_LAUNCH_REBUILD)
        each_key_table(b, [&](auto table, uint32_t) { table.rebuild(&ctx); });
#ifdef RINGD_HAS_HOOK
    if (b.launch.flags & RD_LAUNCH_HOOK)
        ringd_hook(&ctx);
#endif
    ringd_sync(&ctx);
    RD_ONCE_LAST ()
        count_handler(b);
}

RINGD_FN void dispatch(const block &b)
{
    uint32_t flags = b.launch.flags;
    bool prepares =
        (has_hook && flags & RD_LAUNCH_HOOK) || (has_key_tables && flags & RD_LAUNCH_REBUILD);

    start_block(b, has_grid || prepares);
    if (flags & RD_LAUNCH_PROBE) {
        RD_ONCE ()
            while (!read_host(&b.launch.signals->host).stop)
                back_off();
        block_sync(); /* a warp that returned would give up its room */
    } else if (b.s.entered) {
        if (has_local_inbox) {
            RD_ONCE ()
                open_local_inbox(b);
            block_sync();
        }
        if (prepares)
            prepare(b);
        if (!b.index)
            RD_ONCE_LAST ()
                store_host(&b.launch.signals->ready, b.launch.serial);
        if (!single_poller) {
            RD_ONCE () {
                if (!b.index)
                    acquire_first_lane(b);
                plan_poll(b, 0);
            }
        }
        block_sync();
        serve(b);
    }
    RD_ONCE ()
        depart(b);
}

} // namespace rd

#endif
