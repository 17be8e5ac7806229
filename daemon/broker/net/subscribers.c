/*
 * Plays PUB to each subscriber. NNG's own PUB socket will not do: it bounds its queues in messages
 * rather than bytes, does not count what it drops, and greets a subscriber before it lists it, so
 * that the first events can miss a subscriber whose dial has returned. Here a subscriber greets
 * first, which tells who it is. It is greeted back once it has its cursor in the outbox, and any
 * filter that came with its greeting has been read. Any thread, but opening and closing are the
 * loop's.
 */
#include "daemon/broker/net/subscribers.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/broker/base/lock.h"
#include "proto/base/clock.h"

#define FLUSH_NS (250 * RD_MS)

static_assert(RD_HELD_MESSAGES <= RD_OUTGOING_PARTS, "what a place holds goes in one write");

struct subscriber {
    struct rd_connection connection;
    struct rd_subscribers *all;
    const struct rd_buffer *exported;
    struct rd_outbox_cursor cursor;
    struct rd_account *account; /* a reference; NULL until it has its place */
    bool joined;                /* it has its cursor */
    struct rd_outgoing outgoing;
    bool writing;
    struct rd_incoming filter; /* the one message that it may send; a stock one sends none */
    bool has_filter;
};

#define SUBSCRIBER(at, member) RD_OWNER(at, struct subscriber, member)

/* ---- Writing ---- */

static bool wants(const struct rd_outbox_cursor *cursor, const char *topic)
{
    const struct subscriber *subscriber = SUBSCRIBER(cursor, cursor);
    const struct rd_buffer *exported = subscriber->exported;
    const struct rd_incoming *filter = &subscriber->filter;

    return rd_topic_matches(topic, (const char *)exported->data, exported->len) &&
           (!subscriber->has_filter ||
            rd_topic_matches(topic, (const char *)filter->data, filter->len));
}

static void disconnect(struct rd_outbox_cursor *cursor)
{
    rd_connection_close(&SUBSCRIBER(cursor, cursor)->connection);
}

/* With the lock. */
static void write_more(struct subscriber *subscriber)
{
    struct rd_outbox_cursor *cursor = &subscriber->cursor;
    unsigned skip = subscriber->connection.head_skip;

    if (subscriber->writing || !rd_outbox_take(&subscriber->all->outbox, cursor))
        return;
    for (unsigned i = 0; i < cursor->held_count; i++)
        subscriber->outgoing.parts[i] =
            (nng_iov){cursor->held[i]->wire + skip, cursor->held[i]->size - skip};
    subscriber->outgoing.count = cursor->held_count;
    subscriber->writing = true; /* for good, if the connection has closed */
    rd_connection_send(&subscriber->connection, &subscriber->outgoing);
}

static void on_sent(struct rd_connection *connection, struct rd_outgoing *outgoing)
{
    struct subscriber *subscriber = SUBSCRIBER(connection, connection);
    struct rd_subscribers *all = subscriber->all;

    RD_LOCK_SCOPE(&all->lock);
    subscriber->writing = outgoing->count > 0;
    write_more(subscriber);
    pthread_cond_signal(&all->wrote);
}

/* Events that there is no memory for are a gap like any other. */
static void deliver(struct rd_event_sink *sink, const struct rd_events *events)
{
    struct rd_subscribers *all = RD_OWNER(sink, struct rd_subscribers, sink);
    struct rd_pub_message *message;
    struct rd_outbox_cursor *each;
    bool wanted = false;

    pthread_mutex_lock(&all->lock);
    LIST_FOREACH (each, &all->outbox.cursors, link)
        wanted = wanted || wants(each, events->topic);
    pthread_mutex_unlock(&all->lock);

    for (size_t at = 0;
         wanted && at < events->count && (message = rd_pub_message_pack(events, at));) {
        at += message->events;
        pthread_mutex_lock(&all->lock);
        rd_outbox_add(&all->outbox, message);
        LIST_FOREACH (each, &all->outbox.cursors, link)
            write_more(SUBSCRIBER(each, cursor));
        pthread_mutex_unlock(&all->lock);
    }
}

/* ---- Reading ---- */

/* With the lock. */
static void join(struct subscriber *subscriber)
{
    subscriber->joined = true;
    rd_outbox_join(&subscriber->all->outbox, &subscriber->cursor);
    rd_connection_greet(&subscriber->connection);
}

static enum rd_reservation reserve_filter(struct rd_connection *connection, uint64_t len,
                                          struct rd_incoming **room)
{
    struct rd_incoming *filter = &SUBSCRIBER(connection, connection)->filter;

    if (filter->data || !len || len > RD_SP_FILTER_BYTES || !(filter->data = calloc(1, len + 1)))
        return RD_DENIED;
    filter->len = len;
    *room = filter;
    return RD_RESERVED;
}

static void on_filter(struct rd_connection *connection, struct rd_incoming *filter)
{
    struct subscriber *subscriber = SUBSCRIBER(connection, connection);

    (void)filter;
    RD_LOCK_SCOPE(&subscriber->all->lock);
    subscriber->has_filter = true;
    if (!subscriber->joined)
        join(subscriber);
}

/* ---- Connections ---- */

static bool on_greeted(struct rd_connection *connection)
{
    struct subscriber *subscriber = SUBSCRIBER(connection, connection);
    struct rd_subscribers *all = subscriber->all;
    struct rd_account *account =
        rd_account_of(all->connections->handshakes.quotas, &connection->who);
    struct rd_error ignored;

    if (!account)
        return false;
    RD_LOCK_SCOPE(&all->lock);
    if (rd_account_take(account, RD_SUBSCRIBERS, 1, &ignored)) {
        rd_account_unref(account);
        all->refused++;
        return false;
    }
    subscriber->account = account;
    if (!connection->sent_more_than_greeting)
        join(subscriber);
    return true;
}

static void on_closed(struct rd_connection *connection, struct rd_incoming *partial)
{
    struct subscriber *subscriber = SUBSCRIBER(connection, connection);
    struct rd_subscribers *all = subscriber->all;

    (void)partial;
    if (subscriber->joined) {
        RD_LOCK_SCOPE(&all->lock);
        rd_outbox_leave(&all->outbox, &subscriber->cursor);
    }
    if (subscriber->account) {
        rd_account_adjust(subscriber->account, RD_SUBSCRIBERS, -1);
        rd_account_unref(subscriber->account);
    }
    free(subscriber->filter.data);
    free(subscriber);
}

void rd_subscribers_accept(const struct rd_listener *listener, int socket)
{
    static const struct rd_protocol pub = {
        .own_role = RD_SP_PUB,
        .peer_role = RD_SP_SUB,
        .greeted = on_greeted,
        .reserve = reserve_filter,
        .received = on_filter,
        .sent = on_sent,
        .closed = on_closed,
    };
    struct subscriber *subscriber = malloc(sizeof *subscriber);

    if (!subscriber) {
        close(socket);
        return;
    }
    *subscriber = (struct subscriber){.all = listener->context,
                                      .exported = listener->topics,
                                      .cursor = {.wants = wants, .disconnect = disconnect}};
    rd_connection_open(&subscriber->connection, subscriber->all->connections, &pub, listener,
                       socket);
}

/* ---- All of them ---- */

void rd_subscribers_open(struct rd_subscribers *subscribers, struct rd_connections *connections,
                         struct rd_topics *topics)
{
    *subscribers = (struct rd_subscribers){
        .connections = connections,
        .topics = topics,
        .sink.deliver = deliver,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wrote = PTHREAD_COND_INITIALIZER,
        .outbox.messages = TAILQ_HEAD_INITIALIZER(subscribers->outbox.messages),
    };
    rd_topics_add_sink(topics, &subscribers->sink);
}

void rd_subscribers_close(struct rd_subscribers *subscribers)
{
    struct timespec limit = rd_timespec(rd_now_ns() + FLUSH_NS);

    rd_topics_remove_sink(subscribers->topics, &subscribers->sink);
    RD_LOCK_SCOPE(&subscribers->lock);
    while (subscribers->outbox.bytes + subscribers->outbox.evicted_bytes > 0)
        if (pthread_cond_clockwait(&subscribers->wrote, &subscribers->lock, CLOCK_MONOTONIC,
                                   &limit))
            break;
}

void rd_subscribers_set_room(struct rd_subscribers *subscribers, size_t bytes)
{
    RD_LOCK_SCOPE(&subscribers->lock);
    subscribers->outbox.most_bytes = bytes;
}

struct rd_subscribers_counters rd_subscribers_counters(struct rd_subscribers *subscribers)
{
    const struct rd_outbox *outbox = &subscribers->outbox;

    RD_LOCK_SCOPE(&subscribers->lock);
    return (struct rd_subscribers_counters){
        .subscribers = outbox->cursor_count,
        .buffered_bytes = outbox->bytes + outbox->evicted_bytes,
        .sent = outbox->taken,
        .dropped = outbox->dropped,
        .refused = subscribers->refused,
    };
}
