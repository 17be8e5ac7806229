/* Finds what is wrong with the snapshots and the journal before a start does. The loop's thread
 * only. */
#include "daemon/broker/manage/verify.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>

#include "daemon/broker/base/log.h"
#include "daemon/storage/fit.h"
#include "daemon/storage/journal_dir.h"
#include "daemon/storage/snapshot_dir.h"

static bool verify_snapshot_dir(const struct rd_snapshot_dir *snapshots)
{
    struct rd_snapshot_head head;
    bool good = true;

    for (int kind = 0; rd_snapshot_names[kind]; kind++) {
        struct rd_error err;

        /* In this order, as a running daemon may be renaming them. */
        if (rd_snapshot_verify(rd_snapshot_dir_path(snapshots, kind).text, &head, &err) == 0 ||
            (err.status == RINGD_E_SYSTEM && !rd_snapshot_dir_has(snapshots, kind)))
            continue;
        rd_log_error("%s", err.text);
        good = false;
    }
    return good;
}

static bool verify_journal(const char *state_dir)
{
    struct rd_journal_view view;
    struct rd_error err;

    if (rd_journal_view_open(&view, state_dir, RD_ALL_SEGMENTS, &err)) {
        rd_log_error("%s", err.text);
        return false;
    }
    rd_journal_view_close(&view);
    return true;
}

bool rd_verify_snapshots(struct rd_kernel_store *store)
{
    struct rd_snapshot_dir snapshots;
    struct rd_error err;
    bool good = verify_journal(store->state_dir->path);
    DIR *dir;

    if (rd_snapshot_dir_find(&snapshots, store->state_dir->path, "", &err)) {
        rd_log_error("%s", err.text);
        return false;
    }
    dir = opendir(snapshots.folder);
    if (!dir) {
        if (errno == ENOENT)
            return good;
        rd_log_error("cannot read %s: %s", snapshots.folder, strerror(errno));
        return false;
    }
    for (const struct dirent *file; (file = readdir(dir));)
        if (*file->d_name != '.' &&
            !rd_snapshot_dir_find(&snapshots, store->state_dir->path, file->d_name, &err))
            good &= verify_snapshot_dir(&snapshots);
    closedir(dir);
    return good;
}

int rd_verify_snapshot_fit(struct rd_kernel_store *store, const struct rd_kernel_plan *plan,
                           struct rd_error *err)
{
    struct rd_snapshot_head head;
    struct rd_snapshot_dir snapshots;

    if (rd_snapshot_dir_find(&snapshots, store->state_dir->path, plan->id, err) ||
        rd_snapshot_dir_check_loss(&snapshots, err))
        return err->status;
    for (enum rd_snapshot_kind kind = RD_SNAPSHOT_LATEST; kind <= RD_SNAPSHOT_PREVIOUS; kind++) {
        struct rd_snapshot_dir_path path = rd_snapshot_dir_path(&snapshots, kind);
        struct rd_error unread;
        struct rd_snapshot *snapshot = rd_snapshot_open(path.text, &head, &unread);

        if (!snapshot)
            continue;
        rd_snapshot_close(snapshot);
        if (!rd_is_stored(store, plan->id) &&
            rd_check_no_omission(&head.params, &plan->params, err))
            return rd_error_prefix(err, "'%s' has state: ", plan->id);
        return rd_snapshot_check_fit(path.text, &head, plan, err)
                   ? rd_snapshot_dir_advise(&snapshots, err)
                   : 0;
    }
    return 0;
}
