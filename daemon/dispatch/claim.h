/*
 * Turns the slots that a poll has copied into a claim: consecutive messages of one lane and one
 * type, with access granted. The caller can rewrite its lane at any time, so only the copy is
 * checked and used.
 */
#ifndef RD_DISPATCH_CLAIM_H
#define RD_DISPATCH_CLAIM_H

#include "daemon/dispatch/access.h"
#include "daemon/dispatch/reply.h"
#include "daemon/dispatch/schedule.h"
#include "daemon/dispatch/series.h"

namespace rd
{

/* The result of checking a request: one of these, or the negative status to answer it with. */
constexpr int32_t runnable = 0, not_yet = 1, answered_before = 2;

constexpr uint32_t ordering_flags =
    RD_REQUEST_BARRIER | RD_REQUEST_CHAIN | (has_large_requests ? RD_REQUEST_AFTER_RELEASE : 0);

RINGD_FN bool has_room(const block_state &s, uint32_t seq)
{
    return seq - s.bell.released < s.lane.shape.window;
}

/*
 * Whether all the cells that the request needs have its stamp, and its reply has room. One that
 * needs more than were polled is too large, and is refused unread.
 */
RINGD_FN bool has_arrived(const block_state &s, const request &p)
{
    const uint64_t *stale = (const uint64_t *)p.stale;
    uint32_t fresh = stale[0]   ? lowest_bit(stale[0]) / 8
                     : stale[1] ? 8 + lowest_bit(stale[1]) / 8
                                : 16;

    return (!rd_cell_is_used(fresh, p.header.len) | (fresh >= polled_cells)) & has_room(s, p.seq);
}

RINGD_FN int32_t check_header(const lane_view &lane, const request_header &header)
{
    uint32_t len = header.len;
    bool outside =
        (header.offset % 16 != 0) | ((uint64_t)header.offset + len > lane.shape.arena_bytes);

    return header.type >= message_count              ? RINGD_E_UNKNOWN_TYPE
           : is_denied(lane.index, header.type)      ? RINGD_E_DENIED
           : len > plan_of(header.type).max_request  ? RINGD_E_TOO_BIG
           : len < plan_of(header.type).request_size ? RINGD_E_BAD_PAYLOAD
           : (len > RD_INLINE_BYTES) & outside       ? RINGD_E_BAD_FRAME
                                                     : runnable;
}

/* Whether request `m`, of a known type, can be in one claim with those before it. */
RINGD_FN bool joins(const block_state &s, uint32_t m)
{
    const request_header &header = s.requests[m].header;
    uint32_t type = s.requests[0].header.type;

    return header.type == type && !is_large(header.len) && !is_large(s.requests[0].header.len) &&
           m < (header.flags & RD_REQUEST_PROMPT || plan_of(type).batch ? plan_of(type).width
                                                                        : s.quota[type]);
}

RINGD_FN int32_t check_order(const block &b, uint32_t seq, uint32_t flags)
{
    const lane_view &lane = b.s.lane;

    if (has_large_requests && flags & RD_REQUEST_AFTER_RELEASE && b.s.bell.released != seq)
        return not_yet;
    if (lane.finished != seq)
        return not_yet;
    if (!(flags & RD_REQUEST_CHAIN))
        return runnable;
    acquire(); /* pairs with the fence in count_finished() */
    return rd_mark_bits(load(b.mark(lane.index, seq - 1)), seq - 1) & RD_MARK_FAILED
               ? RINGD_E_CANCELLED
               : runnable;
}

/*
 * For a request that was in its lane when an engine died. A suspended one is `not_yet`, even if it
 * is done; that is done by arithmetic, because one more branch makes mlp spill registers.
 */
RINGD_FN int32_t check_replay(uint32_t mark)
{
    static_assert(RD_MARK_SUSPENDED == 1 << 7 && answered_before - 1 == not_yet, "suspended");

    return mark & (RD_MARK_DONE | RD_MARK_SUSPENDED) ? answered_before - (int32_t)(mark >> 7)
           : mark & RD_MARK_FAULTED                  ? RINGD_E_FAULT
           : mark & RD_MARK_INTERRUPTED              ? RINGD_E_INTERRUPTED
                                                     : runnable;
}

RINGD_FN bool is_outranked(const block_state &s)
{
    return s.best >> lane_bits > urgency(s, s.lane.turn, biased(s.bell.priority));
}

RINGD_FN int32_t check_fully(const block &b, uint32_t m)
{
    block_state &s = b.s;
    request &p = s.requests[m];
    int32_t decision;

    if (!s.first && s.status.stop)
        return not_yet;
    /* After a death, messages go one at a time, as each must be checked against its own mark. */
    if (m && s.requests[s.first].replayed)
        return not_yet;
    if (p.replayed) {
        p.old_mark = (uint8_t)rd_mark_bits(load(p.mark), p.seq);
        if ((decision = check_replay(p.old_mark)))
            return decision;
    }
    if (!has_arrived(s, p))
        return not_yet;
    if (p.header.flags & ordering_flags && (decision = check_order(b, p.seq, p.header.flags)))
        return decision;
    if ((decision = check_header(s.lane, p.header)))
        return decision;
    if (!m && is_outranked(s)) {
        s.deferred = true;
        return not_yet;
    }
    return !m || joins(s, m) ? runnable : not_yet;
}

/* Checks request `m`. An ordinary message passes one test, with few branches. */
RINGD_FN void check_request(const block &b, uint32_t m)
{
    block_state &s = b.s;
    request &p = s.requests[m];

    read_address(b, p);

    bool ordinary = !(s.status.stop | p.replayed | (p.header.flags & ordering_flags)) &
                        has_arrived(s, p) & !check_header(s.lane, p.header) &&
                    (m ? !s.requests[s.first].replayed & joins(s, m) : !s.best);
    int32_t decision = ordinary ? runnable : check_fully(b, m);

    if constexpr (has_forwards) {
        if (decision == runnable && waits_for_room(b, p))
            decision = not_yet;
    }
    if (joins_commits && decision == runnable && is_shut_out(b, p))
        decision = s.write_mode & RD_WRITES_REFUSED && !is_inbox(p.lane) ? RINGD_E_DISK : not_yet;
    if (decision != runnable) {
        lower(&s.count, m);
        if (m == s.first && decision != not_yet)
            s.decision = decision;
        return;
    }
    if (has_keyed)
        p.key_lock = hash_key(b.launch, p.header.key) % key_lock_count;
    if (p.header.flags & RD_REQUEST_PROFILE)
        s.profiling = true;
    if (has_series && !fits_series(p.header))
        s.irregular = true;
    if (message_count > 1 && !m)
        s.type = p.header.type;
}

/* Collective, after a poll. Returns how many requests are claimed, with those gathered before. */
RINGD_FN uint32_t claim(const block &b)
{
    block_state &s = b.s;

    RD_EACH (i, s.want)
        check_request(b, s.first + i);
    block_sync();

    uint32_t count = s.count;

    if (count == s.first || !(has_access_lock || has_keyed))
        return count;

    type_plan plan = plan_of(s.type);

    if (has_access_lock && !s.first) {
        RD_ONCE ()
            s.entered = lock_access(b, plan.access);
        block_sync();
        if (!s.entered)
            return 0;
    }
    if (has_keyed && plan.access == RINGD_ACCESS_KEYED) {
        count = lock_keys(b, count, plan.batch);
        if (has_access_lock && !count)
            RD_ONCE ()
                unlock_access(b, plan.access);
    }
    return count;
}

/* One thread, when nothing was claimed. Disposes of a first message that is not to run. */
RINGD_FN void skip_request(const block &b)
{
    lane_view &lane = b.s.lane;

    if (is_inbox(lane.index)) {
        if (b.s.decision != answered_before)
            report_failure(b, b.s.requests[0], b.s.decision);
    } else if (b.s.decision == answered_before) {
        count_finished(b, b.launch.control, lane.index, RINGD_OK);
    } else {
        refuse(b, b.s.decision);
    }
    lane.cursor++;
}

/*
 * Collective. Adds the waiting messages of a batch's type from every lane, and waits for none.
 * Returns the batch's size; those from the lane still owned are the requests from s.first on.
 */
RINGD_FN uint32_t gather(const block &b, uint32_t count)
{
    block_state &s = b.s;
    uint32_t width = is_large(s.requests[0].header.len) ? 1 : plan_of(s.type).width;

    RD_EACH (i, RD_MAX_LANES / 32)
        s.gathered[i] = 0;
    while (count < width && s.lane.owned && !s.requests[0].replayed) {
        uint32_t taken = count - s.first;
        bool more = taken == s.want && before(s.lane.cursor + taken, bell_limit(s));

        /* An inbox stays owned until its messages have run, so it is a batch's last source. */
        if (!more && (!s.best || is_inbox(s.lane.index)))
            break;
        if (has_wide_batches && width > max_claim)
            wave{b, plan_of(s.type), 0, count}.stage_small_requests(s.first);
        block_sync();
        RD_ONCE () {
            if (more) {
                s.lane.limit = bell_limit(s);
                s.lane.cursor += taken;
                s.lane.served = true;
            } else {
                s.gathered[s.lane.index / 32] |= 1u << s.lane.index % 32;
                release_lane(b, taken);
                acquire_lane(b, best_lane(s));
            }
            plan_poll(b, count);
        }
        block_sync();
        poll(b);
        block_sync();
        count = claim(b);
    }
    return count;
}

} // namespace rd

#endif
