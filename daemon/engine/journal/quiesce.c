/* Keeping a kernel's writes away from work on its states, code or lanes. */
#include "daemon/engine/journal/quiesce.h"

#include "daemon/engine/core/residency.h"
#include "daemon/engine/journal/commit.h"
#include "daemon/engine/journal/due.h"
#include "daemon/engine/journal/groups.h"
#include "daemon/engine/journal/lull.h"

static void await_commits(struct rd_engine *engine, struct rd_kernel *kernel)
{
    uint64_t since = rd_now_ns();

    RD_EACH_MEMBER (kernel, member) {
        while (member->commits.commit) {
            if (!TAILQ_EMPTY(&engine->journal->failed))
                engine->hooks.undo_failed_commits(engine, kernel);
            else
                rd_wait_step(engine, since);
        }
    }
}

void rd_quiesce(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (kernel->commits.quiesced || !kernel->code) /* one that is still being loaded has none */
        return;
    kernel->commits.quiesced = true;
    engine->journal->quiesced++;
    rd_update_write_mode(engine, kernel);
    await_commits(engine, kernel);
    if (!kernel->commits.write_mode)
        return;
    rd_begin_commit(engine, kernel); /* whose stop also shows the mode to every block */
    await_commits(engine, kernel);
}

static void unquiesce(struct rd_engine *engine, struct rd_kernel *kernel)
{
    engine->journal->quiesced -= kernel->commits.quiesced;
    kernel->commits.quiesced = false;
}

void rd_end_quiescing(struct rd_engine *engine)
{
    if (!engine->journal->quiesced || !engine->serving)
        return;
    RD_EACH_KERNEL (engine, kernel) {
        if (kernel->commits.quiesced && !rd_is_held(kernel, RD_HOLDS_ON_STATE)) {
            unquiesce(engine, kernel);
            rd_update_write_mode(engine, kernel);
        }
    }
}

void rd_close_commits(struct rd_engine *engine, struct rd_kernel *kernel)
{
    unquiesce(engine, kernel);
    rd_forget_lull(kernel);
    rd_unlist_changed(kernel);
    rd_leave_group(kernel);
    RD_STORE(engine->journal->wrote[kernel->index], 0, RELAXED);
    engine->journal->unsaved -= kernel->commits.unsaved;
    rd_publish_disk_trouble(engine, NULL);
    rd_drop_journal_view(engine->journal);
}
