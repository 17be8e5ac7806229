/* A kernel's description: its keys, which are its manifest's too, and its form as JSON. */
#include "proto/schema/description.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_MS INT32_MAX

const char *const rd_mode_names[] = {"persistent", "event_driven", NULL};
const char *const rd_scope_names[] = {"thread", "warp", "block", "grid", NULL};
const char *const rd_access_names[] = {"read", "write", "keyed", NULL};
const char *const rd_route_kind_names[] = {"send", "forward", "publish", NULL};
const char *const rd_compute_mode_names[] = {"any", "default", "exclusive_process", NULL};
const char *const rd_domain_names[] = {"general", "graph_analytics", "spatial_simulation",
                                       "actor_model", NULL};
static const char *const presets[] = {"default", "debug", "performance", "ada", NULL};
static const char *const messagings[] = {"atomic_queue", "shared_memory", "p2p", "nccl", NULL};
static const char *const durabilities[] = {"disk", "memory", NULL};
static const char *const givers[] = {"default", "manifest", "set", NULL};

/* Each table defines OWNER, the struct that it fills. JSON has the keys in the tables' order. */
#define AT(member) offsetof(OWNER, member)
#define KEY_IN(key, member, kind) \
    .name = #key, .type = RD_KEY_##kind, .offset = AT(member), .size = sizeof((OWNER *)0)->member
#define KEY(key, kind) KEY_IN(key, key, kind)
#define OTHER(key) .name = #key, .type = RD_KEY_OTHER
#define ITEMS(kind, c_type, table)                                     \
    .item = &(const struct rd_key)                                     \
    {                                                                  \
        .type = RD_KEY_##kind, .size = sizeof(c_type), .keys = (table) \
    }

#define OWNER struct rd_queue_defaults
const struct rd_key rd_queue_keys[] = {
    {KEY(priority, I32), .min = INT8_MIN, .max = INT8_MAX},
    {KEY(out_of_order, BOOL)},
    {KEY(profiling, BOOL)},
    {0},
};
#undef OWNER

#define OWNER struct rd_compile_options
const struct rd_key rd_compile_keys[] = {
    {KEY(preset, CHOICE), .choices = presets},
    {KEY(cubin, BOOL)},
    {KEY(fast_math, BOOL)},
    {KEY(max_registers, U32), .min = 24, .max = 255},
    {KEY(restrict_pointers, BOOL)},
    {KEY(cooperative_groups, BOOL)},
    {KEY(dynamic_parallelism, BOOL)},
    {KEY(unified_memory, BOOL)},
    {KEY(position_independent, BOOL)},
    {KEY(compute_mode, CHOICE), .choices = rd_compute_mode_names},
    {KEY(arch, STRING), .nullable = true, .by_caller = true},
    {KEY(compute_capability, STRING), .nullable = true, .by_caller = true},
    {KEY(include_dirs, STRINGS)},
    {KEY(extra_options, STRINGS)},
    {0},
};
#undef OWNER

#define OWNER struct rd_triton_model
static const struct rd_key triton_keys[] = {
    {KEY(name, STRING)},
    {KEY(version, STRING)},
    {KEY(max_batch_size, U32)},
    {KEY(outputs, STRINGS)},
    {0},
};
#undef OWNER

#define OWNER struct rd_status_meaning
static const struct rd_key status_keys[] = {{KEY(status, I32)}, {KEY(text, TEXT)}, {0}};
#undef OWNER

#define OWNER struct rd_message_description
const struct rd_key rd_message_keys[] = {
    {KEY(name, STRING), .required = true},
    {OTHER(request)},
    {OTHER(reply)},
    {KEY(handler, STRING)},
    {KEY(scope, CHOICE), .choices = rd_scope_names},
    {KEY(access, CHOICE), .choices = rd_access_names},
    {KEY(batch, BOOL)},
    {KEY(read_only, BOOL), .optional = true},
    {KEY(inbox, BOOL)},
    {KEY(callers, BOOL)},
    {KEY(subscribe, STRING), .nullable = true},
    {KEY(split_adding, STRING), .nullable = true, .optional = true},
    {OTHER(forwards)},
    {KEY(max_request_bytes, U32), .not_in_yaml = true},
    {KEY(max_reply_bytes, U32), .not_in_yaml = true},
    {KEY(small_reply_bytes, U32), .not_in_yaml = true, .optional = true},
    {0},
};
#undef OWNER

#define OWNER struct rd_state_description
const struct rd_key rd_state_keys[] = {
    {KEY(name, STRING), .not_in_yaml = true},
    {KEY_IN(type, type_name, STRING), .required = true},
    {OTHER(count)},
    {KEY(length, STRING), .nullable = true},
    {KEY(required, BOOL), .optional = true},
    {KEY(whole_folder, BOOL), .optional = true},
    {KEY(declared_writes, BOOL), .optional = true},
    {KEY(per_key, U32), .min = 1, .max = 1 << 30},
    {KEY(idle_ms, U32), .min = 0, .max = MAX_MS},
    {KEY(shape, LIST), ITEMS(U64, uint64_t, NULL), .count_at = AT(rank)},
    {KEY(bytes, U64), .not_in_yaml = true},
    {KEY(file, STRING), .nullable = true, .by_caller = true},
    {KEY(saved_rows, U64), .present_at = AT(has_saved_rows), .by_caller = true},
    {KEY(row_range, LIST), ITEMS(DOUBLE, double, NULL), .present_at = AT(has_row_range)},
    {0},
};
#undef OWNER

#define OWNER struct rd_route_description
static const struct rd_key route_keys[] = {
    {KEY(name, STRING)},
    {KEY(kind, CHOICE), .choices = rd_route_kind_names},
    {KEY(from, STRING), .nullable = true},
    {KEY(kernel, STRING), .nullable = true},
    {KEY(message, STRING), .nullable = true},
    {KEY(topic, STRING), .nullable = true},
    {KEY_IN(type, type_name, STRING), .nullable = true},
    {KEY(optional, BOOL)},
    {0},
};
#undef OWNER

#define OWNER struct rd_description
const struct rd_key rd_kernel_keys[] = {
    {KEY(id, STRING), .required = true},
    {OTHER(source), .required = true},
    {OTHER(messages), .required = true},
    {OTHER(extends)},
    {OTHER(params)},
    {OTHER(types)},
    {OTHER(include)},
    {OTHER(state)},
    {OTHER(sends)},
    {OTHER(publishes)},
    {KEY(model, STRING), .nullable = true, .optional = true, .by_caller = true},
    {KEY(model_digest, STRING), .nullable = true, .optional = true, .not_in_yaml = true},
    {KEY(triton, MAP), .keys = triton_keys, .nullable = true, .optional = true,
     .not_in_yaml = true},
    {KEY(on_launch, STRING), .nullable = true},
    {KEY(mode, CHOICE), .choices = rd_mode_names},
    {KEY(idle_ms, U32), .min = 0, .max = MAX_MS},
    {KEY(durability, CHOICE), .choices = durabilities, .optional = true},
    {KEY(queue_capacity, U32), .min = 1, .max = 65536},
    {KEY(max_input_bytes, U32), .min = RD_HEADER_BYTES, .max = RD_MAX_MESSAGE_BYTES},
    {KEY(max_output_bytes, U32), .min = RD_HEADER_BYTES, .max = RD_MAX_MESSAGE_BYTES},
    {KEY(small_request_bytes, U32), .not_in_yaml = true, .optional = true},
    {KEY(max_run_ms, U32), .min = 1, .max = MAX_MS},
    {KEY(max_batch, U32), .min = 1, .max = 256, .optional = true},
    {KEY(scope, CHOICE), .choices = rd_scope_names},
    {KEY(shared_memory_bytes, U32), .min = 0, .max = 1 << 20},
    {KEY(workspace_bytes, U64), .min = 0, .max = INT64_C(1) << 36, .optional = true},
    {OTHER(constants)},
    {KEY(constants_bytes, U64), .not_in_yaml = true, .optional = true},
    {KEY(constants_digest, STRING), .not_in_yaml = true, .nullable = true, .optional = true},
    {KEY(messaging, CHOICE), .choices = messagings},
    {KEY(domain, CHOICE), .choices = rd_domain_names},
    {KEY(grid, LIST), ITEMS(U32, uint32_t, NULL)},
    {KEY(block, LIST), ITEMS(U32, uint32_t, NULL)},
    {KEY(threads, LIST), ITEMS(U32, uint32_t, NULL), .nullable = true},
    {KEY(queue, MAP), .keys = rd_queue_keys},
    {KEY(compile, MAP), .keys = rd_compile_keys},
    {KEY_IN(statuses, statuses.each, LIST), ITEMS(MAP, struct rd_status_meaning, status_keys),
     .count_at = AT(statuses.count)},
    {0},
};

/* In JSON, these follow the parameters and the schema. */
static const struct rd_key part_keys[] = {
    {KEY(messages, LIST), ITEMS(MAP, struct rd_message_description, rd_message_keys),
     .count_at = AT(message_count)},
    {KEY_IN(state, states, LIST), ITEMS(MAP, struct rd_state_description, rd_state_keys),
     .count_at = AT(state_count)},
    {KEY(routes, LIST), ITEMS(MAP, struct rd_route_description, route_keys),
     .count_at = AT(route_count)},
    {0},
};

/* The schema writes this itself. */
static const struct rd_key hash_keys[] = {{KEY(strict_schema, U64)}, {0}};
#undef OWNER

void rd_description_derive(struct rd_description *d)
{
    struct rd_kernel_traits traits = {.only_reads = true};

    for (unsigned i = 0; i < d->message_count; i++) {
        const struct rd_message_description *message = &d->messages[i];

        traits.max_request_bytes = MAX(traits.max_request_bytes, message->max_request_bytes);
        traits.max_reply_bytes = MAX(traits.max_reply_bytes, message->max_reply_bytes);
        traits.small_reply_bytes = MAX(traits.small_reply_bytes, message->small_reply_bytes);
        traits.only_reads &= message->access == RD_ACCESS_READ;
        traits.has_inbox |= message->inbox;
        traits.single_poller |= message->batch || message->scope == RD_SCOPE_GRID;
    }
    for (unsigned i = 0; i < d->route_count; i++)
        traits.has_forwards |= d->routes[i].kind == RD_ROUTE_FORWARD;
    d->traits = traits;
}

json_object *rd_description_to_json(const struct rd_description *d)
{
    json_object *json = json_object_new_object();
    json_object *values = json_object_new_object(), *given = json_object_new_object();

    for (const struct rd_param_description *p = d->params; p < d->params + d->param_count; p++) {
        json_object_object_add(values, p->name, json_object_get(p->value));
        if (p->given_by != RD_GIVEN_BY_DEFAULT)
            rd_json_set_string(given, p->name, givers[p->given_by]);
    }
    rd_keys_to_json(rd_kernel_keys, d, json);
    json_object_object_add(json, "params", values);
    json_object_object_add(json, "params_given_by", given);
    rd_schema_to_json(d->schema, json);
    rd_keys_to_json(part_keys, d, json);
    return json;
}

/* `params_given_by` is optional, and so is each parameter in it. */
static int read_params(struct rd_description *d, struct rd_error *err)
{
    json_object *values, *given;

    if (rd_json_require(d->json, "params", json_type_object, &values, err))
        return err->status;
    if (json_object_object_length(values) > RD_MAX_PARAMS)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "params: over %d", RD_MAX_PARAMS);
    json_object_object_foreach (values, name, value) {
        struct rd_param_description *param = &d->params[d->param_count++];
        struct rd_key keys[2] = {{name, RD_KEY_CHOICE, .choices = givers, .optional = true}};

        *param = (struct rd_param_description){.name = name, .value = json_object_get(value)};
        if (json_object_object_get_ex(d->json, "params_given_by", &given) &&
            rd_keys_from_json(keys, given, &param->given_by, err))
            return rd_error_prefix(err, "params_given_by: ");
    }
    return 0;
}

static int link_route(struct rd_description *d, struct rd_route_description *route,
                      struct rd_error *err)
{
    int index;

    if (route->kind == RD_ROUTE_PUBLISH ? !route->topic : !route->kernel || !route->message)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "it leads nowhere");
    if (route->from) {
        if ((index = rd_schema_select(d->schema, route->from, 0, err)) < 0)
            return index;
        route->from_index = (unsigned)index;
    }
    if (route->kind != RD_ROUTE_PUBLISH && strcmp(route->kernel, d->id) == 0) {
        if ((index = rd_schema_select(d->schema, route->message, 0, err)) < 0)
            return index;
        route->own = &d->messages[index];
        route->type = d->schema->messages[index].request;
    } else if (route->type_name &&
               !(route->type = rd_schema_type(d->schema, route->type_name, err))) {
        return err->status;
    }
    return 0;
}

static int read_description(struct rd_description *d, struct rd_error *err)
{
    if (rd_keys_from_json(rd_kernel_keys, d->json, d, err) || read_params(d, err) ||
        rd_keys_from_json(hash_keys, d->json, d, err) ||
        rd_keys_from_json(part_keys, d->json, d, err) ||
        !(d->schema = rd_schema_from_json(d->json, err)))
        return err->status;
    for (unsigned i = 0; i < d->state_count; i++)
        if (!(d->states[i].type = rd_schema_type(d->schema, d->states[i].type_name, err)))
            return rd_error_prefix(err, "state: item %u: ", i);
    for (unsigned i = 0; i < d->route_count; i++)
        if (link_route(d, &d->routes[i], err))
            return rd_error_prefix(err, "routes: item %u: ", i);
    rd_description_derive(d);
    return 0;
}

int rd_description_from_json(struct rd_description *d, json_object *json, struct rd_error *err)
{
    memset(d, 0, sizeof *d);
    d->json = json_object_get(json);
    if (read_description(d, err) == 0)
        return 0;
    if (err->status != RINGD_E_SYSTEM && err->status != RINGD_E_BAD_PAYLOAD)
        err->status = RINGD_E_UNSUPPORTED;
    return rd_error_prefix(err, "this version of ringd cannot use the kernel's description: ");
}

void rd_description_release(struct rd_description *d)
{
    for (unsigned i = 0; i < d->param_count; i++)
        json_object_put(d->params[i].value);
    free(d->compile.include_dirs);
    free(d->compile.extra_options);
    free(d->triton.outputs);
    rd_schema_free(d->schema);
    json_object_put(d->json);
}
