/* Has a loaded kernel take the files of its states that have changed. The loop's thread only. */
#include "daemon/broker/manage/refill.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/broker/base/log.h"

struct refill {
    struct rd_loader *loader;
    struct rd_completion *completion;
    struct rd_loaded_kernel *kernel;
    struct rd_command command;
    char id[];
};

static bool write_refill(struct rd_command *command, struct rd_engine_command *message)
{
    struct refill *refill = RD_OWNER(command, struct refill, command);
    struct rd_error absent;

    if (!(refill->kernel = rd_registry_find(refill->loader->registry, refill->id, &absent)))
        return false;
    message->op = RD_OP_REFILL;
    message->kernel = refill->kernel->index;
    message->flags = rd_is_stored(refill->loader->store, refill->id) ? RD_LOAD_FILES_MAY_LACK : 0;
    return true;
}

static void on_refilled(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct refill *refill = RD_OWNER(command, struct refill, command);

    if (answer->warning.status)
        rd_log_as(RD_LOG_WARNING, refill->id, "%s: %s", refill->id, answer->warning.text);
    if (answer->error.status) {
        rd_complete_error(refill->completion, &answer->error);
    } else if (answer->changed) {
        rd_registry_keep_memory(refill->kernel, command->fds);
        refill->kernel->origin = answer->origin;
        rd_log_as(RD_LOG_INFO, refill->id, "%s: its state follows its files", refill->id);
        rd_snapshot_after_load(refill->loader->snapshotter, refill->id, true, refill->completion);
    } else {
        rd_complete(refill->completion, NULL);
    }
    free(refill);
}

void rd_refill(struct rd_loader *loader, const char *id, struct rd_completion *completion)
{
    size_t size = strlen(id) + 1;
    struct refill *refill = rd_operation_alloc(completion, sizeof *refill + size);

    if (!refill)
        return;
    memcpy(refill->id, id, size);
    refill->loader = loader;
    refill->completion = completion;
    refill->command = (struct rd_command){write_refill, on_refilled, .retries = RD_COMMAND_RETRIES};
    rd_engine_submit(loader->engine, &refill->command);
}
