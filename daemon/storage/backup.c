/*
 * Copies a state directory as of one commit, while its daemon goes on.
 *
 * Snapshots and stored kernels are only ever replaced, and the journal is only added to. So this
 * opens all of the first two, reads the journal, and looks whether their names still lead to the
 * same files. If they do, it holds what a power cut at that moment would have left, and can take
 * its time to merge each snapshot with its entries. If they do not, it begins again.
 */
#include "daemon/storage/backup.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/storage/compact.h"
#include "daemon/storage/disk.h"
#include "daemon/storage/receipts.h"
#include "proto/base/paths.h"
#include "proto/base/text.h"

#define MOST_TRIES 100
#define KERNELS_DIR "kernels"
#define RESTORING_DIR "restoring"

struct source_file {
    bool is_snapshot;
    char name[NAME_MAX + 1]; /* its kernel's id, or else its own within the folder of kernels */
    int fd;
    ino_t inode;
};

struct source {
    const char *folder;
    struct rd_buffer files;
    struct rd_journal_view view;
    struct rd_buffer receipts;
};

#define EACH_FILE(file, files)                             \
    for (struct source_file *file = (void *)(files)->data; \
         (files)->len && (uint8_t *)(file) < (files)->data + (files)->len; (file)++)

/* ---- Taking hold of the files ---- */

static void close_files(struct rd_buffer *files)
{
    EACH_FILE (file, files)
        close(file->fd);
    rd_buffer_free(files);
}

static void close_source(struct source *source)
{
    close_files(&source->files);
    rd_journal_view_close(&source->view);
    rd_buffer_free(&source->receipts);
}

static int is_stored_kernel(const struct dirent *file)
{
    const char *suffix = strchrnul(file->d_name, '.');

    return !strcmp(suffix, ".kernel") || !strcmp(suffix, ".paused");
}

static int is_visible(const struct dirent *file)
{
    return *file->d_name != '.';
}

/* Opens none if it has just gone, or if its kernel has no state on the disk. */
static int open_file(const char *state_dir, struct source_file *file, struct rd_error *err)
{
    struct rd_snapshot_dir snapshots;
    struct rd_snapshot_dir_path path;
    struct stat about;

    if (rd_snapshot_dir_find(&snapshots, state_dir, file->name, err))
        return err->status;
    if (file->is_snapshot && !rd_snapshot_dir_has_state(&snapshots))
        return 0;
    if (file->is_snapshot)
        path = rd_snapshot_dir_path(&snapshots, RD_SNAPSHOT_LATEST);
    else
        snprintf(path.text, sizeof path.text, "%s/" KERNELS_DIR "/%s", state_dir, file->name);
    file->fd = open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (file->fd < 0 || fstat(file->fd, &about) < 0)
        return rd_fail_errno(err, "cannot read %s", path.text);
    file->inode = about.st_ino;
    return 0;
}

static int open_folder(const char *state_dir, bool of_snapshots, struct rd_buffer *files,
                       struct rd_error *err)
{
    struct dirent **names = NULL;
    char folder[PATH_MAX];
    int count = 0, status;

    status = rd_path_join(folder, state_dir, of_snapshots ? RD_SNAPSHOTS_DIR : KERNELS_DIR, err);
    if (!status)
        count = scandir(folder, &names, of_snapshots ? is_visible : is_stored_kernel, alphasort);
    if (count < 0 && errno == ENOENT && !of_snapshots)
        return rd_fail(err, RINGD_E_INVALID, "%s is neither a state directory nor a backup",
                       state_dir);
    if (count < 0 && errno != ENOENT)
        return rd_fail_errno(err, "cannot read %s", folder);
    for (int i = 0; i < count; i++) {
        struct source_file file = {of_snapshots, .fd = -1};

        snprintf(file.name, sizeof file.name, "%s", names[i]->d_name);
        status = status ? status : open_file(state_dir, &file, err);
        if (file.fd >= 0)
            rd_buffer_append(files, &file, sizeof file);
        free(names[i]);
    }
    free(names);
    return status ? status : rd_buffer_check(files, err);
}

static int open_files(const char *state_dir, struct rd_buffer *files, struct rd_error *err)
{
    return open_folder(state_dir, false, files, err) ? err->status
                                                     : open_folder(state_dir, true, files, err);
}

/* An open file keeps its inode, so no new one can have the same. */
static bool are_unchanged(const char *state_dir, const struct rd_buffer *files)
{
    const struct source_file *old = (const void *)files->data;
    struct rd_buffer now = {0};
    struct rd_error ignored;
    bool same = !open_files(state_dir, &now, &ignored) && now.len == files->len;

    EACH_FILE (file, &now)
        same = same && file->inode == old++->inode;
    close_files(&now);
    return same;
}

static int open_source(const char *state_dir, struct source *source, struct rd_error *err)
{
    for (unsigned tries = 0; tries < MOST_TRIES; tries++) {
        close_source(source);
        if (open_files(state_dir, &source->files, err) ||
            rd_journal_view_open(&source->view, state_dir, RD_ALL_SEGMENTS, err) ||
            rd_read_receipts(state_dir, &source->view, &source->receipts, err))
            return err->status;
        if (are_unchanged(state_dir, &source->files))
            return 0;
    }
    return rd_fail(err, RINGD_E_BUSY, "the snapshots in %s keep changing; try again later",
                   state_dir);
}

/* ---- Copying ---- */

/* An error of reading has the descriptor's path, which would tell nobody anything. */
static int name_source(const struct source *source, const struct source_file *file,
                       const char *path, struct rd_error *err)
{
    const struct rd_error cause = *err;
    const char *rest = cause.text;

    if (!rd_skip_prefix(&rest, path))
        return rd_error_prefix(err, "the snapshot of '%s': ", file->name);
    return rd_fail(err, cause.status, "%s/" RD_SNAPSHOTS_DIR "/%s/latest%s", source->folder,
                   file->name, rest);
}

static int merge_snapshot(const struct source *source, const struct source_file *file, int out,
                          const char *folder, struct rd_error *err)
{
    struct rd_snapshot_head head;
    struct rd_replay *replay;
    char path[32];
    int status;

    snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    replay = rd_replay_open(path, rd_entries_of(&source->view, file->name), &head, err);
    if (!replay)
        status = err->status;
    else if (rd_replay_outcome(replay).unlinked)
        status = rd_fail(err, RINGD_E_INVALID, "the journal does not follow from it");
    else
        status = rd_write_replay(replay, &head, out, folder, NULL, err);
    rd_replay_close(replay);
    return status ? name_source(source, file, path, err) : 0;
}

static int copy_bytes(int in, int out, const char *folder, struct rd_error *err)
{
    ssize_t copied;

    while ((copied = sendfile(out, in, NULL, 1 << 30)) > 0)
        continue;
    return copied < 0 ? rd_fail_errno(err, "cannot copy to %s", folder) : 0;
}

static int copy_file(const struct source *source, const struct source_file *file, const char *to,
                     struct rd_backup_summary *summary, struct rd_error *err)
{
    struct rd_snapshot_dir place;
    char path[PATH_MAX];
    int out, status;

    if (rd_snapshot_dir_find(&place, to, file->name, err))
        return err->status;
    if (!file->is_snapshot)
        snprintf(place.folder, sizeof place.folder, "%s/" KERNELS_DIR, to);
    if (rd_disk_make_folder(place.folder, err) ||
        rd_path_join(path, place.folder,
                     file->is_snapshot ? rd_snapshot_names[RD_SNAPSHOT_LATEST] : file->name, err))
        return err->status;
    if ((out = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        return rd_fail_errno(err, "cannot create %s", path);
    status = file->is_snapshot ? merge_snapshot(source, file, out, place.folder, err)
                               : copy_bytes(file->fd, out, place.folder, err);
    if (!status && fsync(out) < 0)
        status = rd_fail_errno(err, "cannot write %s", path);
    summary->bytes += (uint64_t)lseek(out, 0, SEEK_END);
    summary->snapshots += file->is_snapshot;
    summary->stored_kernels += strstr(file->name, ".kernel") != NULL;
    close(out);
    return status ? status : rd_disk_sync_folder(place.folder, err);
}

static int copy_state(const char *from, const char *to, struct rd_backup_summary *summary,
                      struct rd_error *err)
{
    struct source source = {.folder = from};
    char kernels[PATH_MAX];
    bool failed = open_source(from, &source, err) || rd_path_join(kernels, to, KERNELS_DIR, err) ||
                  rd_disk_make_folder(kernels, err) || rd_write_receipts(to, &source.receipts, err);

    *summary = (struct rd_backup_summary){0};
    EACH_FILE (file, &source.files)
        failed = failed || copy_file(&source, file, to, summary, err);
    close_source(&source);
    return failed ? err->status : 0;
}

/* ---- Putting the copy in its place ---- */

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

static void remove_tree(const char *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int rd_write_backup(const char *state_dir, const char *backup, struct rd_backup_summary *summary,
                    struct rd_error *err)
{
    char draft[PATH_MAX], parent[PATH_MAX];

    if (access(backup, F_OK) == 0)
        return rd_fail(err, RINGD_E_INVALID, "%s exists; name a new directory", backup);
    snprintf(draft, sizeof draft, "%s.draft-XXXXXX", backup);
    if (!mkdtemp(draft))
        return rd_fail_errno(err, "cannot make a directory beside %s", backup);
    if (copy_state(state_dir, draft, summary, err) ||
        (rename(draft, backup) < 0 && rd_fail_errno(err, "cannot rename %s", draft))) {
        remove_tree(draft);
        return err->status;
    }
    return rd_path_join(parent, backup, "..", err) ? err->status : rd_disk_sync_folder(parent, err);
}

/* Removes the folder if it is empty. */
static int check_unused(const char *state_dir, const char *name, struct rd_error *err)
{
    char path[PATH_MAX];

    if (rd_path_join(path, state_dir, name, err))
        return err->status;
    if (rmdir(path) == 0 || errno == ENOENT)
        return 0;
    return rd_fail(err, RINGD_E_HAS_STATE,
                   "%s is not empty, and a restore replaces nothing; move %s away, or choose "
                   "another --state-dir",
                   path, state_dir);
}

static int move_up(const char *draft, const char *state_dir, const char *name, struct rd_error *err)
{
    char from[PATH_MAX], to[PATH_MAX];

    if (rd_path_join(from, draft, name, err) || rd_path_join(to, state_dir, name, err))
        return err->status;
    if (rename(from, to) < 0 && errno != ENOENT)
        return rd_fail_errno(err, "cannot rename %s", from);
    return rd_disk_sync_folder(state_dir, err);
}

/* The stored kernels come last, so that none is ever there without its state. */
int rd_restore_backup(const char *backup, const char *state_dir, struct rd_backup_summary *summary,
                      struct rd_error *err)
{
    char draft[PATH_MAX];
    bool failed;

    if (check_unused(state_dir, RD_SNAPSHOTS_DIR, err) ||
        check_unused(state_dir, RD_JOURNAL_DIR, err) || check_unused(state_dir, KERNELS_DIR, err) ||
        rd_path_join(draft, state_dir, RESTORING_DIR, err))
        return err->status;
    remove_tree(draft);
    failed = copy_state(backup, draft, summary, err) ||
             move_up(draft, state_dir, RD_RECEIPTS_FILE, err) ||
             move_up(draft, state_dir, RD_SNAPSHOTS_DIR, err) ||
             move_up(draft, state_dir, KERNELS_DIR, err);
    remove_tree(draft);
    return failed ? err->status : 0;
}
