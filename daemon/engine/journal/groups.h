/* Which kernels commit together, and what their dispatch loops do with writes. See commit.c. */
#ifndef RD_ENGINE_GROUPS_H
#define RD_ENGINE_GROUPS_H

#include "daemon/engine/journal/journal.h"

/* Begins with the kernel itself. */
#define RD_EACH_MEMBER(kernel, member)                  \
    for (struct rd_kernel *member = (kernel); (member); \
         (member) = (member)->commits.next == (kernel) ? NULL : (member)->commits.next)

static inline bool rd_writes_state(const struct rd_kernel *kernel)
{
    return kernel->code->plan.state_count && kernel->code->plan.writes;
}

/* Whether messages that wait for it can lead to others, and so to another kernel's writes. */
static inline bool rd_relays(const struct rd_kernel_plan *plan)
{
    return plan->messaging.input_count && plan->messaging.route_count;
}

static inline bool rd_can_be_journaled(const struct rd_kernel *kernel)
{
    return rd_writes_state(kernel) || rd_relays(&kernel->code->plan);
}

/* Whether it has entries in the journal. A relay has, from when its group first commits. */
static inline bool rd_is_journaled(const struct rd_kernel *kernel)
{
    return rd_writes_state(kernel) ||
           (rd_relays(&kernel->code->plan) && (kernel->commits.write_mode || kernel->commits.base));
}

/* Whether a stop saves it. Without state, its snapshot holds only the messages that wait. */
static inline bool rd_has_snapshots(const struct rd_kernel *kernel)
{
    return kernel->code->plan.state_count || rd_is_journaled(kernel);
}

static inline bool rd_needs_base(const struct rd_kernel *kernel)
{
    return rd_is_journaled(kernel) && !kernel->commits.base;
}

static inline bool rd_holds_replies(const struct rd_kernel *kernel)
{
    return kernel->commits.write_mode & RD_WRITES_HELD;
}

/* After routes or code have changed, and before the kernels concerned run again. */
void rd_regroup(struct rd_engine *engine);

/* For a kernel that is being unloaded. */
void rd_leave_group(struct rd_kernel *kernel);

/* After anything that the group's write mode follows from has changed. */
void rd_update_write_mode(struct rd_engine *engine, struct rd_kernel *kernel);

/* Before its memory changes other than by handlers. It commits again once it has a new snapshot. */
void rd_forget_base(struct rd_kernel *kernel);

/* Has the control block say that no commit or undo is under way, and what the base is. */
void rd_store_commit_marks(const struct rd_kernel *kernel);

#endif
