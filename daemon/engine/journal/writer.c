/* The thread that writes and syncs the journal. */
#include "daemon/engine/journal/writer.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "proto/base/clock.h"

#define SPIN_NS (300 * RD_US)

static void await_task(struct rd_journal_writer *writer)
{
    for (uint64_t since = rd_now_ns(); writer->spins && rd_now_ns() - since < SPIN_NS; rd_relax())
        if (sem_trywait(&writer->started) == 0)
            return;
    while (sem_wait(&writer->started) < 0)
        continue;
}

static void *work(void *argument)
{
    struct rd_journal_writer *writer = argument;

    for (;;) {
        await_task(writer);
        writer->error.status = 0;
        if (writer->record.len)
            rd_journal_append(&writer->file, &writer->record, writer->commit, &writer->error);
        else
            rd_journal_begin_segment(&writer->file, &writer->error);
        if (writer->record.size > RD_KEPT_BYTES)
            rd_buffer_free(&writer->record);
        rd_buffer_clear(&writer->record);
        atomic_store(&writer->done, true); /* pairs with the load in rd_writer_has_ended() */
        eventfd_write(writer->events, 1);
    }
    return NULL;
}

int rd_start_writer(struct rd_journal_writer *writer, int events, bool spins, struct rd_error *err)
{
    pthread_t thread;

    writer->events = events;
    writer->spins = spins;
    sem_init(&writer->started, 0, 0);
    if ((errno = pthread_create(&thread, NULL, work, writer)))
        return rd_fail_errno(err, "cannot start the journal's thread");
    pthread_detach(thread);
    return 0;
}

void rd_write_segment(struct rd_journal_writer *writer)
{
    writer->busy = true;
    sem_post(&writer->started);
}

void rd_write_record(struct rd_journal_writer *writer, struct rd_buffer *record, uint64_t commit)
{
    struct rd_buffer empty = writer->record;

    writer->record = *record;
    writer->commit = commit;
    *record = empty;
    rd_write_segment(writer);
}

bool rd_writer_has_ended(struct rd_journal_writer *writer)
{
    if (!writer->busy || !atomic_load(&writer->done))
        return false;
    atomic_store(&writer->done, false);
    writer->busy = false;
    return true;
}
