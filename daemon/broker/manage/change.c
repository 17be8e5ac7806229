/* Changes to one loaded kernel: unloading, pausing, resuming and refilling. The loop's thread only.
 */
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/base/completion.h"
#include "daemon/broker/base/log.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/engine/proxy.h"
#include "daemon/broker/manage/load.h"
#include "daemon/broker/manage/snapshots.h"
#include "daemon/broker/registry/quarantine.h"
#include "daemon/broker/registry/registry.h"
#include "daemon/broker/registry/route_check.h"
#include "daemon/broker/registry/store.h"
#include "daemon/storage/snapshot_dir.h"

/* What an unload does with state. */
enum state_action {
    REFUSE,
    DISCARD,
    KEEP, /* and leave alone what `ringctl load` has loaded */
};

struct change {
    struct rd_loader *loader;
    struct rd_completion *completion;
    enum state_action state_action;
    bool needless;
    struct rd_loaded_kernel *kernel;
    struct rd_command command;
    char id[];
};

static int refuse_for_state(const struct change *change, struct rd_error *err)
{
    return rd_fail(err, RINGD_E_HAS_STATE, "'%s' has state; unload it with --discard-state",
                   change->id);
}

/* For a kernel that no engine has. */
static int clear_snapshot_dir(const struct change *change, struct rd_error *err)
{
    struct rd_snapshot_dir snapshots;

    if (rd_snapshot_dir_find(&snapshots, change->loader->engine->state_dir->path, change->id, err))
        return err->status;
    if (change->state_action == DISCARD)
        return rd_snapshot_dir_clear(&snapshots, true, err);
    return rd_snapshot_dir_has_state(&snapshots) ? refuse_for_state(change, err) : 0;
}

static bool write_change(struct rd_command *command, struct rd_engine_command *message)
{
    struct change *change = RD_OWNER(command, struct change, command);
    bool unloads = change->command.op == RD_OP_UNLOAD,
         stored = rd_is_stored(change->loader->store, change->id);

    change->kernel = rd_registry_find(change->loader->registry, change->id, command->err);
    if (change->state_action == KEEP && (stored || !change->kernel)) {
        *command->err = (struct rd_error){0};
        change->needless = true;
        return false;
    }
    if (!change->kernel && unloads && stored && command->err->status == RINGD_E_UNKNOWN_KERNEL)
        *command->err = (struct rd_error){0}; /* it is dormant, and only its files are to go */
    if (!change->kernel ||
        (unloads && change->state_action != KEEP &&
         rd_routes_check_unload(change->loader->checker, change->kernel->version, command->err)) ||
        (unloads && change->state_action == REFUSE && change->kernel->version->plan.state_count &&
         refuse_for_state(change, command->err)))
        return false;
    message->flags = change->state_action == DISCARD ? RD_DISCARD_STATE : 0;
    message->kernel = change->kernel->index;
    return true;
}

static int end_unload(const struct change *change, struct rd_error *err)
{
    /*
     * If every engine died over it, the next just never gets the kernel, so even one that kills
     * them all can be unloaded. But nobody knows then which of its requests ran.
     */
    bool died = err->status == RINGD_E_INTERRUPTED && change->kernel &&
                (change->state_action != KEEP || !change->kernel->version->plan.state_count);

    if ((err->status && !died) || ((died || !change->kernel) && clear_snapshot_dir(change, err)))
        return err->status;
    if (change->kernel)
        rd_forget_kernel(change->loader, change->kernel,
                         died ? RINGD_E_DISCONNECTED : RINGD_E_UNKNOWN_KERNEL);
    rd_log_as(RD_LOG_UNLOADED, change->id, "unloaded %s", change->id);
    return rd_stored_remove(change->loader->store, change->id, err);
}

static int end_pause(const struct change *change, struct rd_error *err)
{
    struct rd_loaded_kernel *kernel = change->kernel;

    if (err->status)
        return err->status;
    if (change->command.op == RD_OP_PAUSE) {
        kernel->holds |= RD_HOLD_OPERATOR;
    } else {
        kernel->holds = 0;
        rd_registry_flag_interrupted(kernel, change->loader->engine->state_dir->path, false);
        rd_quarantine_lift(&change->loader->registry->quarantine, kernel);
    }
    change->loader->registry->changes++;
    rd_log_as(RD_LOG_INFO, change->id, "%s %s", kernel->holds ? "paused" : "resumed", change->id);
    if (rd_is_stored(change->loader->store, change->id) &&
        rd_stored_set_paused(change->loader->store, change->id, kernel->holds, err))
        return rd_error_prefix(err, "it is done, but will not outlast a restart: ");
    return 0;
}

static void on_changed(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct change *change = RD_OWNER(command, struct change, command);
    bool stored = rd_is_stored(change->loader->store, change->id);
    struct rd_error err = answer->error;

    if (!change->needless &&
        (change->command.op == RD_OP_UNLOAD ? end_unload : end_pause)(change, &err))
        rd_complete_error(change->completion, &err);
    else if (stored && !change->needless)
        rd_stored_sync(change->loader->store, change->completion, NULL);
    else
        rd_complete(change->completion, NULL);
    free(change);
}

static bool write_refill(struct rd_command *command, struct rd_engine_command *message)
{
    struct change *change = RD_OWNER(command, struct change, command);
    struct rd_error absent;

    if (!(change->kernel = rd_registry_find(change->loader->registry, change->id, &absent)))
        return false;
    message->kernel = change->kernel->index;
    message->flags = rd_is_stored(change->loader->store, change->id) ? RD_LOAD_FILES_MAY_LACK : 0;
    return true;
}

static void on_refilled(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct change *change = RD_OWNER(command, struct change, command);

    if (answer->warning.status)
        rd_log_as(RD_LOG_WARNING, change->id, "%s: %s", change->id, answer->warning.text);
    if (answer->error.status) {
        rd_complete_error(change->completion, &answer->error);
    } else if (answer->changed) {
        rd_registry_keep_memory(change->kernel, answer, command->fds);
        change->kernel->lineage = answer->lineage;
        rd_log_as(RD_LOG_INFO, change->id, "%s: its state follows its files", change->id);
        rd_snapshot_after_load(change->loader->snapshotter, change->id, true, change->completion);
    } else {
        rd_complete(change->completion, NULL);
    }
    free(change);
}

static void submit_change(struct rd_loader *loader, const char *id, enum rd_engine_op op,
                          enum state_action state_action, struct rd_completion *completion)
{
    size_t size = strlen(id) + 1;
    struct change *change = rd_operation_alloc(completion, sizeof *change + size);

    if (!change)
        return;
    memcpy(change->id, id, size);
    change->loader = loader;
    change->completion = completion;
    change->state_action = state_action;
    change->command = (struct rd_command){
        .write = op == RD_OP_REFILL ? write_refill : write_change,
        .done = op == RD_OP_REFILL ? on_refilled : on_changed,
        .op = op,
        .retries = RD_COMMAND_RETRIES,
    };
    rd_engine_submit(loader->engine, &change->command);
}

void rd_unload(struct rd_loader *loader, const char *id, bool discard_state,
               struct rd_completion *completion)
{
    submit_change(loader, id, RD_OP_UNLOAD, discard_state ? DISCARD : REFUSE, completion);
}

void rd_unload_keep_state(struct rd_loader *loader, const char *id,
                          struct rd_completion *completion)
{
    submit_change(loader, id, RD_OP_UNLOAD, KEEP, completion);
}

void rd_set_paused(struct rd_loader *loader, const char *id, bool paused,
                   struct rd_completion *completion)
{
    submit_change(loader, id, paused ? RD_OP_PAUSE : RD_OP_RESUME, REFUSE, completion);
}

void rd_refill(struct rd_loader *loader, const char *id, struct rd_completion *completion)
{
    submit_change(loader, id, RD_OP_REFILL, REFUSE, completion);
}
