/* Where a kernel's state comes from, at a load and a reset; and the epoch that it gets. */
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/engine/files.h"
#include "daemon/engine/keeping.h"
#include "daemon/storage/fit.h"

#define EPOCH_MASK ((UINT64_C(1) << 48) - 1)

uint64_t rd_writes_of(const struct rd_kernel *kernel)
{
    uint64_t writes;

    rd_device_read(&writes, &rd_control_of(kernel)->head.writes, sizeof writes);
    return writes + kernel->origin.writes_offset;
}

/* The kernel must be stopped. */
static void set_writes(struct rd_kernel *kernel, uint64_t writes)
{
    kernel->origin.writes_offset += writes - rd_writes_of(kernel);
}

void rd_adopt_contents(struct rd_kernel *kernel, struct rd_contents *contents)
{
    rd_swap_states(kernel->states, contents->states);
    kernel->origin.history = contents->history;
    kernel->origin.sources = contents->sources;
    set_writes(kernel, contents->stamp.writes);
    kernel->fresh = kernel->rebuild = true;
}

uint32_t rd_put_states(struct rd_kernel *kernel, struct rd_memory *states)
{
    uint32_t taken = 0;

    for (unsigned i = 0; i < RD_MAX_STATES; i++) {
        struct rd_memory old = kernel->states[i];

        if (states[i].address) {
            kernel->states[i] = states[i];
            states[i] = old;
            taken |= 1u << i;
        }
    }
    kernel->fresh |= taken != 0;
    kernel->origin.writes_offset += taken != 0;
    return taken;
}

void rd_describe_state(const struct rd_kernel *kernel, struct rd_engine_answer *answer)
{
    answer->origin = kernel->origin;
    answer->writes = rd_writes_of(kernel);
    answer->saved_writes = kernel->saved.writes;
    answer->saved_ms = kernel->saved.taken_ms;
}

/* ---- Epochs ---- */

/*
 * The lock file holds the last epoch given out, for the sake of a clock that has gone back. Where
 * the disk refuses, the clock has to do.
 */
static void advance_epoch(void *argument)
{
    uint64_t last = 0, *epoch = argument;

    if (pread(RD_ENGINE_LOCK_FD, &last, sizeof last, 0) < 0 || last >= EPOCH_MASK)
        last = 0;
    last = MAX(last, *epoch % EPOCH_MASK);
    *epoch = MAX(rd_wall_ms() & EPOCH_MASK, last + 1);
    if (pwrite(RD_ENGINE_LOCK_FD, epoch, sizeof *epoch, 0) > 0)
        fdatasync(RD_ENGINE_LOCK_FD);
}

void rd_add_epoch(struct rd_engine *engine, const struct rd_kernel *kernel,
                  struct rd_history *history, uint64_t writes)
{
    uint64_t epoch = MAX(rd_present_epoch(&kernel->origin.history), rd_present_epoch(history));

    rd_run_errand(engine, advance_epoch, &epoch);
    rd_begin_epoch(history, (struct rd_epoch){epoch, writes});
}

/* ---- Chores on the disk ---- */

enum {
    UNSEAL = 1 << 0,
    SET_ASIDE = 1 << 1,
    CLEAR = 1 << 2,
    CLEAR_ALL = 1 << 3,
};

struct chores {
    struct rd_snapshot_dir snapshots;
    unsigned which;
    struct rd_error error;
};

static void work_through(void *argument)
{
    struct chores *chores = argument;
    const struct rd_snapshot_dir *snapshots = &chores->snapshots;
    struct rd_error *err = &chores->error;

    if (chores->which & UNSEAL)
        rd_snapshot_dir_unseal(snapshots, err);
    if (chores->which & SET_ASIDE)
        rd_snapshot_dir_set_aside(snapshots, err);
    if (chores->which & (CLEAR | CLEAR_ALL))
        rd_snapshot_dir_clear(snapshots, chores->which & CLEAR_ALL, err);
}

static int do_chores(struct rd_engine *engine, const char *id, unsigned which, struct rd_error *err)
{
    struct chores chores = {.which = which};

    if (rd_snapshot_dir_find(&chores.snapshots, engine->state_dir, id, err))
        return err->status;
    rd_run_errand(engine, work_through, &chores);
    if (chores.error.status)
        *err = chores.error;
    return chores.error.status;
}

/* ---- Loading ---- */

static int fill_from(struct rd_engine *engine, struct rd_kernel *kernel,
                     const struct rd_engine_command *command,
                     const struct rd_snapshot_dir *snapshots, enum rd_slot slot,
                     struct rd_error *err)
{
    const struct rd_kernel_plan *plan = &command->plan;
    struct rd_contents contents = {0};

    if (rd_fill_now(engine, plan, rd_snapshot_dir_path(snapshots, slot).text, &contents, err))
        return err->status;
    if (!(command->flags & RD_LOAD_STORED) &&
        rd_check_no_omission(&contents.params, &plan->params, err)) {
        rd_free_contents(&contents);
        return rd_error_prefix(err, "'%s' has state: ", plan->id);
    }
    kernel->unsaved = !rd_same_params(&contents.params, &plan->params);
    rd_adopt_contents(kernel, &contents);
    kernel->mailbox.saved = contents.letters;
    kernel->saved = contents.stamp;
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
    rd_free_states(refill.states);
    return 0;
}

static int open_fresh(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_kernel_plan *plan, struct rd_error *err)
{
    struct rd_refill fresh = {0};

    if (rd_prepare_fresh(engine, plan, &fresh, err))
        return err->status;
    rd_swap_states(kernel->states, fresh.states);
    kernel->origin.sources = fresh.sources;
    return 0;
}

static int open_saved(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_engine_command *command,
                      const struct rd_snapshot_dir *snapshots, struct rd_engine_answer *answer)
{
    struct rd_error *err = &answer->error;
    bool has_latest = rd_snapshot_dir_has(snapshots, RD_SLOT_LATEST);
    unsigned chores = UNSEAL; /* as writes may now follow */
    struct rd_error cause;

    if (fill_from(engine, kernel, command, snapshots, RD_SLOT_LATEST, &cause)) {
        *err = cause;
        if ((has_latest && cause.status != RINGD_E_INVALID) ||
            !rd_snapshot_dir_has(snapshots, RD_SLOT_PREVIOUS) ||
            fill_from(engine, kernel, command, snapshots, RD_SLOT_PREVIOUS, err))
            return rd_snapshot_dir_advise(snapshots, err);
        *err = (struct rd_error){0};
        rd_fail(&answer->notice, cause.status,
                "%s; the state has gone back to the previous snapshot", cause.text);
        chores |= SET_ASIDE;
        kernel->unsaved = true;
    }
    if (follow_files(engine, kernel, command, answer))
        return err->status;
    answer->went_back = chores & SET_ASIDE || !rd_snapshot_dir_is_sealed(snapshots, &kernel->saved);
    if (answer->went_back)
        rd_add_epoch(engine, kernel, &kernel->origin.history, kernel->saved.writes);
    return do_chores(engine, command->plan.id, chores, err);
}

int rd_open_state(struct rd_engine *engine, struct rd_kernel *kernel,
                  const struct rd_engine_command *command, struct rd_engine_answer *answer)
{
    struct rd_error *err = &answer->error;
    const struct rd_kernel_plan *plan = &command->plan;
    struct rd_snapshot_dir snapshots;
    struct rd_error trouble;

    if (command->flags & RD_LOAD_KEPT) {
        /* The last engine may have been cut off in a write, or have thought itself the last. */
        kernel->origin = command->origin;
        kernel->unsaved = true;
        /* To fail for the disk would give up the only copy of the latest writes. */
        if (plan->state_count && do_chores(engine, plan->id, UNSEAL, &trouble))
            fprintf(stderr, "ringd: engine: %s\n", trouble.text);
        return 0;
    }
    if (command->flags & RD_LOAD_RESET_STATE)
        return open_fresh(engine, kernel, plan, err);
    if (rd_snapshot_dir_find(&snapshots, engine->state_dir, plan->id, err))
        return err->status;
    if (rd_snapshot_dir_check_loss(&snapshots, err))
        return err->status;
    if (rd_snapshot_dir_has_state(&snapshots))
        return open_saved(engine, kernel, command, &snapshots, answer);
    /* No reason to refuse: a reset leaves the checkpoint, and nothing else until the next save. */
    if (plan->state_count && rd_snapshot_dir_has(&snapshots, RD_SLOT_CHECKPOINT))
        rd_fail(&answer->notice, RINGD_E_INVALID,
                "it has no snapshot but its checkpoint, so it starts afresh; `ringctl restore` "
                "goes back to that");
    if (open_fresh(engine, kernel, plan, err))
        return err->status;
    if (plan->state_count)
        rd_add_epoch(engine, kernel, &kernel->origin.history, 0);
    return 0;
}

void rd_begin_anew(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *notice)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;
    struct rd_history history = {0};

    if (plan->state_count)
        rd_add_epoch(engine, kernel, &history, 0);
    kernel->unsaved = do_chores(engine, plan->id, CLEAR, notice);
    kernel->saved = (struct rd_snapshot_stamp){0};
    kernel->origin.history = history;
    set_writes(kernel, 0);
}

int rd_discard_snapshots(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err)
{
    rd_cancel_save(engine, kernel);
    kernel->unsaved = true;
    return do_chores(engine, kernel->code->plan.id, CLEAR_ALL, err);
}
