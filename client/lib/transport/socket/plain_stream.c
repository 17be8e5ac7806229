/* The stream over a Unix or TCP socket. */
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/base/api.h"
#include "client/lib/base/fd.h"
#include "client/lib/transport/socket/stream.h"
#include "proto/base/paths.h"
#include "proto/base/process.h"
#include "proto/base/text.h"

static ssize_t plain_read(struct rd_stream *stream, void *data, size_t len, uint64_t deadline)
{
    ssize_t got;

    do {
        if (deadline)
            rd_fd_wait(stream->fd, POLLIN, deadline);
        if ((got = recv(stream->fd, data, len, MSG_DONTWAIT)) > 0)
            return got;
        if (got == 0 || errno != EAGAIN)
            return RINGD_E_DISCONNECTED;
    } while (rd_time_left(deadline));
    return RINGD_E_TIMEOUT;
}

static ssize_t plain_write(struct rd_stream *stream, const void *data, size_t len,
                           uint64_t deadline)
{
    ssize_t sent;

    while ((sent = send(stream->fd, data, len, MSG_DONTWAIT | MSG_NOSIGNAL)) < 0) {
        if (errno != EAGAIN)
            return RINGD_E_DISCONNECTED;
        if (!rd_time_left(deadline))
            return RINGD_E_TIMEOUT;
        rd_fd_wait(stream->fd, POLLOUT, deadline);
    }
    return sent;
}

int rd_stream_write_all(struct rd_stream *stream, const uint8_t *data, size_t len, size_t *sent,
                        uint64_t deadline)
{
    while (*sent < len) {
        ssize_t more = stream->ops->write(stream, data + *sent, len - *sent, deadline);

        if (more < 0)
            return (int)more;
        *sent += (size_t)more;
    }
    return RINGD_OK;
}

static void plain_close(struct rd_stream *stream, bool inherited)
{
    rd_fd_disconnect(stream->fd, inherited);
    free(stream);
}

/* ---- Connecting. Each of these returns a socket or a status ---- */

static int connect_ipc(const char *url, uint64_t deadline, struct rd_error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = rd_url_path(url);
    int fd;

    if (!*path || strlen(path) >= sizeof address.sun_path)
        return rd_fail_bad_url(url, "a socket's path takes 1 to 107 bytes", err);
    memcpy(address.sun_path, path, strlen(path));
    fd = rd_fd_connect(SOCK_STREAM, &address, sizeof address, deadline);
    return fd < 0 ? rd_fail_to_connect(errno, url, err) : fd;
}

/* getaddrinfo() has no time limit, so it runs on a thread that the caller can leave behind. */
struct host_lookup {
    atomic_uint holders;
    struct rd_tcp_address address;
    int result;
    struct addrinfo *found;
};

static void *drop_lookup(struct host_lookup *lookup)
{
    if (--lookup->holders)
        return NULL;
    if (lookup->found)
        freeaddrinfo(lookup->found);
    free(lookup);
    return NULL;
}

static int resolve(struct host_lookup *lookup, int flags)
{
    struct addrinfo hints = {flags, lookup->address.family, .ai_socktype = SOCK_STREAM};

    return lookup->result =
               getaddrinfo(lookup->address.host, lookup->address.port, &hints, &lookup->found);
}

static void *run_lookup(void *lookup)
{
    resolve(lookup, 0);
    return drop_lookup(lookup);
}

static int look_up_host(struct host_lookup *lookup, const char *url, uint64_t deadline,
                        struct rd_error *err)
{
    struct timespec until = rd_timespec(deadline);
    pthread_t thread;

    if (!resolve(lookup, AI_NUMERICHOST))
        return RINGD_OK;
    lookup->holders++;
    if (rd_start_thread(&thread, run_lookup, lookup, err)) {
        lookup->holders--;
        return err->status;
    }
    if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &until)) {
        pthread_detach(thread);
        return rd_fail(err, RINGD_E_TIMEOUT, "the host of %s was not found in time", url);
    }
    if (lookup->result == EAI_AGAIN)
        return rd_fail(err, RINGD_E_UNAVAILABLE, "cannot connect to %s: %s", url,
                       gai_strerror(lookup->result));
    return lookup->result ? rd_fail_bad_url(url, gai_strerror(lookup->result), err) : RINGD_OK;
}

int rd_tcp_parse(struct rd_tcp_address *to, const char *url, struct rd_error *err)
{
    const char *rest = url;
    bool is_tcp = rd_skip_prefix(&rest, "tcp") || rd_skip_prefix(&rest, "tls+tcp");
    int end = 0;

    to->family = *rest == '4' ? AF_INET : *rest == '6' ? AF_INET6 : AF_UNSPEC;
    rest += to->family != AF_UNSPEC;
    if (is_tcp &&
        (sscanf(rest, "://[%255[^]]]:%5[0-9]%n", to->host, to->port, &end) == 2 ||
         sscanf(rest, "://%255[^:/]:%5[0-9]%n", to->host, to->port, &end) == 2) &&
        (!rest[end] || !strcmp(rest + end, "/")) && strtoul(to->port, NULL, 10) <= UINT16_MAX)
        return RINGD_OK;
    return rd_fail_bad_url(url, "it has no known form", err);
}

static int connect_to_any(const struct addrinfo *each, const char *url, uint64_t deadline,
                          struct rd_error *err)
{
    int fd = -1;

    for (; each && fd < 0; each = each->ai_next)
        fd = rd_fd_connect(SOCK_STREAM, each->ai_addr, each->ai_addrlen, deadline);
    if (fd < 0)
        return rd_fail_to_connect(errno, url, err);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* This finds a peer that vanished without closing. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    return fd;
}

static int connect_tcp(const char *url, uint64_t deadline, struct rd_error *err)
{
    struct host_lookup *lookup = rd_allocate(sizeof *lookup, err);
    int result;

    if (!lookup)
        return err->status;
    lookup->holders = 1;
    if (!(result = rd_tcp_parse(&lookup->address, url, err)) &&
        !(result = look_up_host(lookup, url, deadline, err)))
        result = connect_to_any(lookup->found, url, deadline, err);
    drop_lookup(lookup);
    return result; /* NOLINT(clang-analyzer-unix.Malloc): or the thread frees it */
}

struct rd_stream *rd_plain_connect(const char *url, uint64_t deadline, struct rd_error *err)
{
    static const struct rd_stream_ops ops = {plain_read, plain_write, .close = plain_close};
    struct rd_stream *stream = rd_allocate(sizeof *stream, err);

    if (!stream)
        return NULL;
    stream->ops = &ops;
    if ((stream->fd = (rd_url_path(url) ? connect_ipc : connect_tcp)(url, deadline, err)) >= 0)
        return stream;
    free(stream);
    return NULL;
}
