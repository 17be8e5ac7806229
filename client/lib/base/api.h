/* What every public function does first or last: read options, notice a fork, record a failure. */
#ifndef RD_API_H
#define RD_API_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include <ringd/ringd.h>

#include "proto/base/error.h"

/* How many forks lie behind this process. A handle made under another count is not ours. */
extern unsigned rd_fork_generation __attribute__((visibility("hidden")));

/* This thread's ringd_last_error(). */
struct rd_error *rd_last_error(void);

/* Fails cheaply, where the status's general text is enough. Returns `status`. */
static inline int rd_fail_without_text(struct rd_error *err, int status)
{
    err->text[0] = '\0';
    return err->status = status;
}

/* The same for this thread's last error. */
int rd_fail_plainly(int status);

/* Refuses NULL, and a parent process's handle. Each begins with its rd_fork_generation. */
static inline int rd_check_handle(const void *handle, const char *name)
{
    if (!handle) {
        rd_fail(rd_last_error(), RINGD_E_INVALID, "the %s is NULL", name);
        return RINGD_E_INVALID;
    }
    return *(const unsigned *)handle == rd_fork_generation ? RINGD_OK
                                                           : rd_fail_plainly(RINGD_E_FORKED);
}

static inline int rd_check_wait(int64_t wait_us)
{
    if (wait_us >= RINGD_FOREVER)
        return RINGD_OK;
    return rd_fail(rd_last_error(), RINGD_E_INVALID, "wait_us is negative, but not RINGD_FOREVER");
}

/* Zeroed memory; or NULL, with `err` filled in. */
static inline void *rd_allocate(size_t bytes, struct rd_error *err)
{
    void *memory = calloc(1, bytes);

    if (!memory)
        rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    return memory;
}

/*
 * Copies a caller's struct that begins with its size into ours, of `size` bytes. What the caller
 * does not know is zero, as is everything if `theirs` is NULL; what we do not know must be zero.
 */
int rd_read_sized(void *ours, size_t size, const void *theirs, const char *type_name);

#endif
