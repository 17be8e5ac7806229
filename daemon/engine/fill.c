/* Makes a kernel's states from a snapshot. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/engine/keeping.h"

#define FEED_BYTES (1u << 20)

/* Gathers what is to lie in a row on the device. */
struct feed {
    char *to;
    size_t len;
    char data[FEED_BYTES];
};

struct filling {
    struct rd_engine *engine;
    struct rd_snapshot *snapshot;
    struct rd_snapshot_head head;
    struct feed data, entries;
    struct rd_error *err;
};

static void flush(struct filling *filling, struct feed *feed)
{
    if (rd_is_zeros(feed->data, feed->len))
        rd_device_zero(feed->to, feed->len);
    else
        rd_device_write(feed->to, feed->data, feed->len);
    feed->to += feed->len;
    feed->len = 0;
    rd_breathe(filling->engine);
}

/* Takes `bytes` of the present state, or all the rest of it if that is less. */
static int pour(struct filling *filling, uint64_t bytes, bool keep)
{
    struct feed *feed = &filling->data;

    while (bytes) {
        size_t wanted = MIN(bytes, FEED_BYTES - feed->len);
        ssize_t got =
            rd_snapshot_read(filling->snapshot, feed->data + feed->len, wanted, filling->err);

        if (got < 0)
            return (int)got;
        feed->len += keep ? (size_t)got : 0;
        if (feed->len == FEED_BYTES)
            flush(filling, feed);
        bytes = (size_t)got < wanted ? 0 : bytes - wanted;
    }
    return 0;
}

static int fill_array(struct filling *filling, const struct rd_state_plan *state, char *base)
{
    filling->data.to = base;
    if (pour(filling, UINT64_MAX, true))
        return filling->err->status;
    flush(filling, &filling->data);
    rd_device_zero(filling->data.to, (size_t)(base + state->bytes - filling->data.to));
    return 0;
}

static void add_entry(struct filling *filling, struct rd_key_entry entry)
{
    struct feed *feed = &filling->entries;

    if (feed->len + sizeof entry > FEED_BYTES)
        flush(filling, feed);
    memcpy(feed->data + feed->len, &entry, sizeof entry);
    feed->len += sizeof entry;
}

/* Only values and entries: the first launch derives the chains. */
static int fill_keys(struct filling *filling, const struct rd_state_plan *state, char *base)
{
    uint64_t now = rd_now_ns(), wall_ms = rd_wall_ms();
    uint64_t away_ns = (wall_ms - MIN(filling->head.stamp.taken_ms, wall_ms)) * RD_MS;
    struct rd_key_table table = {0};
    struct rd_key_record record;
    ssize_t got;

    filling->data.to = base;
    filling->entries.to = base + rd_key_entries_at(state->per_key, state->bytes);
    while ((got = rd_snapshot_read(filling->snapshot, &record, sizeof record, filling->err)) > 0) {
        uint64_t age_ns = record.age_ns + away_ns;
        bool keep = !state->idle_ms || age_ns <= state->idle_ms * RD_MS;

        if (pour(filling, state->bytes, keep))
            return filling->err->status;
        if (!keep)
            continue;
        /* The clock starts with the machine, and a key may be older than that. */
        add_entry(filling,
                  (struct rd_key_entry){record.key, .used_ns = now - MIN(age_ns, now - 1)});
        table.fresh++;
    }
    if (got < 0)
        return (int)got;
    flush(filling, &filling->data);
    flush(filling, &filling->entries);
    rd_device_write(base + rd_key_table_at(state->per_key, state->bytes), &table, sizeof table);
    return 0;
}

static int fill_all(struct filling *filling, const struct rd_kernel_plan *plan,
                    struct rd_memory *states)
{
    for (uint32_t i = 0; i < plan->state_count; i++) {
        const struct rd_state_plan *state = &plan->states[i];

        if (rd_device_create(&states[i], rd_state_bytes(state), state->per_key, filling->err))
            return rd_error_prefix(filling->err, "state %s: ", state->name);
        if ((state->per_key ? fill_keys : fill_array)(filling, state, states[i].address))
            return filling->err->status;
    }
    return 0;
}

static int fill_letters(struct filling *filling, struct rd_buffer *letters)
{
    char *piece = filling->data.data;
    ssize_t got;

    rd_buffer_clear(letters);
    while ((got = rd_snapshot_read(filling->snapshot, piece, FEED_BYTES, filling->err)) > 0)
        rd_buffer_append(letters, piece, (size_t)got);
    return got < 0 ? (int)got : rd_buffer_check(letters, filling->err);
}

int rd_fill_states(struct rd_engine *engine, const struct rd_kernel_plan *plan, const char *path,
                   struct rd_memory *states, struct rd_buffer *letters,
                   struct rd_snapshot_stamp *stamp, struct rd_error *err)
{
    struct filling *filling = calloc(1, sizeof *filling);
    bool failed;

    if (!filling)
        return rd_fail_errno(err, "cannot read %s", path);
    filling->engine = engine;
    filling->err = err;
    filling->snapshot = rd_snapshot_open(path, &filling->head, err);
    failed = !filling->snapshot || rd_snapshot_check_fit(path, &filling->head, plan, err) ||
             fill_all(filling, plan, states) || fill_letters(filling, letters);
    *stamp = filling->head.stamp;
    rd_snapshot_close(filling->snapshot);
    free(filling);
    if (failed)
        rd_free_states(states);
    return failed ? err->status : 0;
}
