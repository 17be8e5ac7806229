/* ringctl list and describe: what any caller may know of a daemon's kernels. */
#include <stdlib.h>
#include <string.h>

#include "client/ringctl/prepared_call.h"

static void show_list(json_object *list)
{
    static const char *const columns[] = {"id", "mode", "messages", NULL};

    print_table(rd_json_member(list, "kernels", json_type_array), columns);
}

static void show_struct(const char *title, const struct rd_type *type)
{
    say("  %s, %u bytes", title, type->size);
    for (uint32_t i = 0; i < type->count; i++) {
        const struct rd_field *field = &type->fields[i];

        say("    %4u  %s: %s%s%s", field->offset, field->name, field->type->name,
            field->default_value ? " = " : "",
            field->default_value ? rd_json_text(field->default_value, false) : "");
        if (field->type->labels)
            say("          labels: %s", rd_json_text(field->type->labels, false));
    }
}

static void show_message(const struct rd_message_description *message,
                         const struct rd_message *types)
{
    const char *topic = message->subscribe ? message->subscribe : "";
    const char *inbox = !message->callers ? ", only from kernels"
                        : message->inbox  ? ", with an inbox"
                                          : "";

    putchar('\n');
    say("message %s: %s scope, %s%s%s%s%s", message->name, rd_scope_names[message->scope],
        rd_access_names[message->access], message->batch ? ", batched" : "", inbox,
        *topic ? " for topic " : "", topic);
    show_struct("request", types->request);
    show_struct("reply", types->reply);
}

static bool has_own_section(const char *key)
{
    return !strcmp(key, "messages") || !strcmp(key, "types") || !strcmp(key, "state") ||
           !strcmp(key, "routes") || !strcmp(key, "epochs") || !strcmp(key, "params_given_by");
}

/* Shows every key that the daemon sends, so that a newer daemon's appear too. */
static void show_settings(const char *group, json_object *settings)
{
    json_object_object_foreach (settings, key, value) {
        char name[64], *text;

        if (has_own_section(key))
            continue;
        snprintf(name, sizeof name, "%s%s%s", group, group[0] ? "." : "", key);
        if (json_object_is_type(value, json_type_object)) {
            show_settings(name, value);
            continue;
        }
        text = plain_text(value);
        say("%-29s %s", name, text);
        free(text);
    }
}

/* Shows the states that a file or a put has filled, and those still to be filled. */
static void show_contents(json_object *states)
{
    static const char *const columns[] = {"name",          "required",    "filled", "digest",
                                          "digest_writes", "file_digest", "file",   NULL};
    json_object *rows = json_object_new_array();

    for (size_t i = 0; i < rd_json_length(states); i++) {
        json_object *state = json_object_array_get_idx(states, i);

        if (rd_json_bool(state, "required", false) || rd_json_string(state, "digest", NULL) ||
            rd_json_string(state, "file", NULL))
            json_object_array_add(rows, json_object_get(state));
    }
    if (rd_json_length(rows)) {
        puts("\ncontents");
        print_table(rows, columns);
    }
    json_object_put(rows);
}

/* The tables come from the JSON, which also has what the running kernel adds to its description. */
static void show_description(json_object *answer)
{
    static const char *const columns[] = {"name",  "type",    "shape",   "length",
                                          "bytes", "per_key", "idle_ms", NULL};
    static const char *const route_columns[] = {"name",  "kind", "from",     "kernel", "message",
                                                "topic", "type", "optional", NULL};
    static const char *const epoch_columns[] = {"epoch", "after_writes", NULL};
    json_object *epochs = rd_json_member(answer, "epochs", json_type_array);
    json_object *routes = rd_json_member(answer, "routes", json_type_array);
    json_object *state = rd_json_member(answer, "state", json_type_array);
    struct rd_description kernel;
    struct rd_error err;

    if (rd_description_from_json(&kernel, answer, &err))
        die_with(&err);
    show_settings("", answer);
    for (unsigned i = 0; i < kernel.message_count; i++)
        show_message(&kernel.messages[i], &kernel.schema->messages[i]);
    if (kernel.schema->struct_count)
        puts("\ntypes");
    for (unsigned i = 0; i < kernel.schema->struct_count; i++)
        show_struct(kernel.schema->structs[i]->name, kernel.schema->structs[i]);
    if (rd_json_length(state)) {
        puts("\nstate");
        print_table(state, columns);
        show_contents(state);
    }
    if (rd_json_length(epochs)) {
        puts("\nepochs");
        print_table(epochs, epoch_columns);
    }
    if (rd_json_length(routes)) {
        puts("\nroutes");
        print_table(routes, route_columns);
    }
    rd_description_release(&kernel);
}

static int look_up_and_print(const struct invocation *args, void (*show)(json_object *answer))
{
    ringd_conn *conn = connect_to_daemon(args);
    json_object *answer = look_up(conn, args->operand[0]);

    ringd_disconnect(conn);
    return print_result(answer, show);
}

int run_list(const struct invocation *args)
{
    return look_up_and_print(args, show_list);
}

/* With --json it is whatever the daemon says, even if that is too new to be understood. */
int run_describe(const struct invocation *args)
{
    return look_up_and_print(args, show_description);
}
