/* A kernel's first state, at a load or a reset: kept memory, a snapshot, or files and zeros. */
#include "daemon/engine/state/state_init.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/engine/core/io_job.h"
#include "daemon/engine/core/memory.h"
#include "daemon/engine/journal/entry.h"
#include "daemon/engine/journal/groups.h"
#include "daemon/engine/state/compaction.h"
#include "daemon/engine/state/lineage.h"
#include "daemon/engine/state/refill.h"
#include "daemon/engine/state/snapshot_write.h"
#include "daemon/storage/disk.h"
#include "daemon/storage/fit.h"

typedef int dir_change(const struct rd_snapshot_dir *snapshots, struct rd_error *err);

struct dir_job {
    dir_change *change;
    const struct rd_snapshot_dir *snapshots;
    struct rd_error *err;
    int status;
};

static void run_dir_job(void *argument)
{
    struct dir_job *job = argument;

    job->status = job->change(job->snapshots, job->err);
}

/* Makes a change to the kernel's snapshot directory, as an I/O job. */
static int change_dir(struct rd_engine *engine, const struct rd_kernel *kernel, dir_change *change,
                      struct rd_error *err)
{
    struct dir_job job = {change, &kernel->snapshots, err, 0};

    rd_yield_compaction(engine, kernel);
    rd_run_job(engine, run_dir_job, &job);
    return job.status;
}

static int clear_latest(const struct rd_snapshot_dir *snapshots, struct rd_error *err)
{
    return rd_snapshot_dir_clear(snapshots, false, err);
}

/* Writes may now follow `latest`, whose name a process that was killed may have left unsynced. */
static int take_over(const struct rd_snapshot_dir *snapshots, struct rd_error *err)
{
    return rd_snapshot_dir_unmark_final(snapshots, err)
               ? err->status
               : rd_disk_sync_folder(snapshots->folder, err);
}

static int clear_all(const struct rd_snapshot_dir *snapshots, struct rd_error *err)
{
    return rd_snapshot_dir_clear(snapshots, true, err);
}

/* Snapshots that have state are not this kernel's, and the folder stays if it has any. */
static int clear_messages(const struct rd_snapshot_dir *snapshots, struct rd_error *err)
{
    struct rd_snapshot_head head;
    struct rd_error unread;

    if (rd_snapshot_verify(rd_snapshot_dir_path(snapshots, RD_SNAPSHOT_LATEST).text, &head,
                           &unread) ||
        head.state_count)
        return 0;
    if (clear_latest(snapshots, err))
        return err->status;
    rmdir(snapshots->folder);
    return 0;
}

static bool has_final_snapshot(const struct rd_snapshot_dir *snapshots)
{
    struct rd_snapshot_head head;
    struct rd_error unread;
    struct rd_snapshot *latest =
        rd_snapshot_open(rd_snapshot_dir_path(snapshots, RD_SNAPSHOT_LATEST).text, &head, &unread);
    bool is_final = latest && rd_snapshot_dir_is_final(snapshots, &head.stamp);

    rd_snapshot_close(latest);
    return is_final;
}

/* No entry follows a final snapshot, so a start from one can do without the journal. */
static int find_entries(struct rd_engine *engine, const struct rd_kernel *kernel, const char *id,
                        struct rd_entries *entries, struct rd_error *err)
{
    struct rd_error cause;

    if (rd_find_entries(engine, id, entries, &cause) == 0 || has_final_snapshot(&kernel->snapshots))
        return 0;
    return rd_fail(err, cause.status,
                   "%s; put a good copy in its place, or to give up all writes since the last "
                   "snapshots, stop the daemon and move that folder away",
                   cause.text);
}

static int read_snapshot(struct rd_engine *engine, struct rd_kernel *kernel,
                         const struct rd_engine_command *command, enum rd_snapshot_kind kind,
                         struct rd_entries entries, struct rd_error *notice, struct rd_error *err)
{
    const struct rd_kernel_plan *plan = &command->plan;
    struct rd_contents contents = {.entries = entries};

    if (rd_read_states(engine, plan, rd_snapshot_dir_path(&kernel->snapshots, kind).text, &contents,
                       err))
        return err->status;
    if (!(command->flags & RD_LOAD_STORED) &&
        rd_check_no_omission(&contents.head.params, &plan->params, err)) {
        rd_free_contents(&contents);
        return rd_error_prefix(err, "'%s' has state: ", plan->id);
    }
    kernel->unsaved = plan->state_count &&
                      (contents.migrated || !rd_same_params(&contents.head.params, &plan->params) ||
                       strcmp(contents.head.types, plan->types) != 0);
    rd_adopt_contents(kernel, &contents);
    kernel->inboxes.saved = contents.messages;
    kernel->commits.messages_digest =
        rd_digest_messages(contents.messages.data, contents.messages.len);
    kernel->saved = contents.replayed.snapshot;
    engine->journal->number = MAX(engine->journal->number, contents.head.stamp.commit);
    if (contents.replayed.unlinked)
        rd_fail(notice, RINGD_E_INVALID,
                "%zu commits in the journal do not follow from its snapshot, and are left out",
                contents.replayed.unlinked);
    else if (!kernel->unsaved && !contents.dropped_keys)
        kernel->commits.read_commit = contents.head.stamp.commit;
    return 0;
}

static int follow_files(struct rd_engine *engine, struct rd_kernel *kernel,
                        const struct rd_engine_command *command, struct rd_engine_answer *answer)
{
    struct rd_refill refill = {0};

    rd_infer_sources(engine, kernel, &command->plan);
    if (rd_prepare_refill(engine, kernel, &command->plan, command->flags, &refill, answer))
        return answer->error.status;
    rd_commit_refill(kernel, &refill);
    answer->changed = kernel->unsaved;
    rd_free_states(&refill.states);
    return 0;
}

static int open_fresh(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_kernel_plan *plan, struct rd_error *err)
{
    struct rd_refill fresh = {0};

    if (rd_prepare_fresh(engine, plan, &fresh, err))
        return err->status;
    rd_swap_states(&kernel->states, &fresh.states);
    kernel->lineage.sources = fresh.sources;
    return 0;
}

static int open_saved(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_engine_command *command, struct rd_engine_answer *answer)
{
    struct rd_error *err = &answer->error;
    const struct rd_snapshot_dir *snapshots = &kernel->snapshots;
    bool damaged = false, has_latest = rd_snapshot_dir_has(snapshots, RD_SNAPSHOT_LATEST);
    struct rd_entries entries;
    struct rd_error cause;
    uint64_t writes;

    if (find_entries(engine, kernel, command->plan.id, &entries, err))
        return err->status;
    if (read_snapshot(engine, kernel, command, RD_SNAPSHOT_LATEST, entries, &answer->notice,
                      &cause)) {
        *err = cause;
        if ((has_latest && cause.status != RINGD_E_INVALID) ||
            !rd_snapshot_dir_has(snapshots, RD_SNAPSHOT_PREVIOUS) ||
            read_snapshot(engine, kernel, command, RD_SNAPSHOT_PREVIOUS, entries, &answer->notice,
                          err))
            return rd_snapshot_dir_advise(snapshots, err);
        *err = (struct rd_error){0};
        rd_fail(&answer->notice, cause.status,
                "%s; the state has gone back to the previous snapshot", cause.text);
        damaged = kernel->unsaved = true;
    }
    writes = rd_writes_of(kernel);
    if (follow_files(engine, kernel, command, answer))
        return err->status;
    if (kernel->unsaved)
        rd_forget_base(kernel);
    answer->went_back = damaged || writes != kernel->saved.writes ||
                        !rd_snapshot_dir_is_final(snapshots, &kernel->saved);
    if (command->plan.state_count && (answer->went_back || !kernel->lineage.history.count))
        rd_add_epoch(engine, kernel, &kernel->lineage.history, writes);
    change_dir(engine, kernel, take_over, err);
    if (damaged)
        change_dir(engine, kernel, rd_snapshot_dir_set_aside, err);
    return err->status;
}

/* State that is discarded, by a command or by hand, leaves entries too, but no folder. */
static bool has_lost_snapshot(struct rd_engine *engine, const struct rd_kernel *kernel,
                              const char *id)
{
    struct rd_entries entries;

    return access(kernel->snapshots.folder, F_OK) == 0 &&
           rd_find_entries(engine, id, &entries, &(struct rd_error){0}) == 0 && entries.count;
}

int rd_open_state(struct rd_engine *engine, struct rd_kernel *kernel,
                  const struct rd_engine_command *command, struct rd_engine_answer *answer)
{
    struct rd_error *err = &answer->error;
    const struct rd_kernel_plan *plan = &command->plan;
    struct rd_error trouble;

    if (command->flags & RD_LOAD_KEPT) {
        /* The last engine may have died in a write, or after marking a snapshot as final. */
        kernel->lineage = command->lineage;
        kernel->unsaved = true;
        /* Only logged: to fail the load would give up the only copy of the latest writes. */
        if ((plan->state_count || rd_relays(plan)) &&
            change_dir(engine, kernel, rd_snapshot_dir_unmark_final, &trouble))
            fprintf(stderr, "ringd: engine: %s\n", trouble.text);
        return 0;
    }
    if (command->flags & RD_LOAD_RESET_STATE)
        return open_fresh(engine, kernel, plan, err);
    if (rd_snapshot_dir_check_loss(&kernel->snapshots, err))
        return err->status;
    if (rd_snapshot_dir_has_state(&kernel->snapshots))
        return open_saved(engine, kernel, command, answer);
    /* No reason to refuse: a reset leaves the checkpoint, and nothing else until the next save. */
    if (plan->state_count && rd_snapshot_dir_has(&kernel->snapshots, RD_SNAPSHOT_CHECKPOINT))
        rd_fail(&answer->notice, RINGD_E_INVALID,
                "it has no snapshot but its checkpoint, so it starts afresh; `ringctl restore` "
                "goes back to that");
    else if (has_lost_snapshot(engine, kernel, plan->id))
        rd_fail(
            &answer->notice, RINGD_E_INVALID,
            "the journal has writes of it, but %s has no snapshot that they could follow, so it "
            "starts afresh",
            kernel->snapshots.folder);
    if (open_fresh(engine, kernel, plan, err))
        return err->status;
    if (plan->state_count)
        rd_add_epoch(engine, kernel, &kernel->lineage.history, 0);
    return 0;
}

void rd_reset_history(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *notice)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;
    struct rd_history history = {0};

    if (plan->state_count)
        rd_add_epoch(engine, kernel, &history, 0);
    change_dir(engine, kernel, clear_latest, notice);
    kernel->unsaved = true;
    kernel->saved = (struct rd_snapshot_stamp){0};
    kernel->lineage.history = history;
    rd_set_writes(kernel, 0);
}

int rd_discard_snapshots(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err)
{
    rd_cancel_save(engine, kernel);
    kernel->unsaved = true;
    return change_dir(engine, kernel, clear_all, err);
}

int rd_discard_messages(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err)
{
    rd_cancel_save(engine, kernel);
    rd_forget_base(kernel);
    if (!rd_snapshot_dir_has_state(&kernel->snapshots))
        return 0;
    return change_dir(engine, kernel, clear_messages, err);
}
