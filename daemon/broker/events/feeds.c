/* Events from the hub to the kernels that subscribe. The loop's thread only, but for hear(). */
#include "daemon/broker/events/feeds.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/calls/lanes.h"
#include "daemon/broker/events/topics.h"
#include "proto/schema/codec.h"
#include "proto/wire/lane_client.h"

#define BACKLOG_BYTES (4u << 20)
#define LANE_CAPACITY 256u
#define LANE_BYTES (1u << 20)

struct queued {
    uint32_t len; /* of the data that follows */
    uint32_t raw;
};

struct feed {
    char message[RD_MESSAGE_NAME_MAX + 1];
    char topic[RD_TOPIC_MAX + 1];
    struct rd_tap tap;
    struct rd_task task;
    LIST_ENTRY(feed) link;

    pthread_mutex_t lock; /* of these two */
    struct rd_buffer heard;
    bool posted;

    struct rd_buffer events; /* heard earlier, and sent as far as `at` */
    size_t at;
    bool retired; /* it hears no more, and goes once the lane has answered all */

    struct rd_lane_order order;
    bool ordering;
    int socket;
    struct rd_version *version; /* held, while it has a lane */
    uint32_t type;
    struct rd_lane_client caller;
    uv_poll_t *poll;
};

static LIST_HEAD(, feed) feeds = LIST_HEAD_INITIALIZER(feeds);

/* Any thread. A dead letter that cannot be delivered makes no more of them. */
static void give_up(const struct feed *feed, int status, const char *why, uint64_t count)
{
    if (count && strcmp(feed->topic, RD_DEAD_LETTER_TOPIC) != 0)
        rd_topics_dead_letter(&(struct rd_dead_letter){.status = status,
                                                       .message = why,
                                                       .topic = feed->topic,
                                                       .kernel = feed->order.kernel,
                                                       .type = feed->message,
                                                       .count = count});
}

/* Any thread. */
static void hear(struct rd_tap *tap, const struct rd_events *events)
{
    struct feed *feed = RD_OWNER(tap, struct feed, tap);
    size_t kept = 0;

    if (events->source == RD_FROM_KERNEL || strcmp(events->topic, feed->topic) != 0)
        return;
    pthread_mutex_lock(&feed->lock);
    for (; kept < events->count && feed->heard.len < BACKLOG_BYTES; kept++) {
        struct queued head = {events->event[kept].len, events->raw};
        uint8_t *room = rd_buffer_extend(&feed->heard, sizeof head + head.len);

        if (!room)
            break;
        memcpy(room, &head, sizeof head);
        if (head.len)
            memcpy(room + sizeof head, events->event[kept].data, head.len);
    }
    if (!feed->posted)
        rd_post(&feed->task);
    feed->posted = true;
    pthread_mutex_unlock(&feed->lock);
    give_up(feed, RINGD_E_FULL, "the kernel is too far behind its topic", events->count - kept);
}

/* The data of the next event that is to be sent, or NULL. */
static const uint8_t *peek(struct feed *feed, struct queued *head)
{
    if (feed->at == feed->events.len) {
        struct rd_buffer spare = feed->events;

        rd_buffer_clear(&spare);
        pthread_mutex_lock(&feed->lock);
        feed->events = feed->heard;
        feed->heard = spare;
        pthread_mutex_unlock(&feed->lock);
        feed->at = 0;
    }
    if (feed->at == feed->events.len)
        return NULL;
    memcpy(head, feed->events.data + feed->at, sizeof *head);
    return feed->events.data + feed->at + sizeof *head;
}

static void give_up_backlog(struct feed *feed, int status, const char *why)
{
    uint64_t count = 0;

    for (struct queued head; peek(feed, &head); count++)
        feed->at += sizeof head + head.len;
    give_up(feed, status, why, count);
}

/* Raw data is the request's one `bytes` field if that is all it has, and else the packed struct. */
static int pack(const struct feed *feed, const struct queued *head, const uint8_t *data,
                uint8_t *out, size_t *len, struct rd_error *err)
{
    const struct rd_type *type = feed->version->description.schema->messages[feed->type].request;
    uint32_t limit = feed->version->description.messages[feed->type].max_request_bytes;
    bool wraps = type->count == 1 && type->fields[0].type->kind == RD_KIND_BYTES;
    const uint32_t span[2] = {wraps ? type->size : 0, head->len};

    if (!head->raw)
        return rd_codec_to_struct(type, data, head->len, out, limit, len, err);
    *len = (size_t)span[0] + span[1];
    if (*len > limit)
        return rd_fail(err, RINGD_E_TOO_BIG, "the event has %zu bytes, and the message takes %u",
                       *len, limit);
    memset(out, 0, span[0]);
    if (wraps)
        memcpy(out + type->fields[0].offset, span, sizeof span);
    memcpy(out + span[0], data, head->len);
    return rd_codec_check(type, out, *len, err);
}

static void send_events(struct feed *feed)
{
    uint32_t limit = feed->version->description.messages[feed->type].max_request_bytes;
    const struct rd_lane_request request = {.type = feed->type};
    const uint8_t *data;
    struct queued head;
    struct rd_error err;
    void *room;
    size_t len;

    while (!feed->caller.ended && (data = peek(feed, &head)) &&
           (room = rd_lane_client_reserve(&feed->caller, limit))) {
        if (pack(feed, &head, data, room, &len, &err))
            give_up(feed, err.status, err.text, 1);
        else
            rd_lane_client_submit(&feed->caller, &request, (uint32_t)len);
        feed->at += sizeof head + head.len;
    }
}

static void close_lane(struct feed *feed)
{
    feed->poll->data = feed->poll;
    uv_close((uv_handle_t *)feed->poll, rd_free_handle_data);
    rd_lane_client_close(&feed->caller, true);
    close(feed->socket);
    rd_version_drop(feed->version);
    feed->version = NULL;
}

static void advance(struct feed *feed);

static void on_wake(uv_poll_t *poll, int status, int events)
{
    struct feed *feed = poll->data;

    (void)status;
    (void)events;
    rd_lane_client_wake(&feed->caller);
    advance(feed);
}

static void serve_lane(struct feed *feed)
{
    struct rd_lane_reply reply;

    while (rd_lane_client_take(&feed->caller, &reply))
        give_up(feed, reply.status, NULL, reply.status != RINGD_OK);
    rd_lane_client_release(&feed->caller);
    send_events(feed);
    if (rd_lane_client_outstanding(&feed->caller)) {
        rd_lane_client_arm(&feed->caller);
    } else if (feed->caller.ended || feed->retired) {
        close_lane(feed);
    }
}

static int open_lane(struct feed *feed, int memfd, const struct rd_version *version,
                     struct rd_error *err)
{
    int type = rd_schema_select(version->description.schema, feed->message, 0, err);

    if (type < 0 || rd_lane_client_open(&feed->caller, memfd, feed->socket, false, err))
        return err->status;
    feed->poll = malloc(sizeof *feed->poll);
    if (!feed->poll || uv_poll_init(uv_default_loop(), feed->poll, feed->socket)) {
        free(feed->poll);
        rd_lane_client_close(&feed->caller, true);
        return rd_fail(err, RINGD_E_SYSTEM, "cannot watch a lane's connection");
    }
    feed->type = (uint32_t)type;
    feed->version = (struct rd_version *)version;
    rd_version_hold(feed->version);
    rd_lane_client_set_priority(&feed->caller, version->description.queue.priority);
    feed->poll->data = feed;
    uv_poll_start(feed->poll, UV_READABLE, on_wake);
    return RINGD_OK;
}

static void on_lane(struct rd_lane_order *order, int memfd, const struct rd_version *version,
                    const struct rd_error *refusal)
{
    struct feed *feed = RD_OWNER(order, struct feed, order);
    struct rd_error err = version ? (struct rd_error){0} : *refusal;

    close(order->socket);
    feed->ordering = false;
    if (!version || open_lane(feed, memfd, version, &err)) {
        close(feed->socket);
        give_up_backlog(feed, err.status, err.text);
    }
    advance(feed);
}

static void order_lane(struct feed *feed)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        give_up_backlog(feed, RINGD_E_SYSTEM, "the daemon cannot open a lane to the kernel");
        return;
    }
    feed->socket = pair[0];
    feed->order.socket = pair[1];
    feed->ordering = true;
    rd_lane_open(&feed->order);
}

/* May free the feed. */
static void advance(struct feed *feed)
{
    struct queued head;

    if (feed->version)
        serve_lane(feed);
    if (!feed->version && !feed->ordering && peek(feed, &head))
        order_lane(feed);
    /* Nothing else sets `posted` once it is retired. */
    if (!feed->retired || feed->version || feed->ordering || feed->posted)
        return;
    rd_buffer_free(&feed->heard);
    rd_buffer_free(&feed->events);
    pthread_mutex_destroy(&feed->lock);
    free(feed);
}

static void on_heard(struct rd_task *task)
{
    struct feed *feed = RD_OWNER(task, struct feed, task);

    pthread_mutex_lock(&feed->lock);
    feed->posted = false;
    pthread_mutex_unlock(&feed->lock);
    advance(feed);
}

static bool serves(const struct feed *feed, const char *id, const struct rd_port_plan *port)
{
    return strcmp(feed->order.kernel, id) == 0 && strcmp(feed->message, port->name) == 0 &&
           strcmp(feed->topic, port->topic) == 0;
}

static void subscribe(const char *id, const struct rd_port_plan *port)
{
    struct feed *feed;

    LIST_FOREACH (feed, &feeds, link)
        if (serves(feed, id, port))
            return;
    feed = malloc(sizeof *feed);
    if (!feed)
        abort(); /* the load has been answered, and its kernel would miss events unawares */
    *feed = (struct feed){
        .tap.hear = hear,
        .task.run = on_heard,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .order = {.capacity = LANE_CAPACITY, .bytes = LANE_BYTES, .pooled = true, .done = on_lane},
    };
    memcpy(feed->order.kernel, id, sizeof feed->order.kernel);
    memcpy(feed->message, port->name, sizeof feed->message);
    memcpy(feed->topic, port->topic, sizeof feed->topic);
    LIST_INSERT_HEAD(&feeds, feed, link);
    rd_topics_tap(&feed->tap);
}

static bool is_wanted(const struct feed *feed, const struct rd_version *next)
{
    for (uint32_t i = 0; next && i < next->plan.mail.port_count; i++)
        if (serves(feed, next->plan.id, &next->plan.mail.ports[i]))
            return true;
    return false;
}

void rd_feeds_change(const struct rd_version *before, const struct rd_version *next)
{
    for (struct feed *feed = LIST_FIRST(&feeds), *after; before && feed; feed = after) {
        after = LIST_NEXT(feed, link);
        if (strcmp(feed->order.kernel, before->plan.id) != 0 || is_wanted(feed, next))
            continue;
        rd_topics_untap(&feed->tap);
        LIST_REMOVE(feed, link);
        feed->retired = true;
        give_up_backlog(feed, RINGD_E_UNDELIVERED, "the subscription ended while they waited");
        advance(feed);
    }
    for (uint32_t i = 0; next && i < next->plan.mail.port_count; i++)
        if (*next->plan.mail.ports[i].topic)
            subscribe(next->plan.id, &next->plan.mail.ports[i]);
}
