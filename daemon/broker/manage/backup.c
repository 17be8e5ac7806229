/* Finds the state directory for a backup or a restore; daemon/storage/backup.c does the work. */
#include "daemon/broker/manage/backup.h"

#include <inttypes.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/base/state_dir.h"
#include "daemon/storage/backup.h"

static int find_paths(const struct rd_config *config, struct rd_state_dir *state_dir,
                      const char *given, char backup[PATH_MAX], struct rd_error *err)
{
    char runtime_dir[PATH_MAX];

    if (rd_daemon_runtime_dir(runtime_dir, config->runtime_dir, err) ||
        rd_state_dir_find(state_dir, config->state_dir, runtime_dir, err))
        return err->status;
    return rd_make_absolute(backup, given, err);
}

static bool report(bool failed, const char *from, const char *to,
                   const struct rd_backup_summary *summary, const struct rd_error *err)
{
    if (failed)
        rd_log_error("%s", err->text);
    else
        rd_log("copied %u stored kernels and the state of %u, in %" PRIu64 " bytes, from %s to %s",
               summary->stored_kernels, summary->snapshots, summary->bytes, from, to);
    return !failed;
}

bool rd_run_backup(const struct rd_config *config, const char *backup)
{
    struct rd_backup_summary summary = {0};
    struct rd_state_dir state_dir;
    char path[PATH_MAX];
    struct rd_error err;
    bool failed = find_paths(config, &state_dir, backup, path, &err) ||
                  rd_write_backup(state_dir.path, path, &summary, &err);

    return report(failed, state_dir.path, path, &summary, &err);
}

bool rd_run_restore(const struct rd_config *config, const char *backup)
{
    struct rd_backup_summary summary = {0};
    struct rd_state_dir state_dir;
    char path[PATH_MAX];
    struct rd_error err;
    bool failed = find_paths(config, &state_dir, backup, path, &err) ||
                  rd_state_dir_claim(&state_dir, &err) ||
                  rd_restore_backup(path, state_dir.path, &summary, &err);

    return report(failed, path, state_dir.path, &summary, &err);
}
