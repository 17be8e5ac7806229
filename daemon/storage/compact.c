/* Writes a snapshot of what another snapshot and the journal hold together. */
#include "daemon/storage/compact.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/storage/disk.h"

struct merge {
    const struct rd_snapshot_dir *snapshots;
    const atomic_bool *cancelled;
    struct rd_replay *replay;
    struct rd_snapshot_head head;
    int fd;
};

int rd_write_replay(struct rd_replay *replay, const struct rd_snapshot_head *head, int fd,
                    const char *folder, const atomic_bool *cancelled, struct rd_error *err)
{
    struct rd_snapshot_writer writer = {.fd = fd};
    char *block = malloc(RD_SNAPSHOT_BLOCK_BYTES);
    bool failed = !block || rd_snapshot_write_head(&writer, head);
    int status = 0;

    for (uint32_t ended = 0; !failed && !status && ended < rd_stream_count(head);) {
        ssize_t got = rd_replay_read(replay, block, RD_SNAPSHOT_BLOCK_BYTES, err);
        bool ends = got < RD_SNAPSHOT_BLOCK_BYTES;

        if (got < 0)
            status = (int)got;
        else if (cancelled && atomic_load(cancelled))
            status = rd_fail(err, RINGD_E_CANCELLED, "the compaction was called off");
        else
            failed = (got && rd_snapshot_write(&writer, block, (size_t)got)) ||
                     (ends && rd_snapshot_write(&writer, block, 0));
        ended += ends;
    }
    if (failed)
        status = rd_fail_errno(err, "cannot write to %s", folder);
    free(block);
    return status;
}

static int write_snapshot(struct merge *merge, struct rd_error *err)
{
    int status;

    if ((merge->fd = rd_snapshot_dir_begin(merge->snapshots, err)) < 0)
        return err->status;
    status = rd_write_replay(merge->replay, &merge->head, merge->fd, merge->snapshots->folder,
                             merge->cancelled, err);
    /* The broker discards the state of a kernel that is not loaded without telling the engine. */
    if (!status && !rd_snapshot_dir_has(merge->snapshots, RD_SNAPSHOT_LATEST))
        status = rd_fail(err, RINGD_E_CANCELLED, "the state was discarded meanwhile");
    if (!status)
        status = rd_snapshot_dir_commit(merge->snapshots, merge->fd, RD_SNAPSHOT_LATEST, err);
    if (status)
        rd_snapshot_dir_drop_partial(merge->snapshots);
    close(merge->fd);
    return status;
}

int rd_compact(const struct rd_snapshot_dir *snapshots, struct rd_entries entries,
               const atomic_bool *cancelled, struct rd_snapshot_stamp *stamp, struct rd_error *err)
{
    struct merge *merge;
    int status = 0;

    *stamp = (struct rd_snapshot_stamp){0};
    if (!rd_snapshot_dir_has_state(snapshots))
        return 0; /* it has been discarded */
    if (!(merge = calloc(1, sizeof *merge)))
        return rd_fail_errno(err, "cannot compact the journal");
    merge->snapshots = snapshots;
    merge->cancelled = cancelled;
    merge->replay = rd_replay_open(rd_snapshot_dir_path(snapshots, RD_SNAPSHOT_LATEST).text,
                                   entries, &merge->head, err);
    if (!merge->replay)
        status = err->status;
    else if (!rd_replay_outcome(merge->replay).applied)
        /* A process that was killed may have renamed `latest` into place, and not synced that. */
        status = rd_disk_sync_folder(snapshots->folder, err);
    else if (!(status = write_snapshot(merge, err)))
        *stamp = merge->head.stamp;
    rd_replay_close(merge->replay);
    free(merge);
    return status;
}
