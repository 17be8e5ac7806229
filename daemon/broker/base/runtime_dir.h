/* The runtime directory, and the lock that makes it one daemon's. The loop's thread only. */
#ifndef RD_BROKER_BASE_RUNTIME_DIR_H
#define RD_BROKER_BASE_RUNTIME_DIR_H

#include <stdbool.h>
#include <sys/types.h>

#include "proto/base/paths.h"

/* Whoever can reach public/ may call; its mode and those above it decide who can. */
#define RD_PUBLIC_SOCKET_MODE 0666
#define RD_ADMIN_SOCKET_MODE 0600

/* Who may reach public/, beside root and the daemon's user. */
struct rd_socket_group {
    enum {
        RD_SOCKETS_DEFAULT, /* nobody, unless a closed runtime directory's mode decides */
        RD_SOCKETS_GROUP,
        RD_SOCKETS_ANYONE,
    } kind;
    gid_t gid;
};

struct rd_runtime {
    char dir[PATH_MAX];
    struct rd_socket_path call, attach, events, admin;
    int lock;
};

/* Works out the paths, and checks that sockets could lie there. Disturbs no running daemon. */
int rd_runtime_find(struct rd_runtime *runtime, const char *chosen, struct rd_error *err);

/* Whether a daemon with these settings closes public/ to all other users. */
bool rd_runtime_is_private(const char *chosen, struct rd_socket_group group);

/* Makes the directories and takes the lock, which is held until the process exits. */
int rd_runtime_claim(struct rd_runtime *runtime, struct rd_socket_group group,
                     struct rd_error *err);

/*
 * Opens that file of `dir` as `*fd`, and locks its first byte. A refusal says that another daemon
 * has that `use` for the directory, and names the `flag` that chooses another.
 */
int rd_lock_directory(const char *dir, const char *file, const char *use, const char *flag, int *fd,
                      struct rd_error *err);

#endif
