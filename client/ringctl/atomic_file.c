/* Files that appear whole or not at all. */
#include "client/ringctl/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ringctl/output.h"

#define SUFFIX ".XXXXXX"

struct atomic_file {
    struct atomic_file *next;
    const char *path;
    int fd;
    char target[PATH_MAX]; /* where `path` leads, if it is a link */
    char temporary[PATH_MAX + sizeof SUFFIX];
};

static struct atomic_file *_Atomic open_files;

static void remove_all(void)
{
    for (const struct atomic_file *each = open_files; each; each = each->next)
        unlink(each->temporary);
}

static void on_signal(int number)
{
    remove_all();
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_signals(void)
{
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};

    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
        if (signal(fatal[i], on_signal) == SIG_IGN)
            signal(fatal[i], SIG_IGN); /* as under nohup */
    signal(SIGXFSZ, SIG_IGN);          /* the write fails instead */
}

static int fail_to_write(const struct atomic_file *file, struct rd_error *err)
{
    return rd_fail_errno(err, "cannot write %s", file->path);
}

static int create(struct atomic_file *file, struct rd_error *err)
{
    mode_t mask = umask(0);
    struct stat old;
    bool exists = stat(file->path, &old) == 0;

    umask(mask);
    if (exists && !S_ISREG(old.st_mode))
        return rd_fail(err, RINGD_E_INVALID, "%s is not a regular file", file->path);
    if (!realpath(file->path, file->target))
        snprintf(file->target, sizeof file->target, "%s", file->path);
    for (const struct atomic_file *other = open_files; other; other = other->next)
        if (strcmp(other->target, file->target) == 0)
            return rd_fail(err, RINGD_E_INVALID, "%s is named twice", file->path);
    snprintf(file->temporary, sizeof file->temporary, "%s" SUFFIX, file->target);
    file->fd = mkostemp(file->temporary, O_CLOEXEC);
    if (file->fd < 0)
        return fail_to_write(file, err);
    fchmod(file->fd, exists ? old.st_mode & 0777 : 0666 & ~mask);
    return RINGD_OK;
}

struct atomic_file *atomic_file_open(const char *path, struct rd_error *err)
{
    struct atomic_file *file = must(calloc(1, sizeof *file));

    if (!open_files) {
        catch_signals();
        at_quick_exit(remove_all);
    }
    file->path = path;
    if (create(file, err)) {
        free(file);
        return NULL;
    }
    file->next = open_files;
    open_files = file;
    return file;
}

int atomic_file_fd(const struct atomic_file *file)
{
    return file->fd;
}

int atomic_files_commit(struct rd_error *err)
{
    for (const struct atomic_file *each = open_files; each; each = each->next)
        if (fsync(each->fd) < 0)
            return fail_to_write(each, err);
    for (struct atomic_file *each = open_files; each; each = each->next) {
        if (rename(each->temporary, each->target) < 0)
            return fail_to_write(each, err);
        each->temporary[0] = '\0';
    }
    return RINGD_OK;
}
