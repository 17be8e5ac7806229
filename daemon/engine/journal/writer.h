/* The thread that writes and syncs the journal, one task at a time. For the engine's thread. */
#ifndef RD_ENGINE_WRITER_H
#define RD_ENGINE_WRITER_H

#include <semaphore.h>
#include <stdatomic.h>

#include "daemon/storage/journal_dir.h"

#define RD_KEPT_BYTES (16u << 20) /* of a buffer, for the next record */

struct rd_journal_writer {
    bool busy;  /* from a task's start until its end has been seen */
    bool spins; /* for a while after each task, as a wake-up can take as long as a sync */
    int events;
    sem_t started;
    atomic_bool done;

    /* The thread's while it is busy. */
    struct rd_journal_file file;
    struct rd_buffer record; /* empty: the task is to begin a segment */
    uint64_t commit;
    struct rd_error error;
};

/* The end of each task writes to the eventfd `events`. The thread lasts until the process ends. */
int rd_start_writer(struct rd_journal_writer *writer, int events, bool spins, struct rd_error *err);

/* While it is not busy. The first exchanges `record` for an empty buffer. */
void rd_write_record(struct rd_journal_writer *writer, struct rd_buffer *record, uint64_t commit);
void rd_write_segment(struct rd_journal_writer *writer);

/* True once for each task, when it has ended. */
bool rd_writer_has_ended(struct rd_journal_writer *writer);

#endif
