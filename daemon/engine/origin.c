/* Where a kernel's state comes from, at a load, a reset and a restore; and the epoch that it gets.
 */
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/engine/keeping.h"

#define EPOCH_MASK ((UINT64_C(1) << 48) - 1)

uint64_t rd_writes_of(const struct rd_kernel *kernel)
{
    uint64_t writes;

    rd_device_read(&writes, &rd_board_of(kernel)->head.writes, sizeof writes);
    return writes;
}

void rd_set_writes(struct rd_kernel *kernel, uint64_t writes)
{
    rd_device_write(&rd_board_of(kernel)->head.writes, &writes, sizeof writes);
}

void rd_describe_state(const struct rd_kernel *kernel, struct rd_engine_answer *answer)
{
    answer->epoch = kernel->epoch;
    answer->writes = rd_writes_of(kernel);
    answer->saved_writes = kernel->saved.writes;
    answer->saved_ms = kernel->saved.taken_ms;
}

/* ---- Chores on the disk ---- */

enum {
    UNSEAL = 1 << 0,
    SET_ASIDE = 1 << 1,
    CLEAR = 1 << 2,
    CLEAR_ALL = 1 << 3,
    NEW_EPOCH = 1 << 4,
};

struct chores {
    struct rd_vault vault;
    unsigned which;
    uint64_t epoch;
    struct rd_error error;
};

/*
 * The lock file holds the last epoch given out, for the sake of a clock that has gone back. Where
 * the disk refuses, the clock has to do.
 */
static uint64_t next_epoch(uint64_t after)
{
    uint64_t last = 0, epoch = rd_wall_ms();

    if (pread(RD_ENGINE_LOCK_FD, &last, sizeof last, 0) < 0 || last >= EPOCH_MASK)
        last = 0;
    last = MAX(last, after % EPOCH_MASK);
    epoch = MAX(epoch & EPOCH_MASK, last + 1);
    if (pwrite(RD_ENGINE_LOCK_FD, &epoch, sizeof epoch, 0) > 0)
        fdatasync(RD_ENGINE_LOCK_FD);
    return epoch;
}

static void work_through(void *argument)
{
    struct chores *chores = argument;
    const struct rd_vault *vault = &chores->vault;
    struct rd_error *err = &chores->error;

    if (chores->which & NEW_EPOCH)
        chores->epoch = next_epoch(chores->epoch);
    if (chores->which & UNSEAL)
        rd_vault_unseal(vault, err);
    if (chores->which & SET_ASIDE)
        rd_vault_set_aside(vault, err);
    if (chores->which & (CLEAR | CLEAR_ALL))
        rd_vault_clear(vault, chores->which & CLEAR_ALL, err);
}

static int do_chores(struct rd_engine *engine, struct rd_kernel *kernel, const char *id,
                     unsigned which, struct rd_error *err)
{
    struct chores chores = {.which = which, .epoch = kernel->epoch};

    if (rd_vault_find(&chores.vault, engine->state_dir, id, err))
        return err->status;
    rd_run_errand(engine, work_through, &chores);
    kernel->epoch = chores.epoch;
    if (chores.error.status)
        *err = chores.error;
    return chores.error.status;
}

/* ---- Loading ---- */

static int fill_from(struct rd_engine *engine, struct rd_kernel *kernel,
                     const struct rd_kernel_plan *plan, const struct rd_vault *vault,
                     enum rd_slot slot, struct rd_error *err)
{
    return rd_fill_states(engine, plan, rd_vault_path(vault, slot).text, kernel->states,
                          &kernel->mailbox.saved, &kernel->saved, err);
}

static int open_saved(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_kernel_plan *plan, const struct rd_vault *vault,
                      struct rd_engine_answer *answer)
{
    struct rd_error *err = &answer->error;
    bool has_latest = rd_vault_has(vault, RD_SLOT_LATEST);
    unsigned chores = UNSEAL; /* as writes may now follow */
    struct rd_error cause;

    if (fill_from(engine, kernel, plan, vault, RD_SLOT_LATEST, &cause)) {
        *err = cause;
        if ((has_latest && cause.status != RINGD_E_INVALID) ||
            !rd_vault_has(vault, RD_SLOT_PREVIOUS) ||
            fill_from(engine, kernel, plan, vault, RD_SLOT_PREVIOUS, err))
            return rd_vault_advise(vault, err);
        *err = (struct rd_error){0};
        rd_fail(&answer->notice, cause.status,
                "%s; the state has gone back to the previous snapshot", cause.text);
        chores |= SET_ASIDE | NEW_EPOCH;
        kernel->unsaved = true;
    } else if (!rd_vault_is_sealed(vault, &kernel->saved)) {
        chores |= NEW_EPOCH;
    }
    answer->went_back = chores & NEW_EPOCH;
    kernel->rebuild = true;
    kernel->epoch = kernel->saved.epoch;
    rd_set_writes(kernel, kernel->saved.writes);
    return do_chores(engine, kernel, plan->id, chores, err);
}

int rd_open_state(struct rd_engine *engine, struct rd_kernel *kernel,
                  const struct rd_engine_command *command, struct rd_engine_answer *answer)
{
    struct rd_error *err = &answer->error;
    const struct rd_kernel_plan *plan = &command->plan;
    struct rd_vault vault;
    struct rd_error trouble;

    if (command->flags & RD_LOAD_KEPT) {
        /* The last engine may have been cut off in a write, or have thought itself the last. */
        kernel->epoch = command->epoch;
        kernel->unsaved = true;
        /* To fail for the disk would give up the only copy of the latest writes. */
        if (plan->state_count && do_chores(engine, kernel, plan->id, UNSEAL, &trouble))
            fprintf(stderr, "ringd: engine: %s\n", trouble.text);
        return 0;
    }
    if (command->flags & RD_LOAD_RESET_STATE)
        return rd_create_states(engine, plan, kernel->states, err);
    if (rd_vault_find(&vault, engine->state_dir, plan->id, err))
        return err->status;
    if (rd_vault_check_loss(&vault, err))
        return err->status;
    if (rd_vault_has_state(&vault))
        return open_saved(engine, kernel, plan, &vault, answer);
    /* No reason to refuse: a reset leaves the checkpoint, and nothing else until the next save. */
    if (plan->state_count && rd_vault_has(&vault, RD_SLOT_CHECKPOINT))
        rd_fail(&answer->notice, RINGD_E_INVALID,
                "it has no snapshot but its checkpoint, so it starts afresh; `ringctl restore` "
                "goes back to that");
    if (rd_create_states(engine, plan, kernel->states, err))
        return err->status;
    return plan->state_count ? do_chores(engine, kernel, plan->id, NEW_EPOCH, err) : 0;
}

void rd_begin_anew(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *notice)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;

    kernel->unsaved = do_chores(engine, kernel, plan->id, CLEAR | NEW_EPOCH, notice);
    kernel->saved = (struct rd_snapshot_stamp){0};
    if (!plan->state_count)
        kernel->epoch = 0;
    rd_set_writes(kernel, 0);
}

int rd_discard_snapshots(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err)
{
    rd_cancel_save(engine, kernel);
    kernel->unsaved = true;
    return do_chores(engine, kernel, kernel->code->plan.id, CLEAR_ALL, err);
}

/* ---- Restoring ---- */

/* All that can fail or take long. Leaves the kernel frozen, and its state and letters as they are.
 */
static int prepare_restore(struct rd_engine *engine, struct rd_kernel *kernel,
                           const struct rd_engine_command *command, struct rd_memory *states,
                           struct rd_snapshot_stamp *stamp, struct rd_error *err)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;
    struct rd_vault vault;

    rd_cancel_save(engine, kernel); /* which would move the files on */
    if (rd_vault_find(&vault, engine->state_dir, plan->id, err))
        return err->status;
    if (rd_fill_states(engine, plan, rd_vault_path(&vault, command->slot).text, states,
                       &kernel->mailbox.saved, stamp, err))
        return err->status == RINGD_E_NO_ROOM
                   ? rd_error_prefix(err, "a restore needs room for a second copy of the state; ")
                   : err->status;
    rd_end_transfer(engine, kernel);
    if (!(command->flags & RD_DISCARD_STATE) && rd_save_undo(engine, kernel, err))
        return rd_error_prefix(err, "the present state cannot be kept, and only --discard-state "
                                    "does without it: ");
    rd_freeze(engine, kernel);
    return do_chores(engine, kernel, plan->id, NEW_EPOCH, err);
}

/*
 * The next engine would find the new count of writes and the new letters beside the old states, so
 * nothing waits, and no kernel starts, between that change and the answer.
 */
void rd_obey_restore(struct rd_engine *engine, struct rd_kernel *kernel,
                     const struct rd_engine_command *command)
{
    struct rd_engine_answer answer = {.tag = command->tag};
    struct rd_memory spare[RD_MAX_STATES] = {0};
    struct rd_snapshot_stamp stamp = {0};
    struct rd_fds memory = {0};
    bool ready = !prepare_restore(engine, kernel, command, spare, &stamp, &answer.error);
    bool has_letters = ready && (kernel->mailbox.count || kernel->mailbox.saved.len);

    if (has_letters) {
        rd_stop_all(engine);
        rd_restore_letters(engine, kernel);
    }
    if (ready) {
        rd_swap_states(kernel->states, spare);
        rd_set_writes(kernel, stamp.writes);
        kernel->fresh = kernel->rebuild = kernel->unsaved = true;
        rd_lend_memory(kernel, &memory);
    }
    rd_describe_state(kernel, &answer);
    rd_answer(&answer, &memory);
    if (has_letters)
        rd_go_on(engine);
    rd_release(engine, kernel);
    rd_free_states(spare);
}
