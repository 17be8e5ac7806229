/* The state directory, and the locks that make it one daemon's. The loop's thread only. */
#include "daemon/broker/base/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/base/runtime_dir.h"
#include "daemon/storage/disk.h"
#include "proto/base/dir_check.h"
#include "proto/base/paths.h"

#define LOCK_FILE "state.lock"
#define SYSTEM_STATE_DIR "/var/lib/ringd"
#define WHAT "the state directory"
#define ADVICE "choose a directory for state with --state-dir"

/* The lock on the file's first byte ends with the daemon, and that on this one with its engine. */
#define ENGINE_BYTE 1

/* Its contents: the last epoch, which is the engine's, and then this. */
#define DEVICE_AT 8

static const char *absolute_variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value == '/' ? value : NULL;
}

int rd_make_absolute(char path[PATH_MAX], const char *given, struct rd_error *err)
{
    char cwd[PATH_MAX] = "/", joined[PATH_MAX] = "", *rest = joined, *end = path;

    if (*given != '/' && !getcwd(cwd, sizeof cwd))
        return rd_fail_errno(err, "cannot find the working directory");
    if (rd_path_join(joined, cwd, given, err))
        return err->status;
    memcpy(path, "/", 2);
    for (const char *name; (name = strsep(&rest, "/"));)
        if (*name && strcmp(name, ".") != 0)
            end = stpcpy(stpcpy(end, "/"), name);
    return 0;
}

static bool is_usual_runtime_dir(const char *runtime)
{
    const char *xdg = absolute_variable("XDG_RUNTIME_DIR");
    char usual[PATH_MAX], spelled[PATH_MAX];
    struct rd_error err;

    if (geteuid() == 0)
        return strcmp(runtime, "/run/ringd") == 0;
    snprintf(usual, sizeof usual, "/tmp/ringd-%u", (unsigned)geteuid());
    return strcmp(runtime, usual) == 0 ||
           (xdg && !rd_path_join(spelled, xdg, "ringd", &err) &&
            !rd_make_absolute(usual, spelled, &err) && strcmp(runtime, usual) == 0);
}

/* Any runtime directory but the usual one has state of its own, below the usual one's. */
static int choose_default(char path[PATH_MAX], const char *runtime_dir, struct rd_error *err)
{
    const char *xdg = absolute_variable("XDG_STATE_HOME"), *home = absolute_variable("HOME");
    char base[PATH_MAX] = SYSTEM_STATE_DIR, runtime[PATH_MAX], own[80] = "";

    if (geteuid() != 0 && !xdg && !home)
        return rd_fail(err, RINGD_E_INVALID, "there is no home directory; " ADVICE);
    if ((geteuid() != 0 &&
         rd_path_join(base, xdg ? xdg : home, xdg ? "ringd" : ".local/state/ringd", err)) ||
        rd_make_absolute(runtime, runtime_dir, err))
        return err->status;
    if (!is_usual_runtime_dir(runtime))
        snprintf(own, sizeof own, "daemons/%.40s-%016" PRIx64, strrchr(runtime, '/') + 1,
                 rd_checksum(runtime, strlen(runtime), 0));
    return rd_path_join(path, base, own, err);
}

/* Whether it, or the nearest directory above that exists, is open to us. */
static int check_access(struct rd_state_dir *state_dir, struct rd_error *err)
{
    char path[PATH_MAX + 2];

    snprintf(path, sizeof path, "%s/.", state_dir->path);
    while (access(path, R_OK | W_OK | X_OK) < 0) {
        char *slash = strrchr(path, '/');

        if (errno != ENOENT)
            return rd_fail(err, RINGD_E_SYSTEM, "cannot keep state in %s: %s; " ADVICE,
                           state_dir->path, strerror(errno));
        slash[slash == path] = '\0';
    }
    return 0;
}

int rd_state_dir_find(struct rd_state_dir *state_dir, const char *chosen, const char *runtime_dir,
                      struct rd_error *err)
{
    const char *systemds = absolute_variable("STATE_DIRECTORY"); /* a list, with colons */
    char path[PATH_MAX] = "";

    if (!chosen && systemds)
        snprintf(path, sizeof path, "%.*s", (int)strcspn(systemds, ":"), systemds);
    else if (!chosen && choose_default(path, runtime_dir, err))
        return err->status;
    if (rd_make_absolute(state_dir->path, chosen ? chosen : path, err) ||
        rd_dir_check_shared(WHAT, state_dir->path, err))
        return err->status;
    return check_access(state_dir, err);
}

/* This kind of lock belongs to the open file, and so to every process that has inherited it. */
static int await_last_engine(struct rd_state_dir *state_dir, struct rd_error *err)
{
    struct flock byte = {.l_type = F_WRLCK, .l_start = ENGINE_BYTE, .l_len = 1};

    if (fcntl(state_dir->lock, F_OFD_SETLK, &byte) == 0)
        return 0;
    rd_log("waiting for the last daemon's engine to finish saving its state");
    while (fcntl(state_dir->lock, F_OFD_SETLKW, &byte) < 0)
        if (errno != EINTR)
            return rd_fail_errno(err, "cannot lock %s/" LOCK_FILE, state_dir->path);
    return 0;
}

int rd_state_dir_claim(struct rd_state_dir *state_dir, struct rd_error *err)
{
    if (rd_disk_make_folder(state_dir->path, err) || rd_dir_check_own(WHAT, state_dir->path, err) ||
        rd_lock_directory(state_dir->path, LOCK_FILE, "keeps its state", "--state-dir",
                          &state_dir->lock, err))
        return err->status;
    return await_last_engine(state_dir, err);
}

void rd_state_dir_note_device(struct rd_state_dir *state_dir,
                              const struct rd_device_figures *device)
{
    if (pwrite(state_dir->lock, device, sizeof *device, DEVICE_AT) < 0)
        rd_log_warning("cannot write to %s: %s", state_dir->path, strerror(errno));
}

struct rd_device_figures rd_state_dir_device(struct rd_state_dir *state_dir)
{
    char path[PATH_MAX];
    struct rd_error err;
    struct rd_device_figures device = rd_nominal_device(1);
    int fd = rd_path_join(path, state_dir->path, LOCK_FILE, &err)
                 ? -1
                 : open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return device;
    if (pread(fd, &device, sizeof device, DEVICE_AT) < 0 || !device.processors)
        device = rd_nominal_device(1);
    close(fd);
    return device;
}
