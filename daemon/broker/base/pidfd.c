/* Tells a process from a later one with its pid, also where /proc hides both. Any thread. */
#include "daemon/broker/base/pidfd.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

struct rd_pidfd rd_pidfd_open(pid_t process)
{
    int fd = (int)syscall(SYS_pidfd_open, process, 0);

    return (struct rd_pidfd){.held = fd >= 0, .gone = fd < 0 && errno == ESRCH, .fd = fd};
}

void rd_pidfd_close(struct rd_pidfd *pidfd)
{
    if (pidfd->held)
        close(pidfd->fd);
    *pidfd = (struct rd_pidfd){0};
}

/* Of signal 0, which sends nothing, and is refused for another user's process. */
static bool found_nobody(long result)
{
    return result < 0 && errno == ESRCH;
}

bool rd_pid_is_reused(const struct rd_pidfd *pidfd, pid_t pid)
{
    bool gone =
        pidfd->gone ||
        (pidfd->held && found_nobody(syscall(SYS_pidfd_send_signal, pidfd->fd, 0, NULL, 0)));

    return gone && !found_nobody(kill(pid, 0));
}
