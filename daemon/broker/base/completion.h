/* The callback that ends an asynchronous operation. Its owner embeds it. The loop's thread only. */
#ifndef RD_BROKER_BASE_COMPLETION_H
#define RD_BROKER_BASE_COMPLETION_H

#include <json-c/json.h>
#include <stdlib.h>

#include "proto/base/error.h"

struct rd_completion {
    /*
     * Called exactly once, perhaps before the operation's own function returns: with status 0 and
     * a result that the callback must put, or with a failure and its text. The text can be
     * a compiler's whole log, which is why it is no rd_error.
     */
    void (*done)(struct rd_completion *completion, int status, const char *text,
                 json_object *result);
};

static inline void rd_complete(struct rd_completion *completion, json_object *result)
{
    completion->done(completion, RINGD_OK, NULL, result);
}

static inline void rd_complete_error(struct rd_completion *completion, const struct rd_error *err)
{
    completion->done(completion, err->status, err->text, NULL);
}

/* Zeroed memory for an operation's state. Without any, it fails the operation and returns NULL. */
static inline void *rd_operation_alloc(struct rd_completion *completion, size_t size)
{
    void *memory = calloc(1, size);

    if (!memory && completion)
        completion->done(completion, RINGD_E_SYSTEM, "the daemon is out of memory", NULL);
    return memory;
}

#endif
