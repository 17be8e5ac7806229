/* Tells a process from a later one with its pid, also where /proc hides both. Any thread. */
#include "daemon/broker/guard/tether.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

struct rd_tether rd_tether_to(pid_t process)
{
    int fd = (int)syscall(SYS_pidfd_open, process, 0);

    return (struct rd_tether){.held = fd >= 0, .gone = fd < 0 && errno == ESRCH, .fd = fd};
}

void rd_tether_drop(struct rd_tether *tether)
{
    if (tether->held)
        close(tether->fd);
    *tether = (struct rd_tether){0};
}

/* Of signal 0, which sends nothing, and is refused for another user's process. */
static bool found_nobody(long result)
{
    return result < 0 && errno == ESRCH;
}

bool rd_pid_is_reused(const struct rd_tether *tether, pid_t pid)
{
    bool gone =
        tether->gone ||
        (tether->held && found_nobody(syscall(SYS_pidfd_send_signal, tether->fd, 0, NULL, 0)));

    return gone && !found_nobody(kill(pid, 0));
}
