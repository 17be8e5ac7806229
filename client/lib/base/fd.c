/* Connecting, waiting on and closing descriptors. */
#include "client/lib/base/fd.h"

#include <errno.h>
#include <sys/time.h>
#include <unistd.h>

#include "proto/base/paths.h"

int rd_fd_connect(int type, const void *address, socklen_t len, uint64_t deadline)
{
    const struct sockaddr *to = address;
    int fd = socket(to->sa_family, type | SOCK_CLOEXEC | (deadline ? 0 : SOCK_NONBLOCK), 0), cause;

    if (fd < 0)
        return -1;
    do {
        /* connect() waits for as long as the socket's send timeout. */
        if (deadline != RD_NEVER) {
            struct timespec left = rd_timespec(rd_time_left(deadline) + RD_US);
            struct timeval limit = {left.tv_sec, left.tv_nsec / 1000};

            setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
        }
        if (connect(fd, to, len) == 0)
            return fd;
    } while ((cause = errno) == EINTR);
    close(fd);
    errno = cause;
    return -1;
}

int rd_fail_to_connect(int cause, const char *where, struct rd_error *err)
{
    switch (cause) {
    case ENOENT:
    case ENOTDIR:
    case ECONNREFUSED:
        return rd_fail(err, RINGD_E_UNAVAILABLE, "no daemon is running at %s; start ringd", where);
    case EACCES:
        return rd_fail(err, RINGD_E_DENIED,
                       "this user may not connect to %s; " RD_SOCKET_ACCESS_HINT, where);
    case EAGAIN:
    case EINPROGRESS:
    case EALREADY:
    case ETIMEDOUT:
        return rd_fail(err, RINGD_E_TIMEOUT, "nothing answered in time at %s", where);
    default:
        errno = cause;
        rd_fail_errno(err, "cannot connect to %s", where);
        if (cause != EMFILE && cause != ENFILE && cause != ENOMEM)
            err->status = RINGD_E_UNAVAILABLE;
        return err->status;
    }
}

void rd_fd_disconnect(int socket, bool inherited)
{
    /* Closing alone would leave it connected while a forked child has the socket too. */
    if (!inherited)
        shutdown(socket, SHUT_RDWR);
    close(socket);
}

bool rd_fd_wait(int fd, short events, uint64_t deadline)
{
    struct pollfd watch = {.fd = fd, .events = events};
    struct timespec left = rd_timespec(deadline ? rd_time_left(deadline) : 0);

    return ppoll(&watch, 1, deadline == RD_NEVER ? NULL : &left, NULL) > 0;
}
