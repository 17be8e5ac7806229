/*
 * The server's side of one TLS session. It does no I/O: ciphertext comes and goes through memory.
 * One thread at a time.
 */
#ifndef RD_BROKER_NET_TLS_H
#define RD_BROKER_NET_TLS_H

#include "daemon/broker/auth/certificate.h"
#include "daemon/broker/auth/identity.h"
#include "proto/base/buffer.h"

/* Bytes that have been read from a socket, and not yet used. */
struct rd_unread {
    const uint8_t *data;
    size_t len;
};

/* Moves up to `len` of them to `into`, and returns how many. */
size_t rd_unread_take(struct rd_unread *unread, void *into, size_t len);

struct rd_tls;

/*
 * A session that takes ciphertext from `input`, and whose handshake puts the caller's name in
 * `who`. Both must outlast it. NULL for lack of memory.
 */
struct rd_tls *rd_tls_new(struct rd_credentials *credentials, struct rd_unread *input,
                          struct rd_identity *who);
void rd_tls_free(struct rd_tls *tls);

/* Whether the handshake is over, so that plaintext can be written. */
bool rd_tls_is_established(const struct rd_tls *tls);

/* Whether part of the last record is still to be read. */
bool rd_tls_has_plaintext(const struct rd_tls *tls);

/* Gives up to `len` bytes of plaintext; 0 once the input is used up; -1 if the session is over. */
ssize_t rd_tls_read(struct rd_tls *tls, void *into, size_t len);

/* Encrypts the start of `data` as one record. Returns how much that was, or -1. */
ssize_t rd_tls_write(struct rd_tls *tls, const void *data, size_t len);

/* Moves the ciphertext that reads and writes have made into `out`, whose contents are dropped. */
void rd_tls_take_output(struct rd_tls *tls, struct rd_buffer *out);

#endif
