/* Files that appear whole or not at all. */
#include "client/ringctl/draft.h"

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

struct draft {
    struct draft *next;
    const char *path;
    int fd;
    char target[PATH_MAX]; /* where `path` leads, if it is a link */
    char temporary[PATH_MAX + sizeof SUFFIX];
};

static struct draft *_Atomic drafts;

static void remove_all(void)
{
    for (const struct draft *each = drafts; each; each = each->next)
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

static int fail_to_write(const struct draft *draft, struct rd_error *err)
{
    return rd_fail_errno(err, "cannot write %s", draft->path);
}

static int create(struct draft *draft, struct rd_error *err)
{
    mode_t mask = umask(0);
    struct stat old;
    bool exists = stat(draft->path, &old) == 0;

    umask(mask);
    if (exists && !S_ISREG(old.st_mode))
        return rd_fail(err, RINGD_E_INVALID, "%s is not a regular file", draft->path);
    if (!realpath(draft->path, draft->target))
        snprintf(draft->target, sizeof draft->target, "%s", draft->path);
    for (const struct draft *other = drafts; other; other = other->next)
        if (strcmp(other->target, draft->target) == 0)
            return rd_fail(err, RINGD_E_INVALID, "%s is named twice", draft->path);
    snprintf(draft->temporary, sizeof draft->temporary, "%s" SUFFIX, draft->target);
    draft->fd = mkostemp(draft->temporary, O_CLOEXEC);
    if (draft->fd < 0)
        return fail_to_write(draft, err);
    fchmod(draft->fd, exists ? old.st_mode & 0777 : 0666 & ~mask);
    return RINGD_OK;
}

struct draft *draft_open(const char *path, struct rd_error *err)
{
    struct draft *draft = must(calloc(1, sizeof *draft));

    catch_signals();
    draft->path = path;
    if (create(draft, err)) {
        free(draft);
        return NULL;
    }
    draft->next = drafts;
    drafts = draft;
    return draft;
}

int draft_write(struct draft *draft, const void *data, size_t len, struct rd_error *err)
{
    for (size_t done = 0; done < len;) {
        ssize_t written = write(draft->fd, (const char *)data + done, len - done);

        if (written < 0 && errno != EINTR)
            return fail_to_write(draft, err);
        if (written > 0)
            done += (size_t)written;
    }
    return RINGD_OK;
}

int drafts_publish(struct rd_error *err)
{
    for (const struct draft *each = drafts; each; each = each->next)
        if (fsync(each->fd) < 0)
            return fail_to_write(each, err);
    for (struct draft *each = drafts; each; each = each->next) {
        if (rename(each->temporary, each->target) < 0)
            return fail_to_write(each, err);
        each->temporary[0] = '\0';
    }
    return RINGD_OK;
}

void drafts_close(void)
{
    remove_all();
    for (struct draft *each; (each = drafts);) {
        drafts = each->next;
        close(each->fd);
        free(each);
    }
}
