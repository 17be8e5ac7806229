/*
 * One loaded version of a kernel: what its description says, in the forms that the broker needs.
 * It never changes once published, and a batch holds it for as long as it has frames of it in
 * flight, so a reply is always decoded by the schema that encoded its request.
 *
 * Any thread that holds a version may read it, but for `description`. It is made on the loop.
 */
#ifndef RD_VERSION_H
#define RD_VERSION_H

#include <stdatomic.h>

#include "daemon/broker/loop.h"
#include "daemon/engine/protocol.h"
#include "proto/statuses.h"
#include "proto/types.h"

struct rd_message_terms {
    uint32_t max_request, max_reply;
    bool keyed;
};

struct rd_version {
    struct rd_schema *schema;
    struct rd_pool
        *pool; /* held; the loader sets it, and versions that fit the same lanes share it */
    uint64_t strict_schema;
    uint32_t capacity;
    uint32_t max_request, max_reply; /* over all messages */
    int priority;
    bool profiling;
    struct rd_statuses statuses;
    struct rd_message_terms messages[RD_MAX_MESSAGES];

    struct rd_kernel_plan plan;
    int image; /* kept open for the next engine, whatever becomes of the cache */
    char *manifest;
    json_object *description; /* the loop's only: json-c's counts are not atomic */

    atomic_uint holders;
    struct rd_task destroy;
};

/* Makes a version, held once, from what ringd-compile printed. Returns NULL on failure. */
struct rd_version *rd_version_new(const char *manifest, json_object *compiled,
                                  struct rd_error *err);

void rd_version_hold(struct rd_version *version);
void rd_version_drop(struct rd_version *version);

/* Whether nothing at all would change, were one to replace the other. */
bool rd_version_same(const struct rd_version *a, const struct rd_version *b);

/* Whether a caller would pack the same requests for both. */
bool rd_version_same_messages(const struct rd_version *a, const struct rd_version *b);

/* Whether the lanes of one suit the other. */
bool rd_version_same_lanes(const struct rd_version *a, const struct rd_version *b);

#endif
