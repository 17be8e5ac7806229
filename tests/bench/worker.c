/* What every worker does: find its shared memory, make payloads, and time round trips. */
#include "tests/bench/worker.h"

#include <inttypes.h>
#include <sched.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "tests/bench/process.h"

/* The last resort, should the benchmark fail to end a worker. */
#define LIFETIME_S 180

/*
 * A payload is a window on one pool of noise, so every byte changes and making it costs nothing.
 * The count is prime, so what a ring's slot held on an earlier lap does not pass for the reply.
 */
#define WINDOWS 1021u
#define WINDOW_STEP 16u

static alignas(64) uint8_t noise[BENCH_MAX_BYTES + WINDOWS * WINDOW_STEP];

static int make_noise(struct rd_error *err)
{
    for (size_t made = 0; made < sizeof noise;) {
        ssize_t got = getrandom(noise + made, sizeof noise - made, 0);

        if (got < 0)
            return rd_fail_errno(err, "getrandom");
        made += got;
    }
    return RINGD_OK;
}

const uint8_t *bench_payload(uint64_t n)
{
    return noise + n % WINDOWS * WINDOW_STEP;
}

int bench_check(struct bench_worker *worker, uint64_t n, const void *data, size_t bytes)
{
    if (memcmp(data, bench_payload(n), bytes) != 0)
        return rd_fail(worker->err, RINGD_E_BAD_PAYLOAD, "reply %" PRIu64 " is not its request", n);
    return RINGD_OK;
}

struct bench_worker bench_worker_at(struct bench_shared *shared, unsigned index)
{
    struct bench_stats *stats = &shared->stats[index];

    return (struct bench_worker){shared, &shared->job, stats, &stats->error};
}

int bench_worker_main(const char *index, int (*work)(struct bench_worker *worker))
{
    unsigned long at = strtoul(index, NULL, 10);
    struct bench_shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, BENCH_SHARED_FD, 0);

    if (shared == MAP_FAILED || at >= BENCH_MAX_WORKERS) {
        fputs("only ringd-bench starts its workers\n", stderr);
        return EXIT_FAILURE;
    }
    alarm(LIFETIME_S);

    struct bench_worker worker = bench_worker_at(shared, at);

    return make_noise(worker.err) || work(&worker) ? EXIT_FAILURE : EXIT_SUCCESS;
}

void bench_await_go(const struct bench_worker *worker)
{
    atomic_fetch_add(&worker->shared->ready, 1);
    while (!atomic_load(&worker->shared->go))
        bench_sleep(RD_MS);
}

void bench_await_stop(const struct bench_worker *worker)
{
    while (!atomic_load(&worker->shared->stop))
        bench_sleep(20 * RD_MS);
}

static void record(struct bench_stats *stats, uint64_t ns, uint64_t now_ns)
{
    if (stats->sample_count < BENCH_MAX_SAMPLES)
        stats->sample_ns[stats->sample_count++] = bench_sample(ns);
    stats->finish_ns = now_ns;
}

/* However slow the subject, a run goes on until it has a sample. */
static bool finished(const struct bench_worker *worker)
{
    return worker->stats->finish_ns >= worker->shared->end_ns || atomic_load(&worker->shared->stop);
}

static void keep_quiet(const struct bench_job *job)
{
    uint64_t until = rd_now_ns() + job->quiet_us * RD_US;

    if (!job->stays_awake)
        bench_sleep(job->quiet_us * RD_US);
    while (rd_now_ns() < until)
        continue;
}

int bench_time_calls(struct bench_worker *worker, const struct bench_calls *calls)
{
    for (uint64_t n = 0; !finished(worker); n++) {
        if (n && worker->job->quiet_us)
            keep_quiet(worker->job);
        if (calls->prepare)
            calls->prepare(calls->context, n);

        uint64_t began_ns = rd_now_ns();
        int status = calls->call(calls->context, n);
        uint64_t now_ns = rd_now_ns();

        if (!status && calls->check)
            status = calls->check(calls->context, n);
        if (status)
            return status;
        if (n && began_ns >= worker->shared->start_ns) {
            record(worker->stats, (now_ns - began_ns) / (calls->averaged ? calls->weight : 1),
                   now_ns);
            worker->stats->messages += calls->weight;
        }
    }
    return RINGD_OK;
}

struct counts {
    uint64_t sent;
    uint64_t received;
};

static int fill(const struct bench_stream *stream, struct counts *counts)
{
    for (; counts->sent - counts->received < stream->depth; counts->sent++) {
        int status = stream->send(stream->context, counts->sent);

        if (status)
            return status == RINGD_E_FULL && counts->sent > counts->received ? RINGD_OK : status;
    }
    return RINGD_OK;
}

static int drain(const struct bench_stream *stream, struct counts *counts, uint64_t until)
{
    for (; counts->received < until; counts->received++) {
        int status = stream->receive(stream->context, counts->received);

        if (status)
            return status;
    }
    return RINGD_OK;
}

/* Keeps the stream full, a sixteenth at a time, until the next message to be sent is back. */
static int run_round(const struct bench_stream *stream, struct counts *counts)
{
    uint64_t timed = counts->sent;
    int status = RINGD_OK;

    while (!status && counts->received <= timed) {
        status = fill(stream, counts);
        if (!status)
            status = drain(stream, counts,
                           counts->received + (counts->sent - counts->received + 15) / 16);
    }
    return status;
}

/* Reading the clock costs as much as a message, so only one in each round is timed. */
int bench_time_stream(struct bench_worker *worker, const struct bench_stream *stream)
{
    struct counts counts = {0};
    uint64_t warm_up = 0;

    while (!finished(worker)) {
        uint64_t began_ns = rd_now_ns();
        int status = run_round(stream, &counts);

        if (status)
            return status;
        if (began_ns < worker->shared->start_ns) {
            warm_up = counts.received;
            continue;
        }

        uint64_t now_ns = rd_now_ns();

        record(worker->stats, now_ns - began_ns, now_ns);
        worker->stats->messages = (counts.received - warm_up) * stream->weight;
    }
    return drain(stream, &counts, counts.sent);
}

/* ---- On a schedule ---- */

/* The most that is sent, or taken, before the other direction has its turn. */
#define TURN_MESSAGES 32

/* As in the library's own wait: a reply this late may need our core. */
#define YIELD_AFTER_NS (20 * RD_US)

struct schedule {
    struct counts counts;
    uint64_t origin_ns;
    double period_ns;
    uint64_t first_timed, count;
    uint64_t next_timed,
        stride; /* a fast schedule has more messages than there is room for samples */
};

static uint64_t due_before(const struct schedule *schedule, uint64_t ns)
{
    return ns < schedule->origin_ns
               ? 0
               : (uint64_t)((double)(ns - schedule->origin_ns) / schedule->period_ns) + 1;
}

static int send_due(const struct bench_stream *stream, struct schedule *schedule, uint64_t now_ns)
{
    struct counts *counts = &schedule->counts;
    uint64_t due = due_before(schedule, now_ns);

    for (unsigned i = 0; i < TURN_MESSAGES && counts->sent < due && counts->sent < schedule->count;
         i++, counts->sent++) {
        int status = stream->send(stream->context, counts->sent);

        if (status)
            return status == RINGD_E_FULL ? RINGD_OK : status;
    }
    return RINGD_OK;
}

static int take_arrived(const struct bench_stream *stream, struct schedule *schedule,
                        struct bench_stats *stats)
{
    struct counts *counts = &schedule->counts;

    for (unsigned i = 0; i < TURN_MESSAGES && counts->received < counts->sent;
         i++, counts->received++) {
        uint64_t n = counts->received;
        int status = stream->try_receive(stream->context, n);

        if (status)
            return status == RINGD_E_AGAIN ? RINGD_OK : status;
        if (n == schedule->next_timed) {
            uint64_t due_ns = schedule->origin_ns + (uint64_t)((double)n * schedule->period_ns);
            uint64_t now_ns = rd_now_ns();

            record(stats, now_ns - due_ns, now_ns);
            stats->messages = n + 1 - schedule->first_timed;
            schedule->next_timed += schedule->stride;
        }
    }
    return RINGD_OK;
}

int bench_time_schedule(struct bench_worker *worker, const struct bench_stream *stream)
{
    const struct bench_shared *shared = worker->shared;
    struct schedule schedule = {.origin_ns = rd_now_ns(),
                                .period_ns = (double)RD_SECOND / worker->job->per_second};
    uint64_t waiting_since_ns = schedule.origin_ns;
    int status = RINGD_OK;

    schedule.next_timed = schedule.first_timed = due_before(&schedule, shared->start_ns);
    schedule.count = due_before(&schedule, shared->end_ns) + 1;
    /* Odd, so as to be out of step with turns and batches. */
    schedule.stride = (schedule.count / (BENCH_MAX_SAMPLES / 4)) | 1;

    while (!status && schedule.counts.received < schedule.count && !atomic_load(&shared->stop)) {
        uint64_t now_ns = rd_now_ns(), received = schedule.counts.received;

        if (now_ns > shared->end_ns + BENCH_REPLY_WAIT_US * RD_US)
            return rd_fail(worker->err, RINGD_E_TIMEOUT, "the replies are seconds behind");
        status = send_due(stream, &schedule, now_ns);
        if (!status)
            status = take_arrived(stream, &schedule, worker->stats);
        if (schedule.counts.received != received || schedule.counts.sent == received)
            waiting_since_ns = now_ns;
        else if (now_ns - waiting_since_ns > YIELD_AFTER_NS)
            sched_yield();
        else
            rd_relax();
    }
    if (status)
        return status;
    atomic_fetch_add(&worker->shared->finished, 1);
    bench_await_stop(worker);
    return RINGD_OK;
}
