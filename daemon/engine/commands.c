/* Takes the broker's commands (daemon/abi/engine_protocol.h), and gives each to its module. */
#include "daemon/engine/commands.h"

#include <stdio.h>

#include "daemon/engine/core/attach.h"
#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/refusal.h"
#include "daemon/engine/core/reply.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/core/shared_stats.h"
#include "daemon/engine/core/wakeup.h"
#include "daemon/engine/faults/attribution.h"
#include "daemon/engine/faults/isolation.h"
#include "daemon/engine/journal/groups.h"
#include "daemon/engine/journal/quiesce.h"
#include "daemon/engine/load.h"
#include "daemon/engine/messaging/inboxes.h"
#include "daemon/engine/messaging/routing.h"
#include "daemon/engine/state/compaction.h"
#include "daemon/engine/state/lineage.h"
#include "daemon/engine/state/refill.h"
#include "daemon/engine/state/restore.h"
#include "daemon/engine/state/snapshot_write.h"
#include "daemon/engine/state/transfer.h"
#include "daemon/engine/state/undo.h"

static void start(struct rd_engine *engine, const struct rd_engine_command *command)
{
    engine->careful = command->flags & RD_START_CAREFUL;
    rd_plan_probation(engine, command->probation_ms);
    RD_EACH_KERNEL (engine, kernel)
        RD_EACH_LANE (kernel, lane)
            if (!lane->detached)
                rd_publish_lane(engine, lane);
    engine->serving = true;
    rd_resume_all(engine);
}

void rd_stop_serving(struct rd_engine *engine)
{
    rd_finish_undoing(engine);
    rd_drain_inboxes(engine);
    engine->serving = false;
    rd_stop_all(engine);
    RD_EACH_KERNEL (engine, kernel)
        rd_quiesce(engine, kernel);
    RD_EACH_KERNEL (engine, kernel)
        rd_empty_inboxes(engine, kernel, rd_has_snapshots(kernel), RINGD_E_UNAVAILABLE);
    rd_device_flush();
    rd_resume_all(engine);
}

int rd_save_all(struct rd_engine *engine, struct rd_error *err)
{
    RD_EACH_KERNEL (engine, kernel) {
        struct rd_error failure;

        rd_end_restore(engine, kernel);
        if (rd_save_final(engine, kernel, &failure)) {
            fprintf(stderr, "ringd: engine: %s\n", failure.text);
            *err = failure;
        }
    }
    rd_retire_journal(engine);
    return err->status;
}

/* These two return false if the command's module sends the answer, now or later. */
static bool handle_for_kernel(struct rd_engine *engine, const struct rd_engine_command *command,
                              const struct rd_fds *fds, struct rd_engine_answer *answer)
{
    struct rd_kernel *kernel = engine->kernels[command->kernel % RD_MAX_KERNELS];
    struct rd_lane *lane = kernel ? kernel->lanes[command->lane % RD_MAX_LANES] : NULL;

    if (!kernel) {
        rd_fail(&answer->error, RINGD_E_UNKNOWN_KERNEL, "the kernel is not loaded");
        return true;
    }
    switch (command->op) {
    case RD_OP_UNLOAD:
        rd_unload(engine, command, &answer->error);
        return true;
    case RD_OP_ATTACH:
        rd_attach(engine, kernel, command, fds, &answer->error);
        return true;
    case RD_OP_DETACH:
        if (!lane || lane->detached)
            return true;
        rd_detach(engine, lane, command->tag);
        return false;
    case RD_OP_PAUSE:
        rd_hold(engine, kernel, RD_HOLD_PAUSED);
        return true;
    case RD_OP_RESUME:
        rd_answer(answer, NULL); /* first, so that it stands even if the hook faults */
        rd_set_hold(kernel, RD_HOLD_PAUSED, false);
        rd_lift_quarantine(engine, kernel);
        rd_unpark(engine, kernel);
        return false;
    case RD_OP_STATS:
        answer->state = rd_state_of(kernel);
        answer->launches = kernel->launches;
        answer->scheduling = rd_scheduling_of(kernel);
        rd_describe_state(kernel, answer);
        answer->messages = rd_messages_of(kernel);
        return true;
    case RD_OP_SNAPSHOT:
        rd_handle_snapshot(engine, kernel, command);
        return false;
    case RD_OP_RESTORE:
        rd_handle_restore(engine, kernel, command);
        return false;
    case RD_OP_REFILL:
        rd_handle_refill(engine, kernel, command);
        return false;
    default: /* RD_OP_PUT to RD_OP_DROP */
        rd_handle_transfer(engine, kernel, command);
        return false;
    }
}

static bool handle(struct rd_engine *engine, const struct rd_engine_command *command,
                   const struct rd_fds *fds, struct rd_engine_answer *answer)
{
    switch (command->op) {
    case RD_OP_LOAD:
        rd_load(engine, command, fds);
        return false;
    case RD_OP_ATTRIBUTE_FAULT:
        rd_attribute_fault(engine, command->flags, &answer->attribution);
        rd_note_attribution(engine, &answer->attribution);
        return true;
    case RD_OP_START:
        engine->generation = command->serial;
        rd_finish_undoing(engine);
        if (!(command->flags & RD_START_HALTED))
            start(engine, command);
        return true;
    case RD_OP_STOP:
        rd_stop_serving(engine);
        rd_save_all(engine, &answer->error);
        return true;
    case RD_OP_LOADS_DONE:
        rd_stop_awaiting_targets(engine);
        rd_drop_journal_view(engine->journal);
        return true;
    case RD_OP_END_CAREFUL:
        engine->careful = false;
        rd_relaunch_all(engine);
        return true;
    case RD_OP_SAMPLE:
        rd_sample_next(engine, command->kernel);
        return true;
    default:
        return handle_for_kernel(engine, command, fds, answer);
    }
}

bool rd_take_command(struct rd_engine *engine)
{
    struct rd_engine_command command;
    struct rd_engine_answer answer;
    struct rd_fds fds;

    if (rd_packet_receive(RD_ENGINE_FD, &command, sizeof command, &fds) <= 0)
        return false;
    rd_wait_beside_caller(engine, false); /* or threads that it starts would keep to that core */
    answer = (struct rd_engine_answer){.tag = command.tag};
    if (handle(engine, &command, &fds, &answer))
        rd_answer(&answer, NULL);
    rd_fds_close(&fds);
    rd_expect_command(engine);
    return true;
}
