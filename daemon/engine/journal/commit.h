/* Commits: from a write in a kernel's memory to its caller's reply. For the engine's thread. */
#ifndef RD_ENGINE_COMMIT_H
#define RD_ENGINE_COMMIT_H

#include "daemon/engine/journal/entry.h"

enum rd_commit_stage {
    RD_COMMIT_STOPPING,
    RD_COMMIT_COLLECTING,
    RD_COMMIT_OVERFLOWED, /* beside a running kernel, which now stops for the rest */
    RD_COMMIT_WRITING,
    RD_COMMIT_FAILED,
};

struct rd_commit {
    TAILQ_ENTRY(rd_commit) link;
    enum rd_commit_stage stage;
    uint64_t number, since;
    bool beside;     /* its one member need not stop, but only not be launched again */
    uint64_t writes; /* of that member, at the cut; else UINT64_MAX */
    bool in_doubt;   /* it failed, but may be on the disk */
    struct rd_buffer entries;
    struct rd_entry_draft draft; /* of `members[collected]` */
    size_t collected, count;
    struct rd_kernel *members[];
};

/* Moves all commits on, and never waits. Returns when to call it again. */
uint64_t rd_poll_commits(struct rd_engine *engine);

/* For a group that has none under way. */
void rd_begin_commit(struct rd_engine *engine, struct rd_kernel *kernel);

/* Ends a failed commit that is not undone: its writes stay in memory, with unknown outcomes. */
void rd_give_up_commit(struct rd_engine *engine, struct rd_commit *commit);

/* Ends a failed commit that has been undone. */
void rd_drop_failed_commit(struct rd_engine *engine, struct rd_commit *commit);

#endif
