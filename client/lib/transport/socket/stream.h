/*
 * A byte stream to a daemon's listener: a plain socket, or TLS. One thread may read while another
 * writes.
 */
#ifndef RD_STREAM_H
#define RD_STREAM_H

#include <sys/types.h>

#include "client/lib/base/endpoint.h"

struct rd_stream {
    const struct rd_stream_ops *ops;
    int fd; /* the socket */
};

struct rd_stream_ops {
    /*
     * Each moves at least one byte and gives the count; or RINGD_E_TIMEOUT, or _DISCONNECTED. After
     * a write has timed out, the next must be of the same bytes.
     */
    ssize_t (*read)(struct rd_stream *stream, void *data, size_t len, uint64_t deadline);
    ssize_t (*write)(struct rd_stream *stream, const void *data, size_t len, uint64_t deadline);

    /* As a channel's. */
    void (*close)(struct rd_stream *stream, bool inherited);

    /* May be NULL. Says why a stream was disconnected before it had carried anything. */
    int (*explain)(struct rd_stream *stream, const struct rd_endpoint *endpoint, const char *url,
                   struct rd_error *err);
};

/* Goes on from *sent. */
int rd_stream_write_all(struct rd_stream *stream, const uint8_t *data, size_t len, size_t *sent,
                        uint64_t deadline);

#define RD_HOST_BYTES 256

struct rd_tcp_address {
    char host[RD_HOST_BYTES], port[sizeof "65535"];
    int family;
};

/* Reads [tls+]tcp://HOST:PORT, or tcp4:// or tcp6://. An IPv6 address is in brackets. */
int rd_tcp_parse(struct rd_tcp_address *to, const char *url, struct rd_error *err);

/* The bare socket of any such address, or of ipc://. NULL after a failure. */
struct rd_stream *rd_plain_connect(const char *url, uint64_t deadline, struct rd_error *err);

/* For tls+tcp://. NULL after a failure. */
struct rd_stream *rd_tls_connect(const struct rd_endpoint *endpoint, const char *url,
                                 uint64_t deadline, struct rd_error *err);

#endif
