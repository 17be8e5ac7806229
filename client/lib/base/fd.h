/* Small jobs on descriptors that several transports have. None starts a thread. */
#ifndef RD_FD_H
#define RD_FD_H

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "client/lib/base/deadline.h"
#include "proto/base/error.h"

/* A connected socket of `type`, or -1 with errno. With a deadline of 0 it never blocks. */
int rd_fd_connect(int type, const void *address, socklen_t len, uint64_t deadline);

/* Fails with what `cause`, the errno of rd_fd_connect(), means for a daemon at `where`. */
int rd_fail_to_connect(int cause, const char *where, struct rd_error *err);

/* Closes a socket, and ends its connection unless it is `inherited` from the parent process. */
void rd_fd_disconnect(int socket, bool inherited);

/* Whether one of poll()'s `events`, or an error, came before the deadline or a signal. */
bool rd_fd_wait(int fd, short events, uint64_t deadline);

/* Whether the peer has closed its end. It reads nothing. */
static inline bool rd_fd_has_hung_up(int socket)
{
    return rd_fd_wait(socket, POLLRDHUP, 0);
}

static inline bool rd_epoll_add(int epoll, int fd)
{
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

#endif
