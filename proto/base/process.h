/* What Linux says of another process. */
#ifndef RD_PROCESS_H
#define RD_PROCESS_H

#include <sys/types.h>

struct rd_process_name {
    char text[64];
};

/* What it calls itself, made printable; empty if it cannot be seen from here. Any thread. */
struct rd_process_name rd_process_name(pid_t pid);

#endif
