/* Tells a process from a later one with its pid, also where /proc hides both. Any thread. */
#ifndef RD_BROKER_BASE_PIDFD_H
#define RD_BROKER_BASE_PIDFD_H

#include <stdbool.h>
#include <sys/types.h>

/* All zeros means unknown, which is also what Linux before 5.3 gives. */
struct rd_pidfd {
    bool held, gone;
    int fd;
};

struct rd_pidfd rd_pidfd_open(pid_t process);
void rd_pidfd_close(struct rd_pidfd *pidfd);

/* Whether the process has surely gone, and another has the pid. */
bool rd_pid_is_reused(const struct rd_pidfd *pidfd, pid_t pid);

#endif
