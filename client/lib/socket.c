/*
 * The socket transport: an NNG connection of the queue's own, with one batch in flight. Whoever
 * finds it idle sends the next: the caller as it submits, or NNG's thread as a reply arrives. So a
 * lone call leaves at once, and pipelined ones gather for exactly as long as they would wait.
 */
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/lib/backlog.h"
#include "client/lib/dial.h"

static_assert(alignof(max_align_t) >= 16, "payloads come from malloc");

struct link {
    struct rd_transport base;
    nng_socket socket;
    nng_aio *aio;

    /* Only the caller's thread touches these. */
    void *reserved, *reply;
    uint32_t reserved_bytes;

    pthread_mutex_t lock; /* guards all below */
    struct rd_backlog backlog;
    int pipes;
    bool sending; /* else `aio` is receiving, or idle */
    bool armed;
    bool closing;
};

static struct link *link_of(struct rd_transport *transport)
{
    return (struct link *)transport;
}

static nng_msg *next_batch(struct link *link)
{
    nng_msg *batch;

    for (size_t bytes; (bytes = rd_backlog_plan(&link->backlog, link->pipes > 0));) {
        if (!nng_msg_alloc(&batch, bytes)) {
            rd_backlog_pack(&link->backlog, nng_msg_body(batch));
            return batch;
        }
        rd_backlog_refuse(&link->backlog, RINGD_E_SYSTEM);
    }
    return NULL;
}

/* Sends what is due, ends a turn with the lock, and wakes a caller that has a reply to take. */
static void advance_and_unlock(struct link *link)
{
    nng_msg *batch = link->closing ? NULL : next_batch(link);
    bool wake = link->armed && link->backlog.taken != link->backlog.answered;

    if (batch) {
        link->sending = true;
        nng_aio_set_msg(link->aio, batch);
        nng_send_aio(link->socket, link->aio);
    }
    if (wake)
        link->armed = false;
    pthread_mutex_unlock(&link->lock);
    if (wake)
        eventfd_write(link->base.fd, 1);
}

static void on_completion(void *arg)
{
    struct link *link = arg;
    nng_msg *message;

    pthread_mutex_lock(&link->lock);
    message = nng_aio_get_msg(link->aio);
    nng_aio_set_msg(link->aio, NULL);
    if (link->sending) {
        link->sending = false;
        /* NNG hands the message back only if it never left. */
        if (message)
            rd_backlog_fail(&link->backlog, RINGD_E_UNAVAILABLE);
        else if (!link->closing)
            nng_recv_aio(link->socket, link->aio);
    } else if (message) {
        rd_backlog_unpack(&link->backlog, nng_msg_body(message), nng_msg_len(message));
    } else {
        rd_backlog_fail(&link->backlog, RINGD_E_DISCONNECTED);
    }
    advance_and_unlock(link);
    nng_msg_free(message);
}

static void on_pipe(nng_pipe pipe, nng_pipe_ev event, void *arg)
{
    struct link *link = arg;

    (void)pipe;
    pthread_mutex_lock(&link->lock);
    link->pipes += event == NNG_PIPE_EV_ADD_POST ? 1 : -1;
    /* A send would wait for the next connection. NNG fails a receive by itself. */
    if (link->pipes <= 0 && link->sending)
        nng_aio_cancel(link->aio);
    pthread_mutex_unlock(&link->lock);
}

static int link_reserve(struct rd_transport *transport, uint32_t len, void **data)
{
    struct link *link = link_of(transport);
    bool has_room;

    pthread_mutex_lock(&link->lock);
    has_room = rd_backlog_has_room(&link->backlog);
    pthread_mutex_unlock(&link->lock);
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
    struct link *link = link_of(transport);
    uint32_t seq;

    pthread_mutex_lock(&link->lock);
    seq = rd_backlog_add(&link->backlog, request, link->reserved, len);
    advance_and_unlock(link);
    link->reserved = NULL;
    return seq;
}

static bool link_take(struct rd_transport *transport, struct rd_lane_reply *reply)
{
    struct link *link = link_of(transport);
    bool taken;

    pthread_mutex_lock(&link->lock);
    taken = rd_backlog_take(&link->backlog, reply);
    advance_and_unlock(link);
    free(link->reply);
    link->reply = taken ? (void *)reply->data : NULL;
    return taken;
}

static void link_arm(struct rd_transport *transport)
{
    struct link *link = link_of(transport);

    pthread_mutex_lock(&link->lock);
    link->armed = true;
    advance_and_unlock(link);
}

static void link_wake(struct rd_transport *transport)
{
    eventfd_t count;

    eventfd_read(transport->fd, &count);
}

/* Only once the socket is closed, as its callbacks use all of this. */
static void link_free(struct link *link)
{
    nng_aio_free(link->aio);
    rd_backlog_free(&link->backlog);
    pthread_mutex_destroy(&link->lock);
    if (link->base.fd >= 0)
        close(link->base.fd);
    free(link->reserved);
    free(link->reply);
    free(link);
}

static void link_close(struct rd_transport *transport, bool inherited)
{
    struct link *link = link_of(transport);

    /* The fork may have caught one of NNG's threads halfway, so the memory is left as it is. */
    if (inherited) {
        close(transport->fd);
        return;
    }
    pthread_mutex_lock(&link->lock);
    link->closing = true;
    pthread_mutex_unlock(&link->lock);
    nng_close(link->socket);
    link_free(link);
}

static const struct rd_transport_ops link_ops = {
    .name = "socket",
    .reserve = link_reserve,
    .submit = link_submit,
    .take = link_take,
    .arm = link_arm,
    .wake = link_wake,
    .close = link_close,
};

static int prepare(struct link *link, const struct rd_opening *opening, struct rd_error *err)
{
    json_object *request = json_object_new_object(), *description;
    int status;

    rd_json_set_string(request, "kernel", opening->kernel);
    status = rd_dialed_ask(link->socket, "describe", request, opening->deadline, &description, err);
    if (!status)
        status = rd_terms_settle(opening->terms, description, opening->options, err);
    json_object_put(description);
    json_object_put(request);
    if (status || (status = rd_backlog_init(&link->backlog, opening->terms, err)))
        return status;

    link->base.slots = link->backlog.slots;
    link->base.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (link->base.fd < 0)
        return rd_fail_errno(err, "cannot make an eventfd");
    if (nng_aio_alloc(&link->aio, on_completion, link))
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    nng_aio_set_timeout(link->aio, NNG_DURATION_INFINITE);
    return RINGD_OK;
}

int rd_open_socket(struct rd_opening *opening, const char *url, struct rd_error *err)
{
    struct link *link = calloc(1, sizeof *link);
    int status;

    if (!link)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    link->base = (struct rd_transport){.ops = &link_ops, .fd = -1};
    pthread_mutex_init(&link->lock, NULL);

    if ((status = rd_dial(url, opening->deadline, on_pipe, link, &link->socket, err))) {
        link_free(link);
        return status;
    }
    if ((status = prepare(link, opening, err))) {
        link_close(&link->base, false);
        return status;
    }
    opening->transport = &link->base;
    return RINGD_OK;
}
