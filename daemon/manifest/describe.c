/* A manifest as the public description of its kernel. */
#include "daemon/manifest/internal.h"

#include <stdlib.h>

#include "proto/json.h"

/* Adds each key that the table reads by itself. */
static json_object *add_keys(json_object *object, const struct rd_yaml_key *keys, const void *owner)
{
    for (; keys->name; keys++) {
        const void *member = (const char *)owner + keys->offset;
        if (keys->type == RD_KEY_BOOL)
            rd_json_set_bool(object, keys->name, *(const bool *)member);
        else if (keys->type == RD_KEY_I32)
            rd_json_set_i64(object, keys->name, *(const int32_t *)member);
        else if (keys->type == RD_KEY_U32)
            rd_json_set_u64(object, keys->name, *(const uint32_t *)member);
        else if (keys->type == RD_KEY_STRING)
            rd_json_set_string(object, keys->name, *(const char *const *)member);
        else if (keys->type == RD_KEY_CHOICE)
            rd_json_set_string(object, keys->name, keys->choices[*(const int *)member]);
    }
    return object;
}

static json_object *add_child(json_object *parent, const char *key, json_object *child)
{
    json_object_object_add(parent, key, child);
    return child;
}

static void add_dimensions(json_object *object, const char *key, const uint32_t size[3])
{
    json_object *array = add_child(object, key, size[0] ? json_object_new_array() : NULL);
    for (int i = 0; array && i < 3; i++)
        json_object_array_add(array, json_object_new_int64(size[i]));
}

static json_object *describe_compile(const struct rd_compile_options *o)
{
    json_object *object = add_keys(json_object_new_object(), rd_compile_keys, o);
    uint32_t number = o->arch.capability;
    char arch[16], capability[16];
    snprintf(arch, sizeof arch, "sm_%u%.1s", number, &o->arch.variant);
    snprintf(capability, sizeof capability, "%u.%u", number / 10, number % 10);
    rd_json_set_string(object, "arch", number ? arch : NULL);
    rd_json_set_string(object, "compute_capability", number ? capability : NULL);

    json_object *dirs = add_child(object, "include_dirs", json_object_new_array());
    for (size_t i = 0; i < o->include_dir_count; i++)
        json_object_array_add(dirs, json_object_new_string(o->include_dirs[i]));
    const struct rd_yaml *list = o->given.extra_options;
    json_object *options = add_child(object, "extra_options", json_object_new_array());
    for (size_t i = 0; i < rd_yaml_length(list); i++)
        json_object_array_add(options, json_object_new_string(rd_yaml_item(list, i)->text));
    return object;
}

static json_object *describe_state(const struct rd_manifest_state *state)
{
    json_object *object = json_object_new_object();
    rd_json_set_string(object, "name", state->name);
    add_keys(object, rd_state_keys, state);
    json_object *shape = add_child(object, "shape", json_object_new_array());
    for (unsigned i = 0; i < state->rank; i++)
        json_object_array_add(shape, json_object_new_uint64(state->shape[i]));
    rd_json_set_u64(object, "bytes", state->bytes);
    rd_json_set_string(object, "file", state->file);
    if (state->given.saved_rows)
        rd_json_set_i64(object, "saved_rows", state->saved_rows);
    if (state->given.row_range) {
        json_object *range = add_child(object, "row_range", json_object_new_array());
        for (int i = 0; i < 2; i++)
            json_object_array_add(range, json_object_new_double(state->row_range[i]));
    }
    return object;
}

static json_object *describe_route(const struct rd_manifest *m,
                                   const struct rd_manifest_route *route)
{
    static const char *const kinds[] = {"send", "forward", "publish"};
    json_object *object = json_object_new_object();
    rd_json_set_string(object, "name", route->name);
    rd_json_set_string(object, "kind", kinds[route->kind]);
    rd_json_set_string(object, "from",
                       route->kind == RD_ROUTE_FORWARD ? m->messages[route->from].name : NULL);
    rd_json_set_string(object, "kernel", route->kernel);
    rd_json_set_string(object, "message", route->message);
    rd_json_set_string(object, "topic", route->topic);
    rd_json_set_string(object, "type", route->type && !route->own ? route->type->name : NULL);
    rd_json_set_bool(object, "optional", route->optional);
    return object;
}

static json_object *describe_item(enum rd_param_type type, struct rd_param_item item)
{
    if (type == RD_PARAM_INT)
        return json_object_new_int64(item.number);
    if (type == RD_PARAM_BOOL)
        return json_object_new_boolean(item.number != 0);
    if (type == RD_PARAM_FLOAT)
        return json_object_new_double(strtod(item.text, NULL));
    return json_object_new_string(item.text);
}

static json_object *describe_param(const struct rd_param *param)
{
    if (param->is_null)
        return NULL;
    if (!param->is_list)
        return describe_item(param->type, param->items[0]);
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < param->count; i++)
        json_object_array_add(list, describe_item(param->type, param->items[i]));
    return list;
}

json_object *rd_manifest_describe(const struct rd_manifest *m)
{
    json_object *kernel = add_keys(json_object_new_object(), rd_manifest_keys, m);
    add_dimensions(kernel, "grid", m->grid);
    add_dimensions(kernel, "block", m->block);
    add_dimensions(kernel, "threads", m->threads);
    add_child(kernel, "queue", add_keys(json_object_new_object(), rd_queue_keys, &m->queue));
    add_child(kernel, "compile", describe_compile(&m->compile));
    rd_statuses_to_json(&m->statuses, kernel);
    json_object *params = add_child(kernel, "params", json_object_new_object());
    json_object *given = add_child(kernel, "params_given_by", json_object_new_object());
    for (const struct rd_param *param = m->params; param < m->params + m->param_count; param++) {
        add_child(params, param->name, describe_param(param));
        if (param->given_by)
            rd_json_set_string(given, param->name,
                               param->given_by == RD_GIVEN_BY_SET ? "set" : "manifest");
    }

    rd_schema_to_json(m->schema, kernel);
    json_object *messages = rd_json_member(kernel, "messages", json_type_array);
    for (unsigned i = 0; i < m->message_count; i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        add_keys(message, rd_message_keys, &m->messages[i]);
        rd_json_set_u64(message, "max_request_bytes", m->messages[i].max_request_bytes);
        rd_json_set_u64(message, "max_reply_bytes", m->messages[i].max_reply_bytes);
    }

    json_object *states = add_child(kernel, "state", json_object_new_array());
    for (unsigned i = 0; i < m->state_count; i++)
        json_object_array_add(states, describe_state(&m->states[i]));
    json_object *routes = add_child(kernel, "routes", json_object_new_array());
    for (unsigned i = 0; i < m->route_count; i++)
        json_object_array_add(routes, describe_route(m, &m->routes[i]));
    return kernel;
}
