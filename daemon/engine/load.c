/*
 * Loading, replacing and unloading a kernel. All that is slow, such as filling state from files,
 * comes before the stop; nothing of the old version is given up until the new one is sure to run.
 */
#include "daemon/engine/load.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/code.h"
#include "daemon/engine/core/attach.h"
#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/refusal.h"
#include "daemon/engine/core/reply.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/core/shared_stats.h"
#include "daemon/engine/core/staging.h"
#include "daemon/engine/faults/attribution.h"
#include "daemon/engine/journal/base.h"
#include "daemon/engine/journal/groups.h"
#include "daemon/engine/journal/quiesce.h"
#include "daemon/engine/messaging/inboxes.h"
#include "daemon/engine/messaging/routing.h"
#include "daemon/engine/state/lineage.h"
#include "daemon/engine/state/refill.h"
#include "daemon/engine/state/restore.h"
#include "daemon/engine/state/snapshot_write.h"
#include "daemon/engine/state/state_init.h"
#include "daemon/engine/state/transfer.h"
#include "daemon/engine/state/undo.h"
#include "daemon/storage/fit.h"

/* What a kernel's code is made from. */
struct code_source {
    int image;
    struct rd_memory constants; /* until the code has taken them */
};

/*
 * If the size must change, returns with all kernels stopped, though they serve while the new memory
 * is created. `added` may be NULL.
 */
static int resize_pool(struct rd_engine *engine, enum rd_pool_kind kind,
                       const struct rd_code *added, struct rd_error *err)
{
    uint64_t bytes = rd_wanted_pool_bytes(engine, kind, added);
    uint64_t present = engine->pools[kind].memory.bytes;
    struct rd_memory memory = {0};
    int status;

    if (bytes == present)
        return RINGD_OK;
    if (engine->all_stopped)
        rd_resume_all_and_wait(engine);
    status = bytes ? rd_device_create(engine->device, &memory, bytes, true, err) : RINGD_OK;
    rd_stop_all(engine);
    if (!status)
        rd_replace_pool(engine, kind, &memory);
    else if (bytes > present)
        return rd_error_prefix(err, "room for %s: ",
                               kind == RD_POOL_STAGING
                                   ? "messages of max_input_bytes and max_output_bytes"
                                   : "workspace_bytes");
    return err->status = RINGD_OK;
}

static int resize_staging(struct rd_engine *engine, const struct rd_code *added,
                          struct rd_error *err)
{
    if (resize_pool(engine, RD_POOL_STAGING, added, err))
        return err->status;
    return resize_pool(engine, RD_POOL_WORKSPACE, added, err);
}

/*
 * Returns with all kernels stopped, unless the kernel is new, shares a module, and needs no more
 * staging. On failure the kernel keeps its old code, if any.
 */
static int change_code(struct rd_engine *engine, struct rd_kernel *kernel,
                       const struct rd_kernel_plan *plan, struct code_source *source,
                       struct rd_error *err)
{
    struct rd_code *old = kernel->code, *code;
    bool shares = rd_find_module(engine, plan);
    int status;

    if (old || !shares)
        rd_stop_all(engine);
    if (!(code = rd_open_code(engine, plan, source->image, err)))
        return err->status;
    if (!(status = resize_staging(engine, code, err))) {
        rd_return_staging(engine, kernel);
        kernel->code = code;
        status = shares ? RINGD_OK : rd_probe_launch(engine, kernel, err);
    }
    if (old)
        rd_clear_grid_memory(kernel);
    if (!status) {
        code->constants = source->constants;
        source->constants = (struct rd_memory){0};
    }
    kernel->code = status ? old : code;
    rd_free_code(status ? code : old);
    return status;
}

static void free_kernel(struct rd_kernel *kernel)
{
    rd_free_code(kernel->code);
    rd_free_states(&kernel->states);
    rd_free_inboxes(&kernel->inboxes);
    rd_device_free(&kernel->control);
    free(kernel);
}

/* With all its memory, but no code. NULL on failure. */
static struct rd_kernel *make_kernel(struct rd_engine *engine,
                                     const struct rd_engine_command *command,
                                     const struct rd_fds *fds, struct rd_engine_answer *answer)
{
    struct rd_error *err = &answer->error;
    const struct rd_kernel_plan *plan = &command->plan;
    struct rd_kernel *kernel = calloc(1, sizeof *kernel);
    bool kept = command->flags & RD_LOAD_KEPT;
    int status;

    if (!kernel) {
        rd_fail_errno(err, "cannot load the kernel");
        return NULL;
    }
    kernel->index = command->kernel;
    kernel->signals = &engine->signals[command->kernel];
    kernel->device_signals = &engine->device_signals[command->kernel];
    memset(kernel->signals, 0, sizeof *kernel->signals);
    kernel->device = engine->device;
    kernel->holds =
        (command->flags & RD_LOAD_PAUSED ? RD_HOLD_PAUSED : 0) | (kept ? 0 : RD_HOLD_LOAD);
    kernel->next_flags = RD_LAUNCH_HOOK | RD_LAUNCH_FRESH | (kept ? RD_LAUNCH_REBUILD : 0);
    kernel->active_at = rd_now_ns();

    if (kept)
        status = rd_import_memory(kernel, plan, &fds->fd[1], command->pack_at, err);
    else
        status = rd_device_create(engine->device, &kernel->control, sizeof(struct rd_control_block),
                                  true, err);
    if (!status)
        status = rd_open_inboxes(engine, &kernel->inboxes, plan,
                                 kept ? fds->fd[fds->count - 1] : -1, err);
    if (!status && kept) {
        rd_read_commit_marks(engine, kernel);
        rd_recover_inboxes(engine, &kernel->inboxes, rd_holds_replies(kernel));
    }
    if (status || rd_snapshot_dir_find(&kernel->snapshots, engine->state_dir, plan->id, err) ||
        rd_open_state(engine, kernel, command, answer)) {
        free_kernel(kernel);
        return NULL;
    }
    rd_set_hold(kernel, RD_HOLD_UNFILLED, plan->required & ~kernel->lineage.sources.filled);
    return kernel;
}

int rd_import_kernel(struct rd_engine *engine, const struct rd_engine_command *command,
                     const struct rd_fds *fds, struct rd_error *err)
{
    struct rd_engine_answer answer = {0};
    struct rd_code *code = calloc(1, sizeof *code);
    struct rd_kernel *kernel;

    if (!code)
        return rd_fail_errno(err, "cannot take it over");
    kernel = make_kernel(engine, command, fds, &answer);
    if (!kernel) {
        free(code);
        *err = answer.error;
        return err->status;
    }
    code->plan = command->plan;
    kernel->code = code;
    rd_add_kernel(engine, kernel);
    if (rd_died_in_write(kernel))
        rd_snapshot_dir_set_interrupted(&kernel->snapshots, true, &(struct rd_error){0});
    return RINGD_OK;
}

static int add(struct rd_engine *engine, const struct rd_engine_command *command,
               const struct rd_fds *fds, struct code_source *source,
               struct rd_engine_answer *answer)
{
    struct rd_kernel *kernel = make_kernel(engine, command, fds, answer);
    int status;

    if (!kernel)
        return answer->error.status;
    status = change_code(engine, kernel, &command->plan, source, &answer->error);
    if (!status && !engine->all_stopped &&
        (kernel->inboxes.saved.len || rd_has_launched_sender(engine, kernel)))
        rd_stop_all(engine);
    if (!status && !(command->flags & RD_LOAD_KEPT))
        rd_restore_inboxes(engine, kernel);
    if (status)
        free_kernel(kernel);
    else
        rd_add_kernel(engine, kernel);
    if (engine->all_stopped) {
        rd_resume_all_and_wait(engine);
    } else {
        rd_update_routes(engine);
        rd_regroup(engine);
    }
    return status;
}

static int replace(struct rd_engine *engine, struct rd_kernel *kernel,
                   const struct rd_engine_command *command, struct code_source *source,
                   struct rd_engine_answer *answer)
{
    const struct rd_kernel_plan *plan = &command->plan;
    struct rd_error *err = &answer->error;
    struct rd_refill refill = {0};
    struct rd_inbox_set inboxes;
    bool new_params = !rd_same_params(&kernel->code->plan.params, &plan->params);
    bool reset = command->flags & RD_LOAD_RESET_STATE;
    int status;

    rd_end_restore(engine, kernel);
    if (rd_prepare_inboxes(engine, kernel, &inboxes, plan, err) ||
        (reset ? rd_prepare_fresh(engine, plan, &refill, err)
               : rd_prepare_migration(engine, kernel, plan, &refill.migration, err) ||
                     rd_prepare_refill(engine, kernel, plan, command->flags, &refill, answer))) {
        rd_free_states(&refill.migration.states);
        rd_free_inboxes(&inboxes);
        rd_release(engine, kernel, RD_HOLD_LOAD);
        return err->status;
    }
    if (reset)
        rd_cancel_save(engine, kernel);
    rd_quiesce(engine, kernel);

    status = change_code(engine, kernel, plan, source, err);
    if (!status) {
        rd_end_transfer(engine, kernel);
        if (command->flags & RD_LOAD_RESUME)
            rd_set_hold(kernel, RD_HOLD_PAUSED, false);
        if (reset) {
            rd_swap_states(&kernel->states, &refill.states);
            kernel->lineage.sources = refill.sources;
        } else {
            answer->changed = rd_commit_refill(kernel, &refill) || new_params;
        }
        if (reset || answer->changed || !plan->writes)
            rd_forget_base(kernel);
        rd_change_inboxes(engine, kernel, &inboxes, reset);
        if (command->flags & RD_LOAD_DROP_LANES)
            rd_free_lanes(engine, kernel);
        rd_lift_quarantine(engine, kernel);
        rd_set_hold(kernel, RD_HOLD_LOAD, true);
        kernel->next_flags |= RD_LAUNCH_FRESH;
        kernel->unsaved |= new_params || plan->has_hook; /* which may convert the state */
    }
    rd_resume_all_and_wait(engine);
    if (status)
        rd_release(engine, kernel, RD_HOLD_LOAD);
    rd_free_states(&refill.states);
    rd_free_states(&refill.migration.states);
    rd_free_inboxes(&inboxes);
    return status;
}

/* Runs only the hook, so that a fault is its own: once on new state, and once on old. */
static void try_hook(struct rd_engine *engine, struct rd_kernel *kernel, uint32_t generation)
{
    engine->generation = generation;
    for (int launch = 0; launch < 2; launch++) {
        engine->serving = true;
        rd_ensure_launched(engine, kernel);
        engine->serving = false;
        while (rd_is_launched(kernel) && !rd_is_resident(kernel)) {
            sched_yield();
            rd_service_events(engine);
        }
        rd_stop_all(engine);
        rd_device_flush(); /* by when a fault has come to light */
        rd_resume_all(engine);
    }
}

/* `fds` are without the file of the constants. */
static int add_or_replace(struct rd_engine *engine, const struct rd_engine_command *command,
                          const struct rd_fds *fds, int constants, struct rd_engine_answer *answer)
{
    struct rd_kernel *kernel = engine->kernels[command->kernel];
    struct code_source source = {.image = fds->fd[0]};
    int status =
        rd_read_constants(engine, &command->plan, constants, &source.constants, &answer->error);

    if (!status)
        status = kernel ? replace(engine, kernel, command, &source, answer)
                        : add(engine, command, fds, &source, answer);
    rd_device_free(&source.constants);
    return status;
}

void rd_load(struct rd_engine *engine, const struct rd_engine_command *command,
             const struct rd_fds *fds)
{
    struct rd_fds others = *fds;
    int constants = command->plan.constants_bytes && others.count ? others.fd[--others.count] : -1;
    struct rd_kernel *kernel;
    struct rd_engine_answer answer = {.tag = command->tag};
    struct rd_error *err = &answer.error;
    uint32_t kept =
        1 + rd_count_state_fds(&command->plan) + (command->plan.messaging.input_count > 0);
    int status;

    if (others.count != 1 + (command->flags & RD_LOAD_KEPT ? kept : 0))
        status =
            rd_fail(err, RINGD_E_SYSTEM, "the engine got %u descriptors for a load", fds->count);
    else
        do {
            answer = (struct rd_engine_answer){.tag = command->tag};
            status = add_or_replace(engine, command, &others, constants, &answer);
        } while (status == RINGD_E_NO_ROOM && rd_await_room(engine));
    if (status) {
        rd_answer(&answer, NULL);
        return;
    }

    kernel = engine->kernels[command->kernel];
    if (command->flags & RD_LOAD_RESET_STATE) {
        rd_reset_history(engine, kernel, &answer.notice);
        answer.changed = true;
    } else if (!command->plan.state_count && !rd_relays(&command->plan)) {
        rd_discard_messages(engine, kernel, &answer.notice); /* which no commit would renew */
    }
    if (command->flags & RD_LOAD_KEPT && kernel->commits.write_mode)
        rd_take_up_commits(engine, kernel, rd_died_in_write(kernel));
    rd_adopt_base(engine, kernel);
    answer.interrupted_write = rd_snapshot_dir_is_interrupted(&kernel->snapshots);
    if (answer.changed && command->flags & RD_LOAD_BY_ADMIN)
        rd_expect_snapshot(kernel);
    else
        kernel->commits.snapshot_at = 0;
    if (command->flags & RD_LOAD_TRY_HOOK)
        try_hook(engine, kernel, command->serial);
    rd_answer_with_memory(kernel, &answer);
    rd_update_unfilled(engine, kernel);
    rd_release(engine, kernel, RD_HOLD_LOAD);
    rd_inboxes_exported(engine, kernel);
}

int rd_unload(struct rd_engine *engine, const struct rd_engine_command *command,
              struct rd_error *err)
{
    struct rd_kernel *kernel = engine->kernels[command->kernel];
    bool discards = command->flags & RD_DISCARD_STATE;
    bool keeps = !discards && kernel->code->plan.state_count;

    rd_end_restore(engine, kernel);
    rd_end_transfer(engine, kernel);
    rd_quiesce(engine, kernel);
    rd_close_inboxes(engine, kernel, true);
    if (keeps      ? rd_save_final(engine, kernel, err)
        : discards ? rd_discard_snapshots(engine, kernel, err)
                   : rd_discard_messages(engine, kernel, err)) {
        rd_close_inboxes(engine, kernel, false);
        rd_release(engine, kernel, RD_HOLD_LOAD);
        return err->status;
    }
    rd_stop_all(engine);
    rd_device_flush();
    rd_empty_inboxes(engine, kernel, keeps, RINGD_E_UNKNOWN_KERNEL);
    rd_free_lanes(engine, kernel);
    rd_sample(engine, kernel);              /* its last counts */
    rd_hold(engine, kernel, RD_HOLD_FINAL); /* which takes it out of the scheduler's queue */
    rd_return_staging(engine, kernel);
    rd_close_commits(engine, kernel);
    engine->kernels[command->kernel] = NULL;
    free_kernel(kernel);
    resize_staging(engine, NULL, err);
    rd_resume_all(engine);
    return RINGD_OK;
}
