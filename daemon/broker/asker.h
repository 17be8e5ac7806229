/* Whoever waits for the end of an operation. The loop's thread only. */
#ifndef RD_ASKER_H
#define RD_ASKER_H

#include <json-c/json.h>

#include "proto/base/error.h"

struct rd_asker {
    /*
     * Called exactly once, perhaps before the operation's own function returns: with status 0 and
     * a result that is now the asker's to put, or with a failure and its text. The text can be a
     * compiler's whole log, which is why it is no rd_error.
     */
    void (*answer)(struct rd_asker *asker, int status, const char *text, json_object *result);
};

static inline void rd_grant(struct rd_asker *asker, json_object *result)
{
    asker->answer(asker, RINGD_OK, NULL, result);
}

static inline void rd_refuse(struct rd_asker *asker, const struct rd_error *err)
{
    asker->answer(asker, err->status, err->text, NULL);
}

static inline void rd_refuse_no_memory(struct rd_asker *asker)
{
    asker->answer(asker, RINGD_E_SYSTEM, "the daemon is out of memory", NULL);
}

#endif
