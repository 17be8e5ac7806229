/*
 * The dispatch loop. Every block runs the same one, and none is in charge: a block looks at the
 * lanes, claims what it finds, and runs it itself, so a message passes through no queue on the
 * device. Kernels with batches or grid scope differ in one way: only the block with the token
 * looks, and the others wait for the token or for its summons.
 */
#ifndef RD_LOOP_H
#define RD_LOOP_H

namespace rd
{

/*
 * A block claims as many messages as it got through in this time before. It keeps the lane until
 * their last wave, so that it can leave the rest to other blocks if they turn out slower.
 */
constexpr uint64_t claim_ns = 16000;

/* About what it takes another block to get at a lane, so a claim this short may as well keep it. */
constexpr uint32_t brief_ns = 8000;

enum {
    join_grid,
    take_token,
    leave
};

/* One thread. Waits for a summons, the token or the stop; a summons is never missed. */
RINGD_FN int await_role(const block &b)
{
    block_state &s = b.s;
    rd_grid_request &call = b.head().grid_request;

    for (;; relax()) {
        rd_grid_request seen = read_device(&call);

        if (seen.wave != s.grid_request) {
            acquire(); /* pairs with the fence in request_grid() */
            s.grid_request = seen.wave;
            return join_grid;
        }
        if (seen.stop)
            return leave;
        if (seen.token != 1 && compare_swap(&call.token, seen.token, 1u) == seen.token) {
            acquire(); /* pairs with the fence in hand_over() */
            s.token = true;
            if (seen.token)
                acquire_lane(b, seen.token / 2 - 1);
            plan_poll(b, 0);
            return take_token;
        }
    }
}

RINGD_FN void request_grid(const block &b, uint32_t count)
{
    block_state &s = b.s;

    s.grid_request = ((s.grid_request >> 16) + 1) << 16 | s.type << 8 | count;
    fence(); /* release of the wave's requests: pairs with the acquire in await_role() */
    store(&b.head().grid_request.wave, s.grid_request);
}

static_assert(max_claim <= 1u << (32 - RD_HANDLER_BATCH_SHIFT), "a batch's size must fit its bits");

/* The engine watches this count to find a handler that hangs. */
RINGD_FN void count_handler(const block &b, uint32_t batch = 1)
{
    store(&b.launch.control->handler_counts[b.index],
          (++b.s.handler_count & RD_HANDLER_COUNT_MASK) | (batch - 1) << RD_HANDLER_BATCH_SHIFT);
}

/*
 * Changes the counts of the blocks that are running this handler or may be waiting for it. A swap
 * that fails has found the count changed already.
 */
RINGD_FN void report_progress(const ringd_ctx *ctx)
{
    /* Even, and far from any count that the block itself is about to store. */
    constexpr uint32_t step = 0x278dde6;
    /* Where the grid may be waiting for a block, a count may be that of another handler's batch. */
    constexpr uint32_t kept = messages_per_count > 1 ? ~RD_HANDLER_COUNT_MASK : 0;
    uint32_t *counts = ((const rd_launch *)ctx->states)->control->handler_counts;
    bool all = has_grid || ctx->scope == RINGD_SCOPE_GRID;

    RD_ROLLED
    for (uint32_t i = all ? 0 : ctx->block; i < (all ? ctx->blocks : ctx->block + 1); i++) {
        uint32_t seen = load(&counts[i]);

        if (seen % 2)
            compare_swap(&counts[i], seen, ((seen + step) & RD_HANDLER_COUNT_MASK) | (seen & kept));
    }
}

RINGD_FN uint32_t wave_end(const block_state &s, const type_plan &plan, uint32_t first,
                           uint32_t claimed)
{
    uint32_t end = min_u32(first + plan.width, claimed);

    if (has_keyed && plan.access == RINGD_ACCESS_KEYED) {
        RD_ROLLED
        for (uint32_t m = first + 1; m < end; m++)
            if (s.requests[m].same_key > first)
                return m;
    }
    return end;
}

/*
 * An inbox stays in hand to the claim's end, so that its slots come free in order. So does a lane
 * that no other block could serve meanwhile, or whose only messages are likely to be brief.
 */
RINGD_FN bool keeps_lane(const wave &w, uint32_t claimed)
{
    const block_state &s = w.b.s;

    if (is_inbox(s.lane.index) || w.on_grid())
        return true;
    return !single_poller && s.brief[s.type] && !before(s.lane.cursor + claimed, bell_limit(s)) &&
           !(s.requests[0].header.flags & RD_REQUEST_PROMPT);
}

/* One thread. Lets other blocks at what the claim leaves in the lane, and at the token. */
RINGD_FN void hand_over(const wave &w, uint32_t claimed)
{
    const block &b = w.b;

    if (w.first + w.count == claimed && b.s.lane.owned && !keeps_lane(w, claimed))
        release_lane(b, claimed - b.s.first);
    if (single_poller && !w.first && !w.on_grid()) {
        b.s.token = false;
        if (has_grid)
            fence(); /* release of the grid's staging: pairs with the acquire in await_role() */
        store(&b.head().grid_request.token, 2 * (b.s.lane.index + 1));
    }
}

RINGD_FN void count_claim(const block &b, uint32_t done)
{
    rd_counters &counters = b.head().counters;
    uint64_t took = now_ns() - b.s.began_ns;
    uint32_t bucket =
        min_u32(bit_length((uint32_t)(took >> RD_COUNTER_SHIFT)), RD_COUNTER_BUCKETS - 1);

    add(&counters.took[bucket], (uint64_t)done);
    add(&counters.took_ns, took * done);
    add(&b.head().messages, (uint64_t)done);
}

/* Collective. `done` of the `claimed` picks have run. Ends the claim and plans the next look. */
RINGD_FN void end_claim(const block &b, const type_plan &plan, uint32_t done, uint32_t claimed)
{
    block_state &s = b.s;

    if (has_keyed && plan.access == RINGD_ACCESS_KEYED)
        unlock_keys(b, 0, claimed);
    RD_ONCE_LAST ()
        count_claim(b, done);
    RD_ONCE () {
        bool looks = !single_poller || s.token;
        uint32_t taken = has_batch ? done - s.first : done;
        uint64_t now = now_ns();

        if (has_access_lock)
            unlock_access(b, plan.access);
        if (!plan.batch) {
            uint32_t took = (uint32_t)min(now - s.began_ns, claim_ns * max_claim);
            uint32_t quota = done * (uint32_t)claim_ns / (took + 1);

            s.quota[s.type] = (uint8_t)max_u32(plan.width, min_u32(quota, max_claim));
            s.brief[s.type] = took < brief_ns;
        }
        if (s.lane.owned && looks && !s.overdue)
            renew_lane(b, taken, now);
        else if (s.lane.owned)
            release_lane(b, taken);
        if (looks && !s.lane.owned)
            acquire_lane(b, s.lane.index);
        if (looks)
            plan_poll(b, 0, true);
    }
    block_sync();
}

/* Collective. Looks until it has a claim, and returns its size; 0 if the kernel is to stop. */
RINGD_FN uint32_t find_work(const block &b, bool &fast)
{
    block_state &s = b.s;

    for (;;) {
        if (has_fast_path)
            RD_ONCE_BEFORE_LAST (1)
                prepare_fast_path(b);

        bool whole = poll(b);

        if (has_fast_path)
            RD_ONCE ()
                check_fast_path(b, whole);
        block_sync();
        if (has_fast_path && (fast = takes_fast_path(b)))
            return 1;

        bool stop = s.status.stop;
        uint32_t claimed = claim(b);

        if (claimed)
            return has_batch && plan_of(s.type).batch ? gather(b, claimed) : claimed;
        block_sync();
        RD_ONCE () {
            if (s.decision)
                skip_request(b);
            if (has_access_lock && keeps_waiting(b))
                plan_poll(b, 0);
            else
                choose_lane(b);
        }
        block_sync();
        if (stop)
            return 0;
    }
}

/* Collective, after a wave on the grid. Its leader waits for the rest, and counts meanwhile. */
RINGD_FN void await_grid(const wave &w, bool following)
{
    const block &b = w.b;

    if (has_state) {
        RD_ROLLED
        for (uint32_t j = block_threads - 1 - thread_index(); j < w.count; j += block_threads)
            w.request_at(j).writes = count_writes(w, w.request_at(j));
    }
    RD_ONCE () {
        uint32_t arrival = grid_arrive(&b.grid()->place, b.index, b.launch.blocks);

        if (!following)
            grid_await(&b.grid()->place, arrival);
    }
    block_sync();
}

/*
 * Collective. One round of the loop runs one wave, as its leader or, on the grid, as a follower.
 * Both go through one call of the handlers, since each call site would inline them all again.
 */
RINGD_FN void serve(const block &b)
{
    block_state &s = b.s;
    uint32_t claimed = 0, first = 0;

    for (;;) {
        bool following = false, fast = false;

        if (single_poller && !claimed && !s.token) {
            block_sync();
            RD_ONCE ()
                s.role = await_role(b);
            block_sync();
            if (s.role == leave)
                return;
            following = s.role == join_grid;
        }
        if (!following && !claimed) {
            if (!(claimed = find_work(b, fast)))
                return;
            first = 0;
            if (!fast)
                RD_ONCE_LAST ()
                    s.began_ns = now_ns();
        }

        uint32_t type = message_count == 1 ? 0 : following ? s.grid_request >> 8 & 0xff : s.type;
        const type_plan plan = plan_of(type);
        const wave w = {b, plan, first, following ? 0 : wave_end(s, plan, first, claimed) - first};
        uint32_t count = s.grid_request & 0xff;

        if (!following) {
            /* Where access matters, the next holder must find it granted: it goes after that. */
            constexpr bool early = !has_access_lock && !has_keyed && !has_batch;

            RD_ONCE_LAST () {
                if (early)
                    hand_over(w, claimed);
                count_handler(b, has_batch && plan.batch ? w.count : 1);
            }
            if (fast)
                begin_fast_path(w);
            count = fast ? 1 : begin_wave(w, claimed);
            if (w.on_grid() && count) {
                RD_ONCE ()
                    request_grid(b, count);
                block_sync();
            }
            if (!early)
                RD_ONCE_LAST ()
                    hand_over(w, claimed);
        }

        if (w.on_grid())
            prefetch(w.staged_request(0), min_u32(plan.in_stride, 2048));
        if (count)
            call_handlers(b, type, count);
        /*
         * A store to a bad address faults only after the fact, when a read's reply may be out and
         * nobody left to blame. A fence waits for it, but is too slow to pay before a first fault.
         */
        if (b.launch.flags & RD_LAUNCH_CAREFUL)
            fence();
        block_sync();

        if (w.on_grid() && count)
            await_grid(w, following);
        if (following)
            continue;

        RD_ONCE_LAST () {
            count_handler(b);
            s.overdue = now_ns() - s.began_ns > 2 * claim_ns;
        }
        end_wave(w);
        first += w.count;
        if (first == claimed || s.overdue) {
            end_claim(b, plan, first, claimed);
            claimed = 0;
        }
    }
}

} // namespace rd

#endif
