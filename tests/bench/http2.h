/* Either end of an HTTP/2 connection with one stream at a time, on a blocking socket. */
#ifndef BENCH_HTTP2_H
#define BENCH_HTTP2_H

#include <nghttp2/nghttp2.h>
#include <string.h>

#include "proto/base/buffer.h"

/* The owner sets the first two, and zeroes the rest. */
struct bench_http2 {
    int socket;
    void (*on_end)(struct bench_http2 *peer, int32_t stream); /* of what the other end sends */
    struct rd_buffer received;                                /* its data */
    nghttp2_session *session;
    struct rd_buffer unsent;
};

static inline nghttp2_nv bench_header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

/* Each is false after a failure. The last two make one system call at most. */
bool bench_http2_open(struct bench_http2 *peer, bool is_server);
bool bench_http2_send(struct bench_http2 *peer);
bool bench_http2_receive(struct bench_http2 *peer);

/* Also closes the socket. */
void bench_http2_close(struct bench_http2 *peer);

#endif
