/*
 * Giving a kernel a base.
 *
 * A snapshot of a kernel that has a base just holds that commit. One of a kernel that has none gets
 * a number of its own, and the shadows are made at the same moment. It becomes the base once it is
 * on the disk. A new kernel gets that snapshot only when its first write comes.
 */
#include "daemon/engine/journal/base.h"

#include <sys/param.h>

#include "daemon/engine/journal/collector.h"
#include "daemon/engine/journal/due.h"
#include "daemon/engine/journal/groups.h"
#include "daemon/engine/journal/held.h"
#include "daemon/engine/journal/lull.h"

#define RETRY_NS RD_SECOND
#define EXPECTED_NS (5 * RD_SECOND) /* after which the broker must have failed to ask */

static void make_shadows(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (!rd_writes_state(kernel))
        return;
    rd_device_write(engine->device, &rd_control_of(kernel)->commits.seed, &engine->key_seed,
                    sizeof engine->key_seed);
    rd_run_collection(engine, kernel, RD_COLLECT_NOTHING, 0, RD_ALL_STATES, NULL);
}

static void set_base(struct rd_engine *engine, struct rd_kernel *kernel, uint64_t commit)
{
    kernel->commits.base = commit;
    kernel->commits.next_base = kernel->commits.snapshot_at = 0;
    rd_store_commit_marks(kernel);
    rd_update_write_mode(engine, kernel);
}

static void set_unsaved(struct rd_engine *engine, struct rd_kernel *kernel,
                        const struct rd_error *cause)
{
    engine->journal->unsaved += (cause != NULL) - kernel->commits.unsaved;
    kernel->commits.unsaved = cause;
    rd_publish_disk_trouble(engine, cause);
}

void rd_adopt_base(struct rd_engine *engine, struct rd_kernel *kernel)
{
    uint64_t commit = kernel->commits.read_commit;

    kernel->commits.read_commit = 0;
    if (kernel->commits.unsaved && !rd_can_be_journaled(kernel)) { /* it needs no base any more */
        set_unsaved(engine, kernel, NULL);
        rd_update_write_mode(engine, kernel);
    }
    if (!commit || !rd_can_be_journaled(kernel))
        return;
    make_shadows(engine, kernel);
    set_base(engine, kernel, commit);
}

uint64_t rd_commit_of_snapshot(struct rd_engine *engine, struct rd_kernel *kernel, bool runs_on)
{
    uint64_t commit;

    if (kernel->commits.base)
        return kernel->commits.base;
    commit = rd_next_commit_number(engine->journal);
    if (rd_is_journaled(kernel) && runs_on) {
        make_shadows(engine, kernel);
        kernel->commits.next_base = commit;
    }
    return commit;
}

void rd_note_snapshot(struct rd_engine *engine, struct rd_kernel *kernel, uint64_t commit,
                      const struct rd_error *outcome)
{
    if (commit != kernel->commits.next_base || outcome->status == RINGD_E_CANCELLED)
        return;
    set_unsaved(engine, kernel, outcome->status ? outcome : NULL);
    /* Held replies are those of a commit that was too large. No write has started since. */
    if (outcome->status) {
        kernel->commits.snapshot_at = rd_now_ns() + RETRY_NS;
        rd_update_write_mode(engine, kernel);
        rd_fail_held_replies(engine, kernel, RINGD_E_INTERRUPTED);
        rd_want_commit(engine, kernel);
        return;
    }
    if (!kernel->inboxes.plan.route_count) {
        rd_cut_replies(kernel, UINT64_MAX);
        rd_release_replies(kernel);
    }
    kernel->commits.messages_digest = 0;
    set_base(engine, kernel, commit);
}

void rd_expect_snapshot(struct rd_kernel *kernel)
{
    kernel->commits.snapshot_at = rd_now_ns() + EXPECTED_NS;
}

struct rd_kernel *rd_find_baseless(struct rd_engine *engine, uint64_t *next_at)
{
    uint64_t now = rd_now_ns(), at;
    struct rd_kernel *kernel;

    TAILQ_FOREACH (kernel, &engine->journal->pending, commits.link) {
        RD_EACH_MEMBER (kernel, member) {
            if (!rd_needs_base(member) || member->commits.commit ||
                rd_is_held(member, RD_HOLDS_ON_STATE))
                continue;
            at = member->commits.snapshot_at;
            if (at <= now && (rd_holds_replies(member) || !(at = rd_await_lull(member, now)))) {
                rd_forget_lull(member);
                return member;
            }
            *next_at = MIN(*next_at, at);
        }
    }
    return NULL;
}
