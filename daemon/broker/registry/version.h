/*
 * One loaded version of a kernel: its description, its image, and the plan that an engine gets.
 * It never changes once published, and a batch holds it for as long as it has frames of it in
 * flight, so a reply is always decoded by the schema that encoded its request.
 *
 * Any thread that holds a version may read it, but for its JSON. It is made on the loop.
 */
#ifndef RD_BROKER_REGISTRY_VERSION_H
#define RD_BROKER_REGISTRY_VERSION_H

#include <stdatomic.h>

#include "daemon/abi/engine_protocol.h"
#include "daemon/broker/base/loop.h"
#include "proto/base/packet.h"
#include "proto/schema/description.h"

struct rd_pool;
struct rd_registry;

struct rd_version {
    struct rd_loop *loop;
    struct rd_description description;
    /* A reference. The loader sets it, and versions that fit the same lanes share it. */
    struct rd_pool *pool;
    void (*release_pool)(struct rd_pool *pool);
    struct rd_kernel_plan plan;
    int image, constants; /* or -1; kept open for the next engine, whatever becomes of the cache */
    char *manifest;

    atomic_uint refs;
    struct rd_task destroy;
};

/* Makes a version, referenced once, from what ringd-compile printed. Returns NULL on failure. */
struct rd_version *rd_version_new(struct rd_registry *registry, const char *manifest,
                                  json_object *compiled, struct rd_error *err);

/* For RD_OP_LOAD: adds the descriptors of its files, with `memory` between them unless NULL. */
void rd_version_add_fds(const struct rd_version *version, const struct rd_fds *memory,
                        struct rd_fds *fds);

void rd_version_ref(struct rd_version *version);
void rd_version_unref(struct rd_version *version);

/* Whether nothing at all would change, were one to replace the other. */
bool rd_version_same(const struct rd_version *a, const struct rd_version *b);

/* Whether a caller would pack the same requests for both. */
bool rd_version_same_messages(const struct rd_version *a, const struct rd_version *b);

/* Whether the lanes of one suit the other. */
bool rd_version_same_lanes(const struct rd_version *a, const struct rd_version *b);

/* A type as a plan names it: 0 for NULL, and for any other type with no fields. */
uint64_t rd_layout_of(const struct rd_type *type);

#endif
