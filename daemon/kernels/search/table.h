/* Finding an id in an array of ids, through a hash table with linear probing. */
#pragma once

#include "index.h"

namespace search
{

/* A slot holds a place in `ids` plus 1, or one of these. Some slot is always empty. */
constexpr uint32_t empty_slot = 0, tombstone = 0xffffffffu;

struct id_table {
    uint32_t *slots;
    uint64_t size;
    const uint64_t *ids;
    uint64_t seed; /* so that a caller cannot choose ids that collide */
};

RINGD_FN uint64_t home_slot(const id_table &table, uint64_t id)
{
    uint64_t mixed = id ^ table.seed;

    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9ull;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebull;
    return (mixed ^ mixed >> 31) % table.size;
}

RINGD_FN uint64_t next_slot(const id_table &table, uint64_t slot)
{
    return slot + 1 == table.size ? 0 : slot + 1;
}

/* The slot that has the id, or an empty one. */
SEARCH_OUTLINED uint32_t &slot_of(const id_table &table, uint64_t id)
{
    for (uint64_t slot = home_slot(table, id);; slot = next_slot(table, slot)) {
        uint32_t held = table.slots[slot];

        if (held == empty_slot || (held != tombstone && table.ids[held - 1] == id))
            return table.slots[slot];
    }
}

/* The id's place, or no_row. */
RINGD_FN uint32_t find(const id_table &table, uint64_t id)
{
    return slot_of(table, id) - 1;
}

/* Any number of threads at once. Of the places that have one id, the last is kept. */
SEARCH_OUTLINED void enter(const id_table &table, uint32_t place)
{
    uint64_t id = table.ids[place];

    for (uint64_t slot = home_slot(table, id);; slot = next_slot(table, slot)) {
        uint32_t held = ringd_atomic_cas(&table.slots[slot], empty_slot, place + 1);

        if (held == empty_slot)
            return;
        if (held != tombstone && table.ids[held - 1] == id) {
            ringd_atomic_max(&table.slots[slot], place + 1);
            return;
        }
    }
}

/* Collective, and a barrier. Makes the table hold the first `count` ids and nothing else. */
SEARCH_OUTLINED void fill(const ringd_ctx *ctx, const id_table &table, uint32_t count)
{
#pragma unroll 1
    RINGD_FOR (ctx, slot, table.size)
        table.slots[slot] = empty_slot;
    ringd_sync(ctx);
    RINGD_FOR (ctx, place, count) {
        enter(table, place);
        report_step(ctx, place / ringd_size(ctx));
    }
    ringd_sync(ctx);
}

/* The table of the index's rows. */
RINGD_FN id_table row_table(const ringd_ctx *ctx)
{
    return {RINGD_STATE(ctx, table), RINGD_STATE_LEN(table), RINGD_STATE(ctx, ids),
            work_of(ctx).seed};
}

/* Collective, and a barrier. */
RINGD_FN void refill_row_table(const ringd_ctx *ctx)
{
    fill(ctx, row_table(ctx), rows_used(ctx));
    RINGD_ONCE (ctx)
        work_of(ctx).tombstones = 0;
    ringd_sync(ctx);
}

/* Collective, and a barrier. A table of a request's ids, to tell which of them come again later. */
RINGD_FN id_table request_table(const ringd_ctx *ctx, const uint64_t *ids, uint32_t count)
{
    const id_table table = {work_of(ctx).request_slots, 2 * count + 1, ids, work_of(ctx).seed};

    fill(ctx, table, count);
    return table;
}

RINGD_FN bool is_repeated_later(const id_table &table, uint32_t place)
{
    return find(table, table.ids[place]) != place;
}

} // namespace search
