/* The workers for messages between kernels. Their structs are those of the manifests. */
#include "tests/bench/messaging.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/clock.h"
#include "proto/base/msgpack_reader.h"
#include "proto/base/paths.h"
#include "tests/bench/daemon.h"
#include "tests/bench/events.h"
#include "tests/bench/group.h"
#include "tests/bench/kernels/swarm.h"

struct link {
    struct bench_worker *worker;
    ringd_conn *conn;
    ringd_queue *queue;
};

static int call(const struct link *link, uint32_t type, const void *in, size_t in_len, void *out,
                size_t out_len)
{
    ringd_request request = RINGD_INIT(ringd_request);
    const ringd_reply *reply;

    request.type = type;

    int status = ringd_call(link->queue, &request, in, in_len, &reply, BENCH_REPLY_WAIT_US);

    if (status)
        return bench_library_failed(link->worker->err, status, "ringd_call");
    if (reply->len != out_len)
        return rd_fail(link->worker->err, RINGD_E_BAD_PAYLOAD, "a reply has %zu bytes, not %zu",
                       reply->len, out_len);
    memcpy(out, reply->data, out_len);
    return RINGD_OK;
}

/* ---- A chain ---- */

struct chain {
    const struct link *link;
    uint64_t trail; /* that the stages must leave */
    struct {
        uint64_t trail, data[7];
    } in, out;
};

static void fill_request(void *context, uint64_t n)
{
    struct chain *chain = context;

    memcpy(chain->in.data, bench_payload(n), sizeof chain->in.data);
}

static int call_chain(void *context, uint64_t n)
{
    struct chain *chain = context;
    struct bench_worker *worker = chain->link->worker;

    if (call(chain->link, 0, &chain->in, sizeof chain->in, &chain->out, sizeof chain->out))
        return worker->err->status;
    if (chain->out.trail != chain->trail)
        return rd_fail(worker->err, RINGD_E_BAD_PAYLOAD,
                       "call %" PRIu64 " went through stages %" PRIx64 ", not %" PRIx64, n,
                       chain->out.trail, chain->trail);
    return bench_check(worker, n, chain->out.data, sizeof chain->out.data);
}

static int time_chain(const struct link *link)
{
    struct chain chain = {.link = link};
    struct bench_calls calls = {&chain, fill_request, call_chain, .weight = 1};

    for (unsigned stage = link->worker->job->depth; stage > 0; stage--)
        chain.trail = chain.trail << 4 | stage;
    bench_await_go(link->worker);
    return bench_time_calls(link->worker, &calls);
}

static int load_stages(unsigned stages, struct rd_error *err)
{
    char manifest[PATH_MAX], id[32], setting[32];
    int status = rd_installed_path(manifest, BENCH_KERNELS "/stage.yaml", err);

    for (unsigned stage = 2; stage <= stages && !status; stage++) {
        snprintf(id, sizeof id, "stage%u", stage);
        snprintf(setting, sizeof setting, "stage=%u", stage);
        status = bench_ringctl(
            (const char *[]){"ringctl", "load", manifest, "--id", id, "--set", setting, NULL}, NULL,
            err);
    }
    return status;
}

static int run_chain(struct bench_job job, unsigned stages, const char *address,
                     struct bench_result *result, struct rd_error *err)
{
    char first[32];

    job.depth = stages;
    snprintf(first, sizeof first, "stage%u", stages);
    return bench_group_run(&job, first, address, BENCH_RUN_MS, result, err);
}

int bench_measure_stages(const struct bench_trial *trial, const struct bench_daemon *daemon,
                         const char *address, struct bench_result *result, struct rd_error *err)
{
    struct bench_result one = {0}, all = {0};
    unsigned stages = trial->timed.depth;

    (void)daemon;
    if (load_stages(stages, err) || run_chain(trial->timed, 1, address, &one, err) ||
        run_chain(trial->timed, stages, address, &all, err))
        return err->status;
    result->samples = all.samples;
    result->figures[BENCH_P50] = (all.figures[BENCH_P50] - one.figures[BENCH_P50]) / (stages - 1);
    snprintf(result->note, sizeof result->note, "p50 is %.1f us for one stage, and %.1f for %u",
             one.figures[BENCH_P50], all.figures[BENCH_P50], stages);
    return RINGD_OK;
}

/* ---- A swarm. A round runs from the release of its tokens until the last has arrived. ---- */

enum {
    SWARM_RELEASE,
    SWARM_HOP,
    SWARM_PROGRESS,
    SWARM_CENSUS,
};

/* All that it counts runs on from round to round, and wraps. */
struct swarm {
    const struct link *link;
    uint32_t hops, tokens;
    uint32_t released, sum;
    struct {
        uint32_t arrived, sum, refused;
    } progress;
};

static int run_round(void *context, uint64_t n)
{
    struct swarm *swarm = context;
    struct rd_error *err = swarm->link->worker->err;
    const uint32_t release[] = {swarm->released, swarm->hops};
    uint64_t deadline_ns = rd_now_ns() + BENCH_REPLY_WAIT_US * RD_US;

    if (call(swarm->link, SWARM_RELEASE, release, sizeof release, &swarm->tokens,
             sizeof swarm->tokens))
        return err->status;
    swarm->released += swarm->tokens;
    while (swarm->progress.arrived != swarm->released) {
        bench_sleep(100 * RD_US);
        if (call(swarm->link, SWARM_PROGRESS, NULL, 0, &swarm->progress, sizeof swarm->progress))
            return err->status;
        if (swarm->progress.refused || rd_now_ns() > deadline_ns)
            return rd_fail(err, RINGD_E_UNDELIVERED,
                           "round %" PRIu64 ": %u tokens are missing, and %u sends were refused", n,
                           swarm->released - swarm->progress.arrived, swarm->progress.refused);
    }
    return RINGD_OK;
}

/* Every token must have the value that its hops give, and every hop must have counted once. */
static int check_round(void *context, uint64_t n)
{
    struct swarm *swarm = context;
    struct rd_error *err = swarm->link->worker->err;
    uint32_t times = 1, plus = 0, visits = 0;
    uint64_t deadline_ns = rd_now_ns() + BENCH_REPLY_WAIT_US * RD_US;

    for (uint32_t hop = 0; hop < swarm->hops; hop++) {
        times *= SWARM_TIMES;
        plus = plus * SWARM_TIMES + SWARM_PLUS;
    }
    for (uint32_t value = swarm->released - swarm->tokens; value != swarm->released; value++)
        swarm->sum += value * times + plus;
    if (swarm->progress.sum != swarm->sum)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "round %" PRIu64 " has the wrong sum", n);

    /* A token's arrival can be seen before its last visits can. */
    do {
        if (call(swarm->link, SWARM_CENSUS, NULL, 0, &visits, sizeof visits))
            return err->status;
        if (visits == swarm->released * swarm->hops)
            return RINGD_OK;
    } while (rd_now_ns() < deadline_ns);
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the actors counted %u visits, not %u", visits,
                   swarm->released * swarm->hops);
}

static int time_swarm(const struct link *link)
{
    struct swarm swarm = {.link = link, .hops = link->worker->job->depth};

    /* To learn how many tokens a round has. */
    if (run_round(&swarm, 0) || check_round(&swarm, 0))
        return link->worker->err->status;

    struct bench_calls calls = {&swarm, NULL, run_round, check_round,
                                .weight = swarm.tokens * swarm.hops};

    bench_await_go(link->worker);
    return bench_time_calls(link->worker, &calls);
}

/* ---- A kernel as the source of events ---- */

#define MAX_BURST 4096
#define SALT 0x9e3779b97f4a7c15u

struct ticker {
    struct bench_source base;
    const struct link *link;
    uint64_t next[MAX_BURST]; /* the burst that each place in one is due from */
};

static int ask_for_burst(struct bench_source *base, uint64_t first, unsigned count)
{
    const struct link *link = ((struct ticker *)base)->link;
    const uint64_t burst[] = {first, count, SALT};
    const ringd_reply *reply;
    void *room;

    while (ringd_poll(link->queue, &reply, 0) == RINGD_OK)
        if (reply->status)
            return rd_fail(link->worker->err, reply->status, "a burst failed: %s", reply->error);

    int status = ringd_reserve(link->queue, sizeof burst, &room, BENCH_REPLY_WAIT_US);

    if (!status) {
        memcpy(room, burst, sizeof burst);
        status = ringd_submit(link->queue, NULL, sizeof burst);
    }
    return status ? bench_library_failed(link->worker->err, status, "asking for a burst") : 0;
}

static bool read_field(struct rd_reader *reader, const char *name, uint64_t *number,
                       struct rd_error *err)
{
    msgpack_object key, value;

    return !rd_reader_next(reader, &key, err) && rd_value_is_word(&key, name) &&
           !rd_reader_next(reader, &value, err) && rd_value_unsigned(&value, UINT64_MAX, number);
}

/* Bursts are in order, and each has every one of its events once. */
static int check_tick(struct bench_source *base, uint64_t n, const ringd_event *event)
{
    struct ticker *ticker = (struct ticker *)base;
    struct rd_error *err = ticker->link->worker->err;
    struct rd_reader reader = rd_reader_of_payload(event->data, event->len);
    unsigned count = ticker->link->worker->job->frames;
    uint64_t tick, mark;
    msgpack_object map;

    if (rd_reader_next(&reader, &map, err) || map.type != MSGPACK_OBJECT_MAP ||
        !read_field(&reader, "n", &tick, err) || !read_field(&reader, "mark", &mark, err) ||
        mark != tick * SALT)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "event %" PRIu64 " is damaged", n);
    if (tick / count != n / count || ticker->next[tick % count]++ != n / count)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "event %" PRIu64 " is tick %" PRIu64, n, tick);
    return RINGD_OK;
}

static int time_ticker(const struct link *link)
{
    struct ticker ticker = {{"bench.tick", ask_for_burst, check_tick}, .link = link};

    if (link->worker->job->frames > MAX_BURST)
        return rd_fail(link->worker->err, RINGD_E_INVALID, "a burst has at most %d events",
                       MAX_BURST);
    return bench_time_events(link->worker, link->conn, &ticker.base);
}

int bench_messaging_client(struct bench_worker *worker)
{
    struct link link = {.worker = worker};
    ringd_connect_options options = RINGD_INIT(ringd_connect_options);

    options.flags = RINGD_REQUIRE_LANE;

    int status = ringd_connect(worker->shared->address, &options, &link.conn);

    if (!status)
        status = ringd_open(link.conn, worker->shared->kernel, NULL, &link.queue);
    if (status)
        status = bench_library_failed(worker->err, status, "opening a queue");
    else if (worker->job->work == BENCH_CHAIN)
        status = time_chain(&link);
    else
        status = worker->job->work == BENCH_SWARM ? time_swarm(&link) : time_ticker(&link);
    ringd_close(link.queue);
    ringd_disconnect(link.conn);
    return status;
}
