/*
 * Writing snapshots, one at a time. The engine's thread reads a block from the device, an errand
 * writes it, and so on by turns: the host holds one block, and only errands wait for the disk.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/engine/keeping.h"

struct rd_save {
    struct rd_kernel *kernel;
    enum rd_slot slot;
    bool commanded; /* by RD_OP_SNAPSHOT, with `answer.tag` */
    bool cancelled, drops_undo;
    struct rd_engine_answer answer;
    struct rd_error *outcome; /* of an undo */
    struct rd_errand errand;

    /* The errand's while it runs. */
    struct rd_capture capture;
    struct rd_snapshot_dir snapshots;
    struct rd_snapshot_writer writer;
    struct rd_error error;
    bool ends_state, over;
    size_t len;
    char block[RD_SNAPSHOT_BLOCK_BYTES];
};

/* ---- Errands ---- */

static void fail_to_write(struct rd_save *save)
{
    rd_fail_errno(&save->error, "cannot write to %s", save->snapshots.folder);
}

static void begin_file(void *argument)
{
    struct rd_save *save = argument;

    save->writer.fd = rd_snapshot_dir_begin(&save->snapshots, &save->error);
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
        rd_snapshot_dir_commit(&save->snapshots, save->writer.fd, save->slot, &save->error))
        rd_snapshot_dir_drop_partial(&save->snapshots);
    else if (save->drops_undo) /* one that stays only asks for the flag once more */
        rd_snapshot_dir_remove(&save->snapshots, RD_SLOT_UNDO, &(struct rd_error){0});
    if (save->writer.fd >= 0)
        close(save->writer.fd);
    save->over = true;
}

/* ---- The engine's thread ---- */

static uint64_t messages_of(const struct rd_kernel *kernel)
{
    uint64_t messages;

    rd_device_read(&messages, &rd_control_of(kernel)->head.messages, sizeof messages);
    return messages;
}

bool rd_is_saving(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    return engine->save && engine->save->kernel == kernel;
}

bool rd_save_holds(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    return rd_is_saving(engine, kernel) && !engine->save->answer.wait_ns;
}

static void let_kernel_go(struct rd_engine *engine, struct rd_save *save)
{
    if (save->answer.wait_ns)
        return;
    save->answer.wait_ns = rd_now_ns() - save->capture.began_ns + 1;
    if (save->commanded)
        rd_release(engine, save->kernel);
}

/* With `command` NULL, the kernel is to stay frozen. */
static int begin(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_slot slot,
                 const struct rd_engine_command *command, struct rd_error *err)
{
    struct rd_save *save = calloc(1, sizeof *save);

    if (!save)
        return rd_fail_errno(err, "cannot begin a snapshot");
    if (rd_snapshot_dir_find(&save->snapshots, engine->state_dir, kernel->code->plan.id, err)) {
        free(save);
        return err->status;
    }
    engine->save = save;
    save->kernel = kernel;
    save->slot = slot;
    save->commanded = command;
    save->drops_undo = command && command->flags & RD_SNAPSHOT_DROP_UNDO;
    save->answer.tag = command ? command->tag : 0;

    rd_capture(engine, kernel, save->commanded, &save->capture);
    if (slot != RD_SLOT_UNDO) {
        kernel->unsaved = false;
        kernel->saved_messages = messages_of(kernel);
    }
    save->answer.in_place = !save->capture.copy.address;
    if (!save->answer.in_place)
        let_kernel_go(engine, save);
    rd_start_errand(engine, &save->errand, begin_file, save);
    return 0;
}

/* Once an errand is done. Returns false if it was the last. */
static bool start_next_errand(struct rd_engine *engine, struct rd_save *save)
{
    if (save->over)
        return false;
    if (save->cancelled)
        rd_fail(&save->error, RINGD_E_CANCELLED, "the state was replaced or discarded meanwhile");
    if (save->error.status || rd_buffer_check(&save->capture.letters, &save->error) ||
        save->capture.state == rd_stream_count(&save->capture.head)) {
        rd_buffer_free(&save->capture.letters);
        rd_device_free(&save->capture.copy);
        let_kernel_go(engine, save);
        rd_start_errand(engine, &save->errand, end_file, save);
    } else {
        save->ends_state = rd_read_capture(&save->capture, save->block, &save->len);
        rd_start_errand(engine, &save->errand, write_block, save);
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
    else if (save->slot != RD_SLOT_UNDO)
        kernel->saved = save->capture.head.stamp;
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
        rd_await_errand(engine, &engine->save->errand);
    while (start_next_errand(engine, engine->save));
    return end(engine);
}

void rd_tend_save(struct rd_engine *engine)
{
    if (engine->save && rd_errand_is_done(&engine->save->errand) &&
        !start_next_errand(engine, engine->save))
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

static bool is_wanted(const struct rd_engine *engine, const struct rd_kernel *kernel,
                      uint32_t flags)
{
    struct rd_snapshot_dir snapshots;
    struct rd_error err;

    if (flags & RD_SNAPSHOT_IF_CHANGED)
        return has_changed(kernel);
    if (flags & RD_SNAPSHOT_IF_FIRST)
        return rd_snapshot_dir_find(&snapshots, engine->state_dir, kernel->code->plan.id, &err) ||
               !rd_snapshot_dir_has_state(&snapshots);
    return true;
}

void rd_obey_snapshot(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_engine_command *command)
{
    struct rd_engine_answer answer = {.tag = command->tag};

    finish(engine);
    if (!kernel->sealed && is_wanted(engine, kernel, command->flags) &&
        begin(engine, kernel, command->slot, command, &answer.error) == 0)
        return;
    rd_describe_state(kernel, &answer);
    rd_answer(&answer, NULL);
}

static int save_now(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err)
{
    finish(engine);
    if (begin(engine, kernel, RD_SLOT_LATEST, NULL, err) == 0)
        *err = finish(engine);
    return err->status;
}

void rd_begin_undo(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *outcome)
{
    finish(engine);
    begin(engine, kernel, RD_SLOT_UNDO, NULL, outcome);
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
static bool is_intact(struct rd_engine *engine, const struct rd_kernel *kernel,
                      const struct rd_snapshot_dir *snapshots)
{
    static struct inspection latest;

    latest = (struct inspection){.path = rd_snapshot_dir_path(snapshots, RD_SLOT_LATEST)};
    rd_run_errand(engine, inspect, &latest);
    return !latest.error.status &&
           memcmp(&latest.head.stamp, &kernel->saved, sizeof kernel->saved) == 0;
}

/* Stricter than has_changed(): hooks and reads are not counted, but can write all the same. */
static bool may_differ(struct rd_engine *engine, const struct rd_kernel *kernel,
                       const struct rd_snapshot_dir *snapshots)
{
    return has_changed(kernel) ||
           kernel->saved.epoch != rd_present_epoch(&kernel->origin.history) ||
           kernel->code->plan.has_hook || kernel->mailbox.count ||
           messages_of(kernel) != kernel->saved_messages || !is_intact(engine, kernel, snapshots);
}

int rd_save_final(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err)
{
    struct rd_snapshot_dir snapshots;

    if (!kernel->code->plan.state_count || kernel->sealed)
        return 0;
    rd_end_restore(engine, kernel);
    rd_finish_save(engine, kernel);
    rd_freeze(engine, kernel);
    if (rd_snapshot_dir_find(&snapshots, engine->state_dir, kernel->code->plan.id, err) ||
        (may_differ(engine, kernel, &snapshots) && save_now(engine, kernel, err)))
        return rd_error_prefix(err, "the state of '%s' is not saved: ", kernel->code->plan.id);
    /* Without its seal it is as good a snapshot, and only costs the next start its epoch. */
    rd_snapshot_dir_seal(&snapshots, &kernel->saved, &(struct rd_error){0});
    kernel->sealed = true;
    return 0;
}

int rd_save_all(struct rd_engine *engine, struct rd_error *err)
{
    RD_EACH_KERNEL (engine, kernel) {
        struct rd_error failure;

        if (rd_save_final(engine, kernel, &failure)) {
            fprintf(stderr, "ringd: engine: %s\n", failure.text);
            *err = failure;
        }
    }
    return err->status;
}
