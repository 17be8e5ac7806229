/* What ringctl doctor checks of the daemon: its directories, the way to it, and its health. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "client/lib/transports.h"
#include "client/ringctl/doctor.h"
#include "proto/clock.h"
#include "proto/dir_check.h"
#include "proto/paths.h"

#define PATIENCE_NS (5 * RD_SECOND)
#define PACKAGE_STATE_DIR "/var/lib/ringd"
#define WANTED_FREE_MIB 256

/* `text` is what was found, a semicolon, and what to do. */
static void find_with_remedy(struct examination *exam, const char *check, enum verdict verdict,
                             const char *text)
{
    const char *advice = strrchr(text, ';');

    find(exam, check, verdict, "%.*s", advice ? (int)(advice - text) : INT_MAX, text);
    remedy(exam, "%s", advice ? advice + 1 + (advice[1] == ' ') : "choose another");
}

/* Whoever else can write there can put their own sockets, or code, in the daemon's place. */
static bool is_sound(struct examination *exam, const char *check, const char *dir,
                     const struct stat *about)
{
    struct rd_error err;

    if (!S_ISDIR(about->st_mode)) {
        find(exam, check, PROBLEM, "%s is not a directory", dir);
        remedy(exam, "move it away");
        return false;
    }
    if (rd_dir_check_shared("the directory", dir, &err)) {
        find_with_remedy(exam, check, PROBLEM, err.text);
        return false;
    }
    return true;
}

/* ---- The runtime directory ---- */

static bool is_listed(const struct group *group, const char *user)
{
    for (char **member = group->gr_mem; *member; member++)
        if (!strcmp(*member, user))
            return true;
    return false;
}

static void explain_exclusion(struct examination *exam, const char *dir, const struct stat *about)
{
    const struct passwd *me = getpwuid(geteuid());
    const struct group *group = getgrgid(about->st_gid);
    const char *user = me ? me->pw_name : "USER";

    find(exam, "runtime_dir", PROBLEM, "this user may not enter %s", dir);
    if (!(about->st_mode & S_IXGRP))
        remedy(exam, "run as its owner, or have them start ringd with --socket-group GROUP");
    else if (!group)
        remedy(exam, "run with group %u, as with a container's --group-add", about->st_gid);
    else if (is_listed(group, user))
        remedy(exam, "log in again: %s joined group %s after this login", user, group->gr_name);
    else
        remedy(exam, "as root, run `usermod -aG %s %s`; then log in again", group->gr_name, user);
}

/* Returns whether there is a way in. */
static bool examine_runtime_dir(struct examination *exam, const char *dir, struct stat *about)
{
    char public[PATH_MAX];
    struct rd_error err;

    if (!is_sound(exam, "runtime_dir", dir, about))
        return S_ISDIR(about->st_mode);
    if (eaccess(dir, X_OK) < 0) {
        explain_exclusion(exam, dir, about);
        return false;
    }
    if (!rd_path_join(public, dir, RD_PUBLIC_DIR, &err) && stat(public, about) == 0 &&
        eaccess(public, X_OK) < 0) {
        explain_exclusion(exam, public, about);
        return false;
    }
    find(exam, "runtime_dir", FINE, "%s", dir);
    return true;
}

/* The first that has a call socket or may hide one, else the first that exists, else the first. */
static const char *choose_runtime_dir(const struct rd_runtime_dirs *dirs)
{
    const char *existing = NULL;

    for (unsigned i = 0; i < dirs->count; i++) {
        char socket[PATH_MAX];
        struct rd_error err;

        if (rd_path_join(socket, dirs->dir[i], RD_CALL_SOCKET, &err) || access(socket, F_OK) == 0 ||
            errno == EACCES)
            return dirs->dir[i];
        if (!existing && access(dirs->dir[i], F_OK) == 0)
            existing = dirs->dir[i];
    }
    return existing ? existing : dirs->dir[0];
}

/* ---- The daemon ---- */

static void examine_rules(struct examination *exam)
{
    json_object *unmatched = rd_json_member(exam->daemon, "unmatched", json_type_array);

    for (size_t i = 0; i < rd_json_length(unmatched); i++)
        find_with_remedy(exam, "rules", WARNING,
                         json_object_get_string(json_object_array_get_idx(unmatched, i)));
}

static void examine_health(struct examination *exam)
{
    json_object *activity, *troubles;
    struct rd_error err;
    int status = ask_admin("activity", NULL, rd_now_ns() + PATIENCE_NS, &activity, &err);

    if (status) {
        json_object_put(activity);
        if (status == RINGD_E_DENIED || status == RINGD_E_UNAVAILABLE) {
            find(exam, "health", FINE, "not asked, as that takes the admin socket");
        } else {
            find(exam, "health", PROBLEM, "%s", err.text);
            remedy(exam, "see the daemon's log");
        }
        return;
    }
    exam->daemon = activity;
    troubles = rd_json_member(activity, "troubles", json_type_array);
    for (size_t i = 0; i < rd_json_length(troubles); i++) {
        json_object *trouble = json_object_array_get_idx(troubles, i);

        find(exam, "health", PROBLEM, "%s", rd_json_string(trouble, "message", "?"));
        remedy(exam, "%s", rd_json_string(trouble, "remedy", "see the daemon's log"));
    }
    if (!rd_json_length(troubles))
        find(exam, "health", FINE, "ready");
    examine_rules(exam);
}

static void find_no_daemon(struct examination *exam, const char *dir)
{
    find(exam, "daemon", WARNING, "none runs in %s", dir);
    remedy(exam, "run `ringd` or `systemctl start ringd`, or set RINGD_RUNTIME_DIR");
}

static void call_on(struct examination *exam, const char *dir)
{
    struct rd_socket_path path;
    struct rd_error err;
    json_object *pong;
    int status;

    if (rd_socket_path(&path, dir, RD_CALL_SOCKET, &err)) {
        find(exam, "daemon", PROBLEM, "%s", err.text);
        remedy(exam, "choose a shorter RINGD_RUNTIME_DIR");
        return;
    }
    if (access(path.address.sun_path, F_OK) < 0) {
        find_no_daemon(exam, dir);
        return;
    }
    status = rd_ask_at(NULL, path.url, "ping", NULL, rd_now_ns() + PATIENCE_NS, &pong, &err);
    if (!status) {
        find(exam, "daemon", FINE, "ringd %s answers, on the %s engine (%s)",
             rd_json_string(pong, "version", "?"), rd_json_string(pong, "engine", "?"),
             rd_json_string(pong, "device", "?"));
        examine_health(exam);
    } else if (status == RINGD_E_UNAVAILABLE && !pong) {
        find(exam, "daemon", PROBLEM, "it has died, and left its sockets in %s", dir);
        remedy(exam, "see its log (journalctl -u ringd), and start it again");
    } else {
        find(exam, "daemon", PROBLEM, "%s", err.text);
        remedy(exam, "see its log (journalctl -u ringd); it answers once its kernels have loaded");
    }
    json_object_put(pong);
}

void examine_daemon(struct examination *exam)
{
    struct rd_runtime_dirs dirs;
    struct rd_error err;
    struct stat about;
    const char *dir;

    if (rd_client_runtime_dirs(&dirs, &err)) {
        find_with_remedy(exam, "runtime_dir", PROBLEM, err.text);
        return;
    }
    dir = choose_runtime_dir(&dirs);
    if (stat(dir, &about) == 0) {
        if (examine_runtime_dir(exam, dir, &about))
            call_on(exam, dir);
    } else if (errno == ENOENT) {
        find_no_daemon(exam, dir);
    } else {
        find(exam, "runtime_dir", PROBLEM, "cannot reach %s: %s", dir, strerror(errno));
        remedy(exam, "`namei -l %s` shows which directory is in the way", dir);
    }
}

/* ---- The state directory ---- */

/* What a daemon that was once run with sudo leaves, and its own user then cannot replace. */
static bool has_one_owner(struct examination *exam, const char *dir, uid_t owner)
{
    DIR *entries = owner ? opendir(dir) : NULL;
    const struct dirent *entry;
    bool alike = true;

    while (entries && alike && (entry = readdir(entries))) {
        struct stat about;

        alike = !strcmp(entry->d_name, "..") || !strcmp(entry->d_name, "lost+found") ||
                fstatat(dirfd(entries), entry->d_name, &about, AT_SYMLINK_NOFOLLOW) < 0 ||
                about.st_uid == owner;
        if (!alike) {
            find(exam, "state_dir", PROBLEM, "%s/%s belongs to another user than its directory",
                 dir, entry->d_name);
            remedy(exam, "as root, run `chown -R %u %s`", owner, dir);
        }
    }
    if (entries)
        closedir(entries);
    return alike;
}

static void examine_state_dir(struct examination *exam, const char *dir, const struct stat *about)
{
    struct statvfs disk = {0};
    bool measured = statvfs(dir, &disk) == 0;
    unsigned long long free_mib = (unsigned long long)disk.f_bavail * disk.f_frsize >> 20;

    if (!is_sound(exam, "state_dir", dir, about) || !has_one_owner(exam, dir, about->st_uid))
        return;
    if ((about->st_mode & S_IRWXU) != S_IRWXU || disk.f_flag & ST_RDONLY) {
        find(exam, "state_dir", PROBLEM, "not even its owner can write in %s", dir);
        remedy(exam, "chmod u+rwx %s, on a file system that is mounted for writing", dir);
    } else if (measured && free_mib < WANTED_FREE_MIB) {
        find(exam, "state_dir", WARNING, "%s has %llu MiB free", dir, free_mib);
        remedy(exam, "make room, or snapshots may fail");
    } else {
        find(exam, "state_dir", FINE, "%s, with %llu MiB free", dir, free_mib);
    }
}

void examine_state(struct examination *exam, const char *state_dir)
{
    const char *dir = state_dir ? state_dir : rd_json_string(exam->daemon, "state_dir", NULL);
    struct stat about;

    if (!dir && !exam->daemon && access(PACKAGE_STATE_DIR, F_OK) == 0)
        dir = PACKAGE_STATE_DIR;
    if (!dir)
        return;
    if (stat(dir, &about) == 0) {
        examine_state_dir(exam, dir, &about);
    } else {
        find(exam, "state_dir", errno == ENOENT ? WARNING : PROBLEM, "cannot reach %s: %s", dir,
             strerror(errno));
        remedy(exam, "make it, for the daemon's user: install -d -m 700 -o USER %s", dir);
    }
}
