/* Messages with descriptors over a Unix SOCK_SEQPACKET socket. */
#ifndef RD_PACKET_H
#define RD_PACKET_H

#include <stddef.h>
#include <sys/types.h>

#define RD_PACKET_MAX_FDS 40

struct rd_fds {
    unsigned count;
    int fd[RD_PACKET_MAX_FDS];
};

/* Returns 0, or -1 with errno. Raises no SIGPIPE. `fds` may be NULL, and stays the caller's. */
int rd_packet_send(int socket, const void *data, size_t len, const struct rd_fds *fds);

/*
 * Returns the packet's length, 0 once the peer has gone, or -1 with errno (EMSGSIZE if it or its
 * descriptors did not fit). Descriptors arrive close-on-exec, and are dropped if `fds` is NULL.
 */
ssize_t rd_packet_receive(int socket, void *data, size_t size, struct rd_fds *fds);

/* Closes those that are not negative, and empties the list. */
void rd_fds_close(struct rd_fds *fds);

/*
 * Grows the descriptor table to fit the default limits. Call it before starting any thread: Linux
 * doubles the table as it fills, and with threads each doubling waits 10 to 30 ms.
 */
void rd_fds_make_room(void);

#endif
