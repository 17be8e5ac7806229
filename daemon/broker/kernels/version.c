/* A kernel's description, turned into a version. Holding and dropping are for any thread. */
#include "daemon/broker/kernels/version.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/broker/calls/pool.h"
#include "daemon/broker/kernels/routes.h"
#include "daemon/snapshot/disk.h"
#include "proto/json.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

static uint32_t u32_of(json_object *object, const char *key)
{
    return (uint32_t)rd_json_u64(object, key, 0);
}

static bool says(json_object *object, const char *key, const char *value)
{
    return strcmp(rd_json_string(object, key, ""), value) == 0;
}

static int copy_text(char *out, size_t size, json_object *object, const char *key,
                     struct rd_error *err)
{
    const char *text = rd_json_string(object, key, "");

    if ((size_t)snprintf(out, size, "%s", text) < size)
        return 0;
    return rd_fail(err, RINGD_E_BAD_MANIFEST, "%s: over %zu bytes: %s", key, size - 1, text);
}

static void read_extent(uint32_t extent[3], json_object *description, const char *key)
{
    json_object *list = rd_json_member(description, key, json_type_array);

    for (size_t i = 0; i < 3 && i < rd_json_length(list); i++)
        extent[i] = (uint32_t)json_object_get_uint64(json_object_array_get_idx(list, i));
}

static int read_state(struct rd_version *version, size_t index, json_object *json,
                      struct rd_error *err)
{
    struct rd_state_plan *state = &version->plan.states[index];
    json_object *shape = rd_json_member(json, "shape", json_type_array);
    json_object *range = rd_json_member(json, "row_range", json_type_array);
    const struct rd_type *type =
        rd_schema_type(version->schema, rd_json_string(json, "type", ""), err);

    if (!type || copy_text(state->name, sizeof state->name, json, "name", err) ||
        copy_text(state->file, sizeof state->file, json, "file", err))
        return err->status;
    if (rd_json_length(shape) > LENGTH(state->shape))
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "state '%s' has over %zu dimensions", state->name,
                       LENGTH(state->shape));
    if (type->nesting == 0 && type->kind != RD_KIND_STRUCT)
        snprintf(state->scalar, sizeof state->scalar, "%s", type->name);
    state->bytes = rd_json_u64(json, "bytes", 0);
    state->per_key = u32_of(json, "per_key");
    state->rank = (uint32_t)rd_json_length(shape);
    for (uint32_t i = 0; i < state->rank; i++)
        state->shape[i] = json_object_get_uint64(json_object_array_get_idx(shape, i));
    state->unsaved_rows = state->shape[0] - rd_json_u64(json, "saved_rows", state->shape[0]);
    for (size_t i = 0; i < rd_json_length(range) && i < LENGTH(state->row_range); i++)
        state->row_range[i] = json_object_get_double(json_object_array_get_idx(range, i));
    state->layout = type->hash;
    state->idle_ms = u32_of(json, "idle_ms");
    state->whole_folder = rd_json_bool(json, "whole_folder", false);
    version->plan.required |= (uint32_t)rd_json_bool(json, "required", false) << index;
    version->plan.from_files |= (uint32_t)(*state->file != '\0') << index;
    return 0;
}

static void find_length(struct rd_kernel_plan *plan, struct rd_state_plan *state, json_object *json)
{
    for (uint32_t i = 0; i < plan->state_count; i++) {
        if (says(json, "length", plan->states[i].name)) {
            state->growable = true;
            state->length = i;
        }
    }
}

/* Adds to a parameter's value, as `--set` would spell it. */
static void add_item(struct rd_param_record *record, json_object *item)
{
    const char *text = item ? json_object_get_string(item) : "";
    size_t used = strlen(record->value);

    snprintf(record->value + used, sizeof record->value - used, "%s%s", used ? "," : "", text);
    record->checksum = rd_checksum(text, strlen(text), record->checksum);
}

static void read_params(struct rd_param_records *records, json_object *description)
{
    json_object *params = rd_json_member(description, "params", json_type_object);
    json_object *given = rd_json_member(description, "params_given_by", json_type_object);

    if (!params || json_object_object_length(params) > RD_MAX_PARAMS)
        return;
    json_object_object_foreach (params, name, value) {
        struct rd_param_record *record = &records->of[records->count++];

        snprintf(record->name, sizeof record->name, "%s", name);
        record->given_by = says(given, name, "set")        ? RD_GIVEN_BY_SET
                           : says(given, name, "manifest") ? RD_GIVEN_BY_MANIFEST
                                                           : RD_GIVEN_BY_DEFAULT;
        if (!json_object_is_type(value, json_type_array))
            add_item(record, value);
        else
            for (size_t i = 0; i < rd_json_length(value); i++)
                add_item(record, json_object_array_get_idx(value, i));
    }
}

static int read_plan(struct rd_version *version, struct rd_error *err)
{
    json_object *description = version->description;
    json_object *compile = rd_json_member(description, "compile", json_type_object);
    json_object *states = rd_json_member(description, "state", json_type_array);
    struct rd_kernel_plan *plan = &version->plan;

    read_extent(plan->grid, description, "grid");
    read_extent(plan->block, description, "block");
    plan->scratch_bytes = u32_of(description, "shared_memory_bytes");
    plan->max_run_ms = u32_of(description, "max_run_ms");
    plan->idle_ms = u32_of(description, "idle_ms");
    plan->event_driven = says(description, "mode", "event_driven");
    plan->has_hook = rd_json_string(description, "on_launch", NULL);
    plan->cooperative = rd_json_bool(compile, "cooperative_groups", false);
    plan->prints = says(compile, "preset", "debug");
    read_params(&plan->params, description);

    if (rd_json_length(states) > RD_MAX_STATES)
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "over %u states", RD_MAX_STATES);
    plan->state_count = (uint32_t)rd_json_length(states);
    for (size_t i = 0; i < plan->state_count; i++)
        if (read_state(version, i, json_object_array_get_idx(states, i), err))
            return err->status;
    for (size_t i = 0; i < plan->state_count; i++)
        find_length(plan, &plan->states[i], json_object_array_get_idx(states, i));
    return copy_text(plan->id, sizeof plan->id, description, "id", err);
}

static void read_terms(struct rd_version *version)
{
    json_object *messages = rd_json_member(version->description, "messages", json_type_array);
    json_object *queue = rd_json_member(version->description, "queue", json_type_object);

    version->capacity = u32_of(version->description, "queue_capacity");
    version->priority = (int)rd_json_i64(queue, "priority", 0);
    version->profiling = rd_json_bool(queue, "profiling", false);
    rd_statuses_from_json(&version->statuses, version->description);
    for (unsigned i = 0; i < version->schema->message_count; i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        struct rd_message_terms *terms = &version->messages[i];

        terms->max_request = u32_of(message, "max_request_bytes");
        terms->max_reply = u32_of(message, "max_reply_bytes");
        terms->keyed = says(message, "access", "keyed");
        if (version->max_request < terms->max_request)
            version->max_request = terms->max_request;
        if (version->max_reply < terms->max_reply)
            version->max_reply = terms->max_reply;
    }
}

static void destroy(struct rd_task *task)
{
    struct rd_version *version = RD_OWNER(task, struct rd_version, destroy);

    if (version->pool)
        rd_pool_drop(version->pool);
    if (version->image >= 0)
        close(version->image);
    rd_schema_free(version->schema);
    json_object_put(version->description);
    free(version->manifest);
    free(version);
}

static int fill(struct rd_version *version, const char *manifest, json_object *compiled,
                struct rd_error *err)
{
    const char *image = rd_json_string(compiled, "image", NULL); /* none if only described */

    version->description = json_object_get(rd_json_member(compiled, "kernel", json_type_object));
    version->image = image ? open(image, O_RDONLY | O_CLOEXEC) : -1;
    if (image && version->image < 0)
        return rd_fail_errno(err, "cannot open the compiled image %s", image);
    if (!(version->manifest = strdup(manifest)))
        return rd_fail_errno(err, "cannot load it");
    version->schema = rd_schema_from_json(version->description, err);
    if (!version->schema)
        return err->status;
    version->strict_schema = rd_json_u64(version->description, "strict_schema", 0);
    read_terms(version);
    if (read_plan(version, err))
        return err->status;
    rd_read_mail_plan(version);
    return 0;
}

struct rd_version *rd_version_new(const char *manifest, json_object *compiled, struct rd_error *err)
{
    struct rd_version *version = calloc(1, sizeof *version);

    if (!version) {
        rd_fail_errno(err, "cannot load %s", manifest);
        return NULL;
    }
    atomic_init(&version->holders, 1);
    version->destroy.run = destroy;
    if (fill(version, manifest, compiled, err) == 0)
        return version;
    rd_error_prefix(err, "%s: ", manifest);
    destroy(&version->destroy);
    return NULL;
}

void rd_version_hold(struct rd_version *version)
{
    atomic_fetch_add(&version->holders, 1);
}

void rd_version_drop(struct rd_version *version)
{
    if (atomic_fetch_sub(&version->holders, 1) == 1)
        rd_post(&version->destroy);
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
           json_object_equal(a->description, b->description) && fstat(a->image, &was) == 0 &&
           fstat(b->image, &now) == 0 && was.st_dev == now.st_dev && was.st_ino == now.st_ino;
}

bool rd_version_same_messages(const struct rd_version *a, const struct rd_version *b)
{
    if (a->schema->hash != b->schema->hash)
        return false;
    for (unsigned i = 0; i < a->schema->message_count; i++)
        if (!same_defaults(a->schema->messages[i].request, b->schema->messages[i].request))
            return false;
    return true;
}

bool rd_version_same_lanes(const struct rd_version *a, const struct rd_version *b)
{
    if (!rd_version_same_messages(a, b) || a->capacity != b->capacity)
        return false;
    for (unsigned i = 0; i < a->schema->message_count; i++)
        if (a->messages[i].max_request != b->messages[i].max_request ||
            a->messages[i].max_reply != b->messages[i].max_reply)
            return false;
    return true;
}
