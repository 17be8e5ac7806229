/* Whether another user could put files in a directory, or another directory in its place. */
#include "proto/base/dir_check.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_LINKS 8

/*
 * Whether `path` is where a file system is mounted. Only an administrator puts one there, and a
 * container often cannot change the owner or the mode of its volumes.
 */
static bool is_mount_point(const char *path, const struct stat *info)
{
    char up[PATH_MAX + sizeof "/.."];
    struct stat parent;

    snprintf(up, sizeof up, "%s/..", path);
    return S_ISDIR(info->st_mode) && stat(up, &parent) == 0 && parent.st_dev != info->st_dev;
}

/* Checks the step from the directory `parent` to `path`, which is within it. */
static int check_step(const char *parent, const char *path, const struct stat *info,
                      struct rd_error *err)
{
    struct stat above;

    if (stat(parent, &above) < 0 || !(above.st_mode & S_IWOTH) || is_mount_point(path, info))
        return RINGD_OK;
    if (!(above.st_mode & S_ISVTX) && !is_mount_point(parent, &above))
        return rd_fail(err, RINGD_E_DENIED,
                       "every user may replace what is in %s; run `chmod o-w %s`", parent, parent);
    if (info->st_uid != 0 && info->st_uid != geteuid())
        return rd_fail(err, RINGD_E_DENIED,
                       "%s belongs to uid %u, in a place where any user could have made it; "
                       "remove it, or choose another directory",
                       path, info->st_uid);
    return RINGD_OK;
}

/* Checks each step of the path, and of every link's target on the way. */
static int check_path(const char *whole, unsigned *links, int *unseen, struct rd_error *err)
{
    char parent[PATH_MAX], path[PATH_MAX], target[2 * PATH_MAX];
    struct stat info;

    snprintf(parent, sizeof parent, "%s", *whole == '/' ? "/" : ".");
    for (const char *end = whole; *end; memcpy(parent, path, strlen(path) + 1)) {
        const char *name = end + strspn(end, "/");
        char link[PATH_MAX];
        ssize_t len;

        end = strchrnul(name, '/');
        snprintf(path, sizeof path, "%.*s", (int)(end - whole), whole);
        if (name == end)
            break;
        if (lstat(path, &info) < 0) {
            *unseen = errno;
            break;
        }
        if (check_step(parent, path, &info, err))
            return err->status;
        if (!S_ISLNK(info.st_mode) || (len = readlink(path, link, sizeof link)) <= 0)
            continue;
        if (++*links > MAX_LINKS)
            return rd_fail(err, RINGD_E_DENIED,
                           "it lies behind more than %d symbolic links; give its real path",
                           MAX_LINKS);
        snprintf(target, sizeof target, "%.*s%.*s", *link == '/' ? 0 : (int)(name - whole), whole,
                 (int)len, link);
        if (check_path(target, links, unseen, err))
            return err->status;
    }
    return RINGD_OK;
}

int rd_dir_check_visible(const char *what, const char *dir, int *unseen, struct rd_error *err)
{
    struct stat info;
    unsigned links = 0;

    *unseen = 0;
    if (stat(dir, &info) == 0 && S_ISDIR(info.st_mode) && info.st_mode & S_IWOTH)
        return rd_fail(err, RINGD_E_DENIED,
                       "every user may write in %s %s; run `chmod o-w %s`, or choose another", what,
                       dir, dir);
    if (check_path(dir, &links, unseen, err))
        return rd_error_prefix(err, "%s %s is not safe: ", what, dir);
    return RINGD_OK;
}

int rd_dir_check_shared(const char *what, const char *dir, struct rd_error *err)
{
    return rd_dir_check_visible(what, dir, &(int){0}, err);
}

/* Many systems give each user a group of the same name, and a umask that lets it write. */
static bool is_private_group(gid_t gid)
{
    char user_text[4096], group_text[4096];
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;

    getpwuid_r(geteuid(), &user, user_text, sizeof user_text, &found_user);
    getgrgid_r(gid, &group, group_text, sizeof group_text, &found_group);
    if (!found_user || !found_group || strcmp(user.pw_name, group.gr_name) != 0)
        return false;
    for (char **member = group.gr_mem; *member; member++)
        if (strcmp(*member, user.pw_name) != 0)
            return false;
    return true;
}

int rd_dir_check_own(const char *what, const char *dir, struct rd_error *err)
{
    struct stat info;

    if (rd_dir_check_shared(what, dir, err))
        return err->status;
    if (stat(dir, &info) < 0)
        return RINGD_OK;
    if (info.st_uid != geteuid())
        return rd_fail(err, RINGD_E_DENIED,
                       "%s %s belongs to uid %u, and this is uid %u; run as its owner, or choose "
                       "another directory",
                       what, dir, info.st_uid, geteuid());
    if (info.st_mode & S_IWGRP && !is_private_group(info.st_gid))
        return rd_fail(err, RINGD_E_DENIED,
                       "group %u may write in %s %s; run `chmod g-w %s`, or choose another",
                       info.st_gid, what, dir, dir);
    return RINGD_OK;
}
