/* Opens the journal, numbers its commits, and finds a kernel's entries in it. */
#include "daemon/engine/journal/journal.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "daemon/engine/core/io_job.h"
#include "daemon/storage/disk.h"
#include "proto/base/paths.h"

struct pinned {
    uint32_t wrote[RD_MAX_KERNELS];
    struct rd_collection_result result;
};

/* A process that was killed may have made a folder or renamed a file, and not synced that. */
static void sync_folders(const char *state_dir)
{
    static const char *const folders[] = {".", RD_SNAPSHOTS_DIR, "kernels"};
    char path[PATH_MAX];
    struct rd_error absent;

    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        if (rd_path_join(path, state_dir, folders[i], &absent) == 0)
            rd_disk_sync_folder(path, &absent);
}

int rd_open_journal(struct rd_engine *engine, uint64_t fixed_limit, struct rd_error *err)
{
    struct rd_journal *journal = engine->journal = calloc(1, sizeof *journal);
    struct pinned *host, *on_device;
    struct rd_error trouble;

    host = mmap(NULL, sizeof *host, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!journal || host == MAP_FAILED)
        return rd_fail_errno(err, "cannot start the engine");
    if (!(on_device = rd_device_pin(engine->device, host, sizeof *host, err)))
        return err->status;
    journal->wrote = host->wrote;
    engine->device_wrote = on_device->wrote;
    journal->collector.result = &host->result;
    journal->collector.collection.result = &on_device->result;
    TAILQ_INIT(&journal->behind);
    TAILQ_INIT(&journal->pending);
    TAILQ_INIT(&journal->cutting);
    TAILQ_INIT(&journal->queued);
    TAILQ_INIT(&journal->syncing);
    TAILQ_INIT(&journal->failed);
    journal->fixed_limit = fixed_limit;
    sync_folders(engine->state_dir);
    if (rd_journal_resume(&journal->writer.file, engine->state_dir, &journal->bytes, &trouble))
        fprintf(stderr, "ringd: engine: %s\n", trouble.text);
    journal->number = journal->synced = journal->writer.file.commit;
    rd_publish_disk_trouble(engine, NULL);
    return rd_start_writer(&journal->writer, engine->job_events, !engine->device_info.short_park_ns,
                           err);
}

/* By the clock, so that numbers keep rising although a stop removes the journal. */
uint64_t rd_next_commit_number(struct rd_journal *journal)
{
    uint64_t by_clock = rd_wall_ms() * 1000;

    return journal->number = MAX(journal->number + 1, by_clock);
}

struct view_job {
    struct rd_engine *engine;
    struct rd_error *err;
    int status;
};

static void read_view(void *argument)
{
    struct view_job *job = argument;

    job->status = rd_journal_view_open(&job->engine->journal->view, job->engine->state_dir,
                                       RD_ALL_SEGMENTS, job->err);
}

int rd_find_entries(struct rd_engine *engine, const char *id, struct rd_entries *entries,
                    struct rd_error *err)
{
    struct rd_journal *journal = engine->journal;
    struct view_job job = {engine, err, 0};

    if (!journal->has_view)
        rd_run_job(engine, read_view, &job);
    journal->has_view = !job.status;
    *entries = rd_entries_of(&journal->view, id);
    return job.status;
}

void rd_drop_journal_view(struct rd_journal *journal)
{
    rd_journal_view_close(&journal->view);
    journal->has_view = false;
}

void rd_publish_disk_trouble(struct rd_engine *engine, const struct rd_error *cause)
{
    struct rd_journal_stats *stats = &engine->stats->journal;
    bool refusing = engine->journal->failure.status || engine->journal->unsaved;
    bool was_refusing = RD_LOAD(stats->refusing, RELAXED);

    if (refusing && !was_refusing && cause) {
        stats->cause = *cause;
        fprintf(stderr, "ringd: engine: %s; writes are refused until that is mended\n",
                cause->text);
    } else if (was_refusing && !refusing) {
        fprintf(stderr, "ringd: engine: writes are taken again\n");
    }
    /* release: pairs with the acquire in the broker's health.c */
    RD_STORE(stats->refusing, refusing, RELEASE);
}
