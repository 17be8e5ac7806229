/* ringctl list and describe: what any caller may know of a daemon's kernels. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ringctl/prepared_call.h"

static void show_list(json_object *list)
{
    static const char *const columns[] = {"id", "mode", "messages", NULL};

    print_table(rd_json_member(list, "kernels", json_type_array), columns);
}

static void show_struct(const char *title, json_object *layout)
{
    json_object *fields = rd_json_member(layout, "fields", json_type_array);

    say("  %s, %" PRIu64 " bytes", title, rd_json_u64(layout, "size", 0));
    for (size_t i = 0; i < rd_json_length(fields); i++) {
        json_object *field = json_object_array_get_idx(fields, i);
        json_object *fallback = json_object_object_get(field, "default");

        say("    %4" PRIu64 "  %s: %s%s%s", rd_json_u64(field, "offset", 0),
            rd_json_string(field, "name", "?"), rd_json_string(field, "type", "?"),
            fallback ? " = " : "", fallback ? rd_json_text(fallback, false) : "");
    }
}

static void show_message(json_object *message)
{
    const char *topic = rd_json_string(message, "subscribe", "");
    const char *inbox = !rd_json_bool(message, "callers", true) ? ", only from kernels"
                        : rd_json_bool(message, "inbox", false) ? ", with an inbox"
                                                                : "";

    putchar('\n');
    say("message %s: %s scope, %s%s%s%s%s", rd_json_string(message, "name", "?"),
        rd_json_string(message, "scope", "?"), rd_json_string(message, "access", "?"),
        rd_json_bool(message, "batch", false) ? ", batched" : "", inbox,
        *topic ? " for topic " : "", topic);
    show_struct("request", rd_json_member(message, "request", json_type_object));
    show_struct("reply", rd_json_member(message, "reply", json_type_object));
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

static void show_description(json_object *kernel)
{
    static const char *const columns[] = {"name",  "type",    "shape",   "length",
                                          "bytes", "per_key", "idle_ms", NULL};
    static const char *const route_columns[] = {"name",  "kind", "from",     "kernel", "message",
                                                "topic", "type", "optional", NULL};
    static const char *const epoch_columns[] = {"epoch", "after_writes", NULL};
    json_object *epochs = rd_json_member(kernel, "epochs", json_type_array);
    json_object *routes = rd_json_member(kernel, "routes", json_type_array);
    json_object *messages = rd_json_member(kernel, "messages", json_type_array);
    json_object *types = rd_json_member(kernel, "types", json_type_object);
    json_object *state = rd_json_member(kernel, "state", json_type_array);

    if (json_object_is_type(kernel, json_type_object))
        show_settings("", kernel);
    for (size_t i = 0; i < rd_json_length(messages); i++)
        show_message(json_object_array_get_idx(messages, i));
    if (types && json_object_object_length(types)) {
        puts("\ntypes");
        json_object_object_foreach (types, name, layout)
            show_struct(name, layout);
    }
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
}

static int look_up_and_print(const struct invocation *args, void (*show)(json_object *answer))
{
    json_object *answer = NULL;
    ringd_conn *conn;
    int status = look_up(args, args->operand[0], &conn, &answer);

    ringd_disconnect(conn);
    return status ? status : print_result(answer, show);
}

int run_list(const struct invocation *args)
{
    return look_up_and_print(args, show_list);
}

int run_describe(const struct invocation *args)
{
    return look_up_and_print(args, show_description);
}
