/* A kernel's description, turned into a version. Holding and dropping are for any thread. */
#include "daemon/broker/registry/version.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/broker/registry/registry.h"
#include "daemon/storage/disk.h"
#include "daemon/storage/state_types.h"
#include "proto/base/text.h"

/* ---- The plan: the description as an engine is sent it, with no pointers ---- */

/* NULL becomes empty. Is false if the text had to be cut. */
#define COPY(array, text) copy(array, sizeof(array), text)

static bool copy(char *out, size_t size, const char *text)
{
    return (size_t)snprintf(out, size, "%s", text ? text : "") < size;
}

uint64_t rd_layout_of(const struct rd_type *type)
{
    return type && type->size ? type->hash : 0;
}

static int plan_state(struct rd_kernel_plan *plan, const struct rd_description *kernel,
                      uint32_t index, struct rd_error *err)
{
    const struct rd_state_description *from = &kernel->states[index];
    struct rd_state_plan *state = &plan->states[index];

    *state = (struct rd_state_plan){
        .bytes = from->bytes,
        .layout = from->type->hash,
        .per_key = from->per_key,
        .idle_ms = from->idle_ms,
        .rank = from->rank,
        .unsaved_rows = from->has_saved_rows ? from->shape[0] - from->saved_rows : 0,
        .row_range = {from->row_range[0], from->row_range[1]},
        .required = from->required,
        .declared_writes = from->declared_writes,
        .whole_folder = from->whole_folder,
    };
    memcpy(state->shape, from->shape, sizeof state->shape);
    if (from->type->nesting == 0 && from->type->kind != RD_KIND_STRUCT)
        COPY(state->scalar, from->type->name);
    for (uint32_t i = 0; from->length && i < kernel->state_count; i++) {
        if (strcmp(from->length, kernel->states[i].name) == 0) {
            state->growable = true;
            state->length = i;
        }
    }
    plan->required |= (uint32_t)from->required << index;
    plan->from_files |= (uint32_t)(from->file != NULL) << index;
    if (!COPY(state->name, from->name))
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "name: over %zu bytes: %s",
                       sizeof state->name - 1, from->name);
    if (!COPY(state->file, from->file))
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "file: over %zu bytes: %s",
                       sizeof state->file - 1, from->file);
    return 0;
}

/* Spells the value as `--set` would. */
static void record_param(struct rd_param_record *record, const struct rd_param_description *param)
{
    bool is_list = json_object_is_type(param->value, json_type_array);

    COPY(record->name, param->name);
    record->given_by = param->given_by;
    for (size_t i = 0; i < (is_list ? rd_json_length(param->value) : 1); i++) {
        json_object *item = is_list ? json_object_array_get_idx(param->value, i) : param->value;
        const char *text = item ? json_object_get_string(item) : "";

        rd_join(record->value, sizeof record->value, ",", "%s", text);
        record->checksum = rd_checksum(text, strlen(text), record->checksum);
    }
}

static void plan_route(struct rd_route_plan *route, const struct rd_route_description *from)
{
    route->kind = from->kind;
    route->optional = from->optional;
    route->layout = rd_layout_of(from->type);
    COPY(route->kernel, from->kernel);
    COPY(route->message, from->message);
    COPY(route->topic, from->topic);
}

static void plan_input(struct rd_input_plan *input, const struct rd_description *kernel,
                       uint32_t type)
{
    const struct rd_message_description *message = &kernel->messages[type];

    *input = (struct rd_input_plan){
        .type = type,
        .sharding = message->access == RD_ACCESS_KEYED   ? RD_SHARD_BY_KEY
                    : message->access == RD_ACCESS_WRITE ? RD_SHARD_BY_SENDER
                                                         : RD_SHARD_ANY,
        .max_request = message->max_request_bytes,
        .max_reply = message->max_reply_bytes,
        .layout = rd_layout_of(kernel->schema->messages[type].request),
        .reply_layout = rd_layout_of(kernel->schema->messages[type].reply),
    };
    COPY(input->name, message->name);
    COPY(input->topic, message->subscribe);
}

static void plan_mail(struct rd_messaging_plan *messaging, const struct rd_description *kernel)
{
    messaging->capacity = kernel->queue_capacity;
    messaging->priority = kernel->queue.priority;
    messaging->single_poller = kernel->traits.single_poller;
    messaging->has_local_inbox = kernel->messaging == RD_MESSAGING_SHARED_MEMORY;
    messaging->route_count = kernel->route_count;
    for (uint32_t i = 0; i < kernel->route_count; i++)
        plan_route(&messaging->routes[i], &kernel->routes[i]);
    for (uint32_t type = 0; type < kernel->message_count; type++)
        if (kernel->messages[type].inbox && messaging->input_count < RD_MAX_INPUTS)
            plan_input(&messaging->inputs[messaging->input_count++], kernel, type);
}

static int plan_kernel(struct rd_kernel_plan *plan, const struct rd_description *kernel,
                       struct rd_error *err)
{
    COPY(plan->id, kernel->id);
    memcpy(plan->grid, kernel->grid, sizeof plan->grid);
    memcpy(plan->block, kernel->block, sizeof plan->block);
    plan->scratch_bytes = kernel->shared_memory_bytes;
    plan->constants_bytes = kernel->constants_bytes;
    plan->workspace_bytes = kernel->workspace_bytes;
    plan->max_run_ms = kernel->max_run_ms;
    plan->idle_ms = kernel->idle_ms;
    plan->event_driven = kernel->mode == RD_MODE_EVENT_DRIVEN;
    plan->has_hook = kernel->on_launch;
    plan->durable = kernel->durability == RD_DURABILITY_DISK;
    for (uint32_t i = 0; i < kernel->message_count; i++)
        plan->writes |=
            kernel->messages[i].access != RD_ACCESS_READ && !kernel->messages[i].read_only;
    plan->cooperative = kernel->compile.cooperative_groups;
    plan->prints = kernel->compile.preset == RD_PRESET_DEBUG;
    plan->params.count = kernel->param_count;
    for (uint32_t i = 0; i < kernel->param_count; i++)
        record_param(&plan->params.of[i], &kernel->params[i]);
    plan_mail(&plan->messaging, kernel);
    plan->state_count = kernel->state_count;
    rd_write_state_types(plan->types, kernel);
    for (uint32_t i = 0; i < kernel->state_count; i++)
        if (plan_state(plan, kernel, i, err))
            return err->status;
    return 0;
}

/* ---- Versions ---- */

static void destroy(struct rd_task *task)
{
    struct rd_version *version = RD_OWNER(task, struct rd_version, destroy);

    if (version->pool)
        version->release_pool(version->pool);
    if (version->image >= 0)
        close(version->image);
    if (version->constants >= 0)
        close(version->constants);
    rd_description_release(&version->description);
    free(version->manifest);
    free(version);
}

static int fill(struct rd_version *version, const char *manifest, json_object *compiled,
                struct rd_error *err)
{
    const char *image = rd_json_string(compiled, "image", NULL); /* none if only described */
    const char *constants = rd_json_string(compiled, "constants", NULL);

    version->image = -1;
    version->constants = constants ? open(constants, O_RDONLY | O_CLOEXEC) : -1;
    if (constants && version->constants < 0)
        return rd_fail_errno(err, "cannot open its constants %s", constants);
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
    return plan_kernel(&version->plan, &version->description, err);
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

void rd_version_add_fds(const struct rd_version *version, const struct rd_fds *memory,
                        struct rd_fds *fds)
{
    fds->fd[fds->count++] = version->image;
    for (unsigned i = 0; memory && i < memory->count; i++)
        fds->fd[fds->count++] = memory->fd[i];
    if (version->plan.constants_bytes)
        fds->fd[fds->count++] = version->constants;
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
        a->description.queue_capacity != b->description.queue_capacity ||
        a->description.small_request_bytes != b->description.small_request_bytes ||
        a->description.traits.small_reply_bytes != b->description.traits.small_reply_bytes)
        return false;
    for (unsigned i = 0; i < a->description.schema->message_count; i++)
        if (a->description.messages[i].max_request_bytes !=
                b->description.messages[i].max_request_bytes ||
            a->description.messages[i].max_reply_bytes !=
                b->description.messages[i].max_reply_bytes)
            return false;
    return true;
}
