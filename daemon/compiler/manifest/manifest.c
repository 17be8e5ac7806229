/* Loads a manifest: its top level and its messages, then the other parts in turn. */
#include "daemon/compiler/manifest/internal.h"

#include <stdlib.h>
#include <string.h>

#include "proto/npy/safetensors.h"
#include "proto/schema/convert.h"
#include "proto/wire/frame.h"

static int read_status(struct rd_statuses *statuses, const struct rd_yaml *node,
                       struct rd_error *err)
{
    struct rd_yaml number = *node;
    const char *text;
    int64_t status;

    number.kind = RD_YAML_SCALAR;
    number.text = node->key;
    if (rd_yaml_integer(&number, 1, INT32_MAX, &status, err) || rd_yaml_string(node, &text, err))
        return err->status;
    if (strlen(text) > RD_STATUS_TEXT_MAX)
        return rd_yaml_fail(node, err, "takes at most %d bytes of text", RD_STATUS_TEXT_MAX);
    statuses->each[statuses->count].status = (int32_t)status;
    memcpy(statuses->each[statuses->count++].text, text, strlen(text) + 1);
    return 0;
}

static int read_statuses(struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_yaml *map = rd_manifest_key(m, "statuses");
    if (!map)
        return 0;
    if (rd_yaml_expect(map, RD_YAML_MAP, err))
        return err->status;
    if (map->count > RD_MAX_STATUSES)
        return rd_yaml_fail(map, err, "at most %d can be named, not %zu", RD_MAX_STATUSES,
                            map->count);
    for (size_t i = 0; i < map->count; i++)
        if (read_status(&m->kernel.statuses, map->items[i], err))
            return err->status;
    return 0;
}

static int read_paths(struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_yaml *constants = rd_manifest_key(m, "constants");
    m->source = m->model.source;
    m->constants = m->model.constants;
    if (m->model.file)
        return 0;
    if (constants && rd_yaml_path(constants, &m->constants, err))
        return err->status;
    return rd_yaml_path(rd_manifest_key(m, "source"), &m->source, err);
}

static int read_top_level(struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_yaml *root = m->files[0];
    m->kernel.idle_ms = 100;
    if (rd_start_from_domain(m, err) || rd_yaml_read(root, rd_kernel_keys, &m->kernel, err) ||
        rd_check_name(rd_yaml_get(root, "id"), m->kernel.id, RD_KERNEL_NAME_MAX, err))
        return err->status;
    if (strcmp(m->kernel.id, RD_BROKER_KERNEL) == 0)
        return rd_yaml_fail(rd_yaml_get(root, "id"), err,
                            "'ringd' is reserved for the daemon's own messages");
    if (m->kernel.on_launch && rd_identifier_check(m->kernel.on_launch, "hook", err))
        return rd_yaml_locate(rd_yaml_get(root, "on_launch"), err);
    if (rd_yaml_length(rd_yaml_get(root, "idle_ms")) && m->kernel.mode != RD_MODE_EVENT_DRIVEN)
        return rd_yaml_fail(rd_yaml_get(root, "idle_ms"), err,
                            "a persistent kernel never leaves; add `mode: event_driven`");
    if (read_statuses(m, err) || read_paths(m, err))
        return err->status;
    return rd_yaml_read(rd_manifest_key(m, "queue"), rd_queue_keys, &m->kernel.queue, err);
}

const struct rd_yaml *rd_handler_key(const struct rd_manifest *m, unsigned index)
{
    const struct rd_yaml *node = rd_manifest_key(m, "messages")->items[index];
    const struct rd_yaml *handler = rd_yaml_get(node, "handler");
    return handler ? handler : rd_yaml_get(node, "name");
}

static int read_message(const struct rd_manifest *m, const struct rd_yaml *node,
                        struct rd_message_description *message, struct rd_error *err)
{
    message->scope = m->kernel.scope;
    message->access = rd_default_access(m);
    message->callers = true;
    if (rd_yaml_read(node, rd_message_keys, message, err) ||
        rd_check_name(rd_yaml_get(node, "name"), message->name, RD_MESSAGE_NAME_MAX, err))
        return err->status;

    if (message->handler && rd_identifier_check(message->handler, "handler", err))
        return rd_yaml_locate(rd_yaml_get(node, "handler"), err);
    if (!message->handler && rd_identifier_check(message->name, "handler", err))
        return rd_yaml_fail(rd_yaml_get(node, "name"), err,
                            "a function cannot be called '%s'; name another with `handler:`",
                            message->name);
    if (!message->handler)
        message->handler = message->name;

    if (message->batch && message->scope < RD_SCOPE_BLOCK)
        return rd_yaml_fail(rd_yaml_get(node, "batch"), err, "needs block or grid scope");
    if (message->read_only && message->access != RD_ACCESS_KEYED)
        return rd_yaml_fail(
            rd_yaml_get(node, "read_only"), err,
            "needs `access: keyed`; a message that has no key takes `access: read`");
    return 0;
}

static int read_messages(struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_yaml *list = rd_manifest_key(m, "messages");
    if (list->kind != RD_YAML_LIST)
        return rd_yaml_fail(list, err, "expected a list, each item starting `- name: NAME`");
    if (list->count < 1 || list->count > RD_MAX_MESSAGES)
        return rd_yaml_fail(list, err, "a kernel has 1 to %d messages, not %zu", RD_MAX_MESSAGES,
                            list->count);
    for (; m->kernel.message_count < list->count; m->kernel.message_count++)
        if (read_message(m, list->items[m->kernel.message_count],
                         &m->kernel.messages[m->kernel.message_count], err))
            return err->status;
    return 0;
}

static int check_splits(const struct rd_manifest *m, struct rd_error *err)
{
    for (unsigned i = 0; i < m->kernel.message_count; i++) {
        const char *name = m->kernel.messages[i].split_adding;
        const struct rd_field *field =
            name ? rd_find_field(m->kernel.schema->messages[i].reply, name) : NULL;
        if (name && (!field || field->type->nesting))
            return rd_yaml_fail(rd_message_key(m, i, "split_adding"), err,
                                "the reply has no number called '%.80s'", name);
    }
    return 0;
}

static int read_first(struct rd_manifest *m, const char *name, struct rd_error *err)
{
    if (rd_is_triton_model(name))
        return rd_read_triton_model(m, name, err);
    return (rd_is_model_name(name) ? rd_read_bare_model : rd_read_chain)(m, name, err);
}

struct rd_manifest *rd_manifest_load(const char *name, const struct rd_manifest_options *options,
                                     struct rd_error *err)
{
    struct rd_manifest *m = rd_must(calloc(1, sizeof *m));
    m->device = options->device;
    if (read_first(m, name, err) || rd_declare_model(m, err) ||
        rd_read_params(m, options->settings, err) || rd_extend_model(m, options, err) ||
        rd_expand_file(m, rd_merge_chain(m, options->id), err) || read_top_level(m, err) ||
        read_messages(m, err) || rd_read_compile(m, err) || rd_read_includes(m, err) ||
        rd_read_routes(m, err) || rd_read_schema(m, err) || rd_check_triton_model(m, err) ||
        rd_fit_messages(m, err) || check_splits(m, err) || rd_type_routes(m, err) ||
        rd_read_states(m, err) || rd_read_launch(m, err)) {
        err->status = RINGD_E_BAD_MANIFEST;
        rd_manifest_free(m);
        return NULL;
    }
    rd_description_derive(&m->kernel);
    rd_settle_payloads(m);
    return m;
}

void rd_manifest_free(struct rd_manifest *m)
{
    if (!m)
        return;
    for (unsigned i = 0; i < m->document_count; i++)
        rd_yaml_free(m->documents[i]);
    rd_description_release(&m->kernel);
    free(m);
}

int rd_manifest_check_files(const struct rd_manifest *m, struct rd_error *err)
{
    const char **dirs = m->kernel.compile.include_dirs;
    struct stat about;
    for (size_t i = 0; dirs[i]; i++)
        if (rd_stat_path(rd_yaml_item(rd_compile_key(m, "include_dirs"), i), dirs[i], S_IFDIR,
                         &about, err))
            return err->status;
    for (unsigned i = 0; i < m->kernel.state_count; i++)
        if (m->kernel.states[i].file &&
            rd_stat_path(rd_yaml_get(rd_manifest_key(m, "state")->items[i], "file"),
                         rd_array_path(m->kernel.states[i].file).file, S_IFREG, &about, err))
            return err->status;
    if (m->constants &&
        rd_stat_path(rd_manifest_key(m, "constants"), m->constants, S_IFREG, &about, err))
        return err->status;
    return rd_stat_path(rd_manifest_key(m, "source"), m->source, S_IFREG, &about, err);
}
