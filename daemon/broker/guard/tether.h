/* Tells a process from a later one with its pid, also where /proc hides both. Any thread. */
#ifndef RD_TETHER_H
#define RD_TETHER_H

#include <stdbool.h>
#include <sys/types.h>

/* Zeros are one that knows nothing, as is any before Linux 5.3. */
struct rd_tether {
    bool held, gone;
    int fd;
};

struct rd_tether rd_tether_to(pid_t process);
void rd_tether_drop(struct rd_tether *tether);

/* Whether the process has surely gone, and another has the pid. */
bool rd_pid_is_reused(const struct rd_tether *tether, pid_t pid);

#endif
