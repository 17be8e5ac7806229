/*
 * A tray: the messages that a feed's thread has read ahead of its subscriber. Their bytes are
 * bounded, and the oldest go first. One thread puts, and one takes.
 */
#ifndef RD_TRAY_H
#define RD_TRAY_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

#include "proto/error.h"

#define RD_TRAY_BYTES (32u << 20)

struct rd_tray {
    int fd;                       /* readable while there may be something to take */
    void (*dispose)(void *owner); /* of a message */
    struct rd_tray_entry *taken;

    pthread_mutex_t lock; /* guards all below */
    STAILQ_HEAD(, rd_tray_entry) queue;
    size_t bytes;
    bool signalled;
};

/* Close it whatever the status. */
int rd_tray_open(struct rd_tray *tray, void (*dispose)(void *owner), struct rd_error *err);
void rd_tray_close(struct rd_tray *tray);

/* Takes over `owner`, in which the message lies. */
void rd_tray_put(struct rd_tray *tray, void *owner, const void *message, size_t len);

/* As a feed's take(). */
bool rd_tray_take(struct rd_tray *tray, const void **message, size_t *len);

#endif
