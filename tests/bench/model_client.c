/*
 * The workers that call models, one or a thousand, from the caller's array to the caller's array.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <ringd/ringd.h>

#include "proto/base/clock.h"
#include "tests/bench/cases.h"
#include "tests/bench/models.h"
#include "tests/bench/worker.h"

#define SESSION 1

/* A kernel that is kept busy gets so many calls to warm it up, and then so many that are timed. */
#define WARM_CALLS 16
#define BUSY_CALLS 16

/* What follows the vector in a query, whose dimension is even. */
struct query_options {
    uint32_t k;
    uint64_t tag;
};

struct query_reply {
    ringd_span ids;
    ringd_span scores;
};

struct caller {
    struct rd_error *err;
    enum bench_kind kind;
    struct bench_cases *cases;
    ringd_queue *queue;
    ringd_request request;

    /* Where a reply ends up. */
    uint64_t ids[BENCH_TOP_K];
    float *values;
};

static int submit(void *context, uint64_t n)
{
    static const struct query_options options = {.k = BENCH_TOP_K, .tag = UINT64_MAX};
    struct caller *caller = context;
    size_t input_len = caller->cases->inputs * sizeof(float);
    size_t len = input_len + (caller->kind == BENCH_SEARCH ? sizeof options : 0);
    void *room;
    int status = ringd_reserve(caller->queue, len, &room, 0);

    if (status)
        return bench_library_failed(caller->err, status, "ringd_reserve");
    memcpy(room, bench_case_input(caller->cases, n), input_len);
    memcpy((char *)room + input_len, &options, len - input_len);
    caller->request.id = n;
    status = ringd_submit(caller->queue, &caller->request, len);
    return status ? bench_library_failed(caller->err, status, "ringd_submit") : RINGD_OK;
}

static bool copy_span(void *to, size_t count, size_t element, const ringd_reply *reply,
                      ringd_span span)
{
    if (span.len != count || span.offset + span.len * element > reply->len)
        return false;
    memcpy(to, (const char *)reply->data + span.offset, span.len * element);
    return true;
}

static bool unpack(struct caller *caller, const ringd_reply *reply)
{
    const struct query_reply *found = reply->data;

    if (caller->kind == BENCH_SEARCH)
        return reply->len >= sizeof *found &&
               copy_span(caller->ids, BENCH_TOP_K, sizeof *caller->ids, reply, found->ids) &&
               copy_span(caller->values, BENCH_TOP_K, sizeof *caller->values, reply, found->scores);
    if (caller->kind == BENCH_ONNX) /* whose one tensor starts with a span */
        return reply->len >= sizeof(ringd_span) &&
               copy_span(caller->values, caller->cases->outputs, caller->cases->element_bytes,
                         reply, *(const ringd_span *)reply->data);
    if (reply->len != caller->cases->outputs * sizeof *caller->values)
        return false;
    memcpy(caller->values, reply->data, reply->len);
    return true;
}

static int await_reply(struct caller *caller, uint64_t n, const ringd_reply **reply)
{
    int status = ringd_poll(caller->queue, reply, BENCH_REPLY_WAIT_US);

    if (status)
        return bench_library_failed(caller->err, status, "ringd_poll");
    if ((*reply)->status)
        return rd_fail(caller->err, (*reply)->status, "reply %" PRIu64 ": %s: %s", n,
                       ringd_status_name((*reply)->status), (*reply)->error);
    return RINGD_OK;
}

static int take_reply(struct caller *caller, uint64_t n)
{
    const ringd_reply *reply;
    int status = await_reply(caller, n, &reply);

    if (status)
        return status;
    if (reply->id != n || !unpack(caller, reply))
        return rd_fail(caller->err, RINGD_E_BAD_PAYLOAD,
                       "reply %" PRIu64 " is malformed: it has id %" PRIu64 ", and %zu bytes", n,
                       reply->id, reply->len);
    return RINGD_OK;
}

static int call(void *context, uint64_t n)
{
    int status = submit(context, n);

    return status ? status : take_reply(context, n);
}

static int find_type(struct caller *caller, const char *name, ringd_request *request)
{
    int type = ringd_type(caller->queue, name);

    *request = (ringd_request){.size = sizeof *request, .type = type, .key = SESSION};
    return type < 0 ? bench_library_failed(caller->err, type, "ringd_type") : RINGD_OK;
}

static int reset_session(struct caller *caller)
{
    ringd_request reset;
    const ringd_reply *reply;

    if (find_type(caller, "reset", &reset))
        return caller->err->status;

    int status = ringd_call(caller->queue, &reset, "", 0, &reply, BENCH_REPLY_WAIT_US);

    return status ? bench_library_failed(caller->err, status, "reset") : RINGD_OK;
}

/* An LSTM's cases are one sequence, so its session starts again with them. */
static int check(void *context, uint64_t n)
{
    struct caller *caller = context;
    const struct bench_cases *cases = caller->cases;

    if (caller->kind == BENCH_SEARCH)
        return bench_check_neighbours(cases, n, caller->ids, caller->values, caller->err);
    if (bench_check_values(cases, n, caller->values, caller->err))
        return caller->err->status;
    return caller->kind == BENCH_LSTM && (n + 1) % cases->count == 0 ? reset_session(caller)
                                                                     : RINGD_OK;
}

static int receive(void *context, uint64_t n)
{
    int status = take_reply(context, n);

    return status ? status : check(context, n);
}

/* ---- Many sessions of an LSTM at once, each of which goes through the cases and is then reset
 * ---- */

struct sessions {
    struct caller *caller;
    ringd_request reset;
    uint64_t first_key;
    unsigned count;
};

static uint64_t step_of(const struct sessions *all, uint64_t n)
{
    return n / all->count % (all->caller->cases->count + 1);
}

static int submit_step(void *context, uint64_t n)
{
    struct sessions *all = context;
    struct caller *caller = all->caller;
    bool steps = step_of(all, n) < caller->cases->count;
    ringd_request *request = steps ? &caller->request : &all->reset;
    size_t len = steps ? caller->cases->inputs * sizeof(float) : 0;
    void *room;
    int status = ringd_reserve(caller->queue, len, &room, 0);

    if (status)
        return bench_library_failed(caller->err, status, "ringd_reserve");
    memcpy(room, bench_case_input(caller->cases, step_of(all, n)), len);
    request->id = n;
    request->key = all->first_key + n % all->count;
    status = ringd_submit(caller->queue, request, len);
    return status ? bench_library_failed(caller->err, status, "ringd_submit") : RINGD_OK;
}

static int receive_step(void *context, uint64_t n)
{
    struct sessions *all = context;
    struct caller *caller = all->caller;
    const ringd_reply *reply;

    if (step_of(all, n) == caller->cases->count)
        return await_reply(caller, n, &reply);
    return take_reply(caller, n)
               ? caller->err->status
               : bench_check_values(caller->cases, step_of(all, n), caller->values, caller->err);
}

static int time_sessions(struct bench_worker *worker, struct caller *caller)
{
    struct sessions all = {caller, .first_key = (uint64_t)getpid() << 32, worker->job->depth};
    struct bench_stream stream = {&all, submit_step, receive_step, all.count, .weight = 1};

    return find_type(caller, "reset", &all.reset) ? caller->err->status
                                                  : bench_time_stream(worker, &stream);
}

/* ---- One model ---- */

/* Call close_caller() whatever this returns. */
static int open_caller(struct caller *caller, struct bench_worker *worker, ringd_conn *conn,
                       const char *kernel, enum bench_kind kind)
{
    ringd_queue_options options = {.size = sizeof options, .spin_us = worker->job->spin_us};

    *caller = (struct caller){
        worker->err, kind, .cases = bench_read_cases(worker->shared->address, kernel, worker->err)};
    if (!caller->cases)
        return caller->err->status;
    caller->values = calloc(caller->cases->outputs, sizeof *caller->values);
    if (!caller->values)
        return rd_fail_errno(caller->err, "allocating a reply");

    uint64_t began_ns = rd_now_ns();
    int status = ringd_open(conn, kernel, &options, &caller->queue);

    worker->stats->opening_ns += rd_now_ns() - began_ns;
    if (status)
        return bench_library_failed(caller->err, status, "ringd_open");
    return find_type(caller, bench_kernels[kind].message, &caller->request);
}

static void close_caller(struct caller *caller)
{
    ringd_close(caller->queue);
    free(caller->values);
    free(caller->cases);
}

static int call_one_model(struct bench_worker *worker, ringd_conn *conn)
{
    const char *kernel = worker->shared->kernel;
    struct caller caller;
    struct bench_calls calls = {&caller, NULL, call, .check = check, .weight = 1};
    struct bench_stream stream = {&caller, submit, receive, worker->job->depth, .weight = 1};
    int status = open_caller(&caller, worker, conn, kernel, bench_model_named(kernel)->kind);

    if (!status) {
        bench_await_go(worker);
        status = !stream.depth               ? bench_time_calls(worker, &calls)
                 : caller.kind == BENCH_LSTM ? time_sessions(worker, &caller)
                                             : bench_time_stream(worker, &stream);
    }
    close_caller(&caller);
    return status;
}

/* ---- The thousand kernels ---- */

struct mix {
    struct caller *callers;
    unsigned count;
    unsigned at; /* the one in use */
    unsigned short random[3];
    int warming_status;
};

static int call_and_check(struct caller *caller, uint64_t n)
{
    int status = call(caller, n);

    return status ? status : check(caller, n);
}

static void choose_at_random(void *context, uint64_t n)
{
    struct mix *mix = context;

    (void)n;
    mix->at = nrand48(mix->random) % mix->count;
}

static void keep_one_busy(void *context, uint64_t n)
{
    struct mix *mix = context;

    mix->at = n / BUSY_CALLS % mix->count;
    for (unsigned i = 0; n % BUSY_CALLS == 0 && i < WARM_CALLS && !mix->warming_status; i++)
        mix->warming_status = call_and_check(&mix->callers[mix->at], n + BUSY_CALLS + i);
}

static int call_chosen(void *context, uint64_t n)
{
    struct mix *mix = context;

    return mix->warming_status ? mix->warming_status : call(&mix->callers[mix->at], n);
}

static int check_chosen(void *context, uint64_t n)
{
    struct mix *mix = context;

    return check(&mix->callers[mix->at], n);
}

/* Sees each kernel answer. */
static int open_mix(struct mix *mix, struct bench_worker *worker, ringd_conn *conn)
{
    for (mix->at = 0; mix->at < mix->count; mix->at++) {
        struct caller *caller = &mix->callers[mix->at];
        char id[16];

        snprintf(id, sizeof id, BENCH_MANY_ID, mix->at);
        if (open_caller(caller, worker, conn, id, bench_many_kind(mix->at)) ||
            call_and_check(caller, mix->at))
            return rd_error_prefix(worker->err, "before the timing: ");
        worker->stats->answered++;
    }
    return RINGD_OK;
}

static int call_many_models(struct bench_worker *worker, ringd_conn *conn)
{
    const struct bench_job *job = worker->job;
    struct mix mix = {calloc(job->queues, sizeof *mix.callers), job->queues,
                      .random = {0, (unsigned short)getpid()}};
    struct bench_calls calls = {&mix,
                                job->work == BENCH_MANY_ALONE ? keep_one_busy : choose_at_random,
                                call_chosen, .check = check_chosen, .weight = 1};

    if (!mix.callers)
        return rd_fail_errno(worker->err, "allocating %u queues", mix.count);

    int status = open_mix(&mix, worker, conn);

    if (!status) {
        bench_await_go(worker);
        status = bench_time_calls(worker, &calls);
    }
    if (status)
        rd_error_prefix(worker->err, BENCH_MANY_ID " (%s): ", mix.at,
                        bench_kernels[bench_many_kind(mix.at)].name);
    for (unsigned i = 0; i < mix.count; i++)
        close_caller(&mix.callers[i]);
    free(mix.callers);
    return status;
}

int bench_model_client(struct bench_worker *worker)
{
    ringd_connect_options options = {.size = sizeof options, .flags = RINGD_REQUIRE_LANE};
    ringd_conn *conn;
    int status = ringd_connect(worker->shared->address, &options, &conn);

    if (status)
        return bench_library_failed(worker->err, status, "ringd_connect");
    status = worker->job->work == BENCH_MODEL ? call_one_model(worker, conn)
                                              : call_many_models(worker, conn);
    ringd_disconnect(conn);
    return status;
}
