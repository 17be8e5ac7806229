/* The workers that call search, mlp and lstm, from the caller's array to the caller's array. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <ringd/ringd.h>

#include "tests/bench/cases.h"
#include "tests/bench/models.h"
#include "tests/bench/worker.h"

#define SESSION 1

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
    ringd_conn *conn;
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

static bool copy_top(void *to, size_t element, const ringd_reply *reply, ringd_span span)
{
    if (span.len != BENCH_TOP_K || span.offset + span.len * element > reply->len)
        return false;
    memcpy(to, (const char *)reply->data + span.offset, span.len * element);
    return true;
}

static bool unpack(struct caller *caller, const ringd_reply *reply)
{
    const struct query_reply *found = reply->data;

    if (caller->kind == BENCH_SEARCH)
        return reply->len >= sizeof *found &&
               copy_top(caller->ids, sizeof *caller->ids, reply, found->ids) &&
               copy_top(caller->values, sizeof *caller->values, reply, found->scores);
    if (reply->len != caller->cases->outputs * sizeof *caller->values)
        return false;
    memcpy(caller->values, reply->data, reply->len);
    return true;
}

static int take_reply(struct caller *caller, uint64_t n)
{
    const ringd_reply *reply;
    int status = ringd_poll(caller->queue, &reply, BENCH_REPLY_WAIT_US);

    if (status)
        return bench_library_failed(caller->err, status, "ringd_poll");
    if (reply->status)
        return rd_fail(caller->err, reply->status, "reply %" PRIu64 ": %s: %s", n,
                       ringd_status_name(reply->status), reply->error);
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

static int open_queue(struct caller *caller, const struct bench_shared *shared)
{
    ringd_connect_options connect = {.size = sizeof connect, .flags = RINGD_REQUIRE_LANE};
    ringd_queue_options options = {.size = sizeof options, .spin_us = shared->job.spin_us};
    int status = ringd_connect(shared->address, &connect, &caller->conn);

    if (status)
        return bench_library_failed(caller->err, status, "ringd_connect");
    status = ringd_open(caller->conn, shared->kernel, &options, &caller->queue);
    if (status)
        return bench_library_failed(caller->err, status, "ringd_open");
    return find_type(caller, bench_kernels[caller->kind].message, &caller->request);
}

static int work(struct caller *caller, struct bench_worker *worker)
{
    struct bench_calls calls = {caller, NULL, call, .check = check, .weight = 1};
    struct bench_stream stream = {caller, submit, receive, worker->job->depth, .weight = 1};

    if (open_queue(caller, worker->shared))
        return caller->err->status;
    bench_await_go(worker);
    return stream.depth ? bench_time_stream(worker, &stream) : bench_time_calls(worker, &calls);
}

int bench_model_client(struct bench_worker *worker)
{
    const struct bench_shared *shared = worker->shared;
    struct caller caller = {
        .err = worker->err,
        .kind = bench_model_named(shared->kernel)->kind,
        .cases = bench_read_cases(shared->address, shared->kernel, worker->err),
    };

    if (!caller.cases)
        return worker->err->status;
    caller.values = calloc(caller.cases->outputs, sizeof *caller.values);

    int status =
        caller.values ? work(&caller, worker) : rd_fail_errno(worker->err, "allocating a reply");

    ringd_close(caller.queue);
    ringd_disconnect(caller.conn);
    free(caller.values);
    free(caller.cases);
    return status;
}
