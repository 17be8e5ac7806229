/* The workers that call ringd, using nothing but the public library. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <ringd/ringd.h>

#include "proto/base/clock.h"
#include "tests/bench/process.h"
#include "tests/bench/worker.h"

struct client {
    struct bench_worker *worker;
    const struct bench_job *job;
    ringd_conn *conn;
    ringd_queue **queues;
    ringd_queue *queue; /* the one in use */
    ringd_request request;
    size_t len; /* of a packed request */
    uint8_t packed[sizeof(ringd_span) + BENCH_MAX_BYTES];
};

int bench_library_failed(struct rd_error *err, int status, const char *call)
{
    return rd_fail(err, status, "%s: %s: %s", call, ringd_status_name(status), ringd_last_error());
}

#define COUNTERS 1024 /* of each worker */

static void pack(struct client *client, uint64_t n, uint8_t *to)
{
    if (client->job->counting) {
        uint64_t worker = (uint64_t)(client->worker->stats - client->worker->shared->stats);

        client->request.key = worker * COUNTERS + n % COUNTERS;
        client->request.type = client->job->counting == BENCH_GETS;
        memcpy(to, &(int64_t){1}, client->len);
        return;
    }
    if (!client->job->fixed) {
        ringd_span data = {.offset = sizeof data, .len = client->job->bytes};

        memcpy(to, &data, sizeof data);
        to += sizeof data;
    }
    memcpy(to, bench_payload(n), client->job->bytes);
}

static int check(struct client *client, uint64_t n, const ringd_reply *reply)
{
    struct rd_error *err = client->worker->err;
    ringd_span data = {.offset = 0, .len = reply->len};

    if (reply->status)
        return rd_fail(err, reply->status, "reply %" PRIu64 ": %s: %s", n,
                       ringd_status_name(reply->status), reply->error);
    if (client->job->counting)
        return RINGD_OK;
    if (!client->job->fixed && reply->len >= sizeof data)
        memcpy(&data, reply->data, sizeof data);
    if (reply->id != n || data.len != client->job->bytes ||
        (size_t)data.offset + data.len > reply->len)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                       "reply %" PRIu64 " has id %" PRIu64 ", and %u bytes at %u of %zu", n,
                       reply->id, data.len, data.offset, reply->len);
    return bench_check(client->worker, n, (const uint8_t *)reply->data + data.offset, data.len);
}

static void prepare(void *context, uint64_t n)
{
    struct client *client = context;

    client->queue = client->queues[n % client->job->queues];
    client->request.id = n;
    pack(client, n, client->packed);
}

static int call(void *context, uint64_t n)
{
    struct client *client = context;
    const ringd_reply *reply;
    int status = ringd_call(client->queue, &client->request, client->packed, client->len, &reply,
                            BENCH_REPLY_WAIT_US);

    return reply ? check(client, n, reply)
                 : bench_library_failed(client->worker->err, status, "ringd_call");
}

static int submit(void *context, uint64_t n)
{
    struct client *client = context;
    void *room;
    int status = ringd_reserve(client->queue, client->len, &room, 0);

    if (status == RINGD_E_FULL && ringd_outstanding(client->queue))
        return status;
    if (status)
        return bench_library_failed(client->worker->err, status, "ringd_reserve");
    pack(client, n, room);
    client->request.id = n;
    status = ringd_submit(client->queue, &client->request, client->len);
    return status ? bench_library_failed(client->worker->err, status, "ringd_submit") : RINGD_OK;
}

static int take(struct client *client, uint64_t n, int64_t wait_us)
{
    const ringd_reply *reply;
    int status = ringd_poll(client->queue, &reply, wait_us);

    if (status == RINGD_E_AGAIN && !wait_us)
        return status;
    return status ? bench_library_failed(client->worker->err, status, "ringd_poll")
                  : check(client, n, reply);
}

static int receive(void *context, uint64_t n)
{
    return take(context, n, BENCH_REPLY_WAIT_US);
}

static int try_receive(void *context, uint64_t n)
{
    return take(context, n, 0);
}

/* Opens the queues, and sees each one answer. */
static int open_queues(struct client *client)
{
    const struct bench_job *job = client->job;
    const struct bench_shared *shared = client->worker->shared;
    ringd_connect_options connect = RINGD_INIT(ringd_connect_options);
    ringd_queue_options options = RINGD_INIT(ringd_queue_options);

    connect.flags = job->transport == BENCH_LANE ? RINGD_REQUIRE_LANE : 0;
    options.flags = job->priority ? RINGD_QUEUE_PRIORITY : 0;
    options.flags |= job->out_of_order ? RINGD_QUEUE_OUT_OF_ORDER : 0;
    options.priority = job->priority;
    options.spin_us = job->spin_us;

    int status = ringd_connect(shared->address, &connect, &client->conn);

    if (status)
        return bench_library_failed(client->worker->err, status, "ringd_connect");
    for (unsigned i = 0; i < job->queues && !status; i++) {
        uint64_t began_ns = rd_now_ns();

        status = ringd_open(client->conn, shared->kernel, &options, &client->queues[i]);
        client->worker->stats->opening_ns += rd_now_ns() - began_ns;
        if (status)
            return bench_library_failed(client->worker->err, status, "ringd_open");
        prepare(client, i);
        status = call(client, i);
    }
    return status;
}

static int work(struct client *client)
{
    struct bench_worker *worker = client->worker;
    struct bench_calls calls = {client, prepare, call, .weight = 1};
    struct bench_stream stream = {
        client, submit, receive, client->job->depth, .weight = 1, .try_receive = try_receive};

    bench_await_go(worker);
    if (client->job->work == BENCH_CALL)
        return bench_time_calls(worker, &calls);
    if (client->job->per_second > 0)
        return bench_time_schedule(worker, &stream);
    if (client->job->work == BENCH_STREAM)
        return bench_time_stream(worker, &stream);
    bench_await_stop(worker);
    return RINGD_OK;
}

int bench_client(struct bench_worker *worker)
{
    const struct bench_job *job = worker->job;
    struct client client = {
        .worker = worker,
        .job = job,
        .queues = calloc(job->queues, sizeof(ringd_queue *)),
        .request = RINGD_INIT(ringd_request),
        .len = job->bytes + (job->fixed ? 0 : sizeof(ringd_span)),
    };

    if (!client.queues)
        return rd_fail_errno(worker->err, "allocating %u queues", job->queues);

    uint64_t resident = bench_memory(getpid(), "VmRSS");
    int status = open_queues(&client);

    if (!status)
        status = work(&client);
    worker->stats->resident_bytes = bench_memory(getpid(), "VmRSS") - resident;

    for (unsigned i = 0; i < job->queues; i++)
        ringd_close(client.queues[i]);
    ringd_disconnect(client.conn);
    free(client.queues);
    return status;
}
