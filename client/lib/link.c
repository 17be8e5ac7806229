/* What the transports over sockets have in common. */
#include "client/lib/link.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static_assert(alignof(max_align_t) >= 16, "payloads come from malloc");

static struct rd_link *link_of(struct rd_transport *transport)
{
    return (struct rd_link *)transport;
}

void rd_link_advance_and_unlock(struct rd_link *link)
{
    bool wake;

    for (size_t bytes; (bytes = rd_backlog_plan(&link->backlog, !link->lost));)
        link->wire->send(link, bytes);
    wake = link->armed && link->backlog.taken != link->backlog.answered;
    if (wake)
        link->armed = false;
    pthread_mutex_unlock(&link->lock);
    if (wake)
        eventfd_write(link->base.fd, 1);
}

void rd_link_receive(struct rd_link *link, const void *replies, size_t len)
{
    rd_backlog_unpack(&link->backlog, replies, len);
    /* A daemon that is stopping says so before it hangs up. */
    if (link->backlog.last_status == RINGD_E_UNAVAILABLE)
        link->lost = true;
}

/* The caller's thread, with the lock. */
static void notice_end(struct rd_link *link)
{
    if (link->lost && link->backlog.answered == link->backlog.submitted)
        link->base.ended = RINGD_E_DISCONNECTED;
}

static int link_reserve(struct rd_transport *transport, uint32_t len, void **data)
{
    struct rd_link *link = link_of(transport);
    bool has_room;

    pthread_mutex_lock(&link->lock);
    notice_end(link);
    has_room = rd_backlog_has_room(&link->backlog);
    pthread_mutex_unlock(&link->lock);
    if (transport->ended)
        return transport->ended;
    if (!has_room)
        return RINGD_E_FULL;

    /* A reservation that is large enough stays, as a call may be about to copy from it. */
    if (!link->reserved || len > link->reserved_bytes) {
        free(link->reserved);
        link->reserved = malloc(len ? len : 1);
        link->reserved_bytes = len;
    }
    *data = link->reserved;
    return *data ? RINGD_OK : RINGD_E_SYSTEM;
}

static uint32_t link_submit(struct rd_transport *transport, const struct rd_lane_request *request,
                            uint32_t len)
{
    struct rd_link *link = link_of(transport);
    uint32_t seq;

    pthread_mutex_lock(&link->lock);
    seq = rd_backlog_add(&link->backlog, request, link->reserved, len);
    rd_link_advance_and_unlock(link);
    link->reserved = NULL;
    return seq;
}

static bool link_take(struct rd_transport *transport, struct rd_lane_reply *reply)
{
    struct rd_link *link = link_of(transport);
    bool taken;

    pthread_mutex_lock(&link->lock);
    taken = rd_backlog_take(&link->backlog, reply);
    notice_end(link);
    rd_link_advance_and_unlock(link);
    free(link->reply);
    link->reply = taken ? (void *)reply->data : NULL;
    return taken;
}

static void link_arm(struct rd_transport *transport)
{
    struct rd_link *link = link_of(transport);

    pthread_mutex_lock(&link->lock);
    link->armed = true;
    rd_link_advance_and_unlock(link);
}

static void link_wake(struct rd_transport *transport)
{
    eventfd_t count;

    eventfd_read(transport->fd, &count);
}

void rd_link_close(struct rd_transport *transport, bool inherited)
{
    struct rd_link *link = link_of(transport);

    /* The fork may have caught one of the wire's threads halfway, so the memory is left alone. */
    if (inherited) {
        close(transport->fd);
        return;
    }
    pthread_mutex_lock(&link->lock);
    link->lost = true;
    pthread_mutex_unlock(&link->lock);
    link->wire->hang_up(link);

    rd_backlog_free(&link->backlog);
    pthread_mutex_destroy(&link->lock);
    close(transport->fd);
    free(link->reserved);
    free(link->reply);
    free(link);
}

static const struct rd_transport_ops link_ops = {
    .reserve = link_reserve,
    .submit = link_submit,
    .take = link_take,
    .arm = link_arm,
    .wake = link_wake,
    .close = rd_link_close,
};

struct rd_link *rd_link_new(size_t size, const char *name, const struct rd_wire *wire,
                            struct rd_error *err)
{
    struct rd_link *link = calloc(1, size);

    if (!link || (link->base.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0) {
        rd_fail_errno(err, "cannot make a queue");
        free(link);
        return NULL;
    }
    link->base.ops = &link_ops;
    link->base.name = name;
    link->wire = wire;
    pthread_mutex_init(&link->lock, NULL);
    return link;
}

static int check_engine(struct rd_link *link, const struct rd_opening *opening,
                        struct rd_error *err)
{
    json_object *reply;
    int status;

    if (!(opening->target->flags & RINGD_REQUIRE_GPU))
        return RINGD_OK;
    if (!(status = link->wire->ask(link, "ping", NULL, opening->deadline, &reply, err)))
        status = rd_target_allow_engine(opening->target, reply, err);
    json_object_put(reply);
    return status;
}

/* For the operator's eyes. Nothing depends on the answer. */
static void tell_of_fallback(struct rd_link *link, const struct rd_opening *opening,
                             json_object *request)
{
    struct rd_error ignored;
    json_object *reply;

    rd_json_set_string(request, "reason", opening->fallback.text);
    link->wire->ask(link, "fallback", request, opening->deadline, &reply, &ignored);
    json_object_put(reply);
}

static int settle(struct rd_link *link, struct rd_opening *opening, struct rd_error *err)
{
    json_object *request = json_object_new_object(), *description;
    int status;

    rd_json_set_string(request, "kernel", opening->kernel);
    status = link->wire->ask(link, "describe", request, opening->deadline, &description, err);
    if (!status)
        status = rd_terms_settle(&opening->terms, description, &opening->options, err);
    if (!status && opening->fallback.status)
        tell_of_fallback(link, opening, request);
    json_object_put(description);
    json_object_put(request);
    return status;
}

int rd_link_open(struct rd_link *link, struct rd_opening *opening, struct rd_error *err)
{
    int status;

    if ((status = check_engine(link, opening, err)) || (status = settle(link, opening, err)))
        return status;
    link->terms = opening->terms;
    if ((status = rd_backlog_init(&link->backlog, &link->terms, err)))
        return status;
    link->base.slots = link->backlog.slots;
    opening->transport = &link->base;
    return RINGD_OK;
}
