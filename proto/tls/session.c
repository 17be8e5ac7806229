/*
 * A TLS session on GnuTLS. NNG's own TLS is not used: it cannot run on a socket of ours, and its
 * mbedTLS is usually built without locks, so that two handshakes at once corrupt the heap.
 */
#include "proto/tls/session.h"

#include <errno.h>
#include <string.h>

size_t rd_unread_take(struct rd_unread *unread, void *into, size_t len)
{
    if (len > unread->len)
        len = unread->len;
    memcpy(into, unread->data, len);
    unread->data += len;
    unread->len -= len;
    return len;
}

static ssize_t pull(void *arg, void *into, size_t len)
{
    struct rd_tls *tls = arg;

    if (tls->input->len)
        return (ssize_t)rd_unread_take(tls->input, into, len);
    errno = EAGAIN;
    return -1;
}

static ssize_t push(void *arg, const void *data, size_t len)
{
    struct rd_tls *tls = arg;

    rd_buffer_append(&tls->output, data, len);
    if (!tls->output.failed)
        return (ssize_t)len;
    errno = ENOMEM;
    return -1;
}

int rd_tls_init(struct rd_tls *tls, unsigned flags, struct rd_unread *input)
{
    gnutls_session_t session;
    int error = gnutls_init(&session, flags | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS);

    *tls = (struct rd_tls){.session = error ? NULL : session, .input = input};
    if (error)
        return error;
    gnutls_handshake_set_timeout(session, 0);
    gnutls_transport_set_ptr(session, tls);
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_push_function(session, push);
    return 0;
}

void rd_tls_deinit(struct rd_tls *tls)
{
    gnutls_deinit(tls->session);
    rd_buffer_free(&tls->output);
}

/* GnuTLS also says "again" with input left, after a record that gave it nothing to return. */
int rd_tls_handshake(struct rd_tls *tls)
{
    int result;

    do
        result = tls->established ? 0 : gnutls_handshake(tls->session);
    while (result == GNUTLS_E_AGAIN && tls->input->len);

    tls->established = result == 0;
    if (result == 0 || result == GNUTLS_E_AGAIN)
        return 0;
    gnutls_alert_send_appropriate(tls->session, result);
    return result;
}

ssize_t rd_tls_read(struct rd_tls *tls, void *into, size_t len)
{
    ssize_t result = rd_tls_handshake(tls);

    if (!tls->established)
        return result;
    do
        result = gnutls_record_recv(tls->session, into, len);
    while (result == GNUTLS_E_AGAIN && tls->input->len);

    if (result == GNUTLS_E_AGAIN)
        return 0;
    return result ? result : GNUTLS_E_SESSION_EOF;
}

void rd_tls_take_output(struct rd_tls *tls, struct rd_buffer *out)
{
    struct rd_buffer spare = *out;

    rd_buffer_clear(&spare);
    *out = tls->output;
    tls->output = spare;
}
