/* Which kernels have changed, and when their commits are due. */
#include "daemon/engine/journal/due.h"

#include <sys/param.h>

#include "daemon/engine/journal/groups.h"
#include "daemon/engine/journal/held.h"
#include "daemon/engine/journal/lull.h"

/* When no caller waits, a commit comes after this long, or so many times what the last one took. */
#define BEHIND_NS RD_SECOND
#define BEHIND_PER_CUT 20

void rd_unlist_changed(struct rd_kernel *kernel)
{
    if (kernel->commits.list)
        TAILQ_REMOVE(kernel->commits.list, kernel, commits.link);
    kernel->commits.list = NULL;
}

static void list_as_pending(struct rd_journal *journal, struct rd_kernel *kernel)
{
    rd_unlist_changed(kernel);
    TAILQ_INSERT_TAIL(&journal->pending, kernel, commits.link);
    kernel->commits.list = &journal->pending;
}

static void list_as_behind(struct rd_journal *journal, struct rd_kernel *kernel)
{
    struct rd_kernel *before = TAILQ_LAST(&journal->behind, rd_kernel_list);

    while (before && before->commits.due_at > kernel->commits.due_at)
        before = TAILQ_PREV(before, rd_kernel_list, commits.link);
    if (before)
        TAILQ_INSERT_AFTER(&journal->behind, before, kernel, commits.link);
    else
        TAILQ_INSERT_HEAD(&journal->behind, kernel, commits.link);
    kernel->commits.list = &journal->behind;
}

void rd_want_commit(struct rd_engine *engine, struct rd_kernel *kernel)
{
    kernel->commits.due_at = 0;
    list_as_pending(engine->journal, kernel);
}

static void note_write(struct rd_engine *engine, struct rd_kernel *kernel, uint64_t now)
{
    struct rd_kernel_commits *commits = &kernel->commits;

    if (!commits->list)
        commits->due_at = now + MAX(BEHIND_NS, BEHIND_PER_CUT * commits->cut_ns);
    /* Only other kernels' messages write with no caller waiting. */
    if (rd_holds_replies(kernel) &&
        (!kernel->inboxes.count || commits->write_mode & RD_WRITES_WAIT))
        rd_want_commit(engine, kernel);
    else if (rd_holds_replies(kernel))
        list_as_pending(engine->journal, kernel);
    else if (!commits->list)
        list_as_behind(engine->journal, kernel);
}

void rd_note_writes(struct rd_engine *engine, uint64_t now)
{
    struct rd_journal *journal = engine->journal;
    struct rd_kernel *first;

    for (uint32_t i = 0; i < engine->kernel_end; i++) {
        /* One that is behind keeps its word until its cut, which spares its loop a shared line. */
        if (!RD_LOAD(journal->wrote[i], RELAXED) || !engine->kernels[i] ||
            (engine->kernels[i]->commits.list && !rd_holds_replies(engine->kernels[i])))
            continue;
        RD_STORE(journal->wrote[i], 0, RELAXED);
        note_write(engine, engine->kernels[i], now);
    }
    while ((first = TAILQ_FIRST(&journal->behind)) && first->commits.due_at <= now)
        list_as_pending(journal, first);
}

uint64_t rd_commit_due_time(const struct rd_engine *engine, struct rd_kernel *kernel, uint64_t now)
{
    /* With no caller to answer, it can wait for the disk, and so keep its base. */
    if (engine->journal->failure.status && !rd_holds_replies(kernel))
        return UINT64_MAX;
    RD_EACH_MEMBER (kernel, member)
        if (member->commits.commit || member->commits.quiesced || rd_needs_base(member))
            return UINT64_MAX;
    RD_EACH_MEMBER (kernel, member)
        if (rd_holds_replies(member) && (!kernel->commits.due_at || rd_has_held_reply(member)))
            return now;
    return kernel->commits.due_at > now ? kernel->commits.due_at : rd_await_lull(kernel, now);
}
