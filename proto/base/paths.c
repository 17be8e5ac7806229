/* Chooses the runtime directory and the cache, and finds the parts of an installation. */
#include "proto/base/paths.h"

#include <errno.h>
#include <libgen.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/dir_check.h"

#define SYSTEM_RUNTIME_DIR "/run/ringd"

/* An empty variable counts as unset, and a setuid program obeys none. */
static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);

    return value && *value ? value : NULL;
}

/* The XDG specification has relative paths ignored. */
static const char *absolute_variable(const char *name)
{
    const char *value = variable(name);

    return value && *value == '/' ? value : NULL;
}

static int concatenate(char path[PATH_MAX], const char *first, const char *between,
                       const char *last, struct rd_error *err)
{
    if (snprintf(path, PATH_MAX, "%s%s%s", first, between, last) >= PATH_MAX)
        return rd_fail(err, RINGD_E_INVALID, "%.80s...: a path may have at most %d bytes", first,
                       PATH_MAX - 1);
    return RINGD_OK;
}

static int copy(char path[PATH_MAX], const char *from, struct rd_error *err)
{
    return concatenate(path, from, "", "", err);
}

int rd_path_join(char path[PATH_MAX], const char *dir, const char *name, struct rd_error *err)
{
    size_t len = strlen(dir);

    return concatenate(path, dir, len > 0 && dir[len - 1] == '/' ? "" : "/", name, err);
}

static void tmp_runtime_dir(char dir[PATH_MAX])
{
    snprintf(dir, PATH_MAX, "/tmp/ringd-%u", (unsigned)geteuid());
}

int rd_daemon_runtime_dir(char dir[PATH_MAX], const char *chosen, struct rd_error *err)
{
    const char *xdg = absolute_variable("XDG_RUNTIME_DIR");

    if (!chosen)
        chosen = variable("RINGD_RUNTIME_DIR");
    if (!chosen && geteuid() == 0)
        chosen = SYSTEM_RUNTIME_DIR;
    if (chosen)
        return copy(dir, chosen, err);
    if (xdg)
        return rd_path_join(dir, xdg, "ringd", err);
    tmp_runtime_dir(dir);
    return RINGD_OK;
}

int rd_client_runtime_dirs(struct rd_runtime_dirs *dirs, struct rd_error *err)
{
    const char *chosen = variable("RINGD_RUNTIME_DIR");
    const char *xdg = absolute_variable("XDG_RUNTIME_DIR");
    struct rd_error ignored;

    dirs->count = 0;
    if (!chosen && geteuid() != 0) {
        if (xdg && rd_path_join(dirs->dir[dirs->count++], xdg, "ringd", err))
            return err->status;
        /* Anyone can make this one, which must not keep us from the others. */
        tmp_runtime_dir(dirs->dir[dirs->count]);
        dirs->count += access(dirs->dir[dirs->count], F_OK) == 0 &&
                       !rd_runtime_dir_check(dirs->dir[dirs->count], &ignored);
    }
    if (copy(dirs->dir[dirs->count++], chosen ? chosen : SYSTEM_RUNTIME_DIR, err))
        return err->status;
    for (unsigned i = 0; i < dirs->count; i++)
        if (rd_runtime_dir_check(dirs->dir[i], err))
            return err->status;
    return RINGD_OK;
}

int rd_runtime_dir_check(const char *dir, struct rd_error *err)
{
    char public[PATH_MAX];

    if (rd_dir_check_shared("the runtime directory", dir, err) ||
        rd_path_join(public, dir, RD_PUBLIC_DIR, err))
        return err->status;
    return rd_dir_check_shared("the sockets' directory", public, err);
}

int rd_socket_path(struct rd_socket_path *socket, const char *dir, const char *name,
                   struct rd_error *err)
{
    char path[PATH_MAX];
    size_t len;

    if (rd_path_join(path, dir, name, err))
        return err->status;
    len = strlen(path);
    if (len >= sizeof socket->address.sun_path)
        return rd_fail(
            err, RINGD_E_INVALID,
            "%.300s: too long for a socket (%zu bytes, where the limit is %zu); choose a "
            "shorter runtime directory",
            path, len, sizeof socket->address.sun_path - 1);
    *socket = (struct rd_socket_path){.address.sun_family = AF_UNIX, .url = "ipc://"};
    memcpy(socket->address.sun_path, path, len);
    memcpy(socket->url + strlen(socket->url), path, len);
    return RINGD_OK;
}

static int choose_cache_dir(char dir[PATH_MAX], const char *configured, struct rd_error *err)
{
    const char *chosen = variable("RINGD_CACHE_DIR");
    const char *xdg = absolute_variable("XDG_CACHE_HOME");
    const char *home = absolute_variable("HOME");

    if (chosen || configured)
        return copy(dir, chosen ? chosen : configured, err);
    if (xdg)
        return rd_path_join(dir, xdg, "ringd", err);
    if (home)
        return rd_path_join(dir, home, ".cache/ringd", err);
    return rd_fail(err, RINGD_E_INVALID,
                   "there is no home directory for the compile cache; set RINGD_CACHE_DIR");
}

int rd_cache_dir(char dir[PATH_MAX], const char *configured, struct rd_error *err)
{
    size_t len;

    if (choose_cache_dir(dir, configured, err))
        return err->status;
    len = strlen(dir);
    for (size_t end = 1; end <= len; end++) {
        char next = dir[end];

        if (next != '/' && next != '\0')
            continue;
        dir[end] = '\0';
        /* What lies in the cache gets run, so it is the owner's alone. */
        if (mkdir(dir, 0700) != 0 && errno != EEXIST)
            return rd_fail_errno(err, "cannot create %s for the compile cache (RINGD_CACHE_DIR)",
                                 dir);
        dir[end] = next;
    }
    return rd_dir_check_own("the compile cache", dir, err);
}

int rd_installed_path(char path[PATH_MAX], const char *part, struct rd_error *err)
{
    static const char libexec[] = "/libexec/ringd";
    char program[PATH_MAX] = "", *folder;
    size_t len;

    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return rd_fail_errno(err, "cannot find this program through /proc/self/exe");
    folder = dirname(program);
    len = strlen(folder);
    if (len >= strlen(libexec) && strcmp(folder + len - strlen(libexec), libexec) == 0)
        folder = dirname(folder);
    if (rd_path_join(path, dirname(folder), part, err))
        return err->status;
    if (access(path, F_OK) != 0)
        return rd_fail(err, RINGD_E_UNSUPPORTED, "%s is missing from this installation of ringd",
                       path);
    return RINGD_OK;
}
