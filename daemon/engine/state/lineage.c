/* Which version of its state a kernel holds: swapping states, the count of writes, and epochs. */
#include "daemon/engine/state/lineage.h"

#include <sys/param.h>
#include <unistd.h>

#include "daemon/engine/core/io_job.h"
#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/reply.h"
#include "daemon/engine/journal/base.h"
#include "daemon/engine/journal/groups.h"

#define EPOCH_MASK ((UINT64_C(1) << 48) - 1)

uint64_t rd_writes_of(const struct rd_kernel *kernel)
{
    return rd_read_u64(kernel->device, &rd_control_of(kernel)->head.writes) +
           kernel->lineage.writes_offset;
}

void rd_set_writes(struct rd_kernel *kernel, uint64_t writes)
{
    kernel->lineage.writes_offset += writes - rd_writes_of(kernel);
}

void rd_adopt_contents(struct rd_kernel *kernel, struct rd_contents *contents)
{
    rd_forget_base(kernel);
    rd_expect_snapshot(kernel);
    rd_swap_states(&kernel->states, &contents->states);
    kernel->lineage.history = contents->head.history;
    kernel->lineage.sources = contents->head.sources;
    rd_set_writes(kernel, contents->head.stamp.writes);
    kernel->next_flags |= RD_LAUNCH_FRESH | RD_LAUNCH_REBUILD;
}

uint32_t rd_put_states(struct rd_kernel *kernel, struct rd_states *copies)
{
    uint32_t taken = copies->named;

    if (taken) {
        kernel->unsaved = true;
        rd_forget_base(kernel);
        rd_expect_snapshot(kernel);
    }
    rd_swap_copies(&kernel->states, copies);
    kernel->next_flags |= taken ? RD_LAUNCH_FRESH : 0;
    kernel->lineage.writes_offset += taken != 0;
    return taken;
}

void rd_describe_state(const struct rd_kernel *kernel, struct rd_engine_answer *answer)
{
    answer->lineage = kernel->lineage;
    answer->pack_at = kernel->states.pack_at;
    answer->writes = rd_writes_of(kernel);
    answer->saved_writes = kernel->saved.writes;
    answer->saved_ms = kernel->saved.taken_ms;
}

void rd_answer_with_memory(const struct rd_kernel *kernel, struct rd_engine_answer *answer)
{
    struct rd_fds memory = {0};

    rd_describe_state(kernel, answer);
    rd_export_memory(kernel, &memory);
    rd_answer(answer, &memory);
}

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
    uint64_t epoch = MAX(rd_present_epoch(&kernel->lineage.history), rd_present_epoch(history));

    rd_run_job(engine, advance_epoch, &epoch);
    rd_begin_epoch(history, (struct rd_epoch){epoch, writes});
}
