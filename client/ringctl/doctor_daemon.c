/* What ringctl doctor checks of the daemon: its directories, access to it, and its health. */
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

#include "client/lib/admin/admin.h"
#include "client/lib/transports.h"
#include "client/ringctl/doctor.h"
#include "proto/base/clock.h"
#include "proto/base/dir_check.h"
#include "proto/base/paths.h"

#define PATIENCE_NS (5 * RD_SECOND)
#define PACKAGE_STATE_DIR "/var/lib/ringd"
#define WANTED_FREE_MIB 256

/* `text` is what was found, a semicolon, and what to do. */
static void add_with_remedy(struct doctor_report *report, const char *check, enum verdict verdict,
                            const char *text)
{
    const char *advice = strrchr(text, ';');

    add_finding(report, check, verdict, "%.*s", advice ? (int)(advice - text) : INT_MAX, text);
    add_remedy(report, "%s", advice ? advice + 1 + (advice[1] == ' ') : "choose another");
}

/* Whoever else can write there can put their own sockets, or code, in the daemon's place. */
static bool is_safe(struct doctor_report *report, const char *check, const char *dir,
                    const struct stat *about)
{
    struct rd_error err;

    if (!S_ISDIR(about->st_mode)) {
        add_finding(report, check, PROBLEM, "%s is not a directory", dir);
        add_remedy(report, "move it away");
        return false;
    }
    if (rd_dir_check_shared("the directory", dir, &err)) {
        add_with_remedy(report, check, PROBLEM, err.text);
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

static void explain_exclusion(struct doctor_report *report, const char *dir,
                              const struct stat *about)
{
    const struct passwd *me = getpwuid(geteuid());
    const struct group *group = getgrgid(about->st_gid);
    const char *user = me ? me->pw_name : "USER";

    add_finding(report, "runtime_dir", PROBLEM, "this user may not enter %s", dir);
    if (!(about->st_mode & S_IXGRP))
        add_remedy(report, "run as its owner, or have them start ringd with --socket-group GROUP");
    else if (!group)
        add_remedy(report, "run with group %u, as with a container's --group-add", about->st_gid);
    else if (is_listed(group, user))
        add_remedy(report, "log in again: %s joined group %s after this login", user,
                   group->gr_name);
    else
        add_remedy(report, "as root, run `usermod -aG %s %s`; then log in again", group->gr_name,
                   user);
}

/* Returns whether this user can reach its sockets. */
static bool check_runtime_dir(struct doctor_report *report, const char *dir, struct stat *about)
{
    char public[PATH_MAX];
    struct rd_error err;

    if (!is_safe(report, "runtime_dir", dir, about))
        return S_ISDIR(about->st_mode);
    if (eaccess(dir, X_OK) < 0) {
        explain_exclusion(report, dir, about);
        return false;
    }
    if (!rd_path_join(public, dir, RD_PUBLIC_DIR, &err) && stat(public, about) == 0 &&
        eaccess(public, X_OK) < 0) {
        explain_exclusion(report, public, about);
        return false;
    }
    add_finding(report, "runtime_dir", FINE, "%s", dir);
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

static void check_rules(struct doctor_report *report)
{
    json_object *unmatched = rd_json_member(report->daemon, "unmatched", json_type_array);

    for (size_t i = 0; i < rd_json_length(unmatched); i++)
        add_with_remedy(report, "rules", WARNING,
                        json_object_get_string(json_object_array_get_idx(unmatched, i)));
}

static void check_health(struct doctor_report *report)
{
    json_object *activity, *troubles;
    struct rd_error err;
    int status = rd_admin_ask(NULL, "activity", NULL, rd_now_ns() + PATIENCE_NS, &activity, &err);

    if (status) {
        json_object_put(activity);
        if (status == RINGD_E_DENIED || status == RINGD_E_UNAVAILABLE) {
            add_finding(report, "health", FINE, "not asked, as that takes the admin socket");
        } else {
            add_finding(report, "health", PROBLEM, "%s", err.text);
            add_remedy(report, "see the daemon's log");
        }
        return;
    }
    report->daemon = activity;
    troubles = rd_json_member(activity, "troubles", json_type_array);
    for (size_t i = 0; i < rd_json_length(troubles); i++) {
        json_object *trouble = json_object_array_get_idx(troubles, i);

        add_finding(report, "health", PROBLEM, "%s", rd_json_string(trouble, "message", "?"));
        add_remedy(report, "%s", rd_json_string(trouble, "remedy", "see the daemon's log"));
    }
    if (!rd_json_length(troubles))
        add_finding(report, "health", FINE, "ready");
    check_rules(report);
}

static void add_no_daemon(struct doctor_report *report, const char *dir)
{
    add_finding(report, "daemon", WARNING, "none runs in %s", dir);
    add_remedy(report, "run `ringd` or `systemctl start ringd`, or set RINGD_RUNTIME_DIR");
}

static void ping_daemon(struct doctor_report *report, const char *dir)
{
    struct rd_socket_path path;
    struct rd_error err;
    json_object *pong;
    int status;

    if (rd_socket_path(&path, dir, RD_CALL_SOCKET, &err)) {
        add_finding(report, "daemon", PROBLEM, "%s", err.text);
        add_remedy(report, "choose a shorter RINGD_RUNTIME_DIR");
        return;
    }
    if (access(path.address.sun_path, F_OK) < 0) {
        add_no_daemon(report, dir);
        return;
    }
    status = rd_ask_at(NULL, path.url, "ping", NULL, rd_now_ns() + PATIENCE_NS, &pong, &err);
    if (!status) {
        add_finding(report, "daemon", FINE, "ringd %s answers, on the %s engine (%s)",
                    rd_json_string(pong, "version", "?"), rd_json_string(pong, "engine", "?"),
                    rd_json_string(pong, "device", "?"));
        check_health(report);
    } else if (status == RINGD_E_UNAVAILABLE && !pong) {
        add_finding(report, "daemon", PROBLEM, "it has died, and left its sockets in %s", dir);
        add_remedy(report, "see its log (journalctl -u ringd), and start it again");
    } else {
        add_finding(report, "daemon", PROBLEM, "%s", err.text);
        add_remedy(report,
                   "see its log (journalctl -u ringd); it answers once its kernels have loaded");
    }
    json_object_put(pong);
}

void check_daemon(struct doctor_report *report)
{
    struct rd_runtime_dirs dirs;
    struct rd_error err;
    struct stat about;
    const char *dir;

    if (rd_client_runtime_dirs(&dirs, &err)) {
        add_with_remedy(report, "runtime_dir", PROBLEM, err.text);
        return;
    }
    dir = choose_runtime_dir(&dirs);
    if (stat(dir, &about) == 0) {
        if (check_runtime_dir(report, dir, &about))
            ping_daemon(report, dir);
    } else if (errno == ENOENT) {
        add_no_daemon(report, dir);
    } else {
        add_finding(report, "runtime_dir", PROBLEM, "cannot reach %s: %s", dir, strerror(errno));
        add_remedy(report, "`namei -l %s` shows which directory is in the way", dir);
    }
}

/* ---- The state directory ---- */

/* A daemon once run with sudo leaves root's files, which its own user cannot replace. */
static bool has_one_owner(struct doctor_report *report, const char *dir, uid_t owner)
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
            add_finding(report, "state_dir", PROBLEM,
                        "%s/%s belongs to another user than its directory", dir, entry->d_name);
            add_remedy(report, "as root, run `chown -R %u %s`", owner, dir);
        }
    }
    if (entries)
        closedir(entries);
    return alike;
}

static void check_state_dir(struct doctor_report *report, const char *dir, const struct stat *about)
{
    struct statvfs disk = {0};
    bool measured = statvfs(dir, &disk) == 0;
    unsigned long long free_mib = (unsigned long long)disk.f_bavail * disk.f_frsize >> 20;

    if (!is_safe(report, "state_dir", dir, about) || !has_one_owner(report, dir, about->st_uid))
        return;
    if ((about->st_mode & S_IRWXU) != S_IRWXU || disk.f_flag & ST_RDONLY) {
        add_finding(report, "state_dir", PROBLEM, "not even its owner can write in %s", dir);
        add_remedy(report, "chmod u+rwx %s, on a file system that is mounted for writing", dir);
    } else if (measured && free_mib < WANTED_FREE_MIB) {
        add_finding(report, "state_dir", WARNING, "%s has %llu MiB free", dir, free_mib);
        add_remedy(report, "make room, or snapshots may fail");
    } else {
        add_finding(report, "state_dir", FINE, "%s, with %llu MiB free", dir, free_mib);
    }
}

void check_state(struct doctor_report *report, const char *state_dir)
{
    const char *dir = state_dir ? state_dir : rd_json_string(report->daemon, "state_dir", NULL);
    struct stat about;

    if (!dir && !report->daemon && access(PACKAGE_STATE_DIR, F_OK) == 0)
        dir = PACKAGE_STATE_DIR;
    if (!dir)
        return;
    if (stat(dir, &about) == 0) {
        check_state_dir(report, dir, &about);
    } else {
        add_finding(report, "state_dir", errno == ENOENT ? WARNING : PROBLEM, "cannot reach %s: %s",
                    dir, strerror(errno));
        add_remedy(report, "make it, for the daemon's user: install -d -m 700 -o USER %s", dir);
    }
}
