/* A line on standard error that follows a long job. Only on a terminal, and never with --json. */
#ifndef RD_PROGRESS_H
#define RD_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    uint64_t total, done; /* bytes */
    uint64_t started_at, shown_at;
    bool visible;
};

void progress_start(struct progress *progress, uint64_t total);
void progress_add(struct progress *progress, const char *name, uint64_t bytes);

/* Wipes the line. Safe on one that is all zeros. */
void progress_end(struct progress *progress);

#endif
