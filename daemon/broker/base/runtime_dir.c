/* The runtime directory, and the lock that makes it one daemon's. The loop's thread only. */
#include "daemon/broker/base/runtime_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/broker/base/address.h"
#include "proto/base/dir_check.h"

#define LOCK_FILE "ringd.lock"

static int find_socket(struct rd_socket_path *socket, const char *dir, const char *name,
                       struct rd_error *err)
{
    if (rd_socket_path(socket, dir, name, err))
        return err->status;
    return rd_socket_path_check(socket->address.sun_path, err);
}

int rd_runtime_find(struct rd_runtime *runtime, const char *chosen, struct rd_error *err)
{
    if (rd_daemon_runtime_dir(runtime->dir, chosen, err) ||
        rd_runtime_dir_check(runtime->dir, err) ||
        find_socket(&runtime->call, runtime->dir, RD_CALL_SOCKET, err) ||
        find_socket(&runtime->attach, runtime->dir, RD_ATTACH_SOCKET, err) ||
        find_socket(&runtime->events, runtime->dir, RD_EVENTS_SOCKET, err))
        return err->status;
    return find_socket(&runtime->admin, runtime->dir, RD_ADMIN_SOCKET, err);
}

/*
 * Makes `path` and its parents with exactly `mode`. Those that exist stay as their owner set
 * them.
 */
static int make_directories(char *path, mode_t mode, struct rd_error *err)
{
    for (char *end = path; *end;) {
        char kept;

        end = strchrnul(end + 1, '/');
        kept = *end;
        *end = '\0';
        if (mkdir(path, mode) == 0 ? chmod(path, mode) < 0 : errno != EEXIST)
            return rd_fail_errno(err, "cannot make the directory %s", path);
        *end = kept;
    }
    return 0;
}

/* The file is never removed: that would let two daemons lock two files of one name. */
int rd_lock_directory(const char *dir, const char *file, const char *use, const char *flag, int *fd,
                      struct rd_error *err)
{
    struct flock byte = {.l_type = F_WRLCK, .l_len = 1};
    char path[PATH_MAX];

    if (rd_path_join(path, dir, file, err))
        return err->status;
    *fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (*fd < 0)
        return rd_fail_errno(err, "cannot open %s", path);
    if (fcntl(*fd, F_SETLK, &byte) == 0)
        return 0;
    if ((errno != EAGAIN && errno != EACCES) || fcntl(*fd, F_GETLK, &byte) < 0)
        return rd_fail_errno(err, "cannot lock %s", path);
    return rd_fail(err, RINGD_E_INVALID,
                   "another ringd (pid %d) %s in %s; stop it, or choose another %s",
                   (int)byte.l_pid, use, dir, flag);
}

static mode_t new_dir_mode(void)
{
    return geteuid() == 0 ? 0755 : 0700;
}

/*
 * public/ is the daemon's own, and the runtime directory may be any that it was given. So the mode
 * of the first keeps others out, unless that of the second does: then containers that mount public/
 * need no grant.
 */
bool rd_runtime_is_private(const char *chosen, struct rd_socket_group group)
{
    char path[PATH_MAX];
    struct rd_error err;
    struct stat dir;

    if (group.kind != RD_SOCKETS_DEFAULT || rd_daemon_runtime_dir(path, chosen, &err))
        return false;
    return (stat(path, &dir) == 0 ? dir.st_mode : new_dir_mode()) & S_IXOTH;
}

static int admit_callers(struct rd_runtime *runtime, const char *public,
                         struct rd_socket_group group, struct rd_error *err)
{
    struct stat dir;
    mode_t mode = group.kind == RD_SOCKETS_GROUP ? 0750 : 0755;

    if (stat(runtime->dir, &dir) < 0)
        return rd_fail_errno(err, "cannot look at %s", runtime->dir);
    if (group.kind == RD_SOCKETS_GROUP && chown(public, (uid_t)-1, group.gid) < 0)
        return rd_fail_errno(
            err, "socket_group: cannot give %s to group %u, which the daemon's user must be in",
            public, group.gid);
    if (chmod(public, rd_runtime_is_private(runtime->dir, group) ? 0700 : mode) < 0 ||
        (group.kind != RD_SOCKETS_DEFAULT && chmod(runtime->dir, dir.st_mode | S_IXOTH) < 0))
        return rd_fail_errno(err, "cannot set who may enter %s", public);
    return 0;
}

int rd_runtime_claim(struct rd_runtime *runtime, struct rd_socket_group group, struct rd_error *err)
{
    char public[PATH_MAX];

    if (make_directories(runtime->dir, new_dir_mode(), err) ||
        rd_dir_check_own("the runtime directory", runtime->dir, err) ||
        rd_lock_directory(runtime->dir, LOCK_FILE, "is already running", "--runtime-dir",
                          &runtime->lock, err) ||
        rd_path_join(public, runtime->dir, RD_PUBLIC_DIR, err) ||
        make_directories(public, 0700, err) ||
        rd_dir_check_own("the sockets' directory", public, err))
        return err->status;
    return admit_callers(runtime, public, group, err);
}
