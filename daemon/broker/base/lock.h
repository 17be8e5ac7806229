/* A mutex that is held to the end of a block. Any thread. */
#ifndef RD_BROKER_BASE_LOCK_H
#define RD_BROKER_BASE_LOCK_H

#include <pthread.h>

static inline void rd_unlock_at_end(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Unlocks however the block is left, and only after the value of a `return` has been worked out. */
#define RD_LOCK_SCOPE(mutex)                                                         \
    pthread_mutex_t *scope_lock __attribute__((cleanup(rd_unlock_at_end), unused)) = \
        (pthread_mutex_lock(mutex), (mutex))

#endif
