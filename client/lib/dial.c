/* NNG REQ sockets that never resend, and questions to the broker over them. */
#include "client/lib/dial.h"

#include <nng/protocol/reqrep0/req.h>

#include "client/lib/api.h"
#include "client/lib/tls.h"

/* A send only waits while there is no connection, so one that takes this long has lost it. */
#define SEND_TIMEOUT_MS 1000

int rd_nng_check(const char *url, struct rd_error *err)
{
    static atomic_uint owner;

    if (rd_claim_threads(&owner))
        return RINGD_OK;
    return rd_fail(err, RINGD_E_FORKED,
                   "cannot reach %s: NNG does not work in a process forked after its first use; "
                   "connect locally, or only after forking",
                   url);
}

/* At most 24 days, as nng_sleep_aio() takes an infinite time for none. */
nng_duration rd_ms_until(uint64_t deadline)
{
    uint64_t ms = rd_time_left(deadline) / RD_MS + 1;

    return ms > INT32_MAX ? INT32_MAX : (nng_duration)ms;
}

struct attempt {
    nng_dialer dialer;
    nng_aio *timer;
};

static void give_up(void *arg)
{
    struct attempt *attempt = arg;

    if (nng_aio_result(attempt->timer) == 0)
        nng_dialer_close(attempt->dialer);
}

/* Only a blocking dial says why it failed, and it has no time limit but closing its dialer. */
static int connect_by(nng_dialer dialer, uint64_t deadline)
{
    struct attempt attempt = {.dialer = dialer};
    int result;

    if ((result = nng_aio_alloc(&attempt.timer, give_up, &attempt)))
        return result;
    /* This finds a peer that vanished without a word. Transports other than TCP refuse it. */
    nng_dialer_set_bool(attempt.dialer, NNG_OPT_TCP_KEEPALIVE, true);

    nng_sleep_aio(rd_ms_until(deadline), attempt.timer);
    result = nng_dialer_start(attempt.dialer, 0);
    nng_aio_stop(attempt.timer);
    if (nng_aio_result(attempt.timer) == 0)
        result = NNG_ETIMEDOUT;
    nng_aio_free(attempt.timer);
    return result;
}

static int explain_refusal(const struct rd_target *target, const char *url, int result,
                           struct rd_error *err)
{
    if (target && rd_url_is_tls(url) &&
        (result == NNG_EPEERAUTH || result == NNG_ECRYPTO || result == NNG_ECONNSHUT ||
         result == NNG_ECONNRESET || result == NNG_ECLOSED))
        return rd_tls_explain(target, url, result, err);
    switch (result) {
    case NNG_ENOENT:
    case NNG_ECONNREFUSED:
        return rd_fail(err, RINGD_E_UNAVAILABLE, "no daemon is running at %s; start ringd", url);
    case NNG_EPERM:
        return rd_fail(err, RINGD_E_DENIED, "this user may not connect to %s", url);
    case NNG_ETIMEDOUT:
        return rd_fail(err, RINGD_E_TIMEOUT, "nothing answered in time at %s", url);
    case NNG_EADDRINVAL:
    case NNG_EINVAL:
    case NNG_ENOTSUP:
        return rd_fail(err, RINGD_E_INVALID,
                       "cannot use the address %s (%s); give ipc://PATH, tcp://HOST:PORT, "
                       "tls+tcp://HOST:PORT or nats://HOST:PORT",
                       url, nng_strerror(result));
    default:
        return rd_fail(err, RINGD_E_UNAVAILABLE, "cannot connect to %s: %s", url,
                       nng_strerror(result));
    }
}

int rd_dial_socket(nng_socket socket, const struct rd_target *target, const char *url,
                   uint64_t deadline, struct rd_error *err)
{
    nng_dialer dialer;
    int result = nng_dialer_create(&dialer, socket, url);

    if (!result && rd_url_is_tls(url) && rd_tls_secure(dialer, target, url, err))
        return err->status;
    if (!result)
        result = connect_by(dialer, deadline);
    return result ? explain_refusal(target, url, result, err) : RINGD_OK;
}

static int dial(const struct rd_target *target, const char *url, uint64_t deadline,
                nng_pipe_cb on_pipe, void *arg, nng_socket *socket, struct rd_error *err)
{
    int status, result;

    if ((status = rd_nng_check(url, err)))
        return status;
    if ((result = nng_req0_open(socket)))
        return rd_fail(err, RINGD_E_SYSTEM, "cannot open a socket: %s", nng_strerror(result));

    /*
     * By default REQ resends after a minute and on reconnecting, which would run a write twice.
     * Nor is NNG to dial again, as whoever answers then has to be looked at first.
     */
    if ((result = nng_socket_set_ms(*socket, NNG_OPT_REQ_RESENDTIME, NNG_DURATION_INFINITE)) ||
        (result = nng_socket_set_ms(*socket, NNG_OPT_RECONNMINT, INT32_MAX)) ||
        (result = nng_socket_set_ms(*socket, NNG_OPT_SENDTIMEO, SEND_TIMEOUT_MS)) ||
        (result = nng_pipe_notify(*socket, NNG_PIPE_EV_ADD_POST, on_pipe, arg)) ||
        (result = nng_pipe_notify(*socket, NNG_PIPE_EV_REM_POST, on_pipe, arg)))
        status = rd_fail(err, RINGD_E_SYSTEM, "cannot set up a socket: %s", nng_strerror(result));
    else
        status = rd_dial_socket(*socket, target, url, deadline, err);
    if (status) {
        nng_close(*socket);
        *socket = (nng_socket)NNG_SOCKET_INITIALIZER;
    }
    return status;
}

int rd_dial(const char *url, uint64_t deadline, nng_pipe_cb on_pipe, void *arg, nng_socket *socket,
            struct rd_error *err)
{
    return dial(NULL, url, deadline, on_pipe, arg, socket, err);
}

int rd_dial_target(const struct rd_target *target, uint64_t deadline, nng_pipe_cb on_pipe,
                   void *arg, nng_socket *socket, struct rd_error *err)
{
    return dial(target, target->url, deadline, on_pipe, arg, socket, err);
}

int rd_dialed_ask(nng_socket socket, const char *type, json_object *payload, uint64_t deadline,
                  json_object **reply, struct rd_error *err)
{
    struct rd_buffer frame = {0};
    nng_msg *message;
    int status, result;

    *reply = NULL;
    rd_json_append_request(&frame, type, payload);
    status = rd_buffer_check(&frame, err);
    if (!status && (result = nng_send(socket, frame.data, frame.len, 0)))
        status = rd_fail(err, RINGD_E_UNAVAILABLE, "cannot send %s to the daemon: %s", type,
                         nng_strerror(result));
    rd_buffer_free(&frame);
    if (status)
        return status;

    nng_socket_set_ms(socket, NNG_OPT_RECVTIMEO, rd_ms_until(deadline));
    result = nng_recvmsg(socket, &message, 0);
    if (result == NNG_ETIMEDOUT)
        return rd_fail(err, RINGD_E_TIMEOUT, "the daemon did not answer %s in time", type);
    if (result)
        return rd_fail(err, RINGD_E_DISCONNECTED, "the daemon hung up before answering %s", type);
    status = rd_json_read_reply(nng_msg_body(message), nng_msg_len(message), reply, err);
    nng_msg_free(message);
    return status;
}

static int ask(const struct rd_target *target, const char *url, const char *type,
               json_object *payload, uint64_t deadline, json_object **reply, struct rd_error *err)
{
    nng_socket socket = NNG_SOCKET_INITIALIZER;
    int status;

    *reply = NULL;
    if ((status = dial(target, url, deadline, NULL, NULL, &socket, err)))
        return status;
    status = rd_dialed_ask(socket, type, payload, deadline, reply, err);
    nng_close(socket);
    return status;
}

int rd_url_ask(const char *url, const char *type, json_object *payload, uint64_t deadline,
               json_object **reply, struct rd_error *err)
{
    return ask(NULL, url, type, payload, deadline, reply, err);
}

int rd_socket_ask(const struct rd_target *target, const char *type, json_object *payload,
                  uint64_t deadline, json_object **reply, struct rd_error *err)
{
    return ask(target, target->url, type, payload, deadline, reply, err);
}
