/*
 * Per-key state: a chained hash table. A chain belongs to whoever has its key lock. Free values
 * are zero, so a key's first use needs no more than an entry.
 */
#ifndef RD_DISPATCH_KEYS_H
#define RD_DISPATCH_KEYS_H

#include "daemon/dispatch/access.h"
#include "daemon/dispatch/writes.h"

namespace rd
{

template <class State>
struct key_table {
    static constexpr bool expires = State::idle_ns != 0;
    const rd_launch &launch;

    RD_METHOD uint8_t *base() const
    {
        return (uint8_t *)launch.states[State::index];
    }

    RD_METHOD rd_key_entry &entry(uint32_t i) const
    {
        return ((rd_key_entry *)(base() + rd_key_entries_at(State::per_key, State::bytes)))[i];
    }

    RD_METHOD uint32_t *chains() const
    {
        return (uint32_t *)(base() + rd_key_chains_at(State::per_key, State::bytes));
    }

    RD_METHOD uint32_t *chain(uint64_t key) const
    {
        return chains() + (hash_key(launch, key) & (rd_key_chains(State::per_key) - 1));
    }

    RD_METHOD rd_key_table &head() const
    {
        return *(rd_key_table *)(base() + rd_key_table_at(State::per_key, State::bytes));
    }

    RD_METHOD void flag(uint32_t i) const
    {
        set_flag(base() + rd_flags_at(rd_key_table_bytes(State::per_key, State::bytes)) + i);
    }

    /* The host's clock is read last: an old reading with a newer offset would lie in the past. */
    RD_METHOD uint64_t time(const block &b) const
    {
        uint64_t limit = load(&head().clock.limit_ns);

        if constexpr (!expires)
            return limit + 1; /* nobody renews this clock */

        uint64_t offset = load(&head().clock.offset_ns);

        return rd_key_time(b.host_ns(), offset, limit);
    }

    RD_METHOD bool is_idle(uint64_t used_ns, uint64_t now) const
    {
        return expires && used_ns && used_ns + State::idle_ns < now;
    }

    /* The link that holds the key's entry, or the 0 that ends its chain. */
    RD_METHOD uint32_t *find(uint64_t key, uint32_t *found) const
    {
        uint32_t *link = chain(key);

        while ((*found = load(link)) && load(&entry(*found - 1).key) != key)
            link = &entry(*found - 1).next;
        return link;
    }

    RD_METHOD void recycle(uint32_t i) const
    {
        uint8_t *value = base() + i * State::bytes;

        if constexpr (State::bytes % 8 == 0)
            for (uint64_t k = 0; k < State::bytes / 8; k++)
                ((uint64_t *)value)[k] = 0;
        else
            for (uint64_t k = 0; k < State::bytes; k++)
                value[k] = 0;

        add(&head().freed, 1u);
        for (uint64_t seen = load(&head().free), old;; seen = old) {
            store(&entry(i).next, (uint32_t)seen);
            fence(); /* release: pairs with the fence in allocate() */
            old = compare_swap(&head().free, seen, seen >> 32 << 32 | (i + 1));
            if (old == seen)
                return;
        }
    }

    RD_METHOD uint32_t allocate() const
    {
        if (load(&head().fresh) < State::per_key) {
            uint32_t i = fetch_add(&head().fresh, 1u);

            if (i < State::per_key)
                return i;
        }
        for (uint64_t seen = load(&head().free), old; (uint32_t)seen; seen = old) {
            acquire(); /* pairs with the fence in recycle() */
            uint32_t i = (uint32_t)seen - 1;
            uint64_t next = ((seen >> 32) + 1) << 32 | load(&entry(i).next);

            old = compare_swap(&head().free, seen, next);
            if (old == seen) {
                add(&head().freed, ~0u);
                return i;
            }
        }
        return no_entry;
    }

    RD_METHOD void remove(uint64_t key) const
    {
        uint32_t found, *link = find(key, &found);

        if (!found)
            return;
        flag(found - 1);
        store(link, load(&entry(found - 1).next));
        store(&entry(found - 1).used_ns, (uint64_t)0);
        fence(); /* a death must not leave it in use and half zeroed */
        recycle(found - 1);
    }

    /* The key's entry, or no_entry. It does not count as a use. */
    RD_METHOD uint32_t look(const block &b, uint64_t key) const
    {
        uint32_t found;

        find(key, &found);
        return !found || (expires && is_idle(load(&entry(found - 1).used_ns), time(b))) ? no_entry
                                                                                        : found - 1;
    }

    /* The key's entry, made if need be; no_entry if the table is full. */
    RD_METHOD uint32_t use(const block &b, uint64_t key) const
    {
        uint64_t now = time(b);
        uint32_t found, *link = find(key, &found);

        if (found && expires && is_idle(load(&entry(found - 1).used_ns), now)) {
            remove(key);
            link = find(key, &found);
        }
        if (!found) {
            found = allocate() + 1;
            if (!found)
                return no_entry;
            store(&entry(found - 1).key, key);
            store(&entry(found - 1).next, 0u);
            store(link, found);
            fence(); /* a death must not leave it in use under its last key */
        }
        flag(found - 1);
        store(&entry(found - 1).used_ns, now);
        return found - 1;
    }

    /* Collective. Frees idle keys, unless that was tried within a sixteenth of their time. */
    RD_METHOD void sweep(const block &b) const
    {
        uint64_t now = time(b);

        if (now < load(&head().sweep_ns))
            return;
        RD_EACH (i, State::per_key) {
            if (!is_idle(load(&entry(i).used_ns), now))
                continue;

            uint64_t key = load(&entry(i).key);
            uint32_t lock = hash_key(launch, key) % key_lock_count;

            if (!try_key_lock(b, lock))
                continue;
            acquire(); /* pairs with the fence before free_key_lock() */
            if (is_idle(load(&entry(i).used_ns), now) && load(&entry(i).key) == key)
                remove(key);
            fence();
            free_key_lock(b, lock);
        }
    }

    RD_METHOD void end_sweep(const block &b) const
    {
        uint64_t now = time(b);

        if (now >= load(&head().sweep_ns))
            store(&head().sweep_ns, now + State::idle_ns / 16);
    }

    /* Collective, for the grid. Derives chains and the free list, which a death may have torn. */
    RD_METHOD void rebuild(const ringd_ctx *grid) const
    {
        uint32_t used = min_u32(load(&head().fresh), State::per_key);

        RINGD_FOR (grid, i, rd_key_chains(State::per_key))
            store(chains() + i, 0u);
        RINGD_ONCE (grid) {
            store(&head().free, (uint64_t)0);
            store(&head().freed, 0u);
        }
        ringd_sync(grid);
        RINGD_FOR (grid, i, used) {
            if (load(&entry(i).used_ns)) {
                store(&entry(i).next, exchange(chain(load(&entry(i).key)), i + 1));
            } else {
                for (uint64_t k = 0; k < State::bytes; k++)
                    base()[i * State::bytes + k] = 0;
                store(&entry(i).next, (uint32_t)exchange(&head().free, (uint64_t)i + 1));
                add(&head().freed, 1u);
            }
        }
        ringd_sync(grid);
    }
};

template <class State>
RINGD_FN void *find_value(const ringd_ctx *ctx, uint64_t key)
{
    static_assert(State::per_key, "only per-key state has keys");
    const key_table<State> table = {*(const rd_launch *)ctx->states};
    uint32_t found = 0;

    if (!ctx->message)
        table.find(key, &found);
    if (found)
        table.flag(found - 1);
    return found ? (uint8_t *)ctx->states[State::index] + (found - 1) * State::bytes : nullptr;
}

/* Calls `visit` with the table and the index of each per-key state. */
template <class Visit>
RINGD_FN void each_key_table(const block &b, Visit visit)
{
#define RD_VISIT(index, name, bytes, per_key, idle_ms) \
    if constexpr (per_key != 0)                        \
        visit(key_table<states::of_##name>{b.launch}, index);
    RINGD_STATES(RD_VISIT)
#undef RD_VISIT
}

} // namespace rd

#endif
