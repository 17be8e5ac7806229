/*
 * Compacting the journal. daemon/storage/compact.h does the merging.
 *
 *   1. When the journal has grown to half of what compacting it would write, the writer begins a
 * new segment. Those before it are *sealed*.
 *   2. One I/O job reads the sealed segments. Then one for each kernel in them merges its entries
 *      into its snapshot.
 *   3. A last job keeps their receipts, and removes the sealed segments.
 *
 * A snapshot names its last commit, so entries that it holds already are passed over, and a death
 * at any step loses nothing. After a failure the segments stay, and it is all tried again later.
 */
#include "daemon/engine/state/compaction.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/engine/core/io_job.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/journal/journal.h"
#include "daemon/storage/compact.h"
#include "daemon/storage/receipts.h"

#define LEAST_BYTES (64u << 20)
#define RETRY_NS (10 * RD_SECOND)

enum stage {
    SEALING,
    READING,
    MERGING,
    REMOVING,
};

struct rd_compaction {
    enum stage stage;
    bool has_job;
    struct rd_io_job job;
    atomic_bool cancelled;
    uint64_t bytes; /* of the sealed segments */
    size_t next;    /* the first entry of the kernel that is being merged */

    /* The job's while it runs. */
    const char *state_dir;
    uint64_t end; /* the first segment that is not sealed */
    struct rd_journal_view view;
    struct rd_snapshot_stamp stamp;
    struct rd_error error;
};

static const char *next_id(const struct rd_compaction *compaction)
{
    return compaction->view.entries[compaction->next]->id;
}

/* ---- I/O jobs ---- */

static void read_segments(void *argument)
{
    struct rd_compaction *compaction = argument;

    rd_journal_view_open(&compaction->view, compaction->state_dir, compaction->end,
                         &compaction->error);
}

static void merge_next(void *argument)
{
    struct rd_compaction *compaction = argument;
    struct rd_snapshot_dir snapshots;

    if (!rd_snapshot_dir_find(&snapshots, compaction->state_dir, next_id(compaction),
                              &compaction->error))
        rd_compact(&snapshots, rd_entries_of(&compaction->view, next_id(compaction)),
                   &compaction->cancelled, &compaction->stamp, &compaction->error);
}

static void remove_segments(void *argument)
{
    struct rd_compaction *compaction = argument;

    if (rd_keep_receipts(compaction->state_dir, &compaction->view, &compaction->error))
        return;
    rd_journal_view_close(&compaction->view);
    rd_journal_remove(compaction->state_dir, compaction->end, &compaction->error);
}

/* ---- The engine's thread ---- */

static struct rd_kernel *find_kernel(struct rd_engine *engine, const char *id)
{
    RD_EACH_KERNEL (engine, kernel)
        if (strcmp(kernel->code->plan.id, id) == 0)
            return kernel;
    return NULL;
}

static bool begin(struct rd_engine *engine)
{
    struct rd_journal *journal = engine->journal;

    if (!(journal->compaction = calloc(1, sizeof *journal->compaction)))
        return false;
    journal->compaction->state_dir = engine->state_dir;
    journal->compaction->bytes = journal->bytes;
    journal->weight = 0;
    journal->generation++;
    return true;
}

static void end(struct rd_journal *journal)
{
    struct rd_compaction *compaction = journal->compaction;

    if (compaction->error.status && compaction->error.status != RINGD_E_CANCELLED) {
        if (!journal->compact_at) /* only the first of a series */
            fprintf(stderr, "ringd: engine: the journal is not compacted: %s\n",
                    compaction->error.text);
        journal->compact_at = rd_now_ns() + RETRY_NS;
    } else if (!compaction->error.status) {
        journal->bytes -= compaction->bytes;
        journal->compact_at = 0;
    }
    rd_journal_view_close(&compaction->view);
    rd_drop_journal_view(journal);
    free(compaction);
    journal->compaction = NULL;
}

/* After a job. Returns a loaded kernel whose snapshot it could not read. */
static struct rd_kernel *take_outcome(struct rd_engine *engine, struct rd_compaction *compaction)
{
    struct rd_kernel *kernel;

    compaction->has_job = false;
    if (compaction->stage != MERGING)
        return NULL;
    kernel = find_kernel(engine, next_id(compaction));
    if (compaction->error.status == RINGD_E_CANCELLED)
        compaction->error.status = 0; /* and it is merged again */
    else if (compaction->error.status)
        return compaction->error.status == RINGD_E_INVALID ? kernel : NULL;
    else
        compaction->next += rd_entries_of(&compaction->view, next_id(compaction)).count;
    if (kernel && compaction->stamp.commit)
        kernel->saved = compaction->stamp;
    return NULL;
}

/* Starts the next job, unless that must wait, or ends the compaction. */
static void go_on(struct rd_engine *engine, const struct rd_kernel *saving)
{
    struct rd_compaction *compaction = engine->journal->compaction;
    void (*job)(void *) = read_segments;

    if (compaction->error.status || compaction->stage == REMOVING) {
        end(engine->journal);
        return;
    }
    if (compaction->stage == SEALING) {
        compaction->stage = READING;
    } else if (compaction->next == compaction->view.count) {
        compaction->stage = REMOVING;
        job = remove_segments;
    } else if (saving && strcmp(saving->code->plan.id, next_id(compaction)) == 0) {
        return;
    } else {
        compaction->stage = MERGING;
        job = merge_next;
    }
    atomic_store(&compaction->cancelled, false);
    compaction->has_job = true;
    rd_start_job(engine, &compaction->job, job, compaction);
}

static bool is_due(const struct rd_journal *journal)
{
    uint64_t limit = MAX(LEAST_BYTES, journal->weight / 2);

    return journal->bytes > (journal->fixed_limit ? journal->fixed_limit : limit) &&
           !journal->failure.status && rd_now_ns() >= journal->compact_at;
}

struct rd_kernel *rd_poll_compaction(struct rd_engine *engine, const struct rd_kernel *saving)
{
    struct rd_journal *journal = engine->journal;
    struct rd_compaction *compaction = journal->compaction;
    struct rd_kernel *unreadable = NULL;

    if (!compaction) {
        if (engine->serving && is_due(journal))
            journal->wants_segment = begin(engine);
        return NULL;
    }
    if (compaction->has_job ? !rd_job_is_done(&compaction->job) : journal->wants_segment)
        return NULL;
    if (compaction->has_job)
        unreadable = take_outcome(engine, compaction);
    if (compaction->stage == SEALING)
        compaction->end = journal->begun_segment;
    if (!compaction->end)
        compaction->error = journal->failure;
    go_on(engine, saving);
    return unreadable;
}

void rd_yield_compaction(struct rd_engine *engine, const struct rd_kernel *kernel)
{
    struct rd_compaction *compaction = engine->journal->compaction;

    if (!compaction || !compaction->has_job || compaction->stage != MERGING ||
        strcmp(strrchr(kernel->snapshots.folder, '/') + 1, next_id(compaction)) != 0)
        return;
    atomic_store(&compaction->cancelled, true);
    rd_await_job(engine, &compaction->job);
    take_outcome(engine, compaction);
}

static void await_compaction(struct rd_engine *engine)
{
    while (engine->journal->compaction) {
        struct rd_compaction *compaction = engine->journal->compaction;

        if (compaction->has_job) {
            rd_await_job(engine, &compaction->job);
            take_outcome(engine, compaction);
        }
        go_on(engine, NULL);
    }
}

void rd_retire_journal(struct rd_engine *engine)
{
    struct rd_journal *journal = engine->journal;

    journal->wants_segment = false;
    if (journal->compaction && journal->compaction->stage == SEALING)
        journal->compaction->error.status = RINGD_E_CANCELLED;
    await_compaction(engine);
    /* With no failure to probe for, the writer starts nothing more. */
    for (uint64_t since = rd_now_ns(); journal->failure.status = 0, journal->writer.busy;)
        rd_wait_step(engine, since);
    rd_journal_close(&journal->writer.file);
    if (!journal->writer.file.segment || !begin(engine))
        return;
    journal->compaction->end = RD_ALL_SEGMENTS;
    await_compaction(engine);
}
