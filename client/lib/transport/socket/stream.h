/*
 * A byte stream to a daemon's listener: a plain socket, or TLS. One thread may read while another
 * writes, if neither has a deadline.
 */
#ifndef RD_STREAM_H
#define RD_STREAM_H

#include <sys/types.h>

#include "client/lib/base/endpoint.h"

struct rd_stream {
    const struct rd_stream_ops *ops;
    int fd; /* -1 for TLS */
};

struct rd_stream_ops {
    /* Each moves at least one byte and gives the count; or RINGD_E_TIMEOUT, or _DISCONNECTED. */
    ssize_t (*read)(struct rd_stream *stream, void *data, size_t len, uint64_t deadline);
    ssize_t (*write)(struct rd_stream *stream, const void *data, size_t len, uint64_t deadline);

    /* As a channel's. */
    bool (*is_closed)(struct rd_stream *stream);
    void (*hang_up)(struct rd_stream *stream);
    void (*close)(struct rd_stream *stream, bool inherited);

    /* May be NULL. Says why a stream was disconnected before it had carried anything. */
    int (*explain)(struct rd_stream *stream, const struct rd_endpoint *endpoint, const char *url,
                   struct rd_error *err);
};

/* For ipc:// and tcp://. NULL after a failure. */
struct rd_stream *rd_plain_connect(const char *url, uint64_t deadline, struct rd_error *err);

/* For tls+tcp://. NULL after a failure. The handshake happens with the first read or write. */
struct rd_stream *rd_tls_connect(const struct rd_endpoint *endpoint, const char *url,
                                 uint64_t deadline, struct rd_error *err);

#endif
