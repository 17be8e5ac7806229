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
    uint16_t raw;
    uint16_t tag_bytes;           /* of a receipt's tag after that data; or 0 */
    struct rd_delivery *delivery; /* which it holds; or NULL */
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
    struct rd_delivery *in_flight[LANE_CAPACITY]; /* by sequence number */
    uv_poll_t *poll;
};

static size_t queued_bytes(const struct queued *head)
{
    return sizeof *head + head->len + head->tag_bytes;
}

/* Any thread. A dead letter that cannot be delivered makes no more of them. */
static void dead_letter(const struct rd_kernel_subscription *sub, int status, const char *why,
                        uint64_t count)
{
    if (count && strcmp(sub->topic, RD_DEAD_LETTER_TOPIC) != 0)
        rd_topics_dead_letter(sub->subscriptions->topics,
                              &(struct rd_dead_letter){.status = status,
                                                       .message = why,
                                                       .topic = sub->topic,
                                                       .kernel = sub->order.kernel,
                                                       .type = sub->message,
                                                       .count = count});
}

/* Any thread. */
static void deliver(struct rd_event_sink *sink, const struct rd_events *events)
{
    struct rd_kernel_subscription *sub = RD_OWNER(sink, struct rd_kernel_subscription, sink);
    struct rd_delivery *delivery = sink->awaited ? events->delivery : NULL;
    size_t kept = 0;

    if (events->source == RD_FROM_KERNEL)
        return;
    pthread_mutex_lock(&sub->lock);
    for (; kept < events->count && sub->incoming.len < BACKLOG_BYTES; kept++) {
        bool tagged = delivery && events->tags[kept].client;
        struct queued head = {events->event[kept].len, events->raw,
                              tagged ? sizeof *events->tags : 0, delivery};
        uint8_t *room = rd_buffer_extend(&sub->incoming, queued_bytes(&head));

        if (!room)
            break;
        rd_delivery_hold(delivery);
        memcpy(room, &head, sizeof head);
        if (head.len)
            memcpy(room + sizeof head, events->event[kept].data, head.len);
        if (tagged)
            memcpy(room + sizeof head + head.len, &events->tags[kept], head.tag_bytes);
    }
    if (!sub->posted)
        rd_post(sub->subscriptions->lane_table->loop, &sub->task);
    sub->posted = true;
    pthread_mutex_unlock(&sub->lock);
    if (delivery && kept < events->count)
        atomic_store(&delivery->failure, RINGD_E_FULL);
    dead_letter(sub, RINGD_E_FULL, "the kernel is too far behind its topic", events->count - kept);
}

/* The data of the next event that is to be sent, or NULL. */
static const uint8_t *peek(struct rd_kernel_subscription *sub, struct queued *head)
{
    if (sub->at == sub->events.len) {
        struct rd_buffer spare = sub->events;

        rd_buffer_clear(&spare);
        pthread_mutex_lock(&sub->lock);
        sub->events = sub->incoming;
        sub->incoming = spare;
        pthread_mutex_unlock(&sub->lock);
        sub->at = 0;
    }
    if (sub->at == sub->events.len)
        return NULL;
    memcpy(head, sub->events.data + sub->at, sizeof *head);
    return sub->events.data + sub->at + sizeof *head;
}

static void dead_letter_backlog(struct rd_kernel_subscription *sub, int status, const char *why)
{
    uint64_t count = 0;

    for (struct queued head; peek(sub, &head); count++) {
        sub->at += queued_bytes(&head);
        rd_delivery_release(head.delivery, status);
    }
    dead_letter(sub, status, why, count);
}

/* Raw data is the request's one `bytes` field if that is all it has, and else the packed struct. */
static int pack(const struct rd_kernel_subscription *sub, const struct queued *head,
                const uint8_t *data, uint8_t *out, size_t *len, struct rd_error *err)
{
    const struct rd_type *type = sub->version->description.schema->messages[sub->type].request;
    uint32_t limit = sub->version->description.messages[sub->type].max_request_bytes;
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

static void send_events(struct rd_kernel_subscription *sub)
{
    uint32_t limit = sub->version->description.messages[sub->type].max_request_bytes;
    const struct rd_lane_request request = {.type = sub->type};
    const uint8_t *data;
    struct queued head;
    struct rd_error err;
    void *room;
    size_t len;

    while (!sub->caller.ended && (data = peek(sub, &head)) &&
           (room = rd_lane_client_reserve(&sub->caller, limit))) {
        if (pack(sub, &head, data, room, &len, &err)) {
            dead_letter(sub, err.status, err.text, 1);
            rd_delivery_release(head.delivery, 0);
        } else {
            uint32_t seq = sub->caller.submitted;
            struct rd_receipt_tag *tag = rd_tag_of(sub->caller.head, seq);

            tag->client = 0;
            memcpy(tag, data + head.len, head.tag_bytes);
            sub->in_flight[seq % LANE_CAPACITY] = head.delivery;
            rd_lane_client_submit(&sub->caller, &request, (uint32_t)len);
        }
        sub->at += queued_bytes(&head);
    }
}

static void close_lane(struct rd_kernel_subscription *sub)
{
    sub->poll->data = sub->poll;
    uv_close((uv_handle_t *)sub->poll, rd_free_handle_data);
    rd_lane_client_close(&sub->caller, true);
    close(sub->socket);
    rd_version_unref(sub->version);
    sub->version = NULL;
}

static void advance(struct rd_kernel_subscription *sub);

static void on_wake(uv_poll_t *poll, int status, int events)
{
    struct rd_kernel_subscription *sub = poll->data;

    (void)status;
    (void)events;
    rd_lane_client_wake(&sub->caller);
    advance(sub);
}

static void serve_lane(struct rd_kernel_subscription *sub)
{
    struct rd_lane_reply reply;

    while (rd_lane_client_take(&sub->caller, &reply)) {
        bool ran = reply.status >= 0 || reply.from_handler;

        dead_letter(sub, reply.status, NULL, reply.status != RINGD_OK);
        rd_delivery_release(sub->in_flight[reply.seq % LANE_CAPACITY], ran ? 0 : reply.status);
    }
    rd_lane_client_release(&sub->caller);
    send_events(sub);
    if (rd_lane_client_outstanding(&sub->caller)) {
        rd_lane_client_arm(&sub->caller);
    } else if (sub->caller.ended || sub->retired) {
        close_lane(sub);
    }
}

static int open_lane(struct rd_kernel_subscription *sub, int memfd,
                     const struct rd_version *version, struct rd_error *err)
{
    int type = rd_schema_select(version->description.schema, sub->message, 0, err);

    if (type < 0 || rd_lane_client_open(&sub->caller, memfd, sub->socket, false, err))
        return err->status;
    sub->poll = malloc(sizeof *sub->poll);
    if (!sub->poll ||
        uv_poll_init(&sub->subscriptions->lane_table->loop->uv, sub->poll, sub->socket)) {
        free(sub->poll);
        rd_lane_client_close(&sub->caller, true);
        return rd_fail(err, RINGD_E_SYSTEM, "cannot watch a lane's connection");
    }
    sub->type = (uint32_t)type;
    sub->version = (struct rd_version *)version;
    rd_version_ref(sub->version);
    rd_lane_client_set_priority(&sub->caller, version->description.queue.priority);
    sub->poll->data = sub;
    uv_poll_start(sub->poll, UV_READABLE, on_wake);
    return RINGD_OK;
}

static void on_lane(struct rd_lane_order *order, int memfd, const struct rd_version *version,
                    const struct rd_error *refusal)
{
    struct rd_kernel_subscription *sub = RD_OWNER(order, struct rd_kernel_subscription, order);
    struct rd_error err = version ? (struct rd_error){0} : *refusal;

    close(order->socket);
    sub->ordering = false;
    if (!version || open_lane(sub, memfd, version, &err)) {
        close(sub->socket);
        dead_letter_backlog(sub, err.status, err.text);
    }
    advance(sub);
}

static void order_lane(struct rd_kernel_subscription *sub)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        dead_letter_backlog(sub, RINGD_E_SYSTEM, "the daemon cannot open a lane to the kernel");
        return;
    }
    sub->socket = pair[0];
    sub->order.socket = pair[1];
    sub->ordering = true;
    rd_lane_open(&sub->order);
}

/* May free the subscription. */
static void advance(struct rd_kernel_subscription *sub)
{
    struct queued head;

    if (sub->version)
        serve_lane(sub);
    if (!sub->version && !sub->ordering && peek(sub, &head))
        order_lane(sub);
    /* Nothing else sets `posted` once it is retired. */
    if (!sub->retired || sub->version || sub->ordering || sub->posted)
        return;
    rd_buffer_free(&sub->incoming);
    rd_buffer_free(&sub->events);
    pthread_mutex_destroy(&sub->lock);
    free(sub);
}

static void on_incoming(struct rd_task *task)
{
    struct rd_kernel_subscription *sub = RD_OWNER(task, struct rd_kernel_subscription, task);

    pthread_mutex_lock(&sub->lock);
    sub->posted = false;
    pthread_mutex_unlock(&sub->lock);
    advance(sub);
}

static bool serves(const struct rd_kernel_subscription *sub, const char *id,
                   const struct rd_input_plan *input)
{
    return strcmp(sub->order.kernel, id) == 0 && strcmp(sub->message, input->name) == 0 &&
           strcmp(sub->topic, input->topic) == 0;
}

static void subscribe(struct rd_kernel_subscriptions *subscriptions,
                      const struct rd_kernel_plan *plan, const struct rd_input_plan *input)
{
    /* One that sends may pass its events on to a durable kernel. */
    bool awaited =
        plan->durable && ((plan->state_count && plan->writes) || plan->messaging.route_count);
    struct rd_kernel_subscription *sub;

    LIST_FOREACH (sub, &subscriptions->list, link) {
        if (serves(sub, plan->id, input)) {
            sub->sink.awaited = awaited;
            return;
        }
    }
    sub = malloc(sizeof *sub);
    if (!sub)
        abort(); /* the load has been answered, and its kernel would miss events unawares */
    *sub = (struct rd_kernel_subscription){
        .subscriptions = subscriptions,
        .sink = {.deliver = deliver, .topic = sub->topic, .awaited = awaited},
        .task.run = on_incoming,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .order = {.lane_table = subscriptions->lane_table,
                  .capacity = LANE_CAPACITY,
                  .bytes = LANE_BYTES,
                  .done = on_lane},
    };
    memcpy(sub->order.kernel, plan->id, sizeof sub->order.kernel);
    memcpy(sub->message, input->name, sizeof sub->message);
    memcpy(sub->topic, input->topic, sizeof sub->topic);
    LIST_INSERT_HEAD(&subscriptions->list, sub, link);
    rd_topics_add_sink(subscriptions->topics, &sub->sink);
}

static bool is_wanted(const struct rd_kernel_subscription *sub, const struct rd_version *next)
{
    for (uint32_t i = 0; next && i < next->plan.messaging.input_count; i++)
        if (serves(sub, next->plan.id, &next->plan.messaging.inputs[i]))
            return true;
    return false;
}

void rd_subscriptions_update(struct rd_kernel_subscriptions *subscriptions,
                             const struct rd_version *before, const struct rd_version *next)
{
    for (struct rd_kernel_subscription *sub = LIST_FIRST(&subscriptions->list), *after;
         before && sub; sub = after) {
        after = LIST_NEXT(sub, link);
        if (strcmp(sub->order.kernel, before->plan.id) != 0 || is_wanted(sub, next))
            continue;
        rd_topics_remove_sink(subscriptions->topics, &sub->sink);
        LIST_REMOVE(sub, link);
        sub->retired = true;
        dead_letter_backlog(sub, RINGD_E_UNDELIVERED, "the subscription ended while they waited");
        advance(sub);
    }
    for (uint32_t i = 0; next && i < next->plan.messaging.input_count; i++)
        if (*next->plan.messaging.inputs[i].topic)
            subscribe(subscriptions, &next->plan, &next->plan.messaging.inputs[i]);
}
