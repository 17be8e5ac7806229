/* The journal as an engine holds it. commit.c has the terms. For the engine's thread. */
#ifndef RD_ENGINE_JOURNAL_H
#define RD_ENGINE_JOURNAL_H

#include "daemon/engine/core/engine.h"
#include "daemon/engine/journal/writer.h"

/* The one collection that can be under way. */
struct rd_collector {
    struct rd_collection_result *result;
    struct rd_collection collection;
    struct rd_kernel *kernel; /* NULL: it is free */
    uint64_t launched_at;
};

TAILQ_HEAD(rd_commit_list, rd_commit);

struct rd_journal {
    struct rd_collector collector;
    struct rd_journal_writer writer;
    uint32_t *wrote; /* a word for each kernel, which its dispatch loop sets after a write */

    struct rd_kernel_list behind;  /* changed kernels whose commits are not yet due, by time */
    struct rd_kernel_list pending; /* those that are due, or may have callers waiting */
    struct rd_commit_list cutting; /* commits that stop or collect their kernels */
    struct rd_commit_list queued;  /* those whose entries are in `record`, */
    struct rd_commit_list syncing; /* those that the writer has, */
    struct rd_commit_list failed;  /* and those that it could not write, until they are undone */
    struct rd_buffer record;
    struct rd_buffer spare; /* for a commit's entries, as fresh pages cost more than the copy */
    uint64_t number;        /* the last that a commit or a base was given */
    uint64_t synced;        /* the last commit on the disk */
    uint64_t busy_at;       /* when a commit last ended */
    unsigned quiesced;      /* kernels */
    bool has_started;       /* what the last engine left is settled */

    struct rd_error failure; /* of the last write; until it is mended, writes are refused */
    uint64_t probe_at;
    unsigned unsaved; /* kernels whose writes are refused, as their base cannot be written */

    /* For compaction. */
    uint64_t bytes;         /* on the disk */
    uint64_t weight;        /* roughly what merging all of that into snapshots would write */
    uint64_t generation;    /* of the weights */
    uint64_t fixed_limit;   /* from RINGD_JOURNAL_BYTES, or 0 */
    bool wants_segment;     /* until the writer has tried to begin one, */
    uint64_t begun_segment; /* whose number this then is; 0 if that failed */
    struct rd_compaction *compaction;
    uint64_t compact_at; /* not before */

    struct rd_journal_view view; /* kept for loads */
    bool has_view;
};

/* Takes over the journal in the state directory. Damage is left for loads to meet. */
int rd_open_journal(struct rd_engine *engine, uint64_t fixed_limit, struct rd_error *err);

/* A number above that of every commit and base that this engine has met. */
uint64_t rd_next_commit_number(struct rd_journal *journal);

/*
 * A kernel's entries, until the view is dropped. The view is read once, for all kernels, so drop it
 * before asking for those of a kernel that has committed since.
 */
int rd_find_entries(struct rd_engine *engine, const char *id, struct rd_entries *entries,
                    struct rd_error *err);
void rd_drop_journal_view(struct rd_journal *journal);

/* Tells the broker whether writes are being refused. `cause` may be NULL if nothing is new. */
void rd_publish_disk_trouble(struct rd_engine *engine, const struct rd_error *cause);

#endif
