/*
 * The stream over TLS: a session (proto/tls/session.h) on a plain stream. It always verifies the
 * daemon.
 *
 * GnuTLS lets one thread read while another writes, but not across a key update of TLS 1.3, which
 * either end may start and which changes the state of both directions. So the session has a lock.
 * It is held only to encrypt or decrypt in memory, and never to wait for the socket.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <gnutls/x509.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/base/api.h"
#include "client/lib/base/fd.h"
#include "client/lib/transport/socket/stream.h"
#include "proto/tls/pem.h"
#include "proto/tls/session.h"

/* The most that is read from the socket, or encrypted for it, at once. */
#define CHUNK_BYTES (64u << 10)

struct tls_stream {
    struct rd_stream base;
    struct rd_stream *socket;
    gnutls_certificate_credentials_t credentials;
    char name[RD_HOST_BYTES]; /* that the daemon's certificate must have */
    unsigned faults;          /* found in that certificate: GNUTLS_CERT_* */

    pthread_mutex_t lock;
    struct rd_tls tls;

    /* The writer's: ciphertext, how much of it has left, and how much plaintext it stands for. */
    struct rd_buffer out;
    size_t sent, encrypted;

    /* The reader's. */
    int error;               /* GnuTLS's, if it ended the session */
    struct rd_unread unread; /* of `in` */
    uint8_t in[CHUNK_BYTES];
};

static struct tls_stream *tls_of(struct rd_stream *stream)
{
    return (struct tls_stream *)stream;
}

static int read_ciphertext(struct tls_stream *self, uint64_t deadline)
{
    ssize_t got = self->socket->ops->read(self->socket, self->in, sizeof self->in, deadline);

    if (got < 0)
        return (int)got;
    self->unread = (struct rd_unread){self->in, (size_t)got};
    return RINGD_OK;
}

static ssize_t tls_read(struct rd_stream *stream, void *data, size_t len, uint64_t deadline)
{
    struct tls_stream *self = tls_of(stream);
    ssize_t got;

    do {
        pthread_mutex_lock(&self->lock);
        got = rd_tls_read(&self->tls, data, len);
        pthread_mutex_unlock(&self->lock);
        if (got < 0) {
            self->error = (int)got;
            return RINGD_E_DISCONNECTED;
        }
    } while (!got && !(got = read_ciphertext(self, deadline)));
    return got;
}

/* Replaces `out` with what the session has to send, which ends with the start of `data`. */
static bool encrypt_chunk(struct tls_stream *self, const uint8_t *data, size_t len)
{
    ssize_t more = 0;

    self->sent = self->encrypted = 0;
    pthread_mutex_lock(&self->lock);
    while (self->encrypted < len && self->encrypted < CHUNK_BYTES &&
           (more = rd_tls_write(&self->tls, data + self->encrypted, len - self->encrypted)) > 0)
        self->encrypted += (size_t)more;
    rd_tls_take_output(&self->tls, &self->out);
    pthread_mutex_unlock(&self->lock);
    return more >= 0;
}

/* Plaintext counts as written once all of its ciphertext has left. */
static ssize_t tls_write(struct rd_stream *stream, const void *data, size_t len, uint64_t deadline)
{
    struct tls_stream *self = tls_of(stream);
    int status;

    if (self->sent == self->out.len && !encrypt_chunk(self, data, len))
        return RINGD_E_DISCONNECTED;
    status =
        rd_stream_write_all(self->socket, self->out.data, self->out.len, &self->sent, deadline);
    return status ? status : (ssize_t)self->encrypted;
}

static void tls_close(struct rd_stream *stream, bool inherited)
{
    struct tls_stream *self = tls_of(stream);

    if (self->socket)
        self->socket->ops->close(self->socket, inherited);
    if (inherited)
        return;
    rd_tls_deinit(&self->tls);
    if (self->credentials)
        gnutls_certificate_free_credentials(self->credentials);
    rd_buffer_free(&self->out);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

/* ---- The handshake ---- */

static int verify(gnutls_session_t session)
{
    struct tls_stream *self = gnutls_session_get_ptr(session);
    gnutls_typed_vdata_st wanted[] = {
        {GNUTLS_DT_DNS_HOSTNAME, (unsigned char *)self->name, 0},
        {GNUTLS_DT_KEY_PURPOSE_OID, (unsigned char *)GNUTLS_KP_TLS_WWW_SERVER, 0},
    };
    int error = gnutls_certificate_verify_peers(session, wanted, 2, &self->faults);

    /* A certificate may also spell an IP address as a DNS name, or as its common name. */
    if (!error && self->faults & GNUTLS_CERT_UNEXPECTED_OWNER) {
        gnutls_certificate_set_verify_flags(self->credentials,
                                            GNUTLS_VERIFY_DO_NOT_ALLOW_IP_MATCHES |
                                                GNUTLS_VERIFY_DO_NOT_ALLOW_WILDCARDS);
        error = gnutls_certificate_verify_peers(session, wanted, 2, &self->faults);
    }
    return error || self->faults ? GNUTLS_E_CERTIFICATE_ERROR : 0;
}

static int explain_faults(const struct tls_stream *self, const struct rd_endpoint *endpoint,
                          struct rd_error *err)
{
    const char *ca = endpoint->tls_ca;

    if (self->faults & (GNUTLS_CERT_SIGNER_NOT_FOUND | GNUTLS_CERT_SIGNER_NOT_CA))
        return rd_fail(err, RINGD_E_DENIED, "does not come from an authority in %s", ca);
    if (self->faults & (GNUTLS_CERT_EXPIRED | GNUTLS_CERT_NOT_ACTIVATED))
        return rd_fail(err, RINGD_E_DENIED, "is not in date; renew it, or check the clock");
    if (self->faults & GNUTLS_CERT_INSECURE_ALGORITHM)
        return rd_fail(err, RINGD_E_DENIED, "has a weak key or signature; replace it");
    if (self->faults & GNUTLS_CERT_PURPOSE_MISMATCH)
        return rd_fail(err, RINGD_E_DENIED, "lacks the extended key usage serverAuth");
    if (self->faults & GNUTLS_CERT_UNEXPECTED_OWNER)
        return rd_fail(err, RINGD_E_DENIED, "does not name %s%s; see tls_server_name",
                       endpoint->tls_server_name ? "" : "that host, ", self->name);
    return rd_fail(err, RINGD_E_DENIED, "cannot be verified by %s", ca);
}

/* In TLS 1.3 the daemon judges our certificate only after our part of the handshake is over. */
static int tls_explain(struct rd_stream *stream, const struct rd_endpoint *endpoint,
                       const char *url, struct rd_error *err)
{
    struct tls_stream *self = tls_of(stream);
    /* A peer on mbedTLS sends that refusal under the handshake's keys, which we have dropped. */
    bool refused =
        self->error == GNUTLS_E_FATAL_ALERT_RECEIVED || self->error == GNUTLS_E_DECRYPTION_FAILED;
    const char *cert = endpoint->tls_cert;

    if (self->faults) {
        explain_faults(self, endpoint, err);
        return rd_error_prefix(err, "the certificate of %s ", url);
    }
    if (self->error && self->error != GNUTLS_E_SESSION_EOF && !refused)
        return rd_fail(err, RINGD_E_DENIED,
                       "the TLS handshake with %s failed, as with a listener without TLS: %s", url,
                       gnutls_strerror(self->error));
    /* A hang-up may have overtaken a refusal. It is also what a daemon that stops does. */
    return rd_fail(err, refused ? RINGD_E_DENIED : RINGD_E_UNAVAILABLE,
                   "the TLS handshake with %s %s. The daemon wants a client certificate%s%s", url,
                   refused ? "was refused" : "was cut off, as by a listener without TLS",
                   cert ? " that is in date and is from its own CA; this is "
                        : ", of which there is none",
                   cert ? cert : "");
}

static int shake_hands(struct tls_stream *self, uint64_t deadline)
{
    int status;

    do {
        self->error = rd_tls_handshake(&self->tls);
        /* Sends what that has made. If the daemon has hung up, the next read says why. */
        if (tls_write(&self->base, NULL, 0, deadline) == RINGD_E_TIMEOUT)
            return RINGD_E_TIMEOUT;
        if (self->error)
            return RINGD_E_DISCONNECTED;
        status = self->tls.established ? RINGD_OK : read_ciphertext(self, deadline);
    } while (!status && !self->tls.established);
    return status;
}

/* ---- Connecting ---- */

static int read_files(gnutls_certificate_credentials_t to, const struct rd_endpoint *endpoint,
                      struct rd_error *err)
{
    struct rd_pem ca = {0}, cert = {0}, key = {0};
    bool failed =
        rd_pem_read(&ca, endpoint->tls_ca, RD_PEM_CERTIFICATE, err) || rd_pem_trust(to, &ca, err);

    if (!failed && endpoint->tls_cert)
        failed = rd_pem_read(&cert, endpoint->tls_cert, RD_PEM_CERTIFICATE, err) ||
                 rd_pem_read(&key, endpoint->tls_key, RD_PEM_KEY, err) ||
                 rd_pem_use_key(to, &cert, &key, err);
    rd_pem_free(&ca);
    rd_pem_free(&cert);
    rd_pem_free(&key);
    return failed ? err->status : RINGD_OK;
}

/* Gives GnuTLS's error. */
static int start_session(struct tls_stream *self)
{
    uint8_t address[sizeof(struct in6_addr)];
    int error;

    if ((error = gnutls_certificate_allocate_credentials(&self->credentials)) ||
        (error =
             rd_tls_init(&self->tls, GNUTLS_CLIENT | GNUTLS_FORCE_CLIENT_CERT, &self->unread)) ||
        (error = gnutls_priority_set_direct(self->tls.session, RD_TLS_PRIORITIES, NULL)) ||
        (error =
             gnutls_credentials_set(self->tls.session, GNUTLS_CRD_CERTIFICATE, self->credentials)))
        return error;
    gnutls_session_set_ptr(self->tls.session, self);
    gnutls_session_set_verify_function(self->tls.session, verify);
    /* A proxy may route by the name. TLS allows no address there. */
    if (!inet_pton(AF_INET, self->name, address) && !inet_pton(AF_INET6, self->name, address))
        gnutls_server_name_set(self->tls.session, GNUTLS_NAME_DNS, self->name, strlen(self->name));
    return 0;
}

static int dial(struct tls_stream *self, const struct rd_endpoint *endpoint, const char *url,
                uint64_t deadline, struct rd_error *err)
{
    const char *name = endpoint->tls_server_name;
    struct rd_tcp_address address;
    int result;

    if (!endpoint->tls_ca)
        return rd_fail(err, RINGD_E_INVALID,
                       "%s needs the CA certificate that the daemon's is signed by (tls_ca, or "
                       "ringctl's --tls-ca)",
                       url);
    if (rd_tcp_parse(&address, url, err))
        return err->status;
    if (!name)
        name = address.host;
    if (!*name || snprintf(self->name, sizeof self->name, "%s", name) >= RD_HOST_BYTES)
        return rd_fail(err, RINGD_E_INVALID, "tls_server_name takes 1 to %d bytes",
                       RD_HOST_BYTES - 1);
    if ((result = start_session(self)))
        return rd_fail(err, RINGD_E_SYSTEM, "cannot set up TLS: %s", gnutls_strerror(result));
    if (read_files(self->credentials, endpoint, err) ||
        !(self->socket = rd_plain_connect(url, deadline, err)))
        return err->status;
    self->base.fd = self->socket->fd;
    if ((result = shake_hands(self, deadline)) == RINGD_E_TIMEOUT)
        return rd_fail_to_connect(ETIMEDOUT, url, err);
    return result ? tls_explain(&self->base, endpoint, url, err) : RINGD_OK;
}

struct rd_stream *rd_tls_connect(const struct rd_endpoint *endpoint, const char *url,
                                 uint64_t deadline, struct rd_error *err)
{
    static const struct rd_stream_ops ops = {tls_read, tls_write, tls_close, tls_explain};
    struct tls_stream *self = rd_allocate(sizeof *self, err);

    if (!self)
        return NULL;
    self->base.ops = &ops;
    pthread_mutex_init(&self->lock, NULL);
    if (!dial(self, endpoint, url, deadline, err))
        return &self->base;
    tls_close(&self->base, false);
    return NULL;
}
