/*
 * The feed from TCP or TLS: an NNG SUB socket. NNG reads whether we keep up or not, and bounds its
 * queue in messages, so a tray takes them over at once.
 */
#include <nng/nng.h>
#include <nng/protocol/pubsub0/sub.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/dial.h"
#include "client/lib/feed.h"
#include "client/lib/tray.h"

#define NNG_QUEUE_MESSAGES 8192 /* for the moments in which our callback waits for a thread */
#define REDIAL_MS 100

struct remote_feed {
    struct rd_feed base;
    nng_socket socket;
    nng_aio *aio;
    atomic_bool connected;
    struct rd_tray tray;
};

static struct remote_feed *remote_of(struct rd_feed *feed)
{
    return (struct remote_feed *)feed;
}

static void dispose(void *message)
{
    nng_msg_free(message);
}

static void on_message(void *arg)
{
    struct remote_feed *feed = arg;
    nng_msg *message = nng_aio_get_msg(feed->aio);
    int result = nng_aio_result(feed->aio);

    if (!result)
        rd_tray_put(&feed->tray, message, nng_msg_body(message), nng_msg_len(message));
    if (result != NNG_ECLOSED && result != NNG_ECANCELED)
        nng_recv_aio(feed->socket, feed->aio);
}

static void on_pipe(nng_pipe pipe, nng_pipe_ev event, void *arg)
{
    struct remote_feed *feed = arg;

    (void)pipe;
    atomic_store(&feed->connected, event == NNG_PIPE_EV_ADD_POST);
}

static bool take(struct rd_feed *base, const void **message, size_t *len)
{
    return rd_tray_take(&remote_of(base)->tray, message, len);
}

static bool is_connected(struct rd_feed *base)
{
    return atomic_load(&remote_of(base)->connected);
}

static void close_feed(struct rd_feed *base, bool inherited)
{
    struct remote_feed *feed = remote_of(base);

    /* The fork may have caught one of NNG's threads halfway, so the memory is left as it is. */
    if (inherited) {
        close(base->fd);
        return;
    }
    nng_close(feed->socket);
    nng_aio_stop(feed->aio);
    nng_aio_free(feed->aio);
    rd_tray_close(&feed->tray);
    free(feed);
}

static int open_socket(struct remote_feed *feed, const struct rd_buffer *prefixes)
{
    const char *all = (const char *)prefixes->data;
    nng_socket *socket = &feed->socket;
    int result;

    if ((result = nng_sub0_open(socket)) ||
        (result = nng_socket_set_int(*socket, NNG_OPT_RECVBUF, NNG_QUEUE_MESSAGES)) ||
        (result = nng_socket_set_size(*socket, NNG_OPT_RECVMAXSZ, RD_TRAY_BYTES)) ||
        (result = nng_socket_set_ms(*socket, NNG_OPT_RECONNMINT, REDIAL_MS)) ||
        (result = nng_pipe_notify(*socket, NNG_PIPE_EV_ADD_POST, on_pipe, feed)) ||
        (result = nng_pipe_notify(*socket, NNG_PIPE_EV_REM_POST, on_pipe, feed)))
        return result;
    for (size_t at = 0; at < prefixes->len; at += strlen(all + at) + 1)
        if ((result = nng_socket_set(*socket, NNG_OPT_SUB_SUBSCRIBE, all + at, strlen(all + at))))
            return result;
    return nng_aio_alloc(&feed->aio, on_message, feed);
}

static int start(struct remote_feed *feed, const struct rd_buffer *prefixes, struct rd_error *err)
{
    int result;

    if (rd_tray_open(&feed->tray, dispose, err))
        return err->status;
    if ((result = open_socket(feed, prefixes)))
        return rd_fail(err, RINGD_E_SYSTEM, "cannot open a socket: %s", nng_strerror(result));
    feed->base.fd = feed->tray.fd;
    nng_recv_aio(feed->socket, feed->aio);
    return RINGD_OK;
}

int rd_open_remote_feed(const struct rd_target *target, const char *url,
                        const struct rd_buffer *prefixes, uint64_t deadline,
                        struct rd_feed **opened, struct rd_error *err)
{
    struct remote_feed *feed;

    if (rd_nng_check(url, err))
        return err->status;
    if (!(feed = malloc(sizeof *feed)))
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    *feed = (struct remote_feed){.base = {take, is_connected, close_feed, .fd = -1}};
    if (start(feed, prefixes, err) || rd_dial_socket(feed->socket, target, url, deadline, err))
        goto fail;
    /* A dial succeeds whatever protocol answers it. */
    if (!atomic_load(&feed->connected)) {
        rd_fail(err, RINGD_E_INVALID, "%s is not a socket for events", url);
        goto fail;
    }
    *opened = &feed->base;
    return RINGD_OK;

fail:
    close_feed(&feed->base, false);
    return err->status;
}
