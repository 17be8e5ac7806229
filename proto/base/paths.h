/* Where things are: the runtime directory and its sockets, the cache, and ringd's own parts. */
#ifndef RD_PATHS_H
#define RD_PATHS_H

#include <limits.h>
#include <sys/un.h>

#include "proto/base/error.h"

/* Within the runtime directory. */
#define RD_PUBLIC_DIR "public"
#define RD_ADMIN_SOCKET "admin.sock"
#define RD_CALL_SOCKET_NAME "ringd.sock"
#define RD_ATTACH_SOCKET_NAME "attach.sock"
#define RD_EVENTS_SOCKET_NAME "events.sock"
#define RD_CALL_SOCKET RD_PUBLIC_DIR "/" RD_CALL_SOCKET_NAME
#define RD_ATTACH_SOCKET RD_PUBLIC_DIR "/" RD_ATTACH_SOCKET_NAME
#define RD_EVENTS_SOCKET RD_PUBLIC_DIR "/" RD_EVENTS_SOCKET_NAME

/* What to tell a user who has no permission to enter those directories. */
#define RD_SOCKET_ACCESS_HINT \
    "join the daemon's group, usually ringd, or start it with --socket-group GROUP"

/* Within an installation, or the build tree. */
#define RD_COMPILE_PROGRAM "libexec/ringd/ringd-compile"
#define RD_CPU_ENGINE_PROGRAM "libexec/ringd/ringd-engine-cpu"
#define RD_CUDA_ENGINE_PROGRAM "libexec/ringd/ringd-engine-cuda"
#define RD_KERNELS_DIR "share/ringd/kernels"

/* "DIR/NAME", or RINGD_E_INVALID if that is too long. `path` must not overlap either. */
int rd_path_join(char path[PATH_MAX], const char *dir, const char *name, struct rd_error *err);

/*
 * The daemon's runtime directory: `chosen` unless NULL, else $RINGD_RUNTIME_DIR, /run/ringd for
 * root, $XDG_RUNTIME_DIR/ringd, or /tmp/ringd-UID.
 */
int rd_daemon_runtime_dir(char dir[PATH_MAX], const char *chosen, struct rd_error *err);

struct rd_runtime_dirs {
    unsigned count; /* at least 1 */
    char dir[3][PATH_MAX];
};

/*
 * Where a client looks for a daemon, in order: $RINGD_RUNTIME_DIR alone if it is set, else the
 * user's own directories, then /run/ringd. They may not exist, or hold a dead daemon's sockets.
 * All have passed rd_runtime_dir_check().
 */
int rd_client_runtime_dirs(struct rd_runtime_dirs *dirs, struct rd_error *err);

/* RINGD_E_DENIED if any user could have put sockets there, and would be sent our requests. */
int rd_runtime_dir_check(const char *dir, struct rd_error *err);

struct rd_socket_path {
    struct sockaddr_un address; /* for bind and connect; sun_path is the path */
    char url[sizeof "ipc://" + sizeof(struct sockaddr_un)]; /* for NNG */
};

/* The socket `name` (RD_CALL_SOCKET, say) in `dir`. A path too long for one is RINGD_E_INVALID. */
int rd_socket_path(struct rd_socket_path *socket, const char *dir, const char *name,
                   struct rd_error *err);

/*
 * The compile cache, created if need be: $RINGD_CACHE_DIR, else `configured` unless NULL, else
 * $XDG_CACHE_HOME/ringd, else ~/.cache/ringd. It must be this user's alone.
 */
int rd_cache_dir(char dir[PATH_MAX], const char *configured, struct rd_error *err);

/*
 * The path of `part` (RD_COMPILE_PROGRAM, say) in the installation that this program runs from,
 * be it in bin/ or libexec/ringd/. A part that is not there is RINGD_E_UNSUPPORTED.
 */
int rd_installed_path(char path[PATH_MAX], const char *part, struct rd_error *err);

#endif
