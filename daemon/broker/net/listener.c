/*
 * Listening sockets. We accept connections ourselves because NNG's listeners accept without bound,
 * and hide the descriptor that tells a caller's groups. The loop's thread only.
 */
#include "daemon/broker/net/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/broker/base/address.h"
#include "daemon/broker/base/runtime_dir.h"

#define ACCEPTS_PER_TURN 16
#define RETRY_MS 20

/* ---- Binding ---- */

/* Whether the socket file is left from a process that has gone. */
static bool is_stale(const struct sockaddr_un *address)
{
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool stale = probe >= 0 && connect(probe, (const void *)address, sizeof *address) < 0 &&
                 errno == ECONNREFUSED;

    close(probe);
    return stale;
}

static bool bind_path(int *fd, const char *path, int type, mode_t mode)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    if (is_stale(&address))
        unlink(path);
    *fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return *fd >= 0 && bind(*fd, (const void *)&address, sizeof address) == 0 &&
           chmod(path, mode) == 0;
}

static bool enable(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){1}, sizeof(int)) == 0;
}

/* Connections inherit the options. Keep-alives free the place of a caller whose host has gone. */
static bool bind_host(int *fd, struct addrinfo *address)
{
    *fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return *fd >= 0 && enable(*fd, SOL_SOCKET, SO_REUSEADDR) &&
           enable(*fd, SOL_SOCKET, SO_KEEPALIVE) && enable(*fd, IPPROTO_TCP, TCP_NODELAY) &&
           bind(*fd, address->ai_addr, address->ai_addrlen) == 0 &&
           getsockname(*fd, address->ai_addr, &address->ai_addrlen) == 0;
}

int rd_listen(const char *url, int type, mode_t mode, char bound[PATH_MAX], struct rd_error *err)
{
    const char *path = rd_address_path(url);
    struct addrinfo *address = NULL;
    int fd = -1;

    if (!path && rd_address_resolve(url, &address, err)) {
        rd_error_prefix(err, "cannot listen on %s: ", url);
        return -1;
    }
    if (!(path ? bind_path(&fd, path, type, mode) : bind_host(&fd, address)) ||
        listen(fd, SOMAXCONN)) {
        rd_fail_errno(err, "cannot listen on %s", url);
        close(fd);
        fd = -1;
    } else if (path) {
        snprintf(bound, PATH_MAX, "%s", url);
    } else {
        /* An IPv6 address has its port in the same place. */
        snprintf(bound, PATH_MAX, "%.*s:%u", (int)(strrchr(url, ':') - url), url,
                 ntohs(((const struct sockaddr_in *)address->ai_addr)->sin_port));
    }
    if (address)
        freeaddrinfo(address);
    return fd;
}

/* ---- Accepting ---- */

static void on_incoming(uv_poll_t *poll, int status, int events);

static void on_retry(uv_timer_t *timer)
{
    uv_poll_start(&RD_OWNER(timer, struct rd_listener, retry)->poll, UV_READABLE, on_incoming);
}

static void on_incoming(uv_poll_t *poll, int status, int events)
{
    struct rd_listener *listener = RD_OWNER(poll, struct rd_listener, poll);

    (void)status;
    (void)events;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int socket = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (socket >= 0) {
            listener->accepted(listener, socket);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED) {
            /* A lack of descriptors would fail again at once. */
            uv_poll_stop(poll);
            uv_timer_start(&listener->retry, on_retry, RETRY_MS, 0);
            return;
        }
    }
}

int rd_listener_open(struct rd_listener *listener, struct rd_loop *loop, const char *url, int type,
                     struct rd_error *err)
{
    mode_t mode = listener->is_admin ? RD_ADMIN_SOCKET_MODE : RD_PUBLIC_SOCKET_MODE;
    int error;

    if ((listener->socket = rd_listen(url, type, mode, listener->url, err)) < 0)
        return err->status;
    if ((error = uv_poll_init(&loop->uv, &listener->poll, listener->socket))) {
        close(listener->socket);
        return rd_fail_uv(err, error, "watch a listener");
    }
    rd_background_timer_init(loop, &listener->retry);
    listener->transport = rd_transport_of(url);
    listener->is_open = true;
    return 0;
}

void rd_listener_start(struct rd_listener *listener)
{
    uv_poll_start(&listener->poll, UV_READABLE, on_incoming);
}

void rd_listener_close(struct rd_listener *listener)
{
    if (!listener->is_open)
        return;
    listener->is_open = false;
    if (listener->transport == RD_VIA_IPC)
        unlink(rd_address_path(listener->url));
    uv_timer_stop(&listener->retry);
    uv_close((uv_handle_t *)&listener->poll, NULL);
    close(listener->socket);
}
