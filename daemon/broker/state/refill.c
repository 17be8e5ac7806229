/* Has a loaded kernel take the files of its states that have changed. The loop's thread only. */
#include "daemon/broker/state/refill.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/broker/log.h"
#include "daemon/broker/state/snapshots.h"
#include "daemon/broker/state/stored.h"
#include "daemon/broker/supervision/engine.h"

struct refill {
    struct rd_asker *asker;
    struct rd_kernel *kernel;
    struct rd_command command;
    char id[];
};

static bool write_refill(struct rd_command *command, struct rd_engine_command *message,
                         struct rd_fds *fds, struct rd_error *err)
{
    struct refill *refill = RD_OWNER(command, struct refill, command);
    struct rd_error absent;

    (void)fds;
    (void)err;
    if (!(refill->kernel = rd_kernels_find(refill->id, &absent)))
        return false;
    message->op = RD_OP_REFILL;
    message->kernel = refill->kernel->index;
    message->flags = rd_is_stored(refill->id) ? RD_LOAD_FILES_MAY_LACK : 0;
    return true;
}

static void on_refilled(struct rd_command *command, const struct rd_engine_answer *answer,
                        struct rd_fds *fds)
{
    struct refill *refill = RD_OWNER(command, struct refill, command);

    if (answer->warning.status)
        rd_log_as(RD_LOG_WARNING, refill->id, "%s: %s", refill->id, answer->warning.text);
    if (answer->error.status) {
        rd_refuse(refill->asker, &answer->error);
    } else if (answer->changed) {
        rd_kernels_keep_memory(refill->kernel, fds);
        refill->kernel->origin = answer->origin;
        rd_log_as(RD_LOG_INFO, refill->id, "%s: its state follows its files", refill->id);
        rd_snapshot_after_load(refill->id, true, refill->asker);
    } else {
        rd_grant(refill->asker, NULL);
    }
    free(refill);
}

void rd_refill(const char *id, struct rd_asker *asker)
{
    size_t size = strlen(id) + 1;
    struct refill *refill = calloc(1, sizeof *refill + size);

    if (!refill) {
        rd_refuse_no_memory(asker);
        return;
    }
    memcpy(refill->id, id, size);
    refill->asker = asker;
    refill->command = (struct rd_command){write_refill, on_refilled, .retries = RD_COMMAND_RETRIES};
    rd_engine_submit(&refill->command);
}
