/*
 * The stream over TLS, which is all that the library uses NNG for. A read is always in progress, so
 * that a hang-up is noticed on an idle connection too.
 */
#include <errno.h>
#include <stdlib.h>

#include "client/lib/base/api.h"
#include "client/lib/base/fd.h"
#include "client/lib/transport/channel.h"
#include "client/lib/transport/socket/stream.h"
#include "client/lib/transport/socket/tls_config.h"

#define RECORD_BYTES 16384
#define WATCHDOG_MS 1000

struct tls_stream {
    struct rd_stream base;
    nng_stream_dialer *dialer;
    nng_stream *stream;
    nng_aio *in, *out;
    nng_aio *timer, *watchdog; /* each closes the stream: see below */
    atomic_bool timed_out;
    size_t taken; /* of what `in` has read into `record` */
    char record[RECORD_BYTES];
};

static struct tls_stream *tls_of(struct rd_stream *stream)
{
    return (struct tls_stream *)stream;
}

/* NNG cannot give up on a TLS read or write without ending the connection. */
static void on_deadline(void *arg)
{
    struct tls_stream *tls = arg;

    if (nng_aio_result(tls->timer))
        return;
    tls->timed_out = true;
    nng_stream_close(tls->stream);
}

/* If the connection ends in the moment between two reads, NNG never completes the second. */
static bool has_lost_peer(const struct tls_stream *tls)
{
    nng_sockaddr peer;

    return nng_stream_get_addr(tls->stream, NNG_OPT_REMADDR, &peer);
}

static void on_watchdog(void *arg)
{
    struct tls_stream *tls = arg;

    if (nng_aio_result(tls->watchdog))
        return;
    if (has_lost_peer(tls))
        nng_stream_close(tls->stream);
    nng_sleep_aio(WATCHDOG_MS, tls->watchdog);
}

/* How many bytes the operation moved, or a status. */
static ssize_t await(struct tls_stream *tls, nng_aio *aio, uint64_t deadline)
{
    bool timed = deadline != RD_NEVER && nng_aio_busy(aio);

    if (timed)
        nng_sleep_aio(rd_ms_until(deadline), tls->timer);
    nng_aio_wait(aio);
    if (timed) {
        nng_aio_cancel(tls->timer);
        nng_aio_wait(tls->timer);
    }
    if (!nng_aio_result(aio))
        return (ssize_t)nng_aio_count(aio);
    return tls->timed_out ? RINGD_E_TIMEOUT : RINGD_E_DISCONNECTED;
}

static void start_read(struct tls_stream *tls)
{
    tls->taken = 0;
    nng_aio_set_iov(tls->in, 1, &(nng_iov){tls->record, sizeof tls->record});
    nng_stream_recv(tls->stream, tls->in);
}

static ssize_t tls_read(struct rd_stream *stream, void *data, size_t len, uint64_t deadline)
{
    struct tls_stream *tls = tls_of(stream);
    ssize_t got = await(tls, tls->in, deadline);

    if (got <= 0)
        return got ? got : RINGD_E_DISCONNECTED;
    if (len > (size_t)got - tls->taken)
        len = (size_t)got - tls->taken;
    memcpy(data, tls->record + tls->taken, len);
    if ((tls->taken += len) == (size_t)got)
        start_read(tls);
    return (ssize_t)len;
}

static ssize_t tls_write(struct rd_stream *stream, const void *data, size_t len, uint64_t deadline)
{
    struct tls_stream *tls = tls_of(stream);

    if (!deadline && len > RD_PROMPT_BYTES)
        return RINGD_E_TIMEOUT;
    nng_aio_set_iov(tls->out, 1, &(nng_iov){(void *)data, len});
    nng_stream_send(tls->stream, tls->out);
    return await(tls, tls->out, deadline ? deadline : RD_NEVER);
}

static bool tls_is_closed(struct rd_stream *stream)
{
    return nng_aio_result(tls_of(stream)->in) || has_lost_peer(tls_of(stream));
}

static void tls_hang_up(struct rd_stream *stream)
{
    nng_stream_close(tls_of(stream)->stream);
}

static void tls_close(struct rd_stream *stream, bool inherited)
{
    struct tls_stream *tls = tls_of(stream);

    if (inherited)
        return;
    nng_aio_stop(tls->watchdog);
    if (tls->stream)
        nng_stream_close(tls->stream);
    nng_aio_free(tls->watchdog);
    nng_aio_free(tls->timer);
    nng_aio_free(tls->in);
    nng_aio_free(tls->out);
    nng_stream_free(tls->stream);
    nng_stream_dialer_free(tls->dialer);
    free(tls);
}

static int tls_explain(struct rd_stream *stream, const struct rd_endpoint *endpoint,
                       const char *url, struct rd_error *err)
{
    struct tls_stream *tls = tls_of(stream);
    int result = nng_aio_result(tls->out);

    return rd_tls_explain(endpoint, url, result ? result : nng_aio_result(tls->in), err);
}

static int fail_to_dial(int result, const char *url, struct rd_error *err)
{
    if (result == NNG_ECONNREFUSED || result == NNG_ETIMEDOUT)
        return rd_fail_to_connect(result == NNG_ETIMEDOUT ? ETIMEDOUT : ECONNREFUSED, url, err);
    if (result == NNG_EADDRINVAL || result == NNG_EINVAL || result == NNG_ENOTSUP)
        return rd_fail_bad_url(url, nng_strerror(result), err);
    return rd_fail(err, RINGD_E_UNAVAILABLE, "cannot connect to %s: %s", url, nng_strerror(result));
}

static int dial(struct tls_stream *tls, const struct rd_endpoint *endpoint, const char *url,
                uint64_t deadline, struct rd_error *err)
{
    int result;

    if ((result = nng_stream_dialer_alloc(&tls->dialer, url)) ||
        (result = nng_aio_alloc(&tls->in, NULL, NULL)) ||
        (result = nng_aio_alloc(&tls->out, NULL, NULL)) ||
        (result = nng_aio_alloc(&tls->timer, on_deadline, tls)) ||
        (result = nng_aio_alloc(&tls->watchdog, on_watchdog, tls)))
        return fail_to_dial(result, url, err);
    if (rd_tls_secure(tls->dialer, endpoint, url, err))
        return err->status;
    nng_stream_dialer_set_bool(tls->dialer, NNG_OPT_TCP_NODELAY, true);
    nng_stream_dialer_set_bool(tls->dialer, NNG_OPT_TCP_KEEPALIVE, true);

    nng_aio_set_timeout(tls->out, rd_ms_until(deadline));
    nng_stream_dialer_dial(tls->dialer, tls->out);
    nng_aio_wait(tls->out);
    if ((result = nng_aio_result(tls->out)))
        return fail_to_dial(result, url, err);
    tls->stream = nng_aio_get_output(tls->out, 0);
    nng_aio_set_timeout(tls->out, NNG_DURATION_INFINITE);
    nng_sleep_aio(WATCHDOG_MS, tls->watchdog);
    start_read(tls);
    return RINGD_OK;
}

struct rd_stream *rd_tls_connect(const struct rd_endpoint *endpoint, const char *url,
                                 uint64_t deadline, struct rd_error *err)
{
    static const struct rd_stream_ops ops = {tls_read,    tls_write, tls_is_closed,
                                             tls_hang_up, tls_close, tls_explain};
    static atomic_uint owner;
    struct tls_stream *tls;

    if (rd_claim_threads(&owner, "TLS", err) || !(tls = rd_allocate(sizeof *tls, err)))
        return NULL;
    tls->base = (struct rd_stream){&ops, -1};
    if (!dial(tls, endpoint, url, deadline, err))
        return &tls->base;
    tls_close(&tls->base, false);
    return NULL;
}
