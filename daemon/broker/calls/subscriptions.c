/*
 * Events from the router to the kernels that subscribe. The loop's thread only, but for deliver().
 */
#include "daemon/broker/calls/subscriptions.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/schema/codec.h"
#include "proto/wire/lane_client.h"

#define BACKLOG_BYTES (4u << 20)
#define LANE_CAPACITY 256u
#define LANE_BYTES (1u << 20)

struct queued {
    uint32_t len; /* of the data that follows */
    uint32_t raw;
};

struct rd_kernel_subscription {
    struct rd_kernel_subscriptions *subscriptions;
    char message[RD_MESSAGE_NAME_MAX + 1];
    char topic[RD_TOPIC_MAX + 1];
    struct rd_event_sink sink;
    struct rd_task task;
    LIST_ENTRY(rd_kernel_subscription) link;

    pthread_mutex_t lock; /* of these two */
    struct rd_buffer incoming;
    bool posted;

    struct rd_buffer events; /* received earlier, and sent as far as `at` */
    size_t at;
    bool retired; /* it receives no more, and goes once the lane has answered all */

    struct rd_lane_order order;
    bool ordering;
    int socket;
    struct rd_version *version; /* a reference, while it has a lane */
    uint32_t type;
    struct rd_lane_client caller;
    uv_poll_t *poll;
};

/* Any thread. A dead letter that cannot be delivered makes no more of them. */
static void dead_letter(const struct rd_kernel_subscription *subscription, int status,
                        const char *why, uint64_t count)
{
    if (count && strcmp(subscription->topic, RD_DEAD_LETTER_TOPIC) != 0)
        rd_topics_dead_letter(subscription->subscriptions->topics,
                              &(struct rd_dead_letter){.status = status,
                                                       .message = why,
                                                       .topic = subscription->topic,
                                                       .kernel = subscription->order.kernel,
                                                       .type = subscription->message,
                                                       .count = count});
}

/* Any thread. */
static void deliver(struct rd_event_sink *sink, const struct rd_events *events)
{
    struct rd_kernel_subscription *subscription =
        RD_OWNER(sink, struct rd_kernel_subscription, sink);
    size_t kept = 0;

    if (events->source == RD_FROM_KERNEL || strcmp(events->topic, subscription->topic) != 0)
        return;
    pthread_mutex_lock(&subscription->lock);
    for (; kept < events->count && subscription->incoming.len < BACKLOG_BYTES; kept++) {
        struct queued head = {events->event[kept].len, events->raw};
        uint8_t *room = rd_buffer_extend(&subscription->incoming, sizeof head + head.len);

        if (!room)
            break;
        memcpy(room, &head, sizeof head);
        if (head.len)
            memcpy(room + sizeof head, events->event[kept].data, head.len);
    }
    if (!subscription->posted)
        rd_post(subscription->subscriptions->lane_table->loop, &subscription->task);
    subscription->posted = true;
    pthread_mutex_unlock(&subscription->lock);
    dead_letter(subscription, RINGD_E_FULL, "the kernel is too far behind its topic",
                events->count - kept);
}

/* The data of the next event that is to be sent, or NULL. */
static const uint8_t *peek(struct rd_kernel_subscription *subscription, struct queued *head)
{
    if (subscription->at == subscription->events.len) {
        struct rd_buffer spare = subscription->events;

        rd_buffer_clear(&spare);
        pthread_mutex_lock(&subscription->lock);
        subscription->events = subscription->incoming;
        subscription->incoming = spare;
        pthread_mutex_unlock(&subscription->lock);
        subscription->at = 0;
    }
    if (subscription->at == subscription->events.len)
        return NULL;
    memcpy(head, subscription->events.data + subscription->at, sizeof *head);
    return subscription->events.data + subscription->at + sizeof *head;
}

static void dead_letter_backlog(struct rd_kernel_subscription *subscription, int status,
                                const char *why)
{
    uint64_t count = 0;

    for (struct queued head; peek(subscription, &head); count++)
        subscription->at += sizeof head + head.len;
    dead_letter(subscription, status, why, count);
}

/* Raw data is the request's one `bytes` field if that is all it has, and else the packed struct. */
static int pack(const struct rd_kernel_subscription *subscription, const struct queued *head,
                const uint8_t *data, uint8_t *out, size_t *len, struct rd_error *err)
{
    const struct rd_type *type =
        subscription->version->description.schema->messages[subscription->type].request;
    uint32_t limit =
        subscription->version->description.messages[subscription->type].max_request_bytes;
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

static void send_events(struct rd_kernel_subscription *subscription)
{
    uint32_t limit =
        subscription->version->description.messages[subscription->type].max_request_bytes;
    const struct rd_lane_request request = {.type = subscription->type};
    const uint8_t *data;
    struct queued head;
    struct rd_error err;
    void *room;
    size_t len;

    while (!subscription->caller.ended && (data = peek(subscription, &head)) &&
           (room = rd_lane_client_reserve(&subscription->caller, limit))) {
        if (pack(subscription, &head, data, room, &len, &err))
            dead_letter(subscription, err.status, err.text, 1);
        else
            rd_lane_client_submit(&subscription->caller, &request, (uint32_t)len);
        subscription->at += sizeof head + head.len;
    }
}

static void close_lane(struct rd_kernel_subscription *subscription)
{
    subscription->poll->data = subscription->poll;
    uv_close((uv_handle_t *)subscription->poll, rd_free_handle_data);
    rd_lane_client_close(&subscription->caller, true);
    close(subscription->socket);
    rd_version_unref(subscription->version);
    subscription->version = NULL;
}

static void advance(struct rd_kernel_subscription *subscription);

static void on_wake(uv_poll_t *poll, int status, int events)
{
    struct rd_kernel_subscription *subscription = poll->data;

    (void)status;
    (void)events;
    rd_lane_client_wake(&subscription->caller);
    advance(subscription);
}

static void serve_lane(struct rd_kernel_subscription *subscription)
{
    struct rd_lane_reply reply;

    while (rd_lane_client_take(&subscription->caller, &reply))
        dead_letter(subscription, reply.status, NULL, reply.status != RINGD_OK);
    rd_lane_client_release(&subscription->caller);
    send_events(subscription);
    if (rd_lane_client_outstanding(&subscription->caller)) {
        rd_lane_client_arm(&subscription->caller);
    } else if (subscription->caller.ended || subscription->retired) {
        close_lane(subscription);
    }
}

static int open_lane(struct rd_kernel_subscription *subscription, int memfd,
                     const struct rd_version *version, struct rd_error *err)
{
    int type = rd_schema_select(version->description.schema, subscription->message, 0, err);

    if (type < 0 ||
        rd_lane_client_open(&subscription->caller, memfd, subscription->socket, false, err))
        return err->status;
    subscription->poll = malloc(sizeof *subscription->poll);
    if (!subscription->poll || uv_poll_init(&subscription->subscriptions->lane_table->loop->uv,
                                            subscription->poll, subscription->socket)) {
        free(subscription->poll);
        rd_lane_client_close(&subscription->caller, true);
        return rd_fail(err, RINGD_E_SYSTEM, "cannot watch a lane's connection");
    }
    subscription->type = (uint32_t)type;
    subscription->version = (struct rd_version *)version;
    rd_version_ref(subscription->version);
    rd_lane_client_set_priority(&subscription->caller, version->description.queue.priority);
    subscription->poll->data = subscription;
    uv_poll_start(subscription->poll, UV_READABLE, on_wake);
    return RINGD_OK;
}

static void on_lane(struct rd_lane_order *order, int memfd, const struct rd_version *version,
                    const struct rd_error *refusal)
{
    struct rd_kernel_subscription *subscription =
        RD_OWNER(order, struct rd_kernel_subscription, order);
    struct rd_error err = version ? (struct rd_error){0} : *refusal;

    close(order->socket);
    subscription->ordering = false;
    if (!version || open_lane(subscription, memfd, version, &err)) {
        close(subscription->socket);
        dead_letter_backlog(subscription, err.status, err.text);
    }
    advance(subscription);
}

static void order_lane(struct rd_kernel_subscription *subscription)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        dead_letter_backlog(subscription, RINGD_E_SYSTEM,
                            "the daemon cannot open a lane to the kernel");
        return;
    }
    subscription->socket = pair[0];
    subscription->order.socket = pair[1];
    subscription->ordering = true;
    rd_lane_open(&subscription->order);
}

/* May free the subscription. */
static void advance(struct rd_kernel_subscription *subscription)
{
    struct queued head;

    if (subscription->version)
        serve_lane(subscription);
    if (!subscription->version && !subscription->ordering && peek(subscription, &head))
        order_lane(subscription);
    /* Nothing else sets `posted` once it is retired. */
    if (!subscription->retired || subscription->version || subscription->ordering ||
        subscription->posted)
        return;
    rd_buffer_free(&subscription->incoming);
    rd_buffer_free(&subscription->events);
    pthread_mutex_destroy(&subscription->lock);
    free(subscription);
}

static void on_incoming(struct rd_task *task)
{
    struct rd_kernel_subscription *subscription =
        RD_OWNER(task, struct rd_kernel_subscription, task);

    pthread_mutex_lock(&subscription->lock);
    subscription->posted = false;
    pthread_mutex_unlock(&subscription->lock);
    advance(subscription);
}

static bool serves(const struct rd_kernel_subscription *subscription, const char *id,
                   const struct rd_port_plan *port)
{
    return strcmp(subscription->order.kernel, id) == 0 &&
           strcmp(subscription->message, port->name) == 0 &&
           strcmp(subscription->topic, port->topic) == 0;
}

static void subscribe(struct rd_kernel_subscriptions *subscriptions, const char *id,
                      const struct rd_port_plan *port)
{
    struct rd_kernel_subscription *subscription;

    LIST_FOREACH (subscription, &subscriptions->list, link)
        if (serves(subscription, id, port))
            return;
    subscription = malloc(sizeof *subscription);
    if (!subscription)
        abort(); /* the load has been answered, and its kernel would miss events unawares */
    *subscription = (struct rd_kernel_subscription){
        .subscriptions = subscriptions,
        .sink.deliver = deliver,
        .task.run = on_incoming,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .order = {.lane_table = subscriptions->lane_table,
                  .capacity = LANE_CAPACITY,
                  .bytes = LANE_BYTES,
                  .pooled = true,
                  .done = on_lane},
    };
    memcpy(subscription->order.kernel, id, sizeof subscription->order.kernel);
    memcpy(subscription->message, port->name, sizeof subscription->message);
    memcpy(subscription->topic, port->topic, sizeof subscription->topic);
    LIST_INSERT_HEAD(&subscriptions->list, subscription, link);
    rd_topics_add_sink(subscriptions->topics, &subscription->sink);
}

static bool is_wanted(const struct rd_kernel_subscription *subscription,
                      const struct rd_version *next)
{
    for (uint32_t i = 0; next && i < next->plan.mail.port_count; i++)
        if (serves(subscription, next->plan.id, &next->plan.mail.ports[i]))
            return true;
    return false;
}

void rd_subscriptions_update(struct rd_kernel_subscriptions *subscriptions,
                             const struct rd_version *before, const struct rd_version *next)
{
    for (struct rd_kernel_subscription *subscription = LIST_FIRST(&subscriptions->list), *after;
         before && subscription; subscription = after) {
        after = LIST_NEXT(subscription, link);
        if (strcmp(subscription->order.kernel, before->plan.id) != 0 ||
            is_wanted(subscription, next))
            continue;
        rd_topics_remove_sink(subscriptions->topics, &subscription->sink);
        LIST_REMOVE(subscription, link);
        subscription->retired = true;
        dead_letter_backlog(subscription, RINGD_E_UNDELIVERED,
                            "the subscription ended while they waited");
        advance(subscription);
    }
    for (uint32_t i = 0; next && i < next->plan.mail.port_count; i++)
        if (*next->plan.mail.ports[i].topic)
            subscribe(subscriptions, next->plan.id, &next->plan.mail.ports[i]);
}
