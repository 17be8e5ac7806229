/* Joins the kernels that routes connect into rings, and keeps each ring's write mode. */
#include "daemon/engine/journal/groups.h"

static void join(struct rd_kernel *a, struct rd_kernel *b)
{
    struct rd_kernel *after_a = a->commits.next ? a->commits.next : a;

    RD_EACH_MEMBER (a, member)
        if (member == b)
            return;
    a->commits.next = b->commits.next ? b->commits.next : b;
    b->commits.next = after_a;
}

void rd_leave_group(struct rd_kernel *kernel)
{
    struct rd_kernel *last = kernel;

    RD_EACH_MEMBER (kernel, member)
        last = member;
    last->commits.next = kernel->commits.next;
    kernel->commits.next = NULL;
}

/* Routing tables are empty while the engine does not serve, so groups and modes then stay. */
void rd_regroup(struct rd_engine *engine)
{
    if (!engine->serving)
        return;
    RD_EACH_KERNEL (engine, kernel)
        kernel->commits.next = NULL;
    RD_EACH_KERNEL (engine, kernel)
        for (uint32_t i = 0; i < kernel->inboxes.target_count; i++)
            if (engine->kernels[kernel->inboxes.targets[i]])
                join(kernel, engine->kernels[kernel->inboxes.targets[i]]);
    RD_EACH_KERNEL (engine, kernel) {
        bool is_first = true;

        RD_EACH_MEMBER (kernel, member)
            if (!(is_first = member->index >= kernel->index))
                break;
        if (is_first)
            rd_update_write_mode(engine, kernel);
    }
}

/* Whether its commits come after its replies. */
static bool is_behind(const struct rd_kernel *kernel)
{
    return kernel->commits.write_mode & RD_WRITES_WATCHED && !rd_holds_replies(kernel);
}

void rd_update_write_mode(struct rd_engine *engine, struct rd_kernel *kernel)
{
    bool watched = false, held = false, unbased = false, quiesced = false, unsaved = false;
    bool was_behind = false;
    uint32_t mode;

    if (!engine->serving)
        return;
    RD_EACH_MEMBER (kernel, member) {
        watched |= rd_is_journaled(member);
        held |= rd_writes_state(member) && member->code->plan.durable;
        was_behind |= rd_writes_state(member) && is_behind(member);
    }
    RD_EACH_MEMBER (kernel, member) {
        /* An undo must not take back writes that were acknowledged from memory. */
        if (held && was_behind && is_behind(member))
            rd_forget_base(member);
        unbased |= rd_can_be_journaled(member) && !member->commits.base;
        quiesced |= member->commits.quiesced;
        unsaved |= member->commits.unsaved;
    }
    mode = RD_WRITES_WATCHED | (held ? RD_WRITES_HELD : 0) |
           (quiesced || (held && unbased) ? RD_WRITES_WAIT : 0) |
           (unsaved || engine->journal->failure.status ? RD_WRITES_REFUSED : 0);
    RD_EACH_MEMBER (kernel, member)
        if (member->commits.write_mode != (watched ? mode : 0))
            rd_write_u32(engine->device, &rd_control_of(member)->commits.write_mode,
                         member->commits.write_mode = watched ? mode : 0);
}

void rd_forget_base(struct rd_kernel *kernel)
{
    kernel->commits.next_base = kernel->commits.read_commit = 0;
    if (!kernel->commits.base)
        return;
    kernel->commits.base = 0;
    rd_device_write(kernel->device, &rd_control_of(kernel)->commits.base, &kernel->commits.base,
                    sizeof kernel->commits.base);
}

void rd_store_commit_marks(const struct rd_kernel *kernel)
{
    const struct rd_kernel_commits *commits = &kernel->commits;
    const struct rd_commit_marks marks = {
        .write_mode = commits->write_mode,
        .base = commits->base,
        .empty_cut = commits->empty_cut,
        .cut = commits->empty_cut,
    };

    rd_device_write(kernel->device, &rd_control_of(kernel)->commits, &marks,
                    offsetof(struct rd_commit_marks, seed));
}
