/*
 * Makes a kernel's states from a snapshot. Only the engine's thread may use the device, so an I/O
 * job that does the reading hands it each piece, and waits until that has been written.
 */
#include "daemon/engine/state/snapshot_read.h"

#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "daemon/engine/core/io_job.h"
#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/state/migrate.h"
#include "daemon/storage/fit.h"

#define BATCH_BYTES (1u << 20)
#define ZEROS_AT_ONCE (16u << 20)

/* Gathers bytes for consecutive addresses on the device. */
struct batch {
    char *to;
    size_t len;
    char data[BATCH_BYTES];
};

struct piece {
    char *to;
    const void *from; /* NULL: zeros */
    size_t len;
};

struct rd_state_reader {
    struct rd_engine *engine;
    pthread_t engine_thread;
    struct rd_io_job job;
    struct piece piece;
    atomic_bool offered, cancelled;
    sem_t placed;

    /* The job's while it runs. */
    const struct rd_kernel_plan *plan;
    struct rd_contents *contents; /* NULL for one key table, which keeps its idle keys too */
    struct rd_replay *snapshot;
    struct batch data, entries;
    struct rd_error error;
};

static void place(struct rd_device *device, struct piece piece)
{
    if (piece.from)
        rd_device_write(device, piece.to, piece.from, piece.len);
    else
        rd_device_zero(device, piece.to, piece.len);
}

/* ---- Reading, on either thread ---- */

static void offer(struct rd_state_reader *reader, struct piece piece)
{
    if (pthread_equal(pthread_self(), reader->engine_thread)) {
        place(reader->engine->device, piece);
        rd_service_events(reader->engine);
    } else if (!atomic_load(&reader->cancelled)) {
        reader->piece = piece;
        atomic_store(&reader->offered, true); /* pairs with the exchange in rd_poll_reading() */
        eventfd_write(reader->job.events, 1);
        while (sem_wait(&reader->placed) < 0)
            continue;
    }
}

static void zero(struct rd_state_reader *reader, char *from, const char *to)
{
    for (size_t len; (len = MIN((size_t)(to - from), ZEROS_AT_ONCE)); from += len)
        offer(reader, (struct piece){from, NULL, len});
}

static void flush(struct rd_state_reader *reader, struct batch *batch)
{
    offer(reader,
          (struct piece){batch->to, rd_is_zeros(batch->data, batch->len) ? NULL : batch->data,
                         batch->len});
    batch->to += batch->len;
    batch->len = 0;
}

/* Takes `bytes` of the present state, or all the rest of it if that is less. */
static int read_data(struct rd_state_reader *reader, uint64_t bytes, bool keep)
{
    struct batch *batch = &reader->data;

    while (bytes) {
        size_t wanted = MIN(bytes, BATCH_BYTES - batch->len);
        ssize_t got =
            rd_replay_read(reader->snapshot, batch->data + batch->len, wanted, &reader->error);

        if (got < 0)
            return (int)got;
        if (atomic_load(&reader->cancelled))
            return rd_fail(&reader->error, RINGD_E_CANCELLED, "the snapshot is no longer wanted");
        batch->len += keep ? (size_t)got : 0;
        if (batch->len == BATCH_BYTES)
            flush(reader, batch);
        bytes = (size_t)got < wanted ? 0 : bytes - wanted;
    }
    return 0;
}

static int read_array(struct rd_state_reader *reader, const struct rd_state_plan *state, char *base)
{
    reader->data.to = base;
    if (read_data(reader, UINT64_MAX, true))
        return reader->error.status;
    flush(reader, &reader->data);
    zero(reader, reader->data.to, base + state->bytes);
    return 0;
}

static void add_entry(struct rd_state_reader *reader, struct rd_key_entry entry)
{
    struct batch *batch = &reader->entries;

    if (batch->len + sizeof entry > BATCH_BYTES)
        flush(reader, batch);
    memcpy(batch->data + batch->len, &entry, sizeof entry);
    batch->len += sizeof entry;
}

/* Only values and entries: the first launch derives the chains. Each key is as idle as it was. */
static int read_keys(struct rd_state_reader *reader, const struct rd_state_plan *state, char *base)
{
    const uint64_t now = UINT64_C(1) << 62; /* where the keys' clock starts: beyond any age */
    char *entries = base + rd_key_entries_at(state->per_key, state->bytes);
    char *table_at = base + rd_key_table_at(state->per_key, state->bytes);
    struct rd_key_table table = {.clock = {.offset_ns = now - rd_now_ns(), .limit_ns = now}};
    struct rd_key_record record;
    ssize_t got;

    reader->data.to = base;
    reader->entries.to = entries;
    while ((got = rd_replay_read(reader->snapshot, &record, sizeof record, &reader->error)) > 0) {
        uint64_t age_ns = MIN(record.age_ns, now - 1);
        bool keep = !reader->contents || !state->idle_ms || age_ns <= state->idle_ms * RD_MS;

        if (read_data(reader, state->bytes, keep))
            return reader->error.status;
        if (!keep) {
            reader->contents->dropped_keys = true;
            continue;
        }
        add_entry(reader, (struct rd_key_entry){record.key, .used_ns = now - age_ns});
        table.fresh++;
    }
    if (got < 0)
        return (int)got;
    flush(reader, &reader->data);
    flush(reader, &reader->entries);
    zero(reader, reader->data.to, entries);
    zero(reader, reader->entries.to, table_at);
    offer(reader, (struct piece){table_at, &table, sizeof table});
    return 0;
}

static void read_messages(struct rd_state_reader *reader, struct rd_buffer *messages)
{
    char *piece = reader->data.data;
    ssize_t got;

    while ((got = rd_replay_read(reader->snapshot, piece, BATCH_BYTES, &reader->error)) > 0)
        rd_buffer_append(messages, piece, (size_t)got);
    if (got == 0)
        rd_buffer_check(messages, &reader->error);
}

static void read_all(void *argument)
{
    struct rd_state_reader *reader = argument;

    for (uint32_t i = 0; i < reader->contents->layout.state_count; i++) {
        const struct rd_state_plan *state = &reader->contents->layout.states[i];

        if ((state->per_key ? read_keys : read_array)(reader, state,
                                                      reader->contents->states.at[i]))
            return;
    }
    read_messages(reader, &reader->contents->messages);
}

/* ---- The engine's thread ---- */

void rd_free_contents(struct rd_contents *contents)
{
    rd_free_states(&contents->states);
    rd_buffer_free(&contents->messages);
}

static int close_reader(struct rd_state_reader *reader, struct rd_error *err)
{
    struct rd_contents *contents = reader->contents;
    int status = reader->error.status;

    contents->migrated = !status && !rd_same_states(&contents->layout, reader->plan);
    if (contents->migrated)
        status = rd_migrate(reader->engine, &contents->layout, reader->plan, &contents->states,
                            &contents->head.sources, &reader->error);
    if (status) {
        *err = reader->error;
        rd_free_contents(contents);
    }
    rd_replay_close(reader->snapshot);
    sem_destroy(&reader->placed);
    free(reader);
    return status;
}

static struct rd_state_reader *open_reader(struct rd_engine *engine,
                                           const struct rd_kernel_plan *plan, const char *path,
                                           struct rd_contents *contents, struct rd_error *err)
{
    struct rd_state_reader *reader = calloc(1, sizeof *reader);

    if (!reader) {
        rd_fail_errno(err, "cannot read %s", path);
        return NULL;
    }
    reader->engine = engine;
    reader->engine_thread = pthread_self();
    reader->plan = plan;
    reader->contents = contents;
    sem_init(&reader->placed, 0, 0);
    reader->snapshot = rd_replay_open(path, contents->entries, &contents->head, &reader->error);
    if (reader->snapshot) {
        contents->replayed = rd_replay_outcome(reader->snapshot);
        rd_plan_of_snapshot(&contents->layout, &contents->head, plan);
    }
    if (!reader->snapshot || rd_snapshot_check_fit(path, &contents->head, plan, &reader->error) ||
        rd_create_states(engine->device, &engine->pack_room, &contents->layout, RD_ALL_STATES,
                         &contents->states, &reader->error)) {
        close_reader(reader, err);
        return NULL;
    }
    return reader;
}

int rd_read_states(struct rd_engine *engine, const struct rd_kernel_plan *plan, const char *path,
                   struct rd_contents *contents, struct rd_error *err)
{
    struct rd_state_reader *reader = open_reader(engine, plan, path, contents, err);

    if (!reader)
        return err->status;
    read_all(reader);
    return close_reader(reader, err);
}

int rd_read_key_table(struct rd_engine *engine, struct rd_replay *replay,
                      const struct rd_state_plan *state, void *to, struct rd_error *err)
{
    struct rd_state_reader *reader = calloc(1, sizeof *reader);
    int status;

    if (!reader)
        return rd_fail_errno(err, "cannot read state %s", state->name);
    reader->engine = engine;
    reader->engine_thread = pthread_self();
    reader->snapshot = replay;
    if ((status = read_keys(reader, state, to)))
        *err = reader->error;
    free(reader);
    return status;
}

struct rd_state_reader *rd_begin_reading(struct rd_engine *engine,
                                         const struct rd_kernel_plan *plan, const char *path,
                                         struct rd_contents *contents, struct rd_error *err)
{
    struct rd_state_reader *reader = open_reader(engine, plan, path, contents, err);

    if (reader)
        rd_start_job(engine, &reader->job, read_all, reader);
    return reader;
}

bool rd_poll_reading(struct rd_state_reader *reader)
{
    if (atomic_exchange(&reader->offered, false)) {
        place(reader->engine->device, reader->piece);
        sem_post(&reader->placed);
    }
    return rd_job_is_done(&reader->job);
}

int rd_end_reading(struct rd_state_reader *reader, struct rd_error *err)
{
    atomic_store(&reader->cancelled, true);
    sem_post(&reader->placed);
    rd_await_job(reader->engine, &reader->job);
    return close_reader(reader, err);
}
