/* One kernel's folder of snapshots. */
#include "daemon/storage/snapshot_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/storage/disk.h"

#define PARTIAL "draft"
#define SPARE "spare" /* a second name, on its way to becoming another */
#define DAMAGED "damaged"
#define FINAL_MARK "final" /* a symbolic link, which is made in one step and takes no block */
#define INTERRUPTED_MARK "interrupted" /* likewise */
#define FINAL_MARK_BYTES 64

const char *const rd_snapshot_names[] = {
    [RD_SNAPSHOT_LATEST] = "latest",
    [RD_SNAPSHOT_PREVIOUS] = "previous",
    [RD_SNAPSHOT_CHECKPOINT] = "checkpoint",
    [RD_SNAPSHOT_UNDO] = "undo",
    NULL,
};

static struct rd_snapshot_dir_path path_of(const struct rd_snapshot_dir *snapshots,
                                           const char *name)
{
    struct rd_snapshot_dir_path path;

    snprintf(path.text, sizeof path.text, "%s/%.30s", snapshots->folder, name);
    return path;
}

int rd_snapshot_dir_find(struct rd_snapshot_dir *snapshots, const char *state_dir, const char *id,
                         struct rd_error *err)
{
    if ((size_t)snprintf(snapshots->folder, sizeof snapshots->folder, "%s/" RD_SNAPSHOTS_DIR "/%s",
                         state_dir, id) < sizeof snapshots->folder)
        return 0;
    return rd_fail(err, RINGD_E_INVALID, "the path of the state directory is too long");
}

struct rd_snapshot_dir_path rd_snapshot_dir_path(const struct rd_snapshot_dir *snapshots,
                                                 enum rd_snapshot_kind kind)
{
    return path_of(snapshots, rd_snapshot_names[kind]);
}

static bool is_absent(int error)
{
    return error == ENOENT || error == ENOTDIR;
}

bool rd_snapshot_dir_has(const struct rd_snapshot_dir *snapshots, enum rd_snapshot_kind kind)
{
    return access(rd_snapshot_dir_path(snapshots, kind).text, F_OK) == 0 || !is_absent(errno);
}

bool rd_snapshot_dir_has_state(const struct rd_snapshot_dir *snapshots)
{
    return rd_snapshot_dir_has(snapshots, RD_SNAPSHOT_LATEST) ||
           rd_snapshot_dir_has(snapshots, RD_SNAPSHOT_PREVIOUS);
}

int rd_snapshot_dir_check_loss(const struct rd_snapshot_dir *snapshots, struct rd_error *err)
{
    struct stat mark;

    if (rd_snapshot_dir_has_state(snapshots) ||
        lstat(path_of(snapshots, FINAL_MARK).text, &mark) < 0)
        return 0;
    rd_fail(err, RINGD_E_INVALID, "%s is missing",
            rd_snapshot_dir_path(snapshots, RD_SNAPSHOT_LATEST).text);
    return rd_snapshot_dir_advise(snapshots, err);
}

int rd_snapshot_dir_advise(const struct rd_snapshot_dir *snapshots, struct rd_error *err)
{
    struct rd_error cause = *err;

    if (cause.status != RINGD_E_HAS_STATE && cause.status != RINGD_E_INVALID)
        return cause.status;
    return rd_fail(err, cause.status,
                   "%s; %s, or discard the state: `ringctl load` with --reset-state, or move %s "
                   "away",
                   cause.text,
                   cause.status == RINGD_E_HAS_STATE
                       ? "go back to the manifest that it was saved by"
                       : "put a good copy in its place",
                   snapshots->folder);
}

/* Returns 1, 0 if there was no such file, or a status. */
static int remove_file(const struct rd_snapshot_dir *snapshots, const char *name,
                       struct rd_error *err)
{
    struct rd_snapshot_dir_path path = path_of(snapshots, name);

    if (unlink(path.text) == 0)
        return 1;
    return is_absent(errno) ? 0 : rd_fail_errno(err, "cannot remove %s", path.text);
}

static int remove_lastingly(const struct rd_snapshot_dir *snapshots, const char *name,
                            struct rd_error *err)
{
    int removed = remove_file(snapshots, name, err);

    return removed > 0 ? rd_disk_sync_folder(snapshots->folder, err) : removed;
}

static int move(const struct rd_snapshot_dir *snapshots, const char *from, const char *to,
                struct rd_error *err)
{
    if (rename(path_of(snapshots, from).text, path_of(snapshots, to).text) == 0)
        return 0;
    return rd_fail_errno(err, "cannot rename %s/%s to %s", snapshots->folder, from, to);
}

int rd_snapshot_dir_begin(const struct rd_snapshot_dir *snapshots, struct rd_error *err)
{
    struct rd_snapshot_dir_path path = path_of(snapshots, PARTIAL);
    int fd;

    if (rd_disk_make_folder(snapshots->folder, err) || remove_file(snapshots, PARTIAL, err) < 0)
        return err->status;
    fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? rd_fail_errno(err, "cannot create %s", path.text) : fd;
}

/* Gives a snapshot a second name, so that there is no moment when either is missing. */
static int also_name(const struct rd_snapshot_dir *snapshots, enum rd_snapshot_kind from,
                     enum rd_snapshot_kind to, struct rd_error *err)
{
    if (remove_file(snapshots, SPARE, err) < 0)
        return err->status;
    if (link(rd_snapshot_dir_path(snapshots, from).text, path_of(snapshots, SPARE).text) < 0)
        return rd_fail_errno(err, "cannot make a hard link in %s", snapshots->folder);
    return move(snapshots, SPARE, rd_snapshot_names[to], err);
}

/* What a first write followed. To fall back on it would pass a loss off as a new kernel. */
static bool is_blank(const struct rd_snapshot_dir *snapshots, enum rd_snapshot_kind kind)
{
    struct rd_snapshot_head head;
    struct rd_error unread;
    struct rd_snapshot *snapshot =
        rd_snapshot_open(rd_snapshot_dir_path(snapshots, kind).text, &head, &unread);
    bool blank =
        snapshot && kind == RD_SNAPSHOT_LATEST && !head.stamp.writes && !head.sources.filled;

    rd_snapshot_close(snapshot);
    return blank;
}

int rd_snapshot_dir_commit(const struct rd_snapshot_dir *snapshots, int fd,
                           enum rd_snapshot_kind kind, struct rd_error *err)
{
    enum rd_snapshot_kind place = kind == RD_SNAPSHOT_CHECKPOINT ? RD_SNAPSHOT_LATEST : kind;

    if (fsync(fd) < 0)
        return rd_fail_errno(err, "cannot write to %s", snapshots->folder);
    if ((rd_snapshot_dir_has(snapshots, place) && !is_blank(snapshots, place) &&
         also_name(snapshots, place, RD_SNAPSHOT_PREVIOUS, err)) ||
        move(snapshots, PARTIAL, rd_snapshot_names[place], err) ||
        (kind == RD_SNAPSHOT_CHECKPOINT && also_name(snapshots, place, kind, err)))
        return err->status;
    return rd_disk_sync_folder(snapshots->folder, err);
}

void rd_snapshot_dir_drop_partial(const struct rd_snapshot_dir *snapshots)
{
    unlink(path_of(snapshots, PARTIAL).text);
}

/* So that the mark does not vouch for another snapshot that is copied in. */
static void format_mark(char text[FINAL_MARK_BYTES], const struct rd_snapshot_stamp *stamp)
{
    snprintf(text, FINAL_MARK_BYTES, "%" PRIu64 "-%" PRIu64 "-%" PRIu64, stamp->epoch,
             stamp->writes, stamp->taken_ms);
}

int rd_snapshot_dir_mark_final(const struct rd_snapshot_dir *snapshots,
                               const struct rd_snapshot_stamp *stamp, struct rd_error *err)
{
    char text[FINAL_MARK_BYTES];

    format_mark(text, stamp);
    if (remove_file(snapshots, FINAL_MARK, err) < 0)
        return err->status;
    if (symlink(text, path_of(snapshots, FINAL_MARK).text) < 0)
        return rd_fail_errno(err, "cannot mark the snapshot in %s as final", snapshots->folder);
    return rd_disk_sync_folder(snapshots->folder, err);
}

bool rd_snapshot_dir_is_final(const struct rd_snapshot_dir *snapshots,
                              const struct rd_snapshot_stamp *stamp)
{
    char expected[FINAL_MARK_BYTES], found[FINAL_MARK_BYTES + 1] = "";

    format_mark(expected, stamp);
    return readlink(path_of(snapshots, FINAL_MARK).text, found, FINAL_MARK_BYTES) > 0 &&
           strcmp(found, expected) == 0;
}

int rd_snapshot_dir_unmark_final(const struct rd_snapshot_dir *snapshots, struct rd_error *err)
{
    return remove_lastingly(snapshots, FINAL_MARK, err);
}

int rd_snapshot_dir_set_interrupted(const struct rd_snapshot_dir *snapshots, bool interrupted,
                                    struct rd_error *err)
{
    if (!interrupted)
        return remove_lastingly(snapshots, INTERRUPTED_MARK, err);
    if (rd_disk_make_folder(snapshots->folder, err))
        return err->status;
    if (symlink("write", path_of(snapshots, INTERRUPTED_MARK).text) < 0 && errno != EEXIST)
        return rd_fail_errno(err, "cannot mark the state in %s as interrupted", snapshots->folder);
    return rd_disk_sync_folder(snapshots->folder, err);
}

bool rd_snapshot_dir_is_interrupted(const struct rd_snapshot_dir *snapshots)
{
    struct stat mark;

    return lstat(path_of(snapshots, INTERRUPTED_MARK).text, &mark) == 0;
}

int rd_snapshot_dir_set_aside(const struct rd_snapshot_dir *snapshots, struct rd_error *err)
{
    if (!rd_snapshot_dir_has(snapshots, RD_SNAPSHOT_LATEST))
        return 0;
    if (move(snapshots, rd_snapshot_names[RD_SNAPSHOT_LATEST], DAMAGED, err))
        return err->status;
    return rd_disk_sync_folder(snapshots->folder, err);
}

int rd_snapshot_dir_remove(const struct rd_snapshot_dir *snapshots, enum rd_snapshot_kind kind,
                           struct rd_error *err)
{
    return remove_lastingly(snapshots, rd_snapshot_names[kind], err);
}

int rd_snapshot_dir_clear(const struct rd_snapshot_dir *snapshots, bool all, struct rd_error *err)
{
    /* `latest` goes last, so that a death halfway does not uncover an older one. */
    if (rd_snapshot_dir_unmark_final(snapshots, err) ||
        rd_snapshot_dir_remove(snapshots, RD_SNAPSHOT_PREVIOUS, err) ||
        rd_snapshot_dir_remove(snapshots, RD_SNAPSHOT_LATEST, err) ||
        rd_snapshot_dir_set_interrupted(snapshots, false, err))
        return err->status;
    if (!all)
        return 0;
    if (rd_snapshot_dir_remove(snapshots, RD_SNAPSHOT_CHECKPOINT, err) ||
        rd_snapshot_dir_remove(snapshots, RD_SNAPSHOT_UNDO, err) ||
        remove_file(snapshots, DAMAGED, err) < 0 || remove_file(snapshots, PARTIAL, err) < 0 ||
        remove_file(snapshots, SPARE, err) < 0)
        return err->status;
    rmdir(snapshots->folder); /* it stays if it holds files that are not ours */
    return 0;
}
