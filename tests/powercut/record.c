/*
 * Preloaded into the daemon's processes, this appends each change that they make under
 * $RECORD_DISK_ROOT to the file $RECORD_DISK_LOG, in the order in which all of them made those.
 * disk.py reads that log, and has the format.
 *
 * No sync reaches the disk. While recording, one takes a millisecond, so that a reply which does
 * not wait for it is seen before its end.
 */
#undef _FORTIFY_SOURCE /* which would define open() inline */

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))
#define SYNC_US 1000

enum kind {
    CREATE,
    WRITE,
    RESIZE,
    SYNC_BEGIN,
    SYNC_END,
    RENAME,
    LINK,
    SYMLINK,
    REMOVE,
    MKDIR,
};

struct event {
    uint32_t kind, len;
    uint64_t inode, number;
};

/* One call that may be logged. */
struct change {
    int log; /* -1: it is not under the root */
    char name[PATH_MAX];
};

/* While anyone holds it shared, a change may have been made that is not logged yet. */
static int lock_log(int how)
{
    const char *path = getenv("RECORD_DISK_LOG");
    int log = path ? REAL(open)(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;

    while (log >= 0 && flock(log, how) < 0)
        continue;
    return log;
}

/* The rest of the path, or NULL. */
static const char *within_root(const char *path)
{
    const char *root = getenv("RECORD_DISK_ROOT");
    size_t len = root ? strlen(root) : 0;

    return len && !strncmp(path, root, len) && (!path[len] || path[len] == '/') ? path + len : NULL;
}

static struct change begin_at(const char *path)
{
    struct change change = {.log = within_root(path) ? lock_log(LOCK_SH) : -1};

    if (change.log >= 0)
        snprintf(change.name, sizeof change.name, "%s", within_root(path));
    return change;
}

static struct change begin_on(int fd)
{
    char link[32], path[PATH_MAX] = "";

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return begin_at(getenv("RECORD_DISK_LOG") && readlink(link, path, sizeof path - 1) > 0 ? path
                                                                                           : "");
}

/* Logs the change if it was `made`. Its event has its name, a NUL and `data`. */
static void end(const struct change *change, bool made, enum kind kind, int fd, uint64_t number,
                const void *data, size_t len)
{
    const int cause = errno;
    const size_t name_bytes = strlen(change->name) + 1;
    struct stat file = {0};

    if (change->log < 0)
        return;
    fstat(fd, &file);

    struct event event = {kind, (uint32_t)(name_bytes + len), file.st_ino, number};
    const struct iovec parts[] = {
        {&event, sizeof event}, {(void *)change->name, name_bytes}, {(void *)data, len}};

    if (made && writev(change->log, parts, 3) != (ssize_t)(sizeof event + event.len))
        abort();
    close(change->log);
    errno = cause;
}

/* ---- Contents ---- */

ssize_t write(int fd, const void *data, size_t len)
{
    struct change change = begin_on(fd);
    ssize_t done = REAL(write)(fd, data, len);
    off_t after = change.log >= 0 && done > 0 ? lseek(fd, 0, SEEK_CUR) : 0;

    end(&change, done > 0, WRITE, fd, (uint64_t)(after - done), data, (size_t)done);
    return done;
}

ssize_t pwrite(int fd, const void *data, size_t len, off_t offset)
{
    struct change change = begin_on(fd);
    ssize_t done = REAL(pwrite)(fd, data, len, offset);

    end(&change, done > 0, WRITE, fd, (uint64_t)offset, data, (size_t)done);
    return done;
}

int ftruncate(int fd, off_t len)
{
    struct change change = begin_on(fd);
    int status = REAL(ftruncate)(fd, len);

    end(&change, !status, RESIZE, fd, (uint64_t)len, NULL, 0);
    return status;
}

int fsync(int fd)
{
    struct change change = begin_on(fd);
    const uint64_t thread = (uint64_t)gettid();

    end(&change, true, SYNC_BEGIN, fd, thread, NULL, 0);
    if (change.log >= 0)
        usleep(SYNC_US);
    change = begin_on(fd);
    end(&change, true, SYNC_END, fd, thread, NULL, 0);
    return 0;
}

int fdatasync(int fd)
{
    return fsync(fd);
}

/* ---- Names ---- */

int open(const char *path, int flags, ...)
{
    struct change change = begin_at(flags & (O_CREAT | O_TRUNC) ? path : "");
    bool existed = change.log >= 0 && access(path, F_OK) == 0;
    va_list rest;
    int fd;

    va_start(rest, flags);
    fd = REAL(open)(path, flags, va_arg(rest, mode_t));
    va_end(rest);
    end(&change, fd >= 0 && (!existed || flags & O_TRUNC), existed ? RESIZE : CREATE, fd, 0, NULL,
        0);
    return fd;
}

static int end_naming(const struct change *change, int status, enum kind kind, const char *other)
{
    end(change, !status, kind, -1, 0, other, other ? strlen(other) : 0);
    return status;
}

int rename(const char *from, const char *to)
{
    struct change change = begin_at(to);

    return end_naming(&change, REAL(rename)(from, to), RENAME, within_root(from));
}

int link(const char *from, const char *to)
{
    struct change change = begin_at(to);

    return end_naming(&change, REAL(link)(from, to), LINK, within_root(from));
}

int symlink(const char *target, const char *path)
{
    struct change change = begin_at(path);

    return end_naming(&change, REAL(symlink)(target, path), SYMLINK, target);
}

int unlink(const char *path)
{
    struct change change = begin_at(path);

    return end_naming(&change, REAL(unlink)(path), REMOVE, NULL);
}

int rmdir(const char *path)
{
    struct change change = begin_at(path);

    return end_naming(&change, REAL(rmdir)(path), REMOVE, NULL);
}

int mkdir(const char *path, mode_t mode)
{
    struct change change = begin_at(path);

    return end_naming(&change, REAL(mkdir)(path, mode), MKDIR, NULL);
}

/* ---- Deaths, which must not come between a change and its event ---- */

void _exit(int status)
{
    lock_log(LOCK_EX);
    REAL(_exit)(status);
    abort();
}

int kill(pid_t process, int number)
{
    int log = number == SIGKILL ? lock_log(LOCK_EX) : -1, status = REAL(kill)(process, number);

    if (log >= 0) {
        usleep(SYNC_US);
        close(log);
    }
    return status;
}
