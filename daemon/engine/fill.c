/*
 * Makes a kernel's states from a snapshot. Only the engine's thread may use the device, so an
 * errand that does the reading offers it each piece, and waits until it is placed.
 */
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "daemon/engine/keeping.h"
#include "daemon/storage/fit.h"

#define FEED_BYTES (1u << 20)
#define ZEROS_AT_ONCE (16u << 20)

/* Gathers what is to lie in a row on the device. */
struct feed {
    char *to;
    size_t len;
    char data[FEED_BYTES];
};

struct piece {
    char *to;
    const void *from; /* NULL: zeros */
    size_t len;
};

struct rd_fill {
    struct rd_engine *engine;
    pthread_t engine_thread;
    struct rd_errand errand;
    struct piece piece;
    atomic_bool offered, cancelled;
    sem_t placed;

    /* The errand's while it runs. */
    const struct rd_kernel_plan *plan;
    struct rd_contents *contents;
    struct rd_snapshot *snapshot;
    struct rd_snapshot_head head;
    struct feed data, entries;
    struct rd_error error;
};

static void place(struct piece piece)
{
    if (piece.from)
        rd_device_write(piece.to, piece.from, piece.len);
    else
        rd_device_zero(piece.to, piece.len);
}

/* ---- Reading, on either thread ---- */

static void offer(struct rd_fill *fill, struct piece piece)
{
    if (pthread_equal(pthread_self(), fill->engine_thread)) {
        place(piece);
        rd_breathe(fill->engine);
    } else if (!atomic_load(&fill->cancelled)) {
        fill->piece = piece;
        atomic_store(&fill->offered, true); /* pairs with the exchange in rd_tend_fill() */
        eventfd_write(fill->errand.events, 1);
        while (sem_wait(&fill->placed) < 0)
            continue;
    }
}

static void zero(struct rd_fill *fill, char *from, const char *to)
{
    for (size_t len; (len = MIN((size_t)(to - from), ZEROS_AT_ONCE)); from += len)
        offer(fill, (struct piece){from, NULL, len});
}

static void flush(struct rd_fill *fill, struct feed *feed)
{
    offer(fill, (struct piece){feed->to, rd_is_zeros(feed->data, feed->len) ? NULL : feed->data,
                               feed->len});
    feed->to += feed->len;
    feed->len = 0;
}

/* Takes `bytes` of the present state, or all the rest of it if that is less. */
static int pour(struct rd_fill *fill, uint64_t bytes, bool keep)
{
    struct feed *feed = &fill->data;

    while (bytes) {
        size_t wanted = MIN(bytes, FEED_BYTES - feed->len);
        ssize_t got =
            rd_snapshot_read(fill->snapshot, feed->data + feed->len, wanted, &fill->error);

        if (got < 0)
            return (int)got;
        if (atomic_load(&fill->cancelled))
            return rd_fail(&fill->error, RINGD_E_CANCELLED, "the snapshot is no longer wanted");
        feed->len += keep ? (size_t)got : 0;
        if (feed->len == FEED_BYTES)
            flush(fill, feed);
        bytes = (size_t)got < wanted ? 0 : bytes - wanted;
    }
    return 0;
}

static int fill_array(struct rd_fill *fill, const struct rd_state_plan *state, char *base)
{
    fill->data.to = base;
    if (pour(fill, UINT64_MAX, true))
        return fill->error.status;
    flush(fill, &fill->data);
    zero(fill, fill->data.to, base + state->bytes);
    return 0;
}

static void add_entry(struct rd_fill *fill, struct rd_key_entry entry)
{
    struct feed *feed = &fill->entries;

    if (feed->len + sizeof entry > FEED_BYTES)
        flush(fill, feed);
    memcpy(feed->data + feed->len, &entry, sizeof entry);
    feed->len += sizeof entry;
}

/* Only values and entries: the first launch derives the chains. Each key is as idle as it was. */
static int fill_keys(struct rd_fill *fill, const struct rd_state_plan *state, char *base)
{
    const uint64_t now = UINT64_C(1) << 62; /* where the keys' clock starts: beyond any age */
    char *entries = base + rd_key_entries_at(state->per_key, state->bytes);
    char *table_at = base + rd_key_table_at(state->per_key, state->bytes);
    struct rd_key_table table = {.clock = {.offset_ns = now - rd_now_ns(), .limit_ns = now}};
    struct rd_key_record record;
    ssize_t got;

    fill->data.to = base;
    fill->entries.to = entries;
    while ((got = rd_snapshot_read(fill->snapshot, &record, sizeof record, &fill->error)) > 0) {
        uint64_t age_ns = MIN(record.age_ns, now - 1);
        bool keep = !state->idle_ms || age_ns <= state->idle_ms * RD_MS;

        if (pour(fill, state->bytes, keep))
            return fill->error.status;
        if (!keep)
            continue;
        add_entry(fill, (struct rd_key_entry){record.key, .used_ns = now - age_ns});
        table.fresh++;
    }
    if (got < 0)
        return (int)got;
    flush(fill, &fill->data);
    flush(fill, &fill->entries);
    zero(fill, fill->data.to, entries);
    zero(fill, fill->entries.to, table_at);
    offer(fill, (struct piece){table_at, &table, sizeof table});
    return 0;
}

static void fill_letters(struct rd_fill *fill, struct rd_buffer *letters)
{
    char *piece = fill->data.data;
    ssize_t got;

    while ((got = rd_snapshot_read(fill->snapshot, piece, FEED_BYTES, &fill->error)) > 0)
        rd_buffer_append(letters, piece, (size_t)got);
    if (got == 0)
        rd_buffer_check(letters, &fill->error);
}

static void fill_all(void *argument)
{
    struct rd_fill *fill = argument;

    for (uint32_t i = 0; i < fill->plan->state_count; i++) {
        const struct rd_state_plan *state = &fill->plan->states[i];

        if ((state->per_key ? fill_keys : fill_array)(fill, state,
                                                      fill->contents->states[i].address))
            return;
    }
    fill_letters(fill, &fill->contents->letters);
}

/* ---- The engine's thread ---- */

void rd_free_contents(struct rd_contents *contents)
{
    rd_free_states(contents->states);
    rd_buffer_free(&contents->letters);
}

static int close_fill(struct rd_fill *fill, struct rd_error *err)
{
    int status = fill->error.status;

    if (status) {
        *err = fill->error;
        rd_free_contents(fill->contents);
    }
    rd_snapshot_close(fill->snapshot);
    sem_destroy(&fill->placed);
    free(fill);
    return status;
}

static int create_states(const struct rd_kernel_plan *plan, struct rd_memory *states,
                         struct rd_error *err)
{
    for (uint32_t i = 0; i < plan->state_count; i++)
        if (rd_device_create(&states[i], rd_state_bytes(&plan->states[i]), false, err))
            return rd_error_prefix(err, "state %s: ", plan->states[i].name);
    return 0;
}

static struct rd_fill *open_fill(struct rd_engine *engine, const struct rd_kernel_plan *plan,
                                 const char *path, struct rd_contents *contents,
                                 struct rd_error *err)
{
    struct rd_fill *fill = calloc(1, sizeof *fill);

    if (!fill) {
        rd_fail_errno(err, "cannot read %s", path);
        return NULL;
    }
    fill->engine = engine;
    fill->engine_thread = pthread_self();
    fill->plan = plan;
    fill->contents = contents;
    sem_init(&fill->placed, 0, 0);
    fill->snapshot = rd_snapshot_open(path, &fill->head, &fill->error);
    if (!fill->snapshot || rd_snapshot_check_fit(path, &fill->head, plan, &fill->error) ||
        create_states(plan, contents->states, &fill->error)) {
        close_fill(fill, err);
        return NULL;
    }
    contents->stamp = fill->head.stamp;
    contents->history = fill->head.history;
    contents->sources = fill->head.sources;
    contents->params = fill->head.params;
    return fill;
}

int rd_fill_now(struct rd_engine *engine, const struct rd_kernel_plan *plan, const char *path,
                struct rd_contents *contents, struct rd_error *err)
{
    struct rd_fill *fill = open_fill(engine, plan, path, contents, err);

    if (!fill)
        return err->status;
    fill_all(fill);
    return close_fill(fill, err);
}

struct rd_fill *rd_begin_fill(struct rd_engine *engine, const struct rd_kernel_plan *plan,
                              const char *path, struct rd_contents *contents, struct rd_error *err)
{
    struct rd_fill *fill = open_fill(engine, plan, path, contents, err);

    if (fill)
        rd_start_errand(engine, &fill->errand, fill_all, fill);
    return fill;
}

bool rd_tend_fill(struct rd_fill *fill)
{
    if (atomic_exchange(&fill->offered, false)) {
        place(fill->piece);
        sem_post(&fill->placed);
    }
    return rd_errand_is_done(&fill->errand);
}

int rd_end_fill(struct rd_fill *fill, struct rd_error *err)
{
    atomic_store(&fill->cancelled, true);
    sem_post(&fill->placed);
    rd_await_errand(fill->engine, &fill->errand);
    return close_fill(fill, err);
}
