/*
 * A poll: the reads that a block makes to find work. Different warps do each of these, so that
 * together they take one PCIe round trip.
 *
 *   slots    the next requests of the owned lane, with its doorbell (slots.h).
 *   status   the stop flag, the clock and the counts in the control block.
 *   survey   the entries of the other lanes, to find the most urgent one with work. A block that
 *            owns a lane leaves this to idle blocks, if there are any (survey.h).
 *   scan     a survey that also reads those lanes' doorbells, across PCIe, and copies them into
 *            their entries. One block does it every few microseconds.
 *
 * A lane that was served lately stays owned, and its owner reads its next slot directly. All others
 * wait for a scan, unless a block watches them (watch.h).
 */
#ifndef RD_DISPATCH_POLL_H
#define RD_DISPATCH_POLL_H

#include "daemon/dispatch/watch.h"

namespace rd
{

/*
 * A reading of the host's clock is old by the time it is seen, so the greatest offset is the
 * truest, and nothing expires early. The old one decays faster than two crystals drift apart.
 */
RINGD_FN rd_device_clock adjust_clock(const block &b, rd_device_clock clock, uint64_t host_ns)
{
    if (host_ns <= clock.host_ns)
        return clock;

    uint64_t fresh = host_ns - now_ns();
    uint64_t aged = clock.offset - (host_ns - clock.host_ns) / 8192;

    clock = {(int64_t)(fresh - aged) > 0 ? fresh : aged, host_ns};
    write_device(&b.head().clock, clock);
    return clock;
}

/*
 * A poll that gathers a batch must not see a stop, which would send away blocks that the batch
 * needs.
 */
RINGD_FN void read_news(const block &b)
{
    block_state &s = b.s;
    bool hears = RINGD_GPU ? s.scan : !s.first; /* a GPU pays a trip over PCIe for it */
    rd_host_signals host = hears ? read_host(&b.launch.signals->host) : rd_host_signals{};
    rd_block_status status = read_device(&b.head().status);
    rd_device_clock clock = read_device(&b.head().clock);
    rd_poll_cues cues = read_device(&b.head().cues);
    uint32_t write_mode = joins_commits ? load(&b.launch.control->commits.write_mode) : 0;
    rd_lane_status lane =
        s.lane.owned ? read_device(&b.lane(s.lane.index).status) : rd_lane_status{};

    if (clock.host_ns < b.launch.host_ns)
        clock = {s.clock_offset, b.launch.host_ns};
    s.clock_offset = adjust_clock(b, clock, host.host_ns).offset;
    if (host.stop || (cues.served && !s.first)) {
        status.stop = 1;
        store(&b.head().status.stop, 1);
        store(&b.head().grid_request.stop, 1);
    }
    if constexpr (has_forwards)
        check_backpressure(b);
    if (joins_commits)
        s.write_mode = write_mode;
    if constexpr (has_sends && has_state)
        b.routing().refuses_sends = write_mode & RD_WRITES_REFUSED;
    s.status = status;
    s.next_scan = cues.next_scan;
    s.lane.finished = lane.finished;
    s.lane.closing = lane.live == RD_LANE_CLOSING;
    if (s.lane.closing)
        s.count = s.first; /* which claims nothing */
}

/* Collective; a barrier must follow. The first thread learns whether it saw a lone slot whole. */
RINGD_FN bool poll(const block &b)
{
    block_state &s = b.s;
    uint32_t thread = thread_index();
    bool watching = block_threads >= 32 && s.lane.owned && s.want == 1 && !reads_local(b);

    /* In a block that has warps to spare, the first goes straight from its poll to the barrier. */
    uint32_t spared = block_threads >= 128 && watching ? warp_threads : 0;
    bool together = can_watch && (s.preview_cells || s.watches_share), whole = false;

    if (thread < spared && !together)
        return watch_slot(s);

    watched_lane watched = has_shares && s.watches_share ? read_watched_lane(b) : watched_lane{};

    if (s.lane.owned) {
        RD_ROLLED
        for (uint32_t i = (thread + block_threads - block_threads / 4) % block_threads; i < s.want;
             i += block_threads)
            locate_request(b, i);
        if (reads_local(b))
            read_local(b);
        else if (!watching)
            read_slots(s);
        else if (block_threads < 128 && thread < warp_threads)
            whole = watch_slot(s);
    }
    if (thread == block_threads / 2)
        read_news(b);
    if (s.survey && thread >= spared) {
        RD_ROLLED
        for (uint32_t i = block_threads - 1 - thread;
             i < s.lanes + (has_inbox ? b.routing().head.inbox_count : 0);
             i += block_threads - spared) {
            if (!has_inbox || i < s.lanes)
                survey_lane(b, i);
            else
                survey_inbox(b, i - s.lanes);
        }
    }
    return together ? watch_together(b, watched) : whole;
}

} // namespace rd

#endif
