/*
 * The server's side of one TLS session, on GnuTLS.
 *
 * NNG's own TLS is not used. It cannot run on a connection that we have accepted, and its mbedTLS
 * is usually built without locks, so that two handshakes at once corrupt the heap. One thread at a
 * time.
 */
#include "daemon/broker/net/tls.h"

#include <errno.h>
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <string.h>

struct rd_tls {
    gnutls_session_t session;
    struct rd_credentials *credentials; /* a reference */
    struct rd_identity *who;
    struct rd_unread *input;
    struct rd_buffer output;
    bool established;
};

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
    return tls->output.failed ? -1 : (ssize_t)len;
}

static int verify(gnutls_session_t session)
{
    struct rd_tls *tls = gnutls_transport_get_ptr(session);

    return rd_credentials_verify(tls->credentials, session, tls->who->name)
               ? 0
               : GNUTLS_E_CERTIFICATE_ERROR;
}

struct rd_tls *rd_tls_new(struct rd_credentials *credentials, struct rd_unread *input,
                          struct rd_identity *who)
{
    struct rd_tls *tls = malloc(sizeof *tls);

    if (!tls)
        return NULL;
    *tls =
        (struct rd_tls){.credentials = rd_credentials_ref(credentials), .who = who, .input = input};
    if (gnutls_init(&tls->session, GNUTLS_SERVER | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS))
        tls->session = NULL;
    if (!tls->session || !rd_credentials_apply(credentials, tls->session)) {
        rd_tls_free(tls);
        return NULL;
    }
    gnutls_handshake_set_timeout(tls->session, 0); /* handshakes.c keeps the time */
    gnutls_session_set_verify_function(tls->session, verify);
    gnutls_transport_set_ptr(tls->session, tls);
    gnutls_transport_set_pull_function(tls->session, pull);
    gnutls_transport_set_push_function(tls->session, push);
    return tls;
}

void rd_tls_free(struct rd_tls *tls)
{
    if (!tls)
        return;
    gnutls_deinit(tls->session);
    rd_credentials_unref(tls->credentials);
    rd_buffer_free(&tls->output);
    free(tls);
}

bool rd_tls_is_established(const struct rd_tls *tls)
{
    return tls->established;
}

bool rd_tls_has_plaintext(const struct rd_tls *tls)
{
    return gnutls_record_check_pending(tls->session) > 0;
}

ssize_t rd_tls_read(struct rd_tls *tls, void *into, size_t len)
{
    ssize_t result;

    /* GnuTLS also says "again" after a record that held no plaintext. */
    do {
        result = tls->established ? 0 : gnutls_handshake(tls->session);
        if (result == 0) {
            tls->established = true;
            result = gnutls_record_recv(tls->session, into, len);
        }
    } while (result == GNUTLS_E_AGAIN && tls->input->len);

    if (result == GNUTLS_E_AGAIN)
        return 0;
    if (result > 0)
        return result;
    if (!tls->established)
        gnutls_alert_send_appropriate(tls->session, (int)result);
    return -1;
}

ssize_t rd_tls_write(struct rd_tls *tls, const void *data, size_t len)
{
    ssize_t result = gnutls_record_send(tls->session, data, len);

    return result > 0 ? result : -1;
}

void rd_tls_take_output(struct rd_tls *tls, struct rd_buffer *out)
{
    struct rd_buffer spare = *out;

    rd_buffer_clear(&spare);
    *out = tls->output;
    tls->output = spare;
}
