/* A kernel's state at one moment: copied on the device, then read out as a snapshot's streams. */
#include "daemon/engine/state/snapshot_capture.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/journal/quiesce.h"
#include "daemon/engine/messaging/inbox_serialize.h"
#include "daemon/engine/state/lineage.h"

/* Half a block is left for the records of so many keys. */
#define KEYS_AT_ONCE 16384u
#define VALUE_BYTES_AT_ONCE (RD_SNAPSHOT_BLOCK_BYTES / 2)

#define COPY_ALIGNMENT 256

static uint64_t entry_bytes(const struct rd_state_plan *state, const struct rd_extent *extent)
{
    return state->per_key ? extent->bytes / state->bytes * sizeof(struct rd_key_entry) : 0;
}

static struct rd_extent find_keys(struct rd_device *device, const struct rd_state_plan *state,
                                  const char *base)
{
    struct rd_key_table table;

    rd_device_read(device, &table, base + rd_key_table_at(state->per_key, state->bytes),
                   sizeof table);
    return (struct rd_extent){
        base, base + rd_key_entries_at(state->per_key, state->bytes),
        MIN(table.fresh, state->per_key) * state->bytes,
        rd_key_time(rd_now_ns(), table.clock.offset_ns, table.clock.limit_ns)};
}

/* Finds what is in use, and returns the size of a copy of it. */
static uint64_t survey(const struct rd_kernel *kernel, struct rd_capture *capture)
{
    uint64_t total = 0;

    for (uint32_t i = 0; i < capture->head.state_count; i++) {
        const struct rd_state_plan *state = &capture->head.states[i];
        struct rd_extent *extent = &capture->extents[i];

        if (state->per_key)
            *extent = find_keys(kernel->device, state, kernel->states.at[i]);
        else
            *extent =
                (struct rd_extent){.data = kernel->states.at[i],
                                   .bytes = rd_bytes_of_rows(state, rd_rows_in_use(kernel, state))};
        total += extent->bytes + entry_bytes(state, extent) + 2 * (uint64_t)COPY_ALIGNMENT;
    }
    return total;
}

static bool make_room(struct rd_capture *capture, uint64_t bytes)
{
    struct rd_memory *copy = &capture->copy;

    if (copy->address && copy->bytes >= bytes)
        return true;
    rd_device_free(copy);
    return rd_make_spare(capture->device, copy, bytes);
}

static void copy_extents(struct rd_engine *engine, struct rd_capture *capture)
{
    char *to = capture->copy.address;
    bool crowded = false;

    for (uint32_t i = 0; i < capture->head.state_count; i++) {
        struct rd_extent *extent = &capture->extents[i];
        uint64_t entries = entry_bytes(&capture->head.states[i], extent);

        rd_copy(engine, to, extent->data, extent->bytes, &crowded);
        extent->data = to;
        to += roundup(extent->bytes, COPY_ALIGNMENT);
        rd_copy(engine, to, extent->entries, entries, &crowded);
        extent->entries = to;
        to += roundup(entries, COPY_ALIGNMENT);
    }
}

void rd_capture(struct rd_engine *engine, struct rd_kernel *kernel, bool copy,
                struct rd_capture *capture)
{
    uint64_t bytes;

    capture->device = engine->device;
    rd_snapshot_head_of(&capture->head, &kernel->code->plan);

    /* While it still serves, with a margin for what it adds meanwhile. */
    if (copy) {
        bytes = survey(kernel, capture);
        if (make_room(capture, bytes + bytes / 64))
            rd_populate_memory(engine, &capture->copy);
    }

    capture->began_ns = rd_now_ns();
    rd_hold(engine, kernel, RD_HOLD_SNAPSHOT);
    rd_quiesce(engine, kernel);
    rd_serialize_owed_messages(engine, &kernel->inboxes, &capture->messages);
    capture->head.has_messages = capture->messages.len;
    capture->head.history = kernel->lineage.history;
    capture->head.sources = kernel->lineage.sources;
    capture->head.stamp = (struct rd_snapshot_stamp){rd_present_epoch(&kernel->lineage.history),
                                                     rd_writes_of(kernel), rd_wall_ms(), 0};
    bytes = survey(kernel, capture);
    if (copy && make_room(capture, bytes))
        copy_extents(engine, capture);
}

/* Turns `len` bytes of values, which need not start or end with a key's, into their stream. */
static size_t read_keys(const struct rd_capture *capture, size_t len, char *block)
{
    struct rd_key_entry entries[KEYS_AT_ONCE + 1];
    const struct rd_extent *extent = &capture->extents[capture->state];
    uint64_t each = capture->head.states[capture->state].bytes;
    uint64_t at = capture->at, end = at + len, first = at / each;
    char *values = block + RD_SNAPSHOT_BLOCK_BYTES - len, *out = block; /* never overtaken */

    rd_device_read(capture->device, entries, extent->entries + first * sizeof *entries,
                   (howmany(end, each) - first) * sizeof *entries);
    rd_device_read(capture->device, values, extent->data + at, len);
    for (const struct rd_key_entry *entry = entries; at < end; entry++) {
        uint64_t offset = at % each, part = MIN(each - offset, end - at);
        struct rd_key_record record = {entry->key,
                                       extent->taken_ns - MIN(entry->used_ns, extent->taken_ns)};

        if (entry->used_ns && offset == 0)
            out = mempcpy(out, &record, sizeof record);
        if (entry->used_ns)
            out = (char *)memmove(out, values, part) + part;
        values += part;
        at += part;
    }
    return (size_t)(out - block);
}

static bool read_messages(struct rd_capture *capture, char *block, size_t *len)
{
    *len = MIN(capture->messages.len - capture->at, RD_SNAPSHOT_BLOCK_BYTES);
    memcpy(block, capture->messages.data + capture->at, *len);
    capture->at += *len;
    return capture->at == capture->messages.len;
}

static bool read_state(struct rd_capture *capture, char *block, size_t *len)
{
    const struct rd_state_plan *state = &capture->head.states[capture->state];
    const struct rd_extent *extent = &capture->extents[capture->state];
    uint64_t most = state->per_key ? MIN(KEYS_AT_ONCE * state->bytes, VALUE_BYTES_AT_ONCE)
                                   : RD_SNAPSHOT_BLOCK_BYTES;
    size_t step = MIN(extent->bytes - capture->at, most);

    *len = step;
    if (state->per_key)
        *len = read_keys(capture, step, block);
    else
        rd_device_read(capture->device, block, extent->data + capture->at, step);
    capture->at += step;
    return capture->at == extent->bytes;
}

bool rd_read_capture(struct rd_capture *capture, char block[RD_SNAPSHOT_BLOCK_BYTES], size_t *len)
{
    if (!(capture->state < capture->head.state_count ? read_state : read_messages)(capture, block,
                                                                                   len))
        return false;
    capture->state++;
    capture->at = 0;
    return true;
}
