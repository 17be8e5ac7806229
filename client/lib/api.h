/* What every public function does first or last: read options, notice a fork, record a failure. */
#ifndef RD_API_H
#define RD_API_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "proto/error.h"

/* How many forks lie behind this process. A handle made under another count is not ours. */
extern unsigned rd_fork_generation __attribute__((visibility("hidden")));

/* Whether a library's threads are, or can be, this process's. `owner` is that library's, from 0. */
bool rd_claim_threads(atomic_uint *owner);

/* This thread's ringd_last_error(). */
struct rd_error *rd_last_error(void);

/* Records a failure that needs no more than its general text, cheaply. Returns `status`. */
int rd_fail_plainly(int status);

/*
 * Copies a caller's struct that begins with its size into ours, of `size` bytes. What the caller
 * does not know is zero, as is everything if `theirs` is NULL; what we do not know must be zero.
 */
int rd_read_sized(void *ours, size_t size, const void *theirs, const char *type_name);

/* Starts a thread that takes none of the program's signals. */
int rd_start_thread(pthread_t *thread, void *(*run)(void *), void *arg, struct rd_error *err);

#endif
