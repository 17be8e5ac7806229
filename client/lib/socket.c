/* The wire of a link over NNG: one connection, and one aio that sends and then receives. */
#include "client/lib/dial.h"
#include "client/lib/link.h"

struct wire {
    struct rd_link link;
    nng_socket socket;
    nng_aio *aio;
    bool sending; /* else `aio` is receiving, or idle; under the link's lock */
};

static struct wire *wire_of(struct rd_link *link)
{
    return (struct wire *)link;
}

static void wire_send(struct rd_link *link, size_t bytes)
{
    struct wire *wire = wire_of(link);
    nng_msg *batch;

    if (nng_msg_alloc(&batch, bytes)) {
        rd_backlog_refuse(&link->backlog, RINGD_E_SYSTEM);
        return;
    }
    rd_backlog_pack(&link->backlog, nng_msg_body(batch));
    wire->sending = true;
    nng_aio_set_msg(wire->aio, batch);
    nng_send_aio(wire->socket, wire->aio);
}

static void lose(struct rd_link *link, int status)
{
    link->lost = true;
    rd_backlog_fail(&link->backlog, status);
}

static void on_completion(void *arg)
{
    struct wire *wire = arg;
    nng_msg *message;

    pthread_mutex_lock(&wire->link.lock);
    message = nng_aio_get_msg(wire->aio);
    nng_aio_set_msg(wire->aio, NULL);
    if (wire->sending) {
        wire->sending = false;
        /* NNG hands the message back only if it never left. */
        if (message)
            lose(&wire->link, RINGD_E_UNAVAILABLE);
        else
            nng_recv_aio(wire->socket, wire->aio);
    } else if (message) {
        rd_link_receive(&wire->link, nng_msg_body(message), nng_msg_len(message));
    } else {
        lose(&wire->link, RINGD_E_DISCONNECTED);
    }
    rd_link_advance_and_unlock(&wire->link);
    nng_msg_free(message);
}

static void on_pipe(nng_pipe pipe, nng_pipe_ev event, void *arg)
{
    struct wire *wire = arg;

    (void)pipe;
    if (event != NNG_PIPE_EV_REM_POST)
        return;
    pthread_mutex_lock(&wire->link.lock);
    wire->link.lost = true;
    /* A send would wait for the next connection. NNG fails a receive by itself. */
    if (wire->sending)
        nng_aio_cancel(wire->aio);
    pthread_mutex_unlock(&wire->link.lock);
}

static int wire_ask(struct rd_link *link, const char *type, json_object *payload, uint64_t deadline,
                    json_object **reply, struct rd_error *err)
{
    return rd_dialed_ask(wire_of(link)->socket, type, payload, deadline, reply, err);
}

static void wire_hang_up(struct rd_link *link)
{
    struct wire *wire = wire_of(link);

    if (nng_socket_id(wire->socket) > 0)
        nng_close(wire->socket);
    nng_aio_free(wire->aio);
}

static int prepare(struct wire *wire, struct rd_opening *opening, struct rd_error *err)
{
    if (rd_dial_target(opening->target, opening->deadline, on_pipe, wire, &wire->socket, err))
        return err->status;
    if (nng_aio_alloc(&wire->aio, on_completion, wire))
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    nng_aio_set_timeout(wire->aio, NNG_DURATION_INFINITE);
    return rd_link_open(&wire->link, opening, err);
}

int rd_open_socket(struct rd_opening *opening, struct rd_error *err)
{
    static const struct rd_wire ops = {wire_ask, wire_send, wire_hang_up};
    struct rd_link *link = rd_link_new(sizeof(struct wire), "socket", &ops, err);
    int status = link ? prepare(wire_of(link), opening, err) : err->status;

    if (link && status)
        rd_link_close(&link->base, false);
    return status;
}
