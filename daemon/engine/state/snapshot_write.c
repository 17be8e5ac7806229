/*
 * Writing snapshots, one at a time. daemon/storage has the format and the order of renames.
 *
 *   1. The kernel is stopped, and its state *captured*: copied on the device, after which the
 *      kernel serves on. With no room for that, or no reason to serve on, it is read *in place*.
 *   2. An I/O job creates a partial file and writes the head.
 *   3. The engine's thread reads a block from the device and a job writes it, again and again.
 *      So the host holds one block, and only jobs wait for the disk.
 *   4. A last job syncs the file and renames it into place, or removes it after a failure.
 *
 * A *final* snapshot is one that no write follows, so the next start keeps its epoch. An *undo*
 * holds the state that a restore replaces.
 */
#include "daemon/engine/state/snapshot_write.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/engine/core/io_job.h"
#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/reply.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/journal/base.h"
#include "daemon/engine/journal/groups.h"
#include "daemon/engine/journal/quiesce.h"
#include "daemon/engine/state/compaction.h"
#include "daemon/engine/state/lineage.h"
#include "daemon/engine/state/snapshot_capture.h"

struct rd_save {
    struct rd_kernel *kernel;
    enum rd_snapshot_kind kind;
    bool commanded; /* by RD_OP_SNAPSHOT, with `answer.tag` */
    bool cancelled, drops_undo;
    struct rd_engine_answer answer;
    struct rd_error *outcome; /* of an undo */
    struct rd_io_job job;

    /* The job's while it runs. */
    struct rd_capture capture;
    struct rd_snapshot_writer writer;
    struct rd_error error;
    bool ends_state, over;
    size_t len;
    char block[RD_SNAPSHOT_BLOCK_BYTES];
};

/* ---- I/O jobs ---- */

static void fail_to_write(struct rd_save *save)
{
    rd_fail_errno(&save->error, "cannot write to %s", save->kernel->snapshots.folder);
}

static void begin_file(void *argument)
{
    struct rd_save *save = argument;

    save->writer.fd = rd_snapshot_dir_begin(&save->kernel->snapshots, &save->error);
    if (save->writer.fd >= 0 && rd_snapshot_write_head(&save->writer, &save->capture.head))
        fail_to_write(save);
}

static void write_block(void *argument)
{
    struct rd_save *save = argument;

    if ((save->len && rd_snapshot_write(&save->writer, save->block, save->len)) ||
        (save->ends_state && rd_snapshot_write(&save->writer, save->block, 0)))
        fail_to_write(save);
}

static void end_file(void *argument)
{
    struct rd_save *save = argument;

    if (save->error.status ||
        rd_snapshot_dir_commit(&save->kernel->snapshots, save->writer.fd, save->kind, &save->error))
        rd_snapshot_dir_drop_partial(&save->kernel->snapshots);
    else if (save->drops_undo) /* if that fails, the next restore just asks for the flag again */
        rd_snapshot_dir_remove(&save->kernel->snapshots, RD_SNAPSHOT_UNDO, &(struct rd_error){0});
    if (save->writer.fd >= 0)
        close(save->writer.fd);
    save->over = true;
}

/* ---- The engine's thread ---- */

bool rd_is_saving(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    return engine->save && engine->save->kernel == kernel;
}

static void release_kernel(struct rd_engine *engine, struct rd_save *save)
{
    if (save->answer.wait_ns)
        return;
    save->answer.wait_ns = rd_now_ns() - save->capture.began_ns + 1;
    rd_release(engine, save->kernel, RD_HOLD_SNAPSHOT);
}

/* Unless it `runs_on`, the caller holds the kernel, so its state is read in place. */
static int begin(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_snapshot_kind kind,
                 const struct rd_engine_command *command, bool runs_on, struct rd_error *err)
{
    struct rd_save *save = calloc(1, sizeof *save);

    if (!save)
        return rd_fail_errno(err, "cannot begin a snapshot");
    engine->save = save;
    save->kernel = kernel;
    save->kind = kind;
    save->commanded = command;
    save->drops_undo = command && command->flags & RD_SNAPSHOT_DROP_UNDO;
    save->answer.tag = command ? command->tag : 0;

    rd_yield_compaction(engine, kernel);
    rd_capture(engine, kernel, runs_on, &save->capture);
    if (kind != RD_SNAPSHOT_UNDO) {
        save->capture.head.stamp.commit = rd_commit_of_snapshot(engine, kernel, runs_on);
        kernel->unsaved = false;
        kernel->saved_messages = rd_messages_of(kernel);
    }
    save->answer.in_place = !save->capture.copy.address;
    if (!save->answer.in_place)
        release_kernel(engine, save);
    rd_start_job(engine, &save->job, begin_file, save);
    return 0;
}

/* Once an I/O job is done. Returns false if it was the last. */
static bool start_next_job(struct rd_engine *engine, struct rd_save *save)
{
    if (save->over)
        return false;
    if (save->cancelled)
        rd_fail(&save->error, RINGD_E_CANCELLED, "the state was replaced or discarded meanwhile");
    if (save->error.status || rd_buffer_check(&save->capture.messages, &save->error) ||
        save->capture.state == rd_stream_count(&save->capture.head)) {
        rd_buffer_free(&save->capture.messages);
        rd_device_free(&save->capture.copy);
        release_kernel(engine, save);
        rd_start_job(engine, &save->job, end_file, save);
    } else {
        save->ends_state = rd_read_capture(&save->capture, save->block, &save->len);
        rd_start_job(engine, &save->job, write_block, save);
    }
    return true;
}

static struct rd_error end(struct rd_engine *engine)
{
    struct rd_save *save = engine->save;
    struct rd_kernel *kernel = save->kernel;
    struct rd_error err = save->error;

    if (err.status)
        kernel->unsaved = true;
    else if (save->kind != RD_SNAPSHOT_UNDO)
        kernel->saved = save->capture.head.stamp;
    if (save->kind != RD_SNAPSHOT_UNDO)
        rd_note_snapshot(engine, kernel, save->capture.head.stamp.commit, &err);
    if (save->outcome)
        *save->outcome = err;
    if (save->commanded) {
        save->answer.error = err;
        save->answer.saved_bytes = save->writer.bytes;
        rd_describe_state(kernel, &save->answer);
        rd_answer(&save->answer, NULL);
    }
    free(save);
    engine->save = NULL;
    return err;
}

/* Sees the snapshot under way, if there is one, to its end. */
static struct rd_error finish(struct rd_engine *engine)
{
    if (!engine->save)
        return (struct rd_error){0};
    do
        rd_await_job(engine, &engine->save->job);
    while (start_next_job(engine, engine->save));
    return end(engine);
}

void rd_poll_save(struct rd_engine *engine)
{
    if (engine->save && rd_job_is_done(&engine->save->job) && !start_next_job(engine, engine->save))
        end(engine);
}

bool rd_await_room(struct rd_engine *engine)
{
    if (!engine->save || !engine->save->capture.copy.address)
        return false;
    finish(engine);
    return true;
}

void rd_finish_save(struct rd_engine *engine, const struct rd_kernel *kernel)
{
    if (rd_is_saving(engine, kernel))
        finish(engine);
}

void rd_hold_for_swap(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_hold_reason hold)
{
    if (rd_is_held(kernel, RD_HOLD_SNAPSHOT))
        finish(engine);
    rd_quiesce(engine, kernel);
    rd_hold(engine, kernel, hold);
}

void rd_cancel_save(struct rd_engine *engine, const struct rd_kernel *kernel)
{
    if (rd_is_saving(engine, kernel))
        engine->save->cancelled = true;
    rd_finish_save(engine, kernel);
}

static bool has_changed(const struct rd_kernel *kernel)
{
    return kernel->unsaved || rd_writes_of(kernel) != kernel->saved.writes;
}

static bool is_wanted(const struct rd_kernel *kernel, uint32_t flags)
{
    if (flags & RD_SNAPSHOT_IF_CHANGED)
        return has_changed(kernel);
    return !(flags & RD_SNAPSHOT_IF_FIRST) || !rd_snapshot_dir_has_state(&kernel->snapshots);
}

void rd_handle_snapshot(struct rd_engine *engine, struct rd_kernel *kernel,
                        const struct rd_engine_command *command)
{
    struct rd_engine_answer answer = {.tag = command->tag};

    finish(engine);
    if (!rd_is_held(kernel, RD_HOLD_FINAL) && is_wanted(kernel, command->flags) &&
        begin(engine, kernel, command->snapshot_kind, command, true, &answer.error) == 0)
        return;
    rd_describe_state(kernel, &answer);
    rd_answer(&answer, NULL);
}

uint64_t rd_save_for_journal(struct rd_engine *engine)
{
    struct rd_kernel *kernel =
        rd_poll_compaction(engine, engine->save ? engine->save->kernel : NULL);
    uint64_t next_at = UINT64_MAX;

    if (engine->save || !engine->serving)
        return next_at;
    if (!kernel || rd_is_held(kernel, RD_HOLDS_ON_STATE))
        kernel = rd_find_baseless(engine, &next_at);
    if (kernel && begin(engine, kernel, RD_SNAPSHOT_LATEST, NULL, true, &(struct rd_error){0}) == 0)
        return 0;
    return next_at;
}

static int save_now(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err)
{
    finish(engine);
    if (begin(engine, kernel, RD_SNAPSHOT_LATEST, NULL, false, err) == 0)
        *err = finish(engine);
    return err->status;
}

void rd_begin_undo(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *outcome)
{
    finish(engine);
    rd_hold(engine, kernel, RD_HOLD_RESTORE);
    begin(engine, kernel, RD_SNAPSHOT_UNDO, NULL, false, outcome);
    if (engine->save)
        engine->save->outcome = outcome;
}

struct inspection {
    struct rd_snapshot_dir_path path;
    struct rd_snapshot_head head;
    struct rd_error error;
};

static void inspect(void *argument)
{
    struct inspection *inspection = argument;

    rd_snapshot_verify(inspection->path.text, &inspection->head, &inspection->error);
}

/* It is about to be the only copy, and may have been damaged or replaced since it was written. */
static bool is_intact(struct rd_engine *engine, const struct rd_kernel *kernel)
{
    struct inspection latest = {.path =
                                    rd_snapshot_dir_path(&kernel->snapshots, RD_SNAPSHOT_LATEST)};

    rd_run_job(engine, inspect, &latest);
    return !latest.error.status &&
           memcmp(&latest.head.stamp, &kernel->saved, sizeof kernel->saved) == 0;
}

/* Stricter than has_changed(): hooks and reads are not counted, but can write all the same. */
static bool may_differ(struct rd_engine *engine, const struct rd_kernel *kernel)
{
    return has_changed(kernel) ||
           (kernel->commits.base && kernel->commits.base != kernel->saved.commit) ||
           kernel->saved.epoch != rd_present_epoch(&kernel->lineage.history) ||
           kernel->code->plan.has_hook || kernel->inboxes.count ||
           rd_messages_of(kernel) != kernel->saved_messages || !is_intact(engine, kernel);
}

/* Whether the next start would make the same state with no snapshot. */
static bool is_as_loaded(const struct rd_kernel *kernel)
{
    return !rd_writes_of(kernel) && !kernel->saved.epoch && !kernel->lineage.sources.filled &&
           !kernel->inboxes.count;
}

int rd_save_final(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err)
{
    const char *id = kernel->code->plan.id;
    struct rd_error trouble;

    if (!rd_has_snapshots(kernel) || rd_is_held(kernel, RD_HOLD_FINAL))
        return 0;
    rd_finish_save(engine, kernel);
    rd_hold(engine, kernel, RD_HOLD_LOAD);
    rd_quiesce(engine, kernel);
    rd_yield_compaction(engine, kernel);
    if (!may_differ(engine, kernel) || !save_now(engine, kernel, &trouble))
        /* If this fails the snapshot is as good, but the next start begins a new epoch. */
        rd_snapshot_dir_mark_final(&kernel->snapshots, &kernel->saved, &trouble);
    else if (kernel->commits.base)
        fprintf(stderr, "ringd: engine: the last writes of '%s' stay in the journal: %s\n", id,
                trouble.text);
    else if (!is_as_loaded(kernel))
        return rd_fail(err, trouble.status, "the state of '%s' is not saved: %s", id, trouble.text);
    rd_set_hold(kernel, RD_HOLD_FINAL, true);
    return 0;
}
