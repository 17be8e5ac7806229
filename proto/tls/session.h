/*
 * One end of a TLS session, for the library and the broker. It does no I/O: ciphertext comes and
 * goes through memory. One thread at a time. A negative result is GnuTLS's error, and ends it.
 */
#ifndef RD_TLS_SESSION_H
#define RD_TLS_SESSION_H

#include <gnutls/gnutls.h>

#include "proto/base/buffer.h"

/* TLS 1.2 and 1.3. The profile refuses SHA-1, and RSA keys under 2,048 bits. */
#define RD_TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:-RSA:%PROFILE_MEDIUM"

/* Bytes that have been read from a socket, and not yet used. */
struct rd_unread {
    const uint8_t *data;
    size_t len;
};

/* Moves up to `len` of them to `into`, and returns how many. */
size_t rd_unread_take(struct rd_unread *unread, void *into, size_t len);

struct rd_tls {
    gnutls_session_t session; /* its transport pointer is this struct */
    struct rd_unread *input;
    struct rd_buffer output;
    bool established; /* the handshake is over, so plaintext can be written */
};

/*
 * With gnutls_init()'s `flags`. The owner then gives the session priorities, credentials and a
 * check of the peer, and keeps the handshake's time. Call rd_tls_deinit() whatever the result.
 */
int rd_tls_init(struct rd_tls *tls, unsigned flags, struct rd_unread *input);
void rd_tls_deinit(struct rd_tls *tls);

/* Takes the handshake as far as the input allows. A failure leaves an alert in the output. */
int rd_tls_handshake(struct rd_tls *tls);

/* The same, and then gives up to `len` bytes of plaintext; 0 once the input is used up. */
ssize_t rd_tls_read(struct rd_tls *tls, void *into, size_t len);

/* Whether part of the last record is still to be read. */
static inline bool rd_tls_has_plaintext(const struct rd_tls *tls)
{
    return gnutls_record_check_pending(tls->session) > 0;
}

/* Encrypts the start of `data` as one record. Returns how much that was. */
static inline ssize_t rd_tls_write(struct rd_tls *tls, const void *data, size_t len)
{
    return gnutls_record_send(tls->session, data, len);
}

/* Moves the ciphertext that all of these have made into `out`, whose contents are dropped. */
void rd_tls_take_output(struct rd_tls *tls, struct rd_buffer *out);

#endif
