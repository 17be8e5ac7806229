/* Messages with descriptors over a Unix SOCK_SEQPACKET socket. */
#include "proto/base/packet.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define ROOM_FOR_FDS 65536

union control {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(sizeof(int) * RD_PACKET_MAX_FDS)];
};

int rd_packet_send(int socket, const void *data, size_t len, const struct rd_fds *fds)
{
    union control control;
    struct iovec part = {.iov_base = (void *)data, .iov_len = len};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    ssize_t sent;

    if (fds && fds->count) {
        size_t bytes = sizeof(int) * fds->count;

        memset(&control, 0, sizeof control);
        message.msg_control = control.bytes;
        message.msg_controllen = CMSG_SPACE(bytes);
        control.align.cmsg_level = SOL_SOCKET;
        control.align.cmsg_type = SCM_RIGHTS;
        control.align.cmsg_len = CMSG_LEN(bytes);
        memcpy(CMSG_DATA(&control.align), fds->fd, bytes);
    }
    do
        sent = sendmsg(socket, &message, MSG_NOSIGNAL);
    while (sent < 0 && errno == EINTR);
    return sent < 0 ? -1 : 0;
}

ssize_t rd_packet_receive(int socket, void *data, size_t size, struct rd_fds *fds)
{
    union control control;
    struct iovec part = {.iov_base = data, .iov_len = size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    const struct cmsghdr *rights;
    ssize_t len;

    if (fds) {
        fds->count = 0;
        message.msg_control = control.bytes;
        message.msg_controllen = sizeof control.bytes;
    }
    do
        len = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    while (len < 0 && errno == EINTR);
    if (len < 0)
        return errno == ECONNRESET ? 0 : -1;

    rights = CMSG_FIRSTHDR(&message);
    if (fds && rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        fds->count = (unsigned)((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        memcpy(fds->fd, CMSG_DATA(rights), sizeof(int) * fds->count);
    }
    if (message.msg_flags & (fds ? MSG_TRUNC | MSG_CTRUNC : MSG_TRUNC)) {
        if (fds)
            rd_fds_close(fds);
        errno = EMSGSIZE;
        return -1;
    }
    return len;
}

void rd_fds_close(struct rd_fds *fds)
{
    for (unsigned i = 0; i < fds->count; i++)
        if (fds->fd[i] >= 0)
            close(fds->fd[i]);
    fds->count = 0;
}

void rd_fds_make_room(void)
{
    long limit = sysconf(_SC_OPEN_MAX);
    int any = open("/", O_PATH | O_CLOEXEC), high;

    if (any < 0)
        return;
    high = fcntl(any, F_DUPFD_CLOEXEC, (int)(limit < ROOM_FOR_FDS ? limit : ROOM_FOR_FDS) - 1);
    if (high >= 0)
        close(high);
    close(any);
}
