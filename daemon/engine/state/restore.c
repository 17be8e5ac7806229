/*
 * Taking a kernel back to a snapshot, one at a time and between other work. A first command reads
 * it into memory of its own while the kernel serves. A second stops the kernel, saves the `undo`,
 * and swaps that memory in.
 */
#include "daemon/engine/state/restore.h"

#include <stdlib.h>

#include "daemon/engine/core/refusal.h"
#include "daemon/engine/core/reply.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/journal/quiesce.h"
#include "daemon/engine/messaging/inbox_serialize.h"
#include "daemon/engine/messaging/inboxes.h"
#include "daemon/engine/state/lineage.h"
#include "daemon/engine/state/refill.h"
#include "daemon/engine/state/snapshot_write.h"
#include "daemon/engine/state/transfer.h"

enum stage {
    READING,
    READ,    /* and no command waits for an answer */
    UNDOING, /* the kernel is held, while its present state is saved */
};

struct rd_restore {
    struct rd_kernel *kernel;
    enum stage stage;
    struct rd_engine_answer answer;
    struct rd_state_reader *reader;
    struct rd_contents contents;
    struct rd_inbox_set inboxes; /* new ones, as the old must outlast a death before the answer */
};

static void drop(struct rd_engine *engine)
{
    struct rd_restore *restore = engine->restore;

    engine->restore = NULL;
    rd_release(engine, restore->kernel, RD_HOLD_RESTORE);
    rd_free_contents(&restore->contents);
    rd_free_inboxes(&restore->inboxes);
    free(restore);
}

static void cancel(struct rd_error *err)
{
    rd_fail(
        err, RINGD_E_CANCELLED,
        "a load, an unload, a stop or a new engine cut the restore short; nothing was restored");
}

/* ---- Reading ---- */

static void end_reading(struct rd_engine *engine, struct rd_restore *restore)
{
    struct rd_error *err = &restore->answer.error;

    if (err->status == RINGD_E_NO_ROOM)
        rd_error_prefix(err, "a restore needs room for a second copy of the state; ");
    restore->stage = READ;
    rd_answer(&restore->answer, NULL);
    if (err->status)
        drop(engine);
}

static void begin_reading(struct rd_engine *engine, struct rd_restore *restore,
                          enum rd_snapshot_kind kind)
{
    const struct rd_kernel_plan *plan = &restore->kernel->code->plan;
    struct rd_error *err = &restore->answer.error;
    struct rd_snapshot_dir_path path = rd_snapshot_dir_path(&restore->kernel->snapshots, kind);

    if ((restore->kernel->inboxes.count &&
         rd_open_inboxes(engine, &restore->inboxes, plan, -1, err)) ||
        !(restore->reader = rd_begin_reading(engine, plan, path.text, &restore->contents, err)))
        end_reading(engine, restore);
}

/* ---- Swapping ---- */

/* The files have not changed, so a start must not take them for new ones and undo the restore. */
static void adopt(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_contents *contents)
{
    const struct rd_sources before = kernel->lineage.sources;
    struct rd_sources *sources = &kernel->lineage.sources;

    rd_adopt_contents(kernel, contents);
    rd_infer_sources(engine, kernel, &kernel->code->plan);
    for (unsigned i = 0; i < RD_MAX_STATES; i++)
        sources->of[i].file = before.of[i].file;
    sources->unknown &= before.unknown;
}

/* No kernel runs between the change and the answer, which alone makes it outlast this engine. */
static void swap(struct rd_engine *engine, struct rd_restore *restore)
{
    struct rd_kernel *kernel = restore->kernel;
    struct rd_contents *contents = &restore->contents;
    bool has_messages = kernel->inboxes.count || contents->messages.len;

    if (has_messages) {
        rd_stop_all(engine);
        rd_swap_inboxes(&kernel->inboxes, &restore->inboxes);
        rd_deserialize_inboxes(engine, kernel, contents->messages.data, contents->messages.len);
    }
    adopt(engine, kernel, contents);
    kernel->unsaved = true;
    rd_answer_with_memory(kernel, &restore->answer);
    if (has_messages) {
        rd_cancel_messages(engine, &restore->inboxes);
        rd_resume_all_and_wait(engine);
    }
    rd_update_unfilled(engine, kernel);
}

static void end_undoing(struct rd_engine *engine, struct rd_restore *restore)
{
    struct rd_error *err = &restore->answer.error;

    if (err->status) {
        rd_error_prefix(err, "the present state cannot be kept, and only --discard-state does "
                             "without it: ");
        rd_answer(&restore->answer, NULL);
    } else {
        swap(engine, restore);
    }
    drop(engine);
}

static void begin_undoing(struct rd_engine *engine, struct rd_restore *restore, bool saves)
{
    struct rd_kernel *kernel = restore->kernel;

    rd_add_epoch(engine, kernel, &restore->contents.head.history,
                 restore->contents.head.stamp.writes);
    rd_end_transfer(engine, kernel);
    rd_quiesce(engine, kernel);
    restore->stage = UNDOING;
    if (saves)
        rd_begin_undo(engine, kernel, &restore->answer.error);
    else
        rd_hold(engine, kernel, RD_HOLD_RESTORE);
}

/* ---- Commands and polling ---- */

void rd_handle_restore(struct rd_engine *engine, struct rd_kernel *kernel,
                       const struct rd_engine_command *command)
{
    struct rd_engine_answer answer = {.tag = command->tag};
    bool reads = command->flags & RD_RESTORE_READ;
    struct rd_restore *restore = reads ? NULL : engine->restore;

    if (reads && engine->restore) /* whose second command never came */
        rd_end_restore(engine, engine->restore->kernel);
    if (rd_is_held(kernel, RD_HOLD_FINAL) || (!reads && !restore))
        cancel(&answer.error);
    else if (reads && !(restore = engine->restore = calloc(1, sizeof *restore)))
        rd_fail_errno(&answer.error, "cannot begin the restore");
    if (!restore || answer.error.status) {
        rd_answer(&answer, NULL);
        return;
    }
    restore->kernel = kernel;
    restore->answer = answer;
    if (reads)
        begin_reading(engine, restore, command->snapshot_kind);
    else
        begin_undoing(engine, restore, !(command->flags & RD_DISCARD_STATE));
}

void rd_poll_restore(struct rd_engine *engine)
{
    struct rd_restore *restore = engine->restore;

    if (!restore)
        return;
    if (restore->stage == READING && rd_poll_reading(restore->reader)) {
        rd_end_reading(restore->reader, &restore->answer.error);
        end_reading(engine, restore);
    } else if (restore->stage == UNDOING && !rd_is_saving(engine, restore->kernel)) {
        end_undoing(engine, restore);
    }
}

void rd_end_restore(struct rd_engine *engine, const struct rd_kernel *kernel)
{
    struct rd_restore *restore = engine->restore;

    if (!restore || restore->kernel != kernel)
        return;
    if (restore->stage == READING) {
        rd_end_reading(restore->reader, &restore->answer.error);
        cancel(&restore->answer.error);
        end_reading(engine, restore);
    } else if (restore->stage == UNDOING) {
        /* The new `undo` may replace the only file of what was read, so there is no way back. */
        rd_finish_save(engine, kernel);
        end_undoing(engine, restore);
    } else {
        drop(engine);
    }
}
