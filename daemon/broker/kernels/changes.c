/* Unloading, pausing and resuming kernels. The loop's thread only. */
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/kernels/kernels.h"
#include "daemon/broker/kernels/lifecycle.h"
#include "daemon/broker/kernels/links.h"
#include "daemon/broker/log.h"
#include "daemon/broker/state/statedir.h"
#include "daemon/broker/state/stored.h"
#include "daemon/broker/supervision/engine.h"
#include "daemon/broker/supervision/quarantine.h"
#include "daemon/storage/snapshot_dir.h"

/* What an unload does with state. */
enum fate {
    REFUSE,
    DISCARD,
    SHELVE, /* and leave alone what `ringctl load` has loaded */
};

struct change {
    struct rd_asker *asker;
    enum rd_engine_op op;
    enum fate fate;
    bool needless;
    struct rd_kernel *kernel;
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

    if (rd_snapshot_dir_find(&snapshots, rd_statedir(), change->id, err))
        return err->status;
    if (change->fate == DISCARD)
        return rd_snapshot_dir_clear(&snapshots, true, err);
    return rd_snapshot_dir_has_state(&snapshots) ? refuse_for_state(change, err) : 0;
}

static bool write_change(struct rd_command *command, struct rd_engine_command *message,
                         struct rd_fds *fds, struct rd_error *err)
{
    struct change *change = RD_OWNER(command, struct change, command);
    bool unloads = change->op == RD_OP_UNLOAD, stored = rd_is_stored(change->id);

    (void)fds;
    change->kernel = rd_kernels_find(change->id, err);
    if (change->fate == SHELVE && (stored || !change->kernel)) {
        *err = (struct rd_error){0};
        change->needless = true;
        return false;
    }
    if (!change->kernel && unloads && stored && err->status == RINGD_E_UNKNOWN_KERNEL)
        *err = (struct rd_error){0}; /* it is dormant, and only its files are to go */
    if (!change->kernel ||
        (unloads && change->fate != SHELVE &&
         rd_links_check_unload(change->kernel->version, err)) ||
        (unloads && change->fate == REFUSE && change->kernel->version->plan.state_count &&
         refuse_for_state(change, err)))
        return false;
    message->op = change->op;
    message->flags = change->fate == DISCARD ? RD_DISCARD_STATE : 0;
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
                (change->fate != SHELVE || !change->kernel->version->plan.state_count);

    if ((err->status && !died) || ((died || !change->kernel) && clear_snapshot_dir(change, err)))
        return err->status;
    if (change->kernel)
        rd_forget_kernel(change->kernel, died ? RINGD_E_DISCONNECTED : RINGD_E_UNKNOWN_KERNEL);
    rd_log_as(RD_LOG_UNLOADED, change->id, "unloaded %s", change->id);
    return rd_stored_remove(change->id, err);
}

static int end_pause(const struct change *change, struct rd_error *err)
{
    struct rd_kernel *kernel = change->kernel;

    if (err->status)
        return err->status;
    kernel->paused = change->op == RD_OP_PAUSE;
    kernel->bad_hook &= kernel->paused;
    kernel->interrupted_write &= kernel->paused;
    if (!kernel->paused)
        rd_quarantine_lift(kernel);
    rd_log_as(RD_LOG_INFO, change->id, "%s %s", kernel->paused ? "paused" : "resumed", change->id);
    if (rd_is_stored(change->id) && rd_stored_set_paused(change->id, kernel->paused, err))
        return rd_error_prefix(err, "it is done, but will not outlast a restart: ");
    return 0;
}

static void on_changed(struct rd_command *command, const struct rd_engine_answer *answer,
                       struct rd_fds *fds)
{
    struct change *change = RD_OWNER(command, struct change, command);
    bool stored = rd_is_stored(change->id);
    struct rd_error err = answer->error;

    (void)fds;
    if (!change->needless && (change->op == RD_OP_UNLOAD ? end_unload : end_pause)(change, &err))
        rd_refuse(change->asker, &err);
    else if (stored && !change->needless)
        rd_stored_sync(change->asker, NULL);
    else
        rd_grant(change->asker, NULL);
    free(change);
}

static void submit_change(const char *id, enum rd_engine_op op, enum fate fate,
                          struct rd_asker *asker)
{
    size_t size = strlen(id) + 1;
    struct change *change = calloc(1, sizeof *change + size);

    if (!change) {
        rd_refuse_no_memory(asker);
        return;
    }
    memcpy(change->id, id, size);
    change->asker = asker;
    change->op = op;
    change->fate = fate;
    change->command = (struct rd_command){write_change, on_changed, .retries = RD_COMMAND_RETRIES};
    rd_engine_submit(&change->command);
}

void rd_unload(const char *id, bool discard_state, struct rd_asker *asker)
{
    submit_change(id, RD_OP_UNLOAD, discard_state ? DISCARD : REFUSE, asker);
}

void rd_shelve(const char *id, struct rd_asker *asker)
{
    submit_change(id, RD_OP_UNLOAD, SHELVE, asker);
}

void rd_set_paused(const char *id, bool paused, struct rd_asker *asker)
{
    submit_change(id, paused ? RD_OP_PAUSE : RD_OP_RESUME, REFUSE, asker);
}
