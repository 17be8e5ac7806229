/* A kernel's description, turned into a version. Holding and dropping are for any thread. */
#include "daemon/broker/registry/version.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/broker/registry/plan.h"
#include "daemon/broker/registry/registry.h"

static void destroy(struct rd_task *task)
{
    struct rd_version *version = RD_OWNER(task, struct rd_version, destroy);

    if (version->pool)
        version->release_pool(version->pool);
    if (version->image >= 0)
        close(version->image);
    rd_description_release(&version->description);
    free(version->manifest);
    free(version);
}

static int fill(struct rd_version *version, const char *manifest, json_object *compiled,
                struct rd_error *err)
{
    const char *image = rd_json_string(compiled, "image", NULL); /* none if only described */

    version->image = image ? open(image, O_RDONLY | O_CLOEXEC) : -1;
    if (image && version->image < 0)
        return rd_fail_errno(err, "cannot open the compiled image %s", image);
    if (!(version->manifest = strdup(manifest)))
        return rd_fail_errno(err, "cannot load it");
    if (rd_description_from_json(&version->description, json_object_object_get(compiled, "kernel"),
                                 err))
        return err->status;
    /* The cache names an image by the hash of its bytes. */
    if (image && rd_json_bool(compiled, "shareable", false))
        snprintf(version->plan.image, sizeof version->plan.image, "%s", basename(image));
    return rd_plan_kernel(&version->plan, &version->description, err);
}

struct rd_version *rd_version_new(struct rd_registry *registry, const char *manifest,
                                  json_object *compiled, struct rd_error *err)
{
    struct rd_version *version = calloc(1, sizeof *version);

    if (!version) {
        rd_fail_errno(err, "cannot load %s", manifest);
        return NULL;
    }
    atomic_init(&version->refs, 1);
    version->destroy.run = destroy;
    version->loop = registry->loop;
    if (fill(version, manifest, compiled, err) == 0)
        return version;
    rd_error_prefix(err, "%s: ", manifest);
    destroy(&version->destroy);
    return NULL;
}

void rd_version_ref(struct rd_version *version)
{
    atomic_fetch_add(&version->refs, 1);
}

void rd_version_unref(struct rd_version *version)
{
    if (atomic_fetch_sub(&version->refs, 1) == 1)
        rd_post(version->loop, &version->destroy);
}

/* Of two types with one layout. Callers learn defaults when they attach. */
static bool same_defaults(const struct rd_type *a, const struct rd_type *b)
{
    if (a->kind != RD_KIND_STRUCT)
        return !a->element || same_defaults(a->element, b->element);
    for (uint32_t i = 0; i < a->count; i++)
        if (!json_object_equal(a->fields[i].default_value, b->fields[i].default_value) ||
            !same_defaults(a->fields[i].type, b->fields[i].type))
            return false;
    return true;
}

bool rd_version_same(const struct rd_version *a, const struct rd_version *b)
{
    struct stat was, now;

    return strcmp(a->manifest, b->manifest) == 0 &&
           json_object_equal(a->description.json, b->description.json) &&
           fstat(a->image, &was) == 0 && fstat(b->image, &now) == 0 && was.st_dev == now.st_dev &&
           was.st_ino == now.st_ino;
}

bool rd_version_same_messages(const struct rd_version *a, const struct rd_version *b)
{
    if (a->description.schema->hash != b->description.schema->hash)
        return false;
    for (unsigned i = 0; i < a->description.schema->message_count; i++)
        if (!same_defaults(a->description.schema->messages[i].request,
                           b->description.schema->messages[i].request))
            return false;
    return true;
}

bool rd_version_same_lanes(const struct rd_version *a, const struct rd_version *b)
{
    if (!rd_version_same_messages(a, b) ||
        a->description.queue_capacity != b->description.queue_capacity)
        return false;
    for (unsigned i = 0; i < a->description.schema->message_count; i++)
        if (a->description.messages[i].max_request_bytes !=
                b->description.messages[i].max_request_bytes ||
            a->description.messages[i].max_reply_bytes !=
                b->description.messages[i].max_reply_bytes)
            return false;
    return true;
}
