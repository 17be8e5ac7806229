/*
 * Plays PUB to each subscriber, on one of NNG's byte streams. NNG's own PUB socket will not do: it
 * bounds its queues in messages rather than bytes, does not count what it drops, and greets a
 * subscriber before it lists it, so that the first events can miss a subscriber whose dial has
 * returned. Here a subscriber greets first, which tells who it is, and has its place in the outbox
 * before it is greeted back.
 *
 * A write starts on the emitter's thread if the connection is idle, and else on NNG's as the last
 * one ends. Neither waits. The loop frees what has ended, which a callback cannot do for itself.
 */
#include "daemon/broker/events/subscribers.h"

#include <pthread.h>
#include <stdlib.h>

#include "daemon/broker/calls/pipes.h"
#include "daemon/broker/events/outbox.h"
#include "daemon/broker/guard/accounts.h"
#include "daemon/broker/guard/address.h"
#include "daemon/broker/loop.h"
#include "proto/clock.h"
#include "proto/sp.h"

#define GREETING_MS 10000
#define FLUSH_NS (250 * RD_MS)

/* What a subscriber sends, in order. A stock one stops after the first. */
enum part {
    GREETING,
    FILTER_HEAD,
    FILTER,
    NOTHING_MORE,
};

/* One direction of a connection, and what is left of the transfer in progress. */
struct transfer {
    nng_aio *aio;
    nng_iov iov[RD_HELD_PARCELS];
    unsigned first, count;
    bool busy;
};

struct subscriber {
    struct rd_place place;
    struct rd_account *account; /* held; NULL until it has its place */
    const struct rd_outlet *outlet;
    nng_stream *stream;
    unsigned head_skip; /* of a head's first bytes, which this transport leaves out */
    struct transfer in, out;
    enum part reading;
    bool hung_up;
    uint8_t head[RD_SP_HEAD_BYTES];
    char *filter;
    size_t filter_len;
    LIST_ENTRY(subscriber) link; /* among the connected, and then the ended */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these, and every subscriber */
static pthread_cond_t settled = PTHREAD_COND_INITIALIZER;
static struct rd_outbox outbox = {.parcels = TAILQ_HEAD_INITIALIZER(outbox.parcels)};
static LIST_HEAD(, subscriber) connected, ended;
static uint64_t refused;
static bool closing, reaper_posted;

#define SUBSCRIBER(at) RD_OWNER(at, struct subscriber, place)

/* ---- Ending ---- */

static void free_subscriber(struct subscriber *subscriber)
{
    nng_aio_free(subscriber->in.aio);
    nng_aio_free(subscriber->out.aio);
    nng_stream_free(subscriber->stream);
    free(subscriber->filter);
    free(subscriber);
}

static void reap(struct rd_task *task)
{
    struct subscriber *each, *next;

    pthread_mutex_lock(&lock);
    each = LIST_FIRST(&ended);
    LIST_INIT(&ended);
    reaper_posted &= !task;
    pthread_mutex_unlock(&lock);
    for (; each; each = next) {
        next = LIST_NEXT(each, link);
        free_subscriber(each);
    }
}

/* A read is always in progress, so a callback follows. */
static void hang_up(struct rd_place *place)
{
    struct subscriber *subscriber = SUBSCRIBER(place);

    if (subscriber->hung_up)
        return;
    subscriber->hung_up = true;
    nng_stream_close(subscriber->stream);
    nng_aio_cancel(subscriber->in.aio);
    nng_aio_cancel(subscriber->out.aio);
}

/* The last step of a callback. */
static void settle_and_unlock(struct subscriber *subscriber)
{
    static struct rd_task reaper = {.run = reap};

    if (subscriber->hung_up && !subscriber->in.busy && !subscriber->out.busy) {
        if (subscriber->account) {
            rd_outbox_leave(&outbox, &subscriber->place);
            rd_account_adjust(subscriber->account, RD_SUBSCRIBERS, -1);
            rd_account_drop(subscriber->account);
        }
        LIST_REMOVE(subscriber, link);
        LIST_INSERT_HEAD(&ended, subscriber, link);
        if (!reaper_posted)
            rd_post(&reaper);
        reaper_posted = true;
    }
    if (closing)
        pthread_cond_signal(&settled);
    pthread_mutex_unlock(&lock);
}

/* ---- Transfers, with the lock ---- */

static void proceed(struct subscriber *subscriber, struct transfer *transfer)
{
    transfer->busy = true;
    nng_aio_set_iov(transfer->aio, transfer->count, transfer->iov + transfer->first);
    if (transfer == &subscriber->in)
        nng_stream_recv(subscriber->stream, transfer->aio);
    else
        nng_stream_send(subscriber->stream, transfer->aio);
}

static void begin(struct subscriber *subscriber, struct transfer *transfer, void *data, size_t len)
{
    transfer->iov[0] = (nng_iov){data, len};
    transfer->first = 0;
    transfer->count = 1;
    proceed(subscriber, transfer);
}

/* In its callback: whether all of it has moved. If not, it goes on, or the connection has ended. */
static bool is_complete(struct subscriber *subscriber, struct transfer *transfer)
{
    nng_iov *iov = transfer->iov + transfer->first;
    size_t moved = nng_aio_count(transfer->aio);

    transfer->busy = false;
    if (nng_aio_result(transfer->aio))
        hang_up(&subscriber->place);
    if (subscriber->hung_up)
        return false;
    for (; transfer->count && moved >= iov->iov_len; iov++, transfer->first++, transfer->count--)
        moved -= iov->iov_len;
    if (!transfer->count)
        return true;
    *iov = (nng_iov){(uint8_t *)iov->iov_buf + moved, iov->iov_len - moved};
    proceed(subscriber, transfer);
    return false;
}

/* ---- Writing ---- */

static bool wants(const struct rd_place *place, const char *topic)
{
    const struct subscriber *subscriber = SUBSCRIBER(place);
    const struct rd_buffer *exported = &subscriber->outlet->topics;

    return rd_topic_matches(topic, (const char *)exported->data, exported->len) &&
           (subscriber->reading != NOTHING_MORE ||
            rd_topic_matches(topic, subscriber->filter, subscriber->filter_len));
}

static void write_more(struct subscriber *subscriber)
{
    struct rd_place *place = &subscriber->place;
    struct transfer *out = &subscriber->out;

    if (out->busy || subscriber->hung_up || !rd_outbox_take(&outbox, place))
        return;
    for (unsigned i = 0; i < place->held_count; i++)
        out->iov[i] = (nng_iov){place->held[i]->wire + subscriber->head_skip,
                                place->held[i]->size - subscriber->head_skip};
    out->first = 0;
    out->count = place->held_count;
    proceed(subscriber, out);
}

static void on_written(void *arg)
{
    struct subscriber *subscriber = arg;

    pthread_mutex_lock(&lock);
    if (is_complete(subscriber, &subscriber->out))
        write_more(subscriber);
    settle_and_unlock(subscriber);
}

/* Events that there is no memory for are a gap like any other. */
static void hear(struct rd_tap *tap, const struct rd_events *events)
{
    struct rd_parcel *parcel;
    bool wanted = false;

    (void)tap;
    pthread_mutex_lock(&lock);
    for (struct rd_place *each = LIST_FIRST(&outbox.places); each; each = LIST_NEXT(each, link))
        wanted = wanted || wants(each, events->topic);
    pthread_mutex_unlock(&lock);

    for (size_t at = 0; wanted && at < events->count && (parcel = rd_parcel_pack(events, at));) {
        at += parcel->events;
        pthread_mutex_lock(&lock);
        rd_outbox_add(&outbox, parcel);
        for (struct rd_place *each = LIST_FIRST(&outbox.places); each; each = LIST_NEXT(each, link))
            write_more(SUBSCRIBER(each));
        pthread_mutex_unlock(&lock);
    }
}

/* ---- Reading ---- */

static bool admit(struct subscriber *subscriber)
{
    static uint8_t greeting[] = RD_SP_GREETING(RD_SP_PUB);
    struct rd_account *account;
    struct rd_identity who;
    struct rd_error ignored;

    if (!rd_stream_identify(subscriber->stream, &who) ||
        !rd_sp_is_greeting(subscriber->head, RD_SP_SUB) || !(account = rd_account_of(&who)))
        return false;
    if (rd_account_take(account, RD_SUBSCRIBERS, 1, &ignored)) {
        rd_account_drop(account);
        refused++;
        return false;
    }
    subscriber->account = account;
    rd_outbox_join(&outbox, &subscriber->place);
    begin(subscriber, &subscriber->out, greeting, sizeof greeting);
    return true;
}

static bool make_room_for_filter(struct subscriber *subscriber)
{
    uint64_t len = rd_sp_read_head(subscriber->head);

    if (!len || len > RD_SP_FILTER_BYTES)
        return false;
    subscriber->filter_len = len;
    subscriber->filter = calloc(1, len + 1);
    return subscriber->filter != NULL;
}

/* Judges the part that has come, and reads on, if only to notice the connection's end. */
static void read_on(struct subscriber *subscriber)
{
    struct transfer *in = &subscriber->in;

    if (subscriber->reading == GREETING && admit(subscriber)) {
        nng_aio_set_timeout(in->aio, NNG_DURATION_INFINITE);
        begin(subscriber, in, subscriber->head + subscriber->head_skip,
              RD_SP_HEAD_BYTES - subscriber->head_skip);
    } else if (subscriber->reading == FILTER_HEAD && make_room_for_filter(subscriber)) {
        begin(subscriber, in, subscriber->filter, subscriber->filter_len);
    } else if (subscriber->reading == FILTER) {
        begin(subscriber, in, subscriber->head, 1);
    } else {
        hang_up(&subscriber->place);
        return;
    }
    subscriber->reading++;
    write_more(subscriber);
}

static void on_read(void *arg)
{
    struct subscriber *subscriber = arg;

    pthread_mutex_lock(&lock);
    if (is_complete(subscriber, &subscriber->in))
        read_on(subscriber);
    settle_and_unlock(subscriber);
}

/* ---- All of them ---- */

static struct rd_tap tap = {.hear = hear};

void rd_subscribers_add(nng_stream *stream, const struct rd_outlet *outlet)
{
    struct subscriber *subscriber = malloc(sizeof *subscriber);

    if (!subscriber) {
        nng_stream_free(stream);
        return;
    }
    *subscriber = (struct subscriber){
        .place = {.wants = wants, .expel = hang_up},
        .outlet = outlet,
        .stream = stream,
        .head_skip = !rd_address_path(outlet->url),
    };
    if (nng_aio_alloc(&subscriber->in.aio, on_read, subscriber) ||
        nng_aio_alloc(&subscriber->out.aio, on_written, subscriber)) {
        free_subscriber(subscriber);
        return;
    }
    nng_aio_set_timeout(subscriber->in.aio, GREETING_MS);
    nng_aio_set_timeout(subscriber->out.aio, NNG_DURATION_INFINITE);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&connected, subscriber, link);
    begin(subscriber, &subscriber->in, subscriber->head, RD_SP_GREETING_BYTES);
    pthread_mutex_unlock(&lock);
}

void rd_subscribers_open(void)
{
    rd_topics_tap(&tap);
}

void rd_subscribers_close(void)
{
    struct timespec limit = rd_timespec(rd_now_ns() + FLUSH_NS);

    rd_topics_untap(&tap);
    pthread_mutex_lock(&lock);
    closing = true;
    while (outbox.bytes + outbox.evicted_bytes > 0)
        if (pthread_cond_clockwait(&settled, &lock, CLOCK_MONOTONIC, &limit))
            break;
    for (struct subscriber *each = LIST_FIRST(&connected); each; each = LIST_NEXT(each, link))
        hang_up(&each->place);
    while (!LIST_EMPTY(&connected))
        pthread_cond_wait(&settled, &lock);
    pthread_mutex_unlock(&lock);
    reap(NULL);
}

void rd_subscribers_set_room(size_t bytes)
{
    pthread_mutex_lock(&lock);
    outbox.most_bytes = bytes;
    pthread_mutex_unlock(&lock);
}

struct rd_subscribers_counters rd_subscribers_counters(void)
{
    struct rd_subscribers_counters now;

    pthread_mutex_lock(&lock);
    now = (struct rd_subscribers_counters){
        .subscribers = outbox.place_count,
        .buffered_bytes = outbox.bytes + outbox.evicted_bytes,
        .sent = outbox.taken,
        .dropped = outbox.dropped,
        .refused = refused,
    };
    pthread_mutex_unlock(&lock);
    return now;
}
