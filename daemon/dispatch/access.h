/*
 * Granting access, before a message gets threads. The access lock is a readers-writer lock that
 * admits many reads, or many keyed messages, or one write. A keyed message also takes the lock of
 * its key. A block owns a lane until it has been granted that lane's messages, so they are granted
 * in the order sent.
 */
#ifndef RD_DISPATCH_ACCESS_H
#define RD_DISPATCH_ACCESS_H

#include "daemon/dispatch/poll.h"

namespace rd
{

/* One word: how many blocks are inside and with what access, and the waiter that is due first. */
struct alignas(8) access_lock {
    uint32_t inside : 16, access : 2, waiter : 14; /* a block's index plus 1 */
    uint32_t due;
};

/*
 * A block that waits for the lock sees no other lane. If all spare blocks waited with less urgent
 * lanes, an urgent lane would get only every other turn. So after this long a block polls again,
 * and keeps its place as the waiter meanwhile.
 */
constexpr uint32_t lock_wait_ns = 20000;

/*
 * One thread. Blocks that hold the lock never wait for anything, so this wait ends. Nobody passes a
 * waiter that is due earlier, so neither reads nor writes starve. Returns false if the kernel is
 * stopping, or if it is time to poll again.
 */
RINGD_FN bool lock_access(const block &b, uint32_t access)
{
    uint32_t me = b.index + 1;
    uint32_t due = due_turn(b.s, b.s.lane.turn, biased(b.s.bell.priority));
    uint64_t seen = 0;
    uint32_t since = 0;

    for (;;) {
        access_lock now = bit_cast<access_lock>(seen);
        bool first = !now.waiter || now.waiter == me || before(due, now.due);
        bool fits = !now.inside || (now.access == access && access != RINGD_ACCESS_WRITE);

        if (first && fits) {
            now.inside++;
            now.access = access;
            if (now.waiter == me)
                now.waiter = now.due = 0;
        } else if (first && now.waiter != me) {
            now.waiter = me;
            now.due = due;
        } else {
            relax();
            seen = load(&b.head().access_lock);
            if (load(&b.head().status.stop))
                return false;

            uint32_t time = (uint32_t)now_ns() | 1;

            if (!since)
                since = time;
            if (time - since > lock_wait_ns) {
                b.s.lock_state = still_waiting;
                return false;
            }
            continue;
        }

        /* The fence in begin_message() makes this an acquire; it pairs with unlock_access(). */
        uint64_t old = compare_swap(&b.head().access_lock, seen, bit_cast<uint64_t>(now));

        if (old == seen && fits)
            return true;
        seen = old == seen ? bit_cast<uint64_t>(now) : old;
    }
}

/*
 * One thread, after a poll that claimed nothing. Returns whether the block is still waiting for the
 * lock. If it is not, it gives up its place as the waiter.
 */
RINGD_FN bool keeps_waiting(const block &b)
{
    if (b.s.lock_state == not_waiting)
        return false; /* which spares a trip to device memory between two polls */
    if (b.s.lock_state == still_waiting) {
        b.s.lock_state = was_waiting;
        return true;
    }
    b.s.lock_state = not_waiting;
    for (uint64_t seen = load(&b.head().access_lock), old;; seen = old) {
        access_lock now = bit_cast<access_lock>(seen);

        if (now.waiter != b.index + 1)
            return false;
        now.waiter = now.due = 0;
        old = compare_swap(&b.head().access_lock, seen, bit_cast<uint64_t>(now));
        if (old == seen)
            return false;
    }
}

RINGD_FN void unlock_access(const block &b, uint32_t access)
{
    fence(); /* release: pairs with the fence in begin_message() */
    /* The first guess is that this block is alone. A free lock is 0, as lock_access() guesses. */
    uint64_t seen = 1 | access << 16;

    for (;;) {
        access_lock now = bit_cast<access_lock>(seen);

        if (!--now.inside)
            now.access = 0;

        uint64_t old = compare_swap(&b.head().access_lock, seen, bit_cast<uint64_t>(now));

        if (old == seen)
            return;
        seen = old;
    }
}

RINGD_FN uint64_t hash_key(const rd_launch &launch, uint64_t key)
{
    uint64_t mixed = key ^ launch.key_seed;

    mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15ull;
    mixed = (mixed ^ mixed >> 29) * (launch.key_seed | 1);
    return mixed >> 32;
}

RINGD_FN bool try_key_lock(const block &b, uint32_t lock)
{
    return compare_swap(&b.launch.control->key_locks[lock], 0u, 1u) == 0;
}

/* Whoever wrote under the lock has fenced since: that release pairs with begin_message(). */
RINGD_FN void free_key_lock(const block &b, uint32_t lock)
{
    store(&b.launch.control->key_locks[lock], 0u);
}

/* Each thread frees the locks of its share of the requests from `first` to `end`. */
RINGD_FN void unlock_keys(const block &b, uint32_t first, uint32_t end)
{
    RD_EACH (i, end - first) {
        request &p = b.s.requests[first + i];

        if (has_key_locks && p.locked)
            free_key_lock(b, p.key_lock);
    }
}

/*
 * Collective. Locks the keys of the requests just read, and returns how many requests can run: it
 * never waits, so the claim ends at the first key that is busy elsewhere.
 */
RINGD_FN uint32_t lock_keys(const block &b, uint32_t count, bool batch)
{
    block_state &s = b.s;
    uint32_t first = s.first;

    if (!has_key_locks && count == 1)
        return count;
    block_sync(); /* all have read s.count */
    RD_EACH (i, count - first) {
        uint32_t m = first + i, same_key = 0;
        request &p = s.requests[m];

        /* With no early exit, several loads are under way at once. */
        for (uint32_t k = 0, own = p.key_lock; k < m; k++)
            same_key = s.requests[k].key_lock == own ? k + 1 : same_key;
        p.same_key = (uint8_t)same_key;
        p.locked = !same_key && (!has_key_locks || try_key_lock(b, p.key_lock));
        if (same_key ? batch : !p.locked)
            lower(&s.count, m);
    }
    block_sync();
    unlock_keys(b, s.count, count);
    return s.count;
}

} // namespace rd

#endif
