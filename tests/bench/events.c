/* The worker that subscribes: events each second, from some source, checked and with no gap. */
#include "tests/bench/events.h"

#include <inttypes.h>

struct subscriber {
    struct bench_worker *worker;
    struct bench_source *source;
    ringd_subscription *subscription;
};

static int ask(void *context, uint64_t burst)
{
    struct subscriber *subscriber = context;
    unsigned count = subscriber->worker->job->frames;

    return subscriber->source->emit(subscriber->source, burst * count, count);
}

static int receive(void *context, uint64_t burst)
{
    struct subscriber *subscriber = context;
    struct bench_worker *worker = subscriber->worker;
    unsigned count = worker->job->frames;

    for (uint64_t n = burst * count; n < (burst + 1) * count; n++) {
        const ringd_event *event;
        int status = ringd_next_event(subscriber->subscription, &event, BENCH_REPLY_WAIT_US);

        if (status)
            return bench_library_failed(worker->err, status, "ringd_next_event");
        if (event->lost || event->flags & RINGD_EVENT_RESTARTED)
            return rd_fail(worker->err, RINGD_E_FULL,
                           "there is a gap of %" PRIu64 " before event %" PRIu64, event->lost, n);
        if ((status = subscriber->source->check(subscriber->source, n, event)))
            return status;
    }
    return RINGD_OK;
}

int bench_time_events(struct bench_worker *worker, ringd_conn *conn, struct bench_source *source)
{
    struct subscriber subscriber = {.worker = worker, .source = source};
    struct bench_stream stream = {&subscriber, ask, receive, worker->job->depth,
                                  .weight = worker->job->frames};
    int status = ringd_subscribe(conn, &source->topic, 1, NULL, &subscriber.subscription);

    if (status)
        return bench_library_failed(worker->err, status, "ringd_subscribe");
    bench_await_go(worker);
    status = bench_time_stream(worker, &stream);
    ringd_unsubscribe(subscriber.subscription);
    return status;
}

/* ---- A client as the source. It shares the subscriber's thread, so both are timed. ---- */

struct client_source {
    struct bench_source base;
    struct bench_worker *worker;
    ringd_publisher *publisher;
};

static int publish(struct bench_source *base, uint64_t first, unsigned count)
{
    struct client_source *source = (struct client_source *)base;
    int status = RINGD_OK;

    for (unsigned i = 0; i < count && !status; i++)
        status = ringd_publish(source->publisher, base->topic, bench_payload(first + i),
                               source->worker->job->bytes, i + 1 < count ? RINGD_PUBLISH_MORE : 0);
    return status ? bench_library_failed(source->worker->err, status, "ringd_publish") : RINGD_OK;
}

static int check_published(struct bench_source *base, uint64_t n, const ringd_event *event)
{
    struct bench_worker *worker = ((struct client_source *)base)->worker;

    if (event->len != worker->job->bytes)
        return rd_fail(worker->err, RINGD_E_BAD_PAYLOAD, "event %" PRIu64 " has %zu bytes", n,
                       event->len);
    return bench_check(worker, n, event->data, event->len);
}

int bench_client_events(struct bench_worker *worker)
{
    struct client_source source = {{"bench", publish, check_published}, .worker = worker};
    ringd_conn *conn;
    int status = ringd_connect(worker->shared->address, NULL, &conn);

    if (!status)
        status = ringd_publisher_open(conn, &source.publisher);
    status = status ? bench_library_failed(worker->err, status, "opening a publisher")
                    : bench_time_events(worker, conn, &source.base);
    ringd_publisher_close(source.publisher);
    ringd_disconnect(conn);
    return status;
}
