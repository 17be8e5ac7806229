/*
 * Putting kernels back to their last commits. journal/commit.c has the terms.
 *
 * The disk is the undo log. The collector names the *strays*: pages that differ from their shadows,
 * or whose shadows are of a commit that was lost. Only those are read back. Key tables are read
 * back whole, and inboxes get the messages that the last commit found in them.
 *
 * After a death, a kernel that holds replies is undone if it has written since its last commit, and
 * always if it exchanges messages, so that its whole group goes back to one cut. That has two
 * parts: its states when it is loaded, and its lanes and inboxes when the engine starts. A mark in
 * its control block spans both, so that a further death has the next engine do it all again.
 *
 * If the disk cannot be read, the states stay as they are, and the kernel forgets its base.
 */
#include "daemon/engine/state/undo.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/journal/collector.h"
#include "daemon/engine/journal/commit.h"
#include "daemon/engine/journal/due.h"
#include "daemon/engine/journal/groups.h"
#include "daemon/engine/journal/held.h"
#include "daemon/engine/messaging/inbox_serialize.h"
#include "daemon/engine/messaging/inboxes.h"
#include "daemon/engine/state/snapshot_read.h"
#include "daemon/storage/fit.h"

#define RUN_BYTES (1u << 20) /* of consecutive pages, written to the device at once */

struct undo {
    struct rd_engine *engine;
    struct rd_kernel *kernel;
    uint64_t least, most; /* the commit that the disk must have for it */
    struct rd_replay *replay;
    struct rd_snapshot_head head;
    struct rd_buffer strays; /* rd_items with no data, in order */
    struct rd_error error;
    char run[RUN_BYTES];
};

/* ---- Reading the disk ---- */

static int open_replay(struct undo *undo)
{
    const struct rd_kernel_plan *plan = &undo->kernel->code->plan;
    struct rd_snapshot_dir_path path =
        rd_snapshot_dir_path(&undo->kernel->snapshots, RD_SNAPSHOT_LATEST);
    struct rd_entries entries;

    rd_replay_close(undo->replay);
    undo->replay = NULL;
    if (rd_find_entries(undo->engine, plan->id, &entries, &undo->error) ||
        !(undo->replay = rd_replay_open(path.text, entries, &undo->head, &undo->error)))
        return undo->error.status;
    if (undo->head.stamp.commit < undo->least || undo->head.stamp.commit > undo->most ||
        rd_replay_outcome(undo->replay).unlinked || undo->head.state_count != plan->state_count)
        return rd_fail(&undo->error, RINGD_E_INVALID, "%s is not the snapshot that it last wrote",
                       path.text);
    return 0;
}

/* Returns how many bytes the rest of the present state has, or a status. */
static ssize_t skip_state(struct undo *undo)
{
    rd_service_events(undo->engine);
    return rd_replay_read(undo->replay, NULL, SSIZE_MAX, &undo->error);
}

/* A commit that was lost may have moved the arrays' extents. */
static int restore_extents(struct undo *undo)
{
    const struct rd_kernel_plan *plan = &undo->kernel->code->plan;
    uint32_t end = plan->state_count;

    while (end && !plan->states[end - 1].growable)
        end--;
    for (uint32_t i = 0; i < end; i++) {
        ssize_t bytes = skip_state(undo);
        uint64_t extent = MIN((uint64_t)bytes, plan->states[i].bytes);

        if (bytes < 0)
            return (int)bytes;
        if (plan->states[i].growable)
            rd_device_write(undo->engine->device, &rd_control_of(undo->kernel)->commits.extents[i],
                            &extent, sizeof extent);
    }
    return end ? open_replay(undo) : 0;
}

static int compare_strays(const void *left, const void *right)
{
    const struct rd_item *a = left, *b = right;

    if (a->state != b->state)
        return a->state < b->state ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static int find_strays(struct undo *undo, uint32_t arrays)
{
    rd_run_collection(undo->engine, undo->kernel, RD_COLLECT_STRAYS, undo->head.stamp.commit,
                      arrays, &undo->strays);
    if (undo->strays.len)
        qsort(undo->strays.data, undo->strays.len / sizeof(struct rd_item), sizeof(struct rd_item),
              compare_strays);
    return rd_buffer_check(&undo->strays, &undo->error);
}

static int restore_pages(struct undo *undo, uint32_t state)
{
    const struct rd_item *strays = (const void *)undo->strays.data;
    size_t count = undo->strays.len / sizeof *strays;
    uint64_t at = 0;

    for (size_t i = 0, pages; i < count; i += pages) {
        uint64_t from = strays[i].index * RD_PAGE_BYTES;
        ssize_t got;

        for (pages = 1; i + pages < count && pages < RUN_BYTES / RD_PAGE_BYTES &&
                        strays[i + pages].state == strays[i].state &&
                        strays[i + pages].index == strays[i].index + pages;)
            pages++;
        if (strays[i].state != state)
            continue;
        if (rd_replay_read(undo->replay, NULL, from - at, &undo->error) < 0 ||
            (got = rd_replay_read(undo->replay, undo->run, pages * RD_PAGE_BYTES, &undo->error)) <
                0)
            return undo->error.status;
        rd_device_write(undo->engine->device, (char *)undo->kernel->states.at[state] + from,
                        undo->run, (size_t)got);
        rd_service_events(undo->engine);
        if ((size_t)got < pages * RD_PAGE_BYTES)
            return 0; /* the array has ended */
        at = from + (size_t)got;
    }
    return skip_state(undo) < 0 ? undo->error.status : 0;
}

static int restore_states(struct undo *undo)
{
    struct rd_kernel *kernel = undo->kernel;
    const struct rd_kernel_plan *plan = &kernel->code->plan;
    uint64_t writes = undo->head.stamp.writes - kernel->lineage.writes_offset;
    uint32_t tables = 0;

    for (uint32_t i = 0; i < plan->state_count; i++)
        tables |= (uint32_t)(plan->states[i].per_key != 0) << i;
    kernel->next_flags |= RD_LAUNCH_FRESH | RD_LAUNCH_REBUILD;
    if (restore_extents(undo) || find_strays(undo, ~tables))
        return undo->error.status;
    for (uint32_t i = 0; i < plan->state_count; i++)
        if (tables >> i & 1 ? rd_read_key_table(undo->engine, undo->replay, &plan->states[i],
                                                kernel->states.at[i], &undo->error)
                            : restore_pages(undo, i))
            return undo->error.status;
    rd_device_write(kernel->device, &rd_control_of(kernel)->head.writes, &writes, sizeof writes);
    rd_run_collection(undo->engine, kernel, RD_COLLECT_MENDED, 0, ~tables, NULL);
    rd_run_collection(undo->engine, kernel, RD_COLLECT_NOTHING, 0, tables, NULL);
    kernel->keys_renewed_at = 0;
    return 0;
}

static int read_messages(struct undo *undo, bool skips_states)
{
    struct rd_buffer *messages = &undo->kernel->inboxes.saved;
    ssize_t got = 0;

    for (uint32_t i = 0; skips_states && got >= 0 && i < undo->head.state_count; i++)
        got = skip_state(undo);
    while (got >= 0 &&
           (got = rd_replay_read(undo->replay, undo->run, sizeof undo->run, &undo->error)) > 0)
        rd_buffer_append(messages, undo->run, (size_t)got);
    return got < 0 ? (int)got : rd_buffer_check(messages, &undo->error);
}

/*
 * For a stopped kernel. Restores its states if it has `written`, and leaves the messages for its
 * inboxes in `saved`. Returns false if it cannot.
 */
static bool undo_kernel(struct rd_engine *engine, struct rd_kernel *kernel, bool written,
                        uint64_t most)
{
    struct undo *undo;
    bool done;

    written &= rd_writes_state(kernel);
    if (!rd_is_journaled(kernel) || (!written && !kernel->inboxes.count))
        return true;
    if (!(undo = calloc(1, sizeof *undo)))
        rd_engine_fault("kernel %s: no memory to undo its writes", kernel->code->plan.id);
    undo->engine = engine;
    undo->kernel = kernel;
    undo->least = kernel->commits.base;
    undo->most = most;
    done = !open_replay(undo) && !(written && restore_states(undo)) &&
           !(kernel->inboxes.count && read_messages(undo, !written));
    if (done) {
        kernel->commits.base = undo->head.stamp.commit;
    } else {
        fprintf(stderr, "ringd: engine: %s: its last writes cannot be undone: %s\n",
                kernel->code->plan.id, undo->error.text);
        rd_buffer_free(&kernel->inboxes.saved);
        rd_forget_base(kernel);
    }
    rd_replay_close(undo->replay);
    rd_buffer_free(&undo->strays);
    free(undo);
    return done;
}

/* With all kernels stopped. */
static void restore_messages(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (!kernel->inboxes.count)
        return;
    rd_take_back_messages(engine, kernel);
    rd_restore_inboxes(engine, kernel);
    kernel->commits.messages_digest = 0;
}

/* ---- After a death ---- */

static struct rd_commit_marks marks_of(const struct rd_kernel *kernel)
{
    struct rd_commit_marks marks;

    rd_device_read(kernel->device, &marks, &rd_control_of(kernel)->commits, sizeof marks);
    return marks;
}

void rd_read_commit_marks(struct rd_engine *engine, struct rd_kernel *kernel)
{
    struct rd_commit_marks marks = marks_of(kernel);

    kernel->commits.write_mode = marks.write_mode;
    engine->journal->number = MAX(engine->journal->number, MAX(marks.base, marks.cut));
}

void rd_take_up_commits(struct rd_engine *engine, struct rd_kernel *kernel, bool interrupted)
{
    struct rd_kernel_commits *commits = &kernel->commits;
    const struct rd_commit_marks marks = marks_of(kernel);
    bool has_entry = marks.cut != marks.empty_cut, landed = marks.cut <= engine->journal->synced;
    bool lost = has_entry && !landed;
    bool written = lost || interrupted || marks.undoing ||
                   rd_read_u64(engine->device, &rd_control_of(kernel)->head.writes) != marks.writes;

    /* A cut from before the base is no later commit. */
    commits->base = marks.base && has_entry && landed ? MAX(marks.base, marks.cut) : marks.base;
    commits->cut_landed = landed && !rd_needs_base(kernel);
    if (!rd_holds_replies(kernel) || rd_needs_base(kernel)) {
        if (lost || interrupted)
            rd_forget_base(kernel);
        if (written && rd_is_journaled(kernel) && marks.base)
            rd_want_commit(engine, kernel);
    } else if (written || kernel->inboxes.count || kernel->inboxes.plan.route_count) {
        rd_write_u32(engine->device, &rd_control_of(kernel)->commits.undoing, 1);
        commits->undone =
            undo_kernel(engine, kernel, written, lost ? marks.cut - 1 : commits->base);
        commits->torn = !commits->undone && written;
    }
}

void rd_note_attribution(struct rd_engine *engine, const struct rd_attribution *attribution)
{
    RD_EACH_KERNEL (engine, kernel) {
        bool *interrupted = &engine->stats->findings.interrupted[kernel->index];

        *interrupted = (*interrupted && !kernel->commits.undone) || kernel->commits.torn;
        /* Put back in its inbox, the message to blame would end every engine. */
        if (!attribution->has_kernel || attribution->kernel != kernel->index ||
            attribution->has_lane)
            rd_buffer_free(&kernel->inboxes.started);
    }
}

static void finish_undoing(struct rd_engine *engine, struct rd_kernel *kernel)
{
    struct rd_kernel_commits *commits = &kernel->commits;

    if (commits->cut_landed)
        rd_release_replies(kernel);
    if (commits->undone) {
        rd_take_back_writes(engine, kernel);
        restore_messages(engine, kernel);
    } else if (commits->torn) {
        rd_fail_held_replies(engine, kernel, RINGD_E_INTERRUPTED);
    }
    rd_buffer_free(&kernel->inboxes.started);
    if (commits->undone || rd_needs_base(kernel))
        rd_store_commit_marks(kernel);
    if (commits->torn || rd_has_held_reply(kernel) ||
        (rd_needs_base(kernel) && rd_read_u64(engine->device, &rd_control_of(kernel)->head.writes)))
        rd_want_commit(engine, kernel);
    commits->cut_landed = commits->undone = commits->torn = false;
}

void rd_finish_undoing(struct rd_engine *engine)
{
    if (engine->journal->has_started)
        return;
    engine->journal->has_started = true;
    RD_EACH_KERNEL (engine, kernel)
        if (kernel->commits.write_mode)
            finish_undoing(engine, kernel);
    rd_drop_journal_view(engine->journal);
}

/* ---- After a failed commit ---- */

static bool undo_commit(struct rd_engine *engine, const struct rd_commit *commit)
{
    bool done = true, has_inboxes = false, was_stopped = engine->all_stopped;
    int status = commit->in_doubt ? RINGD_E_INTERRUPTED : RINGD_E_DISK;

    for (size_t i = 0; i < commit->count; i++) {
        done &= rd_holds_replies(commit->members[i]) && !rd_needs_base(commit->members[i]);
        has_inboxes |= commit->members[i]->inboxes.count != 0;
    }
    for (size_t i = 0; done && i < commit->count; i++)
        rd_hold(engine, commit->members[i], RD_HOLD_COMMIT);
    rd_drop_journal_view(engine->journal);
    for (size_t i = 0; done && i < commit->count; i++)
        done = undo_kernel(engine, commit->members[i], true, commit->members[i]->commits.base);
    rd_drop_journal_view(engine->journal);
    if (done && has_inboxes)
        rd_stop_all(engine);
    for (size_t i = 0; i < commit->count; i++) {
        struct rd_kernel *member = commit->members[i];

        if (done) {
            rd_fail_held_replies(engine, member, rd_status_of_undone(member, status));
            restore_messages(engine, member);
        }
        rd_buffer_free(&member->inboxes.saved);
    }
    for (size_t i = 0; done && i < commit->count; i++)
        rd_store_commit_marks(commit->members[i]);
    if (engine->all_stopped && !was_stopped)
        rd_resume_all(engine);
    return done;
}

static bool is_being_read(const struct rd_commit *commit, const struct rd_kernel *unread)
{
    for (size_t i = 0; i < commit->count; i++)
        if (commit->members[i] != unread && rd_is_held(commit->members[i], RD_HOLDS_ON_STATE))
            return true;
    return false;
}

void rd_undo_failed_commits(struct rd_engine *engine, const struct rd_kernel *unread)
{
    for (struct rd_commit *commit; (commit = TAILQ_FIRST(&engine->journal->failed));) {
        if (!is_being_read(commit, unread) && undo_commit(engine, commit))
            rd_drop_failed_commit(engine, commit);
        else
            rd_give_up_commit(engine, commit);
    }
}
