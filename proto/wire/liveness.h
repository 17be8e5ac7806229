/*
 * The liveness word, by which a lane's client learns with no system call that the broker has died.
 * It is a robust futex in a page that clients can only read: Linux itself marks it when the thread
 * that owns it ends, however that comes about.
 */
#ifndef RD_LIVENESS_H
#define RD_LIVENESS_H

#include <linux/futex.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/base/error.h"
#include "proto/wire/lane_memory.h"

/* The owner's side. Linux reads it as the thread ends, so it must last until then or be closed. */
struct rd_liveness {
    int memfd; /* for clients */
    uint32_t *word;
    struct robust_list_head list;
    struct robust_list entry;
};

/* The calling thread becomes the owner, and can have no robust mutexes from then on. */
int rd_liveness_open(struct rd_liveness *liveness, struct rd_error *err);

/* Marks the word as Linux would. Safe if it is zeroed and was never opened. */
void rd_liveness_close(struct rd_liveness *liveness);

/* A client's side. `memfd` stays the caller's to close. */
const uint32_t *rd_liveness_map(int memfd, struct rd_error *err);
void rd_liveness_unmap(const uint32_t *word);

static inline bool rd_has_died(const uint32_t *word)
{
    return RD_LOAD(*word, RELAXED) & FUTEX_OWNER_DIED;
}

#endif
