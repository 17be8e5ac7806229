/* The runtime directory, and the lock that makes it one daemon's. The loop's thread only. */
#ifndef RD_RUNTIME_H
#define RD_RUNTIME_H

#include "proto/paths.h"

/* Whoever can reach public/ may call; the directories above it decide who can. */
#define RD_PUBLIC_SOCKET_MODE 0666
#define RD_ADMIN_SOCKET_MODE 0600

struct rd_runtime {
    char dir[PATH_MAX];
    struct rd_socket_path call, attach, events, admin;
    int lock;
};

/* Works out the paths, and checks that sockets could lie there. Disturbs no running daemon. */
int rd_runtime_find(struct rd_runtime *runtime, const char *chosen, struct rd_error *err);

/* Makes the directories and takes the lock, which is held until the release or the daemon's end. */
int rd_runtime_claim(struct rd_runtime *runtime, struct rd_error *err);
void rd_runtime_release(struct rd_runtime *runtime);

#endif
