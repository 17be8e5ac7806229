/*
 * Which epoch each of a state's writes was made in. A snapshot carries it, so after a crash or a
 * restore it lists just the epochs that the state descends from. docs/state.md has the caller's
 * rule.
 */
#ifndef RD_HISTORY_H
#define RD_HISTORY_H

#include <stdint.h>
#include <string.h>

#define RD_MAX_EPOCHS 32u

struct rd_epoch {
    uint64_t id;
    uint64_t after_writes; /* how many the state held when it began */
};

struct rd_history {
    uint32_t count;                        /* 0 without state, and then all is zeros */
    struct rd_epoch epochs[RD_MAX_EPOCHS]; /* the newest first */
};

static inline uint64_t rd_present_epoch(const struct rd_history *history)
{
    return history->epochs[0].id;
}

/* It takes the place of one that had no writes, so that idle restarts push nothing out. */
static inline void rd_begin_epoch(struct rd_history *history, struct rd_epoch epoch)
{
    if (!history->count || history->epochs[0].after_writes != epoch.after_writes) {
        history->count += history->count < RD_MAX_EPOCHS;
        memmove(history->epochs + 1, history->epochs, (history->count - 1) * sizeof epoch);
    }
    history->epochs[0] = epoch;
}

#endif
