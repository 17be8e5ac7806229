/*
 * Commits: how a write gets from a kernel's memory to the disk, and its reply to its caller.
 *
 * TERMS
 *
 *   journaled  A kernel that has entries: one that has state and messages that write, or a relay in
 *              a group with such a kernel.
 *   relay      A kernel that has inboxes and routes. If it writes no state, its entries hold only
 *              its waiting messages. If it has no state, so does its snapshot.
 *   group      The kernels that routes connect; most are alone in theirs. A group commits as one,
 *              so a message is always in just one place: unsent, in an inbox, or run.
 *   cut        The moment of a commit, at which no member is in a write.
 *   commit     What a group's members changed between two cuts: an entry for each
 *              (daemon/storage/journal_format.h). Commits have rising numbers.
 *   base       A kernel's last commit on the disk, in its snapshot or in an entry. Its next entry
 *              follows that, and its shadows (daemon/abi/changes.h) describe that. A kernel has no
 *              base while its memory does not follow from the disk: when it is new, or after a put.
 *              It then needs a snapshot (base.c) before it can commit.
 *   held       A reply that is in its lane, but that its caller may not take yet (held.c). A group
 *              holds the replies to writes if any member that writes state is `disk`.
 *   write mode What a group's dispatch loops do with writes: whether they hold the replies, and
 *              whether new ones wait or are refused. Reads take no notice of it.
 *   undo       Putting a group back to its last commit (state/undo.c).
 *
 * ALGORITHM
 *
 *   1. After a write, the dispatch loop sets the kernel's word in `wrote`. A caller that finds its
 *      reply held sends a wake-up, so the engine looks. A commit is due at once if a caller waits,
 *      and otherwise after a second.
 *   2. The members are stopped, those that are not journaled only if they send or publish. A lone
 *      kernel that has an access lock is not stopped: the collector takes that lock instead.
 *   3. The commit gets the collector and a number. Each journaled member's changes and waiting
 *      messages become its entry. Its control block names the cut before any shadow changes.
 *   4. The held replies are flagged as cut, and the members run again. Writes that run from here on
 *      belong to the next commit, which begins only when this one has ended.
 *   5. The entries join the next record. The writer takes that as soon as it is free, so all
 *      commits that came during one sync share the next.
 *   6. After the sync, the replies that were cut are released.
 *
 * WHAT HOLDS AT EVERY MOMENT
 *
 *   (a) No caller has the reply to a write that is not on the disk, if its group holds replies.
 *   (b) A group that holds replies starts no write while a member has no base. So whatever a fault
 *       cuts short can be undone.
 *   (c) Commits reach the disk in the order of their numbers. After a failure nothing more is
 *       written until the failed commits have been undone or given up. So a cut is on the disk if
 *       and only if the journal's last commit is not below it, and that is how a new engine knows.
 *
 * FAILURES
 *
 * If a record cannot be written, its commits are undone, and their callers get RINGD_E_DISK. If its
 * sync fails, the file is never used again, and the record is wiped and undone likewise. But until
 * the next segment makes it void a power cut may bring it back, whole, so its callers get
 * RINGD_E_INTERRUPTED. Bases stay, so that snapshots cannot split a group between two commits.
 *
 * A group that holds no replies has acknowledged its writes, so its failed commit is *given up*
 * instead: the writes stay, and the members forget their bases. So is one whose undo cannot read
 * the disk. Either way, all writes are refused until a new segment can be written, which is tried a
 * few times a second.
 *
 * rd_poll_commits() is called within the engine's long waits too, so it must not wait itself.
 */
#include "daemon/engine/journal/commit.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/journal/collector.h"
#include "daemon/engine/journal/due.h"
#include "daemon/engine/journal/groups.h"
#include "daemon/engine/journal/held.h"
#include "daemon/engine/journal/lull.h"
#include "daemon/engine/journal/receipts.h"

#define HEAD_BYTES sizeof(struct rd_record_head)

#define PROBE_NS (250 * RD_MS)

/* A lone kernel that has changed more than this takes a snapshot, which needs no host memory. */
#define MOST_ENTRY_BYTES (256u << 20)

/* Where kernels do not need the cores, the engine spins this long for a commit's next step. */
#define SPIN_NS (500 * RD_US)
#define MIN_NAP_NS (20 * RD_US)

#define EACH_MEMBER_OF(commit, member)                                                   \
    for (struct rd_kernel *const *member##_at = (commit)->members, *member;              \
         member##_at < (commit)->members + (commit)->count && ((member) = *member##_at); \
         member##_at++)

/* ---- Stopping and resuming the members ---- */

static void stop(struct rd_engine *engine, struct rd_kernel *kernel)
{
    /* As after a short park: threads keep their scratch, so the hook has nothing to do. */
    if (engine->device_info.short_park_ns && kernel->run_state == RD_LAUNCHED &&
        rd_is_resident(kernel))
        kernel->next_flags &= ~RD_LAUNCH_HOOK;
    rd_begin_hold(engine, kernel, RD_HOLD_COMMIT);
}

static void resume_members(struct rd_engine *engine, const struct rd_commit *commit)
{
    EACH_MEMBER_OF (commit, member) {
        rd_set_hold(member, RD_HOLD_COMMIT, false);
        rd_enqueue(engine, member);
    }
    rd_schedule(engine);
}

/* Calls that it forwards have done nothing yet, or have been through a member that does stop. */
static bool may_run_on(const struct rd_kernel *kernel)
{
    const struct rd_messaging_plan *plan = &kernel->inboxes.plan;

    for (uint32_t i = 0; i < plan->route_count; i++)
        if (plan->routes[i].kind != RD_ROUTE_FORWARD)
            return false;
    return !rd_is_journaled(kernel);
}

static bool has_stopped(const struct rd_commit *commit)
{
    EACH_MEMBER_OF (commit, member)
        if (rd_is_launched(member) && !may_run_on(member))
            return false;
    return true;
}

/* ---- Beginning and ending ---- */

void rd_begin_commit(struct rd_engine *engine, struct rd_kernel *kernel)
{
    struct rd_commit *commit;
    size_t count = 0;

    RD_EACH_MEMBER (kernel, member)
        count++;
    if (!(commit = calloc(1, sizeof *commit + count * sizeof(struct rd_kernel *))))
        rd_engine_fault("kernel %s: no memory for a commit", kernel->code->plan.id);
    commit->since = rd_now_ns();
    commit->writes = UINT64_MAX;
    RD_EACH_MEMBER (kernel, member) {
        commit->members[commit->count++] = member;
        member->commits.commit = commit;
        rd_forget_lull(member);
    }
    commit->beside = count == 1 && !kernel->commits.quiesced && !kernel->inboxes.count &&
                     !kernel->inboxes.plan.route_count && rd_can_collect_beside(kernel);
    EACH_MEMBER_OF (commit, member)
        if (!may_run_on(member) && !commit->beside)
            stop(engine, member);
    TAILQ_INSERT_TAIL(&engine->journal->cutting, commit, link);
}

static void end_commit(struct rd_commit_list *list, struct rd_commit *commit)
{
    TAILQ_REMOVE(list, commit, link);
    EACH_MEMBER_OF (commit, member)
        member->commits.commit = NULL;
    rd_buffer_free(&commit->entries);
    free(commit);
}

static void succeed(struct rd_commit_list *list, struct rd_commit *commit)
{
    EACH_MEMBER_OF (commit, member) {
        rd_release_replies(member);
        if (member->commits.base && member->commits.empty_cut != commit->number)
            member->commits.base = commit->number;
    }
    end_commit(list, commit);
}

/* Its members are stopped. Their next snapshots will hold what it could not. */
static void abandon(struct rd_engine *engine, struct rd_commit *commit, bool keeps_replies)
{
    EACH_MEMBER_OF (commit, member) {
        rd_forget_base(member);
        rd_want_commit(engine, member);
    }
    EACH_MEMBER_OF (commit, member) {
        rd_update_write_mode(engine, member);
        if (!keeps_replies)
            rd_fail_held_replies(engine, member, RINGD_E_INTERRUPTED);
    }
}

void rd_give_up_commit(struct rd_engine *engine, struct rd_commit *commit)
{
    EACH_MEMBER_OF (commit, member)
        rd_hold(engine, member, RD_HOLD_COMMIT);
    abandon(engine, commit, false);
    rd_drop_failed_commit(engine, commit);
}

void rd_drop_failed_commit(struct rd_engine *engine, struct rd_commit *commit)
{
    resume_members(engine, commit);
    end_commit(&engine->journal->failed, commit);
}

/* ---- The writer ---- */

static void start_writer(struct rd_engine *engine)
{
    struct rd_journal *journal = engine->journal;
    struct rd_commit *last = TAILQ_LAST(&journal->queued, rd_commit_list);
    bool probes = journal->failure.status && rd_now_ns() >= journal->probe_at;

    if (journal->writer.busy || !TAILQ_EMPTY(&journal->failed))
        return;
    if (journal->wants_segment || (probes && !last)) {
        rd_write_segment(&journal->writer);
    } else if (last) {
        journal->bytes += journal->record.len;
        RD_STORE(engine->stats->journal.written_bytes,
                 engine->stats->journal.written_bytes + journal->record.len, RELAXED);
        TAILQ_CONCAT(&journal->syncing, &journal->queued, link);
        rd_write_record(&journal->writer, &journal->record, last->number);
    }
}

/* Only a new segment mends a failure, so every record after one begins with that test for room. */
static void end_task(struct rd_engine *engine, uint64_t now)
{
    struct rd_journal *journal = engine->journal;
    struct rd_journal_stats *stats = &engine->stats->journal;
    const struct rd_error *outcome = &journal->writer.error;
    bool is_news = !outcome->status != !journal->failure.status;

    if (TAILQ_EMPTY(&journal->syncing)) {
        journal->wants_segment = false;
        journal->begun_segment = outcome->status ? 0 : journal->writer.file.segment;
    } else if (!outcome->status) {
        RD_STORE(stats->syncs, stats->syncs + 1, RELAXED);
    }
    journal->synced = journal->writer.file.commit;
    journal->busy_at = now;
    journal->probe_at = now + PROBE_NS;
    if (is_news) {
        journal->failure = *outcome;
        rd_publish_disk_trouble(engine, outcome);
        RD_EACH_KERNEL (engine, kernel)
            rd_update_write_mode(engine, kernel);
    }
    for (struct rd_commit *commit = TAILQ_FIRST(&journal->syncing), *next; commit; commit = next) {
        next = TAILQ_NEXT(commit, link);
        if (outcome->status) {
            commit->stage = RD_COMMIT_FAILED;
            commit->in_doubt = journal->writer.file.in_doubt;
        } else {
            succeed(&journal->syncing, commit);
        }
    }
    TAILQ_CONCAT(&journal->failed, &journal->syncing, link);
}

/* ---- The cut ---- */

static void note_empty_cut(struct rd_kernel *kernel, uint64_t number)
{
    kernel->commits.empty_cut = number;
    rd_store_commit_marks(kernel);
}

static void swap_buffers(struct rd_buffer *a, struct rd_buffer *b)
{
    struct rd_buffer held = *a;

    *a = *b;
    *b = held;
}

/* A commit's entries follow room for a record's head, so the first of a record is not copied. */
static void queue(struct rd_journal *journal, struct rd_commit *commit)
{
    struct rd_buffer *entries = &commit->entries;

    if (journal->record.len)
        rd_buffer_append(&journal->record, entries->data + HEAD_BYTES, entries->len - HEAD_BYTES);
    else
        swap_buffers(&journal->record, entries);
    if (entries->size > journal->spare.size && entries->size <= RD_KEPT_BYTES)
        swap_buffers(&journal->spare, entries);
    rd_buffer_free(entries);
    TAILQ_REMOVE(&journal->cutting, commit, link);
    TAILQ_INSERT_TAIL(&journal->queued, commit, link);
    commit->stage = RD_COMMIT_WRITING;
}

/* The writer starts before the members do, as their callers wait longer for it. */
static void end_cut(struct rd_engine *engine, struct rd_commit *commit)
{
    bool has_entries = commit->entries.len > HEAD_BYTES;
    uint64_t took = rd_now_ns() - commit->since;

    EACH_MEMBER_OF (commit, member) {
        rd_cut_replies(member, commit->writes);
        if (has_entries)
            rd_add_receipts(member, commit->number, &commit->entries);
        member->commits.cut_ns = took;
    }
    if (has_entries) {
        queue(engine->journal, commit);
        start_writer(engine);
    }
    resume_members(engine, commit);
    if (!has_entries)
        succeed(&engine->journal->cutting, commit);
}

/* For a member that writes no state, and so has no collector to name the cut in its marks. */
static bool add_messages_only(struct rd_engine *engine, struct rd_commit *commit,
                              struct rd_kernel *member)
{
    rd_begin_draft(&commit->draft, member, commit->number, &commit->entries);
    if (!rd_end_draft(engine, &commit->draft, NULL))
        return false;
    rd_device_write(engine->device, &rd_control_of(member)->commits.cut, &commit->number,
                    sizeof commit->number);
    return true;
}

static void collect_next_member(struct rd_engine *engine, struct rd_commit *commit)
{
    for (; commit->collected < commit->count; commit->collected++) {
        struct rd_kernel *member = commit->members[commit->collected];

        if (rd_writes_state(member)) {
            rd_begin_draft(&commit->draft, member, commit->number, &commit->entries);
            rd_begin_collection(engine, member, RD_COLLECT_CHANGES, commit->number, RD_ALL_STATES);
            return;
        }
        if (!rd_is_journaled(member) || !add_messages_only(engine, commit, member))
            note_empty_cut(member, commit->number);
    }
    if (commit->entries.failed)
        rd_engine_fault("kernel %s: no memory for a commit", commit->members[0]->code->plan.id);
    end_cut(engine, commit);
}

/* A group may have changed while its commit waited, or have lost a base. */
static bool can_cut(const struct rd_commit *commit)
{
    size_t count = 0;

    RD_EACH_MEMBER (commit->members[0], member) {
        if (member->commits.commit != commit || rd_needs_base(member))
            return false;
        count++;
    }
    return count == commit->count;
}

static void begin_cut(struct rd_engine *engine, struct rd_commit *commit)
{
    if (!can_cut(commit)) {
        EACH_MEMBER_OF (commit, member)
            if (RD_LOAD(engine->journal->wrote[member->index], RELAXED) || member->commits.list)
                rd_want_commit(engine, member);
        resume_members(engine, commit);
        end_commit(&engine->journal->cutting, commit);
        return;
    }
    EACH_MEMBER_OF (commit, member) {
        RD_STORE(engine->journal->wrote[member->index], 0, RELAXED);
        rd_unlist_changed(member);
    }
    commit->stage = RD_COMMIT_COLLECTING;
    commit->number = rd_next_commit_number(engine->journal);
    commit->since = rd_now_ns();
    if (!commit->entries.size)
        swap_buffers(&engine->journal->spare, &commit->entries);
    rd_buffer_clear(&commit->entries);
    rd_begin_record(&commit->entries);
    collect_next_member(engine, commit);
}

/* Running out of room with nothing to show means that one key's value is larger than the room. */
static bool is_too_large(const struct rd_commit *commit, const struct rd_collection_result *result)
{
    return commit->entries.failed || (result->overflowed && !result->filled) ||
           (commit->count == 1 && commit->entries.len > MOST_ENTRY_BYTES);
}

static void take_result(struct rd_engine *engine, struct rd_commit *commit,
                        const struct rd_collection_result *result)
{
    struct rd_kernel *member = commit->members[commit->collected];

    rd_add_collected(&commit->draft, result);
    if (commit->beside)
        commit->writes = result->writes + member->lineage.writes_offset;
    if (!is_too_large(commit, result) && rd_resume_collection(engine))
        return;
    if (!result->overflowed && !rd_end_draft(engine, &commit->draft, result))
        note_empty_cut(member, commit->number);
    rd_end_collection(engine);
    if (commit->beside && commit->entries.failed) /* as writes have gone on */
        rd_engine_fault("kernel %s: no memory for a commit", member->code->plan.id);
    if (result->overflowed || commit->entries.failed) {
        abandon(engine, commit, !member->inboxes.plan.route_count && commit->count == 1);
        resume_members(engine, commit);
        end_commit(&engine->journal->cutting, commit);
        return;
    }
    commit->collected++;
    collect_next_member(engine, commit);
}

/*
 * A collection beside a running kernel could not do it all. If it was shut out, the commit starts
 * again with a stop. If it overflowed, it keeps the lock until the kernel has stopped.
 */
static void fall_back(struct rd_engine *engine, struct rd_commit *commit, bool shut_out)
{
    commit->beside = false;
    commit->stage = shut_out ? RD_COMMIT_STOPPING : RD_COMMIT_OVERFLOWED;
    stop(engine, commit->members[0]);
    if (!shut_out)
        return;
    rd_end_collection(engine);
    rd_want_commit(engine, commit->members[0]);
}

/* Takes a commit of the list `cutting` through one step, if it can. The commit may end. */
static bool step(struct rd_engine *engine, struct rd_commit *commit)
{
    struct rd_kernel *first = commit->members[0];
    const struct rd_collection_result *result;

    switch (commit->stage) {
    case RD_COMMIT_STOPPING:
        if (engine->journal->collector.kernel)
            return false;
        if (commit->beside && !(commit->beside = rd_can_collect_beside(first)))
            stop(engine, first);
        if (!commit->beside && !has_stopped(commit))
            return false;
        if (commit->beside)
            rd_set_hold(first, RD_HOLD_COMMIT, true);
        begin_cut(engine, commit);
        return true;
    case RD_COMMIT_OVERFLOWED:
        if (!has_stopped(commit))
            return false;
        rd_device_zero(engine->device, &rd_control_of(first)->head.access_lock, sizeof(uint64_t));
        commit->stage = RD_COMMIT_COLLECTING;
        return true;
    default:
        if (!(result = rd_poll_collection(engine)))
            return false;
        if (commit->beside && (result->shut_out || result->overflowed))
            fall_back(engine, commit, result->shut_out);
        else
            take_result(engine, commit, result);
        return true;
    }
}

/* ---- Polling ---- */

static uint64_t begin_due_commits(struct rd_engine *engine, uint64_t now)
{
    const struct rd_kernel *behind = TAILQ_FIRST(&engine->journal->behind);
    uint64_t next_at = behind ? behind->commits.due_at : UINT64_MAX;
    struct rd_kernel *kernel;

    TAILQ_FOREACH (kernel, &engine->journal->pending, commits.link) {
        uint64_t due_at = rd_commit_due_time(engine, kernel, now);

        if (due_at <= now)
            rd_begin_commit(engine, kernel);
        else
            next_at = MIN(next_at, due_at);
    }
    return next_at;
}

static bool step_any(struct rd_engine *engine)
{
    struct rd_commit *commit;

    TAILQ_FOREACH (commit, &engine->journal->cutting, link)
        if (step(engine, commit))
            return true;
    return false;
}

uint64_t rd_poll_commits(struct rd_engine *engine)
{
    struct rd_journal *journal = engine->journal;
    uint64_t now = rd_now_ns(), next_at = UINT64_MAX;

    if (rd_writer_has_ended(&journal->writer)) {
        end_task(engine, now);
        next_at = now; /* for sleeping callers, and for whatever waited for the writer */
    }
    rd_note_writes(engine, now);
    if (engine->serving) {
        uint64_t due_at = begin_due_commits(engine, now);

        next_at = MIN(next_at, due_at);
    }
    while (step_any(engine))
        next_at = journal->busy_at = now;
    start_writer(engine);
    RD_STORE(engine->stats->journal.bytes, journal->bytes, RELAXED);
    engine->cutting = !TAILQ_EMPTY(&journal->cutting);

    if (now - journal->busy_at < SPIN_NS && journal->writer.spins)
        return now;
    if (engine->cutting && next_at > now)
        return now + MIN(MAX((now - journal->busy_at) / 8, MIN_NAP_NS), 2 * RD_MS);
    return journal->failure.status && !journal->writer.busy ? MIN(next_at, journal->probe_at)
                                                            : next_at;
}
