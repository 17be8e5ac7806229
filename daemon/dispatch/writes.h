/*
 * The dispatch loop's part in commits, which daemon/engine/journal/commit.c describes: it obeys the
 * write mode, tells the engine of writes, and flags what they may have changed. A kernel that
 * neither writes nor exchanges messages is compiled without any of it.
 */
#ifndef RD_DISPATCH_WRITES_H
#define RD_DISPATCH_WRITES_H

#include "daemon/dispatch/base/wave.h"

namespace rd
{

/* One thread. The engine may have been told already. */
RINGD_FN void tell_engine(const block &b)
{
    if (joins_commits && b.s.write_mode & RD_WRITES_WATCHED)
        store_host(b.launch.wrote, 1);
}

/*
 * In a kernel that sends, any handler may, so a read counts as a write. But while writes are
 * refused, a caller's read runs all the same, and it is the block's sends that are refused.
 */
RINGD_FN bool reads_on(const block &b, const request &p)
{
    return has_sends && has_state && b.s.write_mode & RD_WRITES_REFUSED && !is_inbox(p.lane) &&
           !plan_of(p.header.type).writes && plan_of(p.header.type).scope != RINGD_SCOPE_GRID;
}

/*
 * Whether a request that could run must wait, or if it is a caller's may have to be refused. To
 * forward a one-way message is to move it between two kernels' entries, so that counts as a write.
 */
RINGD_FN bool is_shut_out(const block &b, const request &p)
{
    if (!joins_commits || !(b.s.write_mode & (RD_WRITES_WAIT | RD_WRITES_REFUSED)) ||
        reads_on(b, p))
        return false;
    if (!has_sends && !plan_of(p.header.type).writes &&
        !(has_forwards && is_inbox(p.lane) && !b.address_of(p).serial))
        return false;
    tell_engine(b);
    return true;
}

/* Whether the reply waits for a commit, as this kernel or one that forwarded it may write. */
RINGD_FN bool is_held(const wave &w, const request &p)
{
    if (!joins_commits || !(w.b.s.write_mode & RD_WRITES_HELD) || reads_on(w.b, p))
        return false;
    if (w.runs_once())
        return true;
    if (!is_inbox(p.lane) || !(load(p.mark) & RD_MARK_WRITE))
        return false;
    tell_engine(w.b);
    return true;
}

/* Any thread. The end of the launch, or of the access lock, makes it visible to the collector. */
RINGD_FN void set_flag(uint8_t *flag)
{
#if RINGD_GPU
    *flag = 1;
#else
    __atomic_store_n(flag, 1, __ATOMIC_RELAXED);
#endif
}

template <class State>
RINGD_FN void flag_bytes(const ringd_ctx *ctx, uint64_t at, uint64_t bytes)
{
    static_assert(!State::per_key, "writes to per-key state need no declaring");
    uint8_t *flags = (uint8_t *)ctx->states[State::index] + rd_flags_at(State::bytes);

    if (at >= State::bytes || !bytes)
        return;
    bytes = bytes < State::bytes - at ? bytes : State::bytes - at;
    RD_ROLLED
    for (uint64_t page = at / RD_PAGE_BYTES; page < rd_pages_in(at + bytes); page++)
        set_flag(flags + page);
}

} // namespace rd

#endif
