/*
 * The dispatch loop, which every block of a kernel runs.
 *
 * Terms. proto/wire/lane.h defines lanes, slots and doorbells, and daemon/abi/control_block.h
 * marks.
 *
 *   owner    the one block that may read a lane's new requests. An inbox is owned in the same way.
 *   poll     one round of reads: the owned lane's next slots, and what the control block says of
 *            the other lanes and of a stop (poll.h).
 *   claim    consecutive requests of one lane and type, which a block has checked and been granted
 *            access for (claim.h). A claim for a batch may span lanes.
 *   wave     the requests of a claim that run at the same time: one for each thread, warp or block
 *            as their scope says, or a whole batch (run.h). Small block-scope reads may share a
 *            wave too, and run one after another (series.h).
 *
 * A block repeats these steps. No block is in charge, so a message passes through no queue on the
 * device.
 *
 *   1. Poll. If that finds nothing to run, acquire the most urgent other lane, and poll again.
 *   2. Claim what has arrived.
 *   3. For each wave: mark its messages started, call the handler, and write the replies (reply.h).
 *      Release the lane before the last wave, so that other blocks can serve what follows.
 *   4. Give up the access, and count the claim.
 *
 * A kernel with batches or grid scope has a single poller: only the block that holds the token
 * polls. The others wait in await_role(), either for the token or for the poller's request to join
 * a grid-scope wave, or to copy its payloads (copy_job.h).
 *
 * This file and schedule.h decide which block runs what. base/ has the types and the memory
 * operations, and messaging/ all that concerns other kernels.
 */
#ifndef RD_DISPATCH_LOOP_H
#define RD_DISPATCH_LOOP_H

#include "daemon/dispatch/fast_path.h"
#include "daemon/dispatch/handlers.h"

namespace rd
{

/* About the time that another block needs to acquire a lane. A shorter claim keeps its lane. */
constexpr uint32_t brief_ns = 8000;

enum {
    join_grid,
    take_token,
    leave
};

/* One thread. Waits for a grid-scope wave, the token or a stop. It never misses a wave. */
RINGD_FN int await_role(const block &b)
{
    block_state &s = b.s;
    rd_grid_request &call = b.head().grid_request;

    for (;; relax()) {
        rd_grid_request seen = read_device(&call);

        if (seen.wave != s.grid_request) {
            acquire(); /* pairs with the fence in call_grid() */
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
            else
                acquire_first_lane(b);
            plan_poll(b, 0);
            return take_token;
        }
    }
}

RINGD_FN uint32_t wave_end(const block &b, const type_plan &plan, uint32_t first, uint32_t claimed)
{
    const block_state &s = b.s;
    uint32_t end =
        forms_series(b, plan, claimed - first) ? claimed : min_u32(first + plan.width, claimed);

    if (has_keyed && plan.access == RINGD_ACCESS_KEYED) {
        RD_ROLLED
        for (uint32_t m = first + 1; m < end; m++)
            if (s.requests[m].same_key > first)
                return m;
    }
    return end;
}

/*
 * An inbox stays owned until the claim ends, so that its slots come free in order. So does a lane
 * that no other block could serve meanwhile, or whose only messages are likely to be brief.
 */
RINGD_FN bool keeps_lane(const wave &w, uint32_t claimed)
{
    const block_state &s = w.b.s;

    if (is_inbox(s.lane.index) || w.on_grid() || w.is_series())
        return true;
    return !single_poller && s.brief[s.type] && !before(s.lane.cursor + claimed, bell_limit(s)) &&
           !(s.requests[0].header.flags & RD_REQUEST_PROMPT);
}

/* One thread. Releases the token, and before the claim's last wave the lane, to other blocks. */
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

/* One thread, once `done` of a claim have run, the last in `w`. Later claims go by this one. */
RINGD_FN void learn_from_claim(const wave &w, uint32_t done, uint32_t claimed, uint64_t now)
{
    block_state &s = w.b.s;

    if (!w.plan.batch) {
        uint32_t took = (uint32_t)min(now - s.began_ns, claim_ns * max_claim);
        uint32_t quota = done * (uint32_t)claim_ns / (took + 1);

        s.quota[s.type] = (uint8_t)max_u32(w.plan.width, min_u32(quota, max_claim));
        s.brief[s.type] = took < brief_ns;
    }
    if (has_series && w.plan.series)
        s.large_reply[s.type] = head_of(w.reply(w.count - 1))->used > RD_INLINE_BYTES;
    if (max_preview_cells)
        note_length(s, claimed == 1 ? s.requests[0].header.len : 0);
}

/* One thread, once `done` of a claim have run. Keeps or releases the lane, and plans a poll. */
RINGD_FN void move_on(const block &b, uint32_t done, uint64_t now)
{
    block_state &s = b.s;
    bool polls = !single_poller || s.token;
    bool stays = !end_launch_for_call(b) && polls;
    uint32_t taken = has_batch ? done - s.first : done;

    if (s.lane.owned && stays && !s.overdue && !s.lane.closing)
        renew_lane(b, taken, now);
    else if (s.lane.owned)
        release_lane(b, taken);
    if (stays && !s.lane.owned)
        acquire_lane(b, s.lane.index);
    if (polls)
        plan_poll(b, 0, true);
}

/*
 * Collective, after the handlers' barrier: ends the wave, and after its last wave the claim.
 * Returns whether the claim has ended. A caller's next request can be in its lane before a block
 * has planned its next poll. So where nothing that sends replies depends on that plan, the last
 * warp makes it `meanwhile`.
 */
RINGD_FN bool finish_wave(const wave &w, uint32_t claimed, bool meanwhile)
{
    const block &b = w.b;
    uint32_t done = w.first + w.count;

    RD_ONCE_LAST () {
        uint64_t now = now_ns();

        count_handler(b);
        b.s.overdue = is_overdue(b.s, now);
        if (done == claimed || b.s.overdue) {
            learn_from_claim(w, done, claimed, now);
            if (meanwhile)
                move_on(b, done, now);
        }
    }
    end_wave(w);
    if (done != claimed && !b.s.overdue)
        return false;
    if (has_keyed && w.plan.access == RINGD_ACCESS_KEYED)
        unlock_keys(b, 0, claimed);
    RD_ONCE_LAST () {
        if (has_sends || w.plan.writes)
            tell_engine(b);
        count_claim(b, done);
    }
    RD_ONCE () {
        if (has_access_lock) /* only now: a commit that takes the lock counts on the replies */
            unlock_access(b, w.plan.access);
        if (!meanwhile)
            move_on(b, done, now_ns());
    }
    block_sync();
    return true;
}

/* Collective. Polls until it has a claim, and returns its size; 0 if the kernel is to stop. */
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
        uint32_t claimed = s.want ? claim(b) : 0;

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

/*
 * Collective, after a grid-scope wave. The block that claimed it waits for the others, and counts
 * the writes meanwhile.
 */
RINGD_FN void await_grid(const wave &w, bool following)
{
    const block &b = w.b;

    if (has_state) {
        RD_ROLLED
        for (uint32_t j = block_threads - 1 - thread_index(); j < w.count; j += block_threads)
            w.request_at(j).writes = count_writes(w, w.request_at(j));
    }
    RD_ONCE () {
        uint32_t arrival = grid_arrive(&b.grid()->barrier, b.index, b.launch.blocks);

        if (!following)
            grid_await(&b.grid()->barrier, arrival);
    }
    block_sync();
}

/*
 * Collective. Each round runs one wave, either of this block's own claim or, `following`, of
 * another's on the grid. Both share one call of the handlers, since each call site would inline
 * them all again.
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

        const grid_call call = bit_cast<grid_call>(s.grid_request);

        if (has_copy_jobs && following && call.job != run_wave) {
            help_copy(b, call);
            continue;
        }
        if (!following && !claimed) {
            if (!(claimed = find_work(b, fast)))
                return;
            first = 0;
            if (!fast)
                RD_ONCE_LAST ()
                    s.began_ns = now_ns();
        }

        uint32_t type = message_count == 1 ? 0 : following ? call.type : s.type;
        const type_plan plan = plan_of(type);
        wave w = {b, plan, first, following ? 0 : wave_end(b, plan, first, claimed) - first};
        uint32_t count = call.count;

        if (!following) {
            /* Where access is locked, the lane's next owner must find it granted already. */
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
                    call_grid(b, run_wave, count);
                block_sync();
            }
            if (!early)
                RD_ONCE_LAST ()
                    hand_over(w, claimed);
        }

        if (w.on_grid())
            prefetch(w.staged_request(0), min_u32(plan.in_stride, 2048));

        uint32_t ran = count ? call_handlers(b, type, first, count) : 0;

        /*
         * A store to a bad address faults late, when a read's reply may be out and no handler is
         * left to blame. A fence waits for the fault, but it is too slow to pay outside careful
         * mode.
         */
        if (b.launch.flags & RD_LAUNCH_CAREFUL)
            fence();
        block_sync();

        if (w.on_grid() && count)
            await_grid(w, following);
        if (following)
            continue;

        bool meanwhile = has_fast_path && !has_messaging && (fast || w.is_series());

        if (w.is_series())
            cut_series(w, ran);
        first += w.count;
        if (finish_wave(w, claimed, meanwhile))
            claimed = 0;
    }
}

} // namespace rd

#endif
