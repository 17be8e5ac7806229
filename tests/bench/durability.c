/* What durable writes cost, and the disk's own speed. */
#include "tests/bench/durability.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include <ringd/ringd.h>

#include "proto/base/clock.h"
#include "tests/bench/group.h"
#include "tests/bench/worker.h"

#define PATIENCE_US (120 * 1000 * 1000)
#define SAMPLES 301
#define DIM 384
#define ROW_BYTES (DIM * 2 + 16) /* as it is stored, with its id and its tag */
#define BULK_ROWS 640            /* in each upsert, which is about its limit */
#define BULK_DEPTH 32
#define MINUTES 20 /* of the day */

struct upsert {
    ringd_span ids, tags, vectors;
};

struct caller {
    ringd_conn *conn;
    ringd_queue *queue;
    ringd_request request;
};

/* ---- The disk alone ---- */

/* Writes and syncs `count` pieces in a row, of a file that is `filled` beforehand or grows. */
static int time_syncs(const struct bench_rig *rig, size_t bytes, bool filled, uint32_t *samples,
                      size_t count, struct rd_error *err)
{
    char path[PATH_MAX], *data = malloc(bytes);
    bool failed;
    int fd;

    snprintf(path, sizeof path, "%s/bare", rig->daemon.directory);
    fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    failed = fd < 0 || !data;
    for (size_t i = filled ? 0 : count; i < 2 * count && !failed; i++) {
        uint64_t began = rd_now_ns();

        memset(data, (int)(i | 1), bytes);
        failed = pwrite(fd, data, bytes, (off_t)(i % count * bytes)) != (ssize_t)bytes ||
                 (i + 1 >= count && fdatasync(fd));
        samples[i % count] = bench_sample(rd_now_ns() - began);
    }
    if (failed)
        rd_fail_errno(err, "writing %s", path);
    close(fd);
    unlink(path);
    free(data);
    return failed ? err->status : 0;
}

int bench_bare_sync(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    uint32_t samples[SAMPLES];

    if (time_syncs(rig, 4096, true, samples, SAMPLES, err))
        return err->status;
    result->samples = SAMPLES;
    bench_take_percentiles(samples, result);
    return 0;
}

/* ---- Calling ---- */

static void close_caller(struct caller *caller)
{
    ringd_close(caller->queue);
    ringd_disconnect(caller->conn);
}

static int open_caller(struct caller *caller, const struct bench_rig *rig, const char *kernel,
                       const char *message, struct rd_error *err)
{
    int status;

    *caller = (struct caller){.request = RINGD_INIT(ringd_request)};
    if ((status = ringd_connect(rig->daemon.directory, NULL, &caller->conn)) ||
        (status = ringd_open(caller->conn, kernel, NULL, &caller->queue)) ||
        (status = ringd_type(caller->queue, message)) < 0) {
        bench_library_failed(err, status, "opening the queue");
        close_caller(caller);
        return status;
    }
    caller->request.type = (uint32_t)status;
    return 0;
}

static int take_reply(struct caller *caller, struct rd_error *err)
{
    const ringd_reply *reply;
    int status = ringd_poll(caller->queue, &reply, PATIENCE_US);

    if (status)
        return bench_library_failed(err, status, "ringd_poll");
    return reply->status ? rd_fail(err, RINGD_E_INVALID, "a write: %s", reply->error) : 0;
}

static int submit_rows(struct caller *caller, uint64_t first, uint32_t count, struct rd_error *err)
{
    const uint32_t ids_at = 32, vectors_at = ids_at + 8 * roundup(count, 2);
    const size_t len = vectors_at + (size_t)count * DIM * sizeof(float);
    char *room;
    int status;

    while ((status = ringd_reserve(caller->queue, len, (void **)&room, 0)) == RINGD_E_FULL)
        if (take_reply(caller, err))
            return err->status;
    if (status)
        return bench_library_failed(err, status, "ringd_reserve");
    *(struct upsert *)room = (struct upsert){{ids_at, count}, {0}, {vectors_at, count * DIM}};
    for (uint32_t i = 0; i < count; i++)
        ((uint64_t *)(room + ids_at))[i] = first + i;
    memset(room + vectors_at, 0x3c, len - vectors_at); /* about 0.01 */
    status = ringd_submit(caller->queue, &caller->request, len);
    return status ? bench_library_failed(err, status, "ringd_submit") : 0;
}

/* Adds `count` new rows in calls of `each`, `depth` at a time. */
static int add_rows(struct caller *caller, uint64_t first, uint64_t count, uint32_t each,
                    unsigned depth, struct rd_error *err)
{
    for (uint64_t at = 0; at < count; at += each)
        if (submit_rows(caller, first + at, (uint32_t)MIN(each, count - at), err) ||
            (ringd_outstanding(caller->queue) >= depth && take_reply(caller, err)))
            return err->status;
    while (ringd_outstanding(caller->queue))
        if (take_reply(caller, err))
            return err->status;
    return 0;
}

/* ---- Upserts ---- */

static uint64_t rows_for(const struct bench_rig *rig)
{
    return bench_on_cpu(rig) ? 20000 : 1000000;
}

static int load_index(const struct bench_rig *rig, const char *durability, struct rd_error *err)
{
    char capacity[32];

    snprintf(capacity, sizeof capacity, "capacity=%u", (unsigned)rows_for(rig) + 1000);
    return bench_ringctl((const char *[]){"ringctl", "load", "search", "--set", "dim=384", "--set",
                                          capacity, "--set", durability, NULL},
                         NULL, err);
}

/* Loads a new index and fills it. The first row waits for a snapshot, and is not timed. */
static int fill_index(const struct bench_rig *rig, const char *durability, double *rate,
                      struct rd_error *err)
{
    struct caller caller;
    uint64_t began;
    int status;

    if (load_index(rig, durability, err) || open_caller(&caller, rig, "search", "upsert", err))
        return err->status;
    status = add_rows(&caller, 0, 1, 1, 1, err);
    began = rd_now_ns();
    if (!status)
        status = add_rows(&caller, 1, rows_for(rig), BULK_ROWS, BULK_DEPTH, err);
    *rate = (double)rows_for(rig) * 1e9 / (double)(rd_now_ns() - began);
    close_caller(&caller);
    return status;
}

static int time_lone_upserts(const struct bench_rig *rig, uint64_t first,
                             struct bench_result *result, struct rd_error *err)
{
    uint32_t samples[SAMPLES];
    struct caller caller;
    int status = 0;

    if (open_caller(&caller, rig, "search", "upsert", err))
        return err->status;
    for (size_t i = 0; i < SAMPLES && !status; i++) {
        uint64_t began = rd_now_ns();

        status = add_rows(&caller, first + i, 1, 1, 1, err);
        samples[i] = bench_sample(rd_now_ns() - began);
    }
    close_caller(&caller);
    result->samples = status ? 0 : SAMPLES;
    bench_take_percentiles(samples, result);
    return status;
}

int bench_lone_upsert(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    struct bench_result in_memory = {0};
    double rate;

    if (fill_index(rig, "durability=memory", &rate, err) ||
        time_lone_upserts(rig, 1ull << 32, &in_memory, err) ||
        load_index(rig, "durability=disk", err) || time_lone_upserts(rig, 2ull << 32, result, err))
        return err->status;
    snprintf(result->note, sizeof result->note, "beyond the %.0f us that it takes in memory",
             in_memory.figures[BENCH_P50]);
    result->figures[BENCH_P50] -= in_memory.figures[BENCH_P50];
    return bench_unload("search", err);
}

int bench_bulk_upsert(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    if (fill_index(rig, "durability=disk", &result->figures[BENCH_RATE], err))
        return err->status;
    return bench_unload("search", err);
}

int bench_bulk_ceiling(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    const size_t rows = (size_t)BULK_ROWS * BULK_DEPTH;
    const size_t count = howmany(rows_for(rig), rows);
    double in_memory, bare, ns = 0;
    uint32_t samples[SAMPLES] = {0};

    if (time_syncs(rig, rows * ROW_BYTES, false, samples, count, err) ||
        fill_index(rig, "durability=memory", &in_memory, err))
        return err->status;
    for (size_t i = 0; i < count; i++)
        ns += samples[i];
    bare = (double)(count * rows) * 1e9 / ns;
    snprintf(result->note, sizeof result->note,
             "%.0f rows a second in memory, and %.0f to the disk", in_memory, bare);
    result->figures[BENCH_RATE] = MIN(in_memory, bare);
    return bench_unload("search", err);
}

/* ---- A day ---- */

static int bump(const struct bench_rig *rig, unsigned count, struct rd_error *err)
{
    const ringd_reply *reply;
    const uint64_t by = 1;
    struct caller caller;
    int status = 0;

    if (open_caller(&caller, rig, "big_state", "bump", err))
        return err->status;
    while (count-- && !status)
        if ((status =
                 ringd_call(caller.queue, &caller.request, &by, sizeof by, &reply, PATIENCE_US)))
            bench_library_failed(err, status, "a write");
    close_caller(&caller);
    return status;
}

int bench_day_of_writes(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    char manifest[PATH_MAX];
    uint64_t before;

    if (bench_manifest_path(manifest, "big_state", err) ||
        bench_ringctl(
            (const char *[]){"ringctl", "load", manifest, "--set", "durability=disk", NULL}, NULL,
            err) ||
        bump(rig, 1, err) || bench_daemon_status(&rig->daemon, err))
        return err->status;
    before = rig->daemon.journal_bytes;
    if (bump(rig, 60 * MINUTES, err) || bench_daemon_status(&rig->daemon, err))
        return err->status;
    snprintf(result->note, sizeof result->note, "from %d minutes' writes, each a commit of its own",
             MINUTES);
    result->figures[BENCH_MEMORY] =
        (double)(rig->daemon.journal_bytes - before) * (24.0 * 60 / MINUTES) / (1 << 20);
    return 0;
}
