/*
 * The collector, which finds what has changed in a kernel's states. daemon/abi/changes.h defines
 * the terms. It is a program of its own. Either the dispatch loop is stopped, or the collector runs
 * beside it with the access lock of a read, so that reads go on.
 *
 * Each state has its own blocks, and each unit is one thread's. Blocks wait only for the first to
 * have started, so they need not fit on the device together. When the items run out of room, each
 * state notes the first unit that it could not give, and the engine runs a further collection from
 * there.
 */
#ifndef RD_DISPATCH_COLLECT_H
#define RD_DISPATCH_COLLECT_H

#include "daemon/dispatch/access.h"

namespace rd
{

/* ---- Bytes of any length and alignment ---- */

struct alignas(16) word_pair {
    uint64_t low, high;
};

/* Sixteen bytes, of which only `left` need be there. */
RINGD_FN word_pair read_part(const uint8_t *from, uint64_t left)
{
    word_pair pair = {};

    if ((uint64_t)from % 8 == 0 && left % 8 == 0)
        return {*(const uint64_t *)from, left > 8 ? *(const uint64_t *)(from + 8) : 0};
    RD_ROLLED
    for (uint32_t i = 0; i < 16 && i < left; i++) {
        uint64_t byte = (uint64_t)from[i] << i % 8 * 8;

        pair = {pair.low | (i < 8 ? byte : 0), pair.high | (i < 8 ? 0 : byte)};
    }
    return pair;
}

/* Calls `visit` with the index and the value of each sixteen bytes, padded with zeros. */
template <class Visit>
RINGD_FN void each_pair(const uint8_t *data, uint64_t bytes, Visit visit)
{
    constexpr uint32_t depth = 8; /* loads in flight */
    uint64_t i = 0;

    RD_ROLLED
    for (; (uint64_t)data % 16 == 0 && (i + depth) * 16 <= bytes; i += depth) {
        word_pair held[depth];

        RD_UNROLLED
        for (uint32_t k = 0; k < depth; k++)
            held[k] = ((const word_pair *)data)[i + k];
        RD_UNROLLED
        for (uint32_t k = 0; k < depth; k++)
            visit(i + k, held[k]);
    }
    RD_ROLLED
    for (; i * 16 < bytes; i++)
        visit(i, read_part(data + i * 16, bytes - i * 16));
}

/* Both halves of the product, so that every bit of either factor reaches every bit. */
RINGD_FN uint64_t mix(uint64_t a, uint64_t b)
{
#if RINGD_GPU
    return a * b ^ __umul64hi(a, b);
#else
    return a * b ^ (uint64_t)((__uint128_t)a * b >> 64);
#endif
}

/* Never 0. `seed` is random, so that no caller can choose contents that collide. */
RINGD_FN uint64_t hash_unit(const uint8_t *data, uint64_t bytes, uint64_t seed, word_pair front)
{
    uint64_t hash = mix(front.low ^ seed, front.high ^ seed * 0x9e3779b97f4a7c15ull);

    each_pair(data, bytes,
              [&](uint64_t, word_pair pair) { hash += mix(pair.low ^ seed, pair.high ^ hash); });
    return hash ? hash : 1;
}

/* ---- One state ---- */

struct state_collector {
    const rd_collection &all;
    const rd_collected_state &state;
    uint32_t index;
    uint64_t extent, old_extent, clock;

    RD_METHOD uint64_t units() const
    {
        return state.per_key ? extent : rd_pages_in(extent);
    }

    /* From this unit on, some of each has come into use since the last commit. */
    RD_METHOD uint64_t first_new() const
    {
        if (all.mode == RD_COLLECT_NOTHING)
            return 0;
        if (all.resumed || extent <= old_extent)
            return units();
        return state.per_key ? old_extent : old_extent / RD_PAGE_BYTES;
    }
};

RINGD_FN state_collector open_state(const rd_collection &all, uint32_t index)
{
    const rd_collected_state &state = all.states[index];
    uint64_t old_extent = all.control->commits.extents[index];
    state_collector c = {all, state, index, state.bytes, old_extent, 0};

    if (!state.data || all.mode == RD_COLLECT_STRAYS) {
        c.extent = old_extent;
        c.clock = all.control->commits.clocks[index];
    } else if (state.per_key) {
        const rd_key_table &table =
            *(const rd_key_table *)(state.data + rd_key_table_at(state.per_key, state.bytes));

        c.extent = table.fresh < state.per_key ? table.fresh : state.per_key;
        c.clock = rd_key_time(all.host_ns, table.clock.offset_ns, table.clock.limit_ns);
    } else if (state.length) {
        uint64_t rows = *state.length & RINGD_LENGTH_ROWS;

        c.extent = rows < state.bytes / state.row_bytes ? rows * state.row_bytes : state.bytes;
    }
    return c;
}

/* Room for `bytes` of items, or null. After one refusal, all later requests are refused too. */
RINGD_FN uint8_t *reserve_items(const state_collector &c, uint64_t bytes)
{
    rd_collector_counts &counts = c.all.control->head.collector;
    uint64_t at = fetch_add(&counts.reserved, bytes);

    if (at + bytes > RD_ITEMS_BYTES)
        return nullptr;
    add(&counts.filled, bytes);
    return c.all.result->items + at;
}

/* Returns false if it found no room, and has then changed nothing. */
RINGD_FN bool collect_unit(const state_collector &c, uint64_t unit, bool is_new)
{
    const rd_collected_state &state = c.state;
    const rd_shadow old = is_new ? rd_shadow{} : state.shadows[unit];
    uint64_t stride = state.per_key ? state.bytes : RD_PAGE_BYTES, bytes = stride;
    const uint8_t *data = state.data + unit * stride;
    rd_key_entry entry = {unit, 1, 0, 0}; /* a page is as a key that is always in use */

    if (state.per_key)
        entry = ((rd_key_entry *)(state.data + rd_key_entries_at(state.per_key, stride)))[unit];
    else if (state.bytes - unit * stride < stride)
        bytes = state.bytes - unit * stride;

    uint64_t seed = c.all.control->commits.seed;
    uint64_t hash = entry.used_ns ? hash_unit(data, bytes, seed, {entry.key, entry.used_ns}) : 0;
    bool strays = c.all.mode == RD_COLLECT_STRAYS;
    bool differs = hash != old.hash || (strays && old.tag > c.all.commit);

    if (strays && !old.hash && old.tag == c.all.host_ns)
        return true; /* named by the collection that this one resumes */
    if (!differs && !is_new) {
        state.flags[unit] = 0;
        return true;
    }
    if (strays || c.all.mode == RD_COLLECT_CHANGES) {
        bool drops = state.per_key && old.hash && (!hash || old.tag != entry.key);
        uint64_t put_bytes = hash ? sizeof(rd_item) + (strays ? 0 : (bytes + 15) / 16 * 16) : 0;
        rd_item *item = (rd_item *)reserve_items(c, (drops ? sizeof(rd_item) : 0) + put_bytes);

        if (!item)
            return false;
        if (drops)
            *item++ = {old.tag, RD_DROPPED, c.index, sizeof(rd_item)};
        if (hash) {
            *item = {entry.key, c.clock > entry.used_ns ? c.clock - entry.used_ns : 0, c.index,
                     (uint32_t)put_bytes};
            each_pair(data, strays ? 0 : bytes,
                      [&](uint64_t i, word_pair pair) { ((word_pair *)(item + 1))[i] = pair; });
        }
    }
    /* A stray is about to be overwritten, and its shadow may be of a commit that was lost. */
    state.shadows[unit] = strays ? rd_shadow{0, c.all.host_ns}
                                 : rd_shadow{hash, state.per_key ? entry.key : c.all.commit};
    state.flags[unit] = strays;
    return true;
}

RINGD_FN void collect_state(const state_collector &c, uint64_t rank, uint64_t threads)
{
    const rd_collected_state &state = c.state;
    bool by_flags = rd_goes_by_flags(&c.all, &state), full = false;
    uint64_t step = by_flags ? RD_FLAGS_AT_ONCE : 1, units = c.units(), first_new = c.first_new();

    RD_ROLLED
    for (uint64_t at = (state.first / step + rank) * step; at < units; at += threads * step) {
        uint64_t flags = full ? 0 : by_flags ? *(const uint64_t *)(state.flags + at) : 1;

        if (!flags && at + step <= first_new)
            continue;
        RD_ROLLED
        for (uint64_t unit = at; unit < at + step && unit < units; unit++, flags >>= 8) {
            bool is_new = unit >= first_new;

            if (!full && (is_new || flags & 0xff) && (full = !collect_unit(c, unit, is_new)))
                ringd_atomic_max(&c.all.control->head.collector.remaining[c.index], units - unit);
            if (full && is_new) { /* to a further collection, it is then as any changed unit */
                state.shadows[unit] = {};
                state.flags[unit] = 1;
            }
        }
    }
}

/* ---- The access lock ---- */

/* For a write that takes longer, the kernel is stopped, which leaves the collector free. */
constexpr uint64_t collector_wait_ns = 200000;
constexpr uint32_t collector_as_waiter = RD_MAX_BLOCKS + 1;

/* One thread. As lock_access() for a read, but ahead of every other waiter. */
RINGD_FN bool lock_for_collector(rd_control_head &head)
{
    uint32_t due = load(&head.status.turns) - (1u << 30);

    for (uint64_t since = now_ns();; relax()) {
        uint64_t seen = load(&head.access_lock);
        access_lock now = bit_cast<access_lock>(seen);
        bool fits = !now.inside || now.access == RINGD_ACCESS_READ;
        bool ends = fits || now_ns() - since > collector_wait_ns;

        if (fits) {
            now.inside++;
            now.access = RINGD_ACCESS_READ;
        }
        if (!ends || now.waiter == collector_as_waiter) {
            now.waiter = ends ? 0 : collector_as_waiter;
            now.due = ends ? 0 : due;
        }
        if (compare_swap(&head.access_lock, seen, bit_cast<uint64_t>(now)) == seen && ends)
            return fits;
    }
}

/* One thread. If the dispatch loop has left meanwhile, it has cleared the lock. */
RINGD_FN void unlock_for_collector(rd_control_head &head)
{
    for (;;) {
        uint64_t seen = load(&head.access_lock);
        access_lock now = bit_cast<access_lock>(seen);

        if (!now.inside)
            return;
        now.inside--; /* and the last leaves no access, as that of a read is 0 */
        if (compare_swap(&head.access_lock, seen, bit_cast<uint64_t>(now)) == seen)
            return;
    }
}

enum : uint32_t {
    admitted = 1,
    shut_out
};

/* One thread of each block. The first to arrive decides whether the collection goes ahead. */
RINGD_FN bool admit(const rd_collection &all)
{
    rd_collector_counts &counts = all.control->head.collector;
    uint32_t admission;

    if (fetch_add(&counts.arrived, 1u) == 0) {
        bool locked = !all.beside || lock_for_collector(all.control->head);

        if (locked && all.mode == RD_COLLECT_CHANGES)
            store(&all.control->commits.cut, all.commit);
        fence(); /* no death may leave a shadow of a commit that the marks do not name */
        store(&counts.admission, locked ? admitted : shut_out);
        store_host(&all.result->started, all.serial);
    }
    while (!(admission = load(&counts.admission)))
        relax();
    fence(); /* acquire: pairs with that fence, and so with the one in unlock_access() */
    return admission == admitted;
}

/* ---- A collection ---- */

/* Collective, for the last block. The marks move on only when every state is whole. */
RINGD_FN void report(const rd_collection &all, uint32_t thread, uint32_t threads)
{
    rd_collector_counts &counts = all.control->head.collector;
    rd_commit_marks &marks = all.control->commits;
    bool overflowed = load(&counts.reserved) > RD_ITEMS_BYTES;
    bool was_admitted = load(&counts.admission) == admitted;
    bool moves = was_admitted && !overflowed && all.mode != RD_COLLECT_STRAYS;

    RD_ROLLED
    for (uint32_t i = thread; i < all.state_count; i += threads) {
        state_collector c = open_state(all, i);
        uint64_t remaining = exchange(&counts.remaining[i], (uint64_t)0);

        all.result->states[i] = {c.extent, c.old_extent,
                                 c.clock > marks.clocks[i] ? c.clock - marks.clocks[i] : 0,
                                 remaining ? c.units() - remaining : RD_NO_UNIT};
        if (moves) {
            marks.extents[i] = c.extent;
            marks.clocks[i] = c.clock;
        }
    }
    block_sync();
    if (thread)
        return;
    all.result->filled = load(&counts.filled);
    all.result->shut_out = !was_admitted;
    all.result->overflowed = overflowed;
    all.result->old_writes = marks.writes;
    all.result->writes = all.control->head.writes;
    if (moves)
        marks.writes = all.control->head.writes;
    store(&counts.reserved, (uint64_t)0);
    store(&counts.filled, (uint64_t)0);
    store(&counts.finished, 0u);
    store(&counts.arrived, 0u);
    store(&counts.admission, 0u);
    if (all.beside && moves) {
        fence(); /* release: pairs with the fence in begin_message() */
        unlock_for_collector(all.control->head);
    }
    release_to_host(&all.result->finished, all.serial);
}

/* Collective, for block `block` of those of state `index`. */
RINGD_FN void collect(const rd_collection &all, uint32_t index, uint32_t block, uint32_t thread,
                      uint32_t threads)
{
    bool last = false;

    if (block_any(!thread && admit(all)) && all.states[index].data &&
        all.states[index].first != RD_NO_UNIT)
        collect_state(open_state(all, index), (uint64_t)block * threads + thread,
                      (uint64_t)all.blocks * threads);
    block_sync();
    if (!thread) {
        fence(); /* release, and acquire in the last block: pairs with itself */
        last = fetch_add(&all.control->head.collector.finished, 1u) + 1 ==
               all.blocks * all.state_count;
        fence();
    }
    if (block_any(last))
        report(all, thread, threads);
}

} // namespace rd

#endif
