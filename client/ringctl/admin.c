/* The commands that are one request on the admin socket, and how their answers are shown. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "client/lib/admin/admin.h"
#include "client/lib/base/deadline.h"
#include "client/ringctl/ringctl.h"

/* For `status`. The rest wait for a compiler or a handler, however long. */
#define PROMPT_NS (5 * RD_SECOND)

/* Sends the message that the command is named after. Puts `request`; put the reply. */
static json_object *ask(const struct invocation *args, json_object *request, uint64_t deadline)
{
    json_object *reply;
    struct rd_error err;
    int status = rd_admin_ask(NULL, args->command, request, deadline, &reply, &err);

    if (status)
        die(status, "%s%s", rd_json_string(reply, "message", err.text),
            status == RINGD_E_TIMEOUT ? "; `ringctl doctor` may say why" : "");
    json_object_put(request);
    return reply;
}

/* One line for each object of `list`, with `heading` before the first. */
static void show_each(const char *heading, json_object *list, const char *key)
{
    for (size_t i = 0; i < rd_json_length(list); i++)
        say("%-12s %s", i ? "" : heading,
            rd_json_string(json_object_array_get_idx(list, i), key, "?"));
}

static void show_nats(json_object *nats)
{
    const char *name = rd_json_string(nats, "name", NULL);
    const char *server = rd_json_string(nats, "server", NULL);

    if (server)
        say("nats         %s, through %s", name, server);
    else if (name)
        say("nats         %s, not connected: %s", name, rd_json_string(nats, "trouble", ""));
}

static void show_daemon(json_object *status)
{
    json_object *engine = rd_json_member(status, "engine", json_type_object);
    json_object *troubles = rd_json_member(status, "troubles", json_type_array);
    char *listeners = plain_text(rd_json_member(status, "listeners", json_type_array));
    const char *metrics = rd_json_string(status, "metrics", NULL);
    uint64_t up = rd_json_u64(status, "uptime_s", 0);

    say("ringd        %s, pid %" PRIu64 ", up " UPTIME_FORMAT,
        rd_json_string(status, "version", "?"), rd_json_u64(status, "pid", 0), UPTIME(up));
    if (!rd_json_length(troubles))
        say("health       ready");
    show_each("not ready", troubles, "message");
    say("engine       %s (%s), pid %" PRIu64 ", %" PRIu64 " restarts",
        rd_json_string(engine, "name", "?"), rd_json_string(engine, "device", "?"),
        rd_json_u64(engine, "pid", 0), rd_json_u64(engine, "restarts", 0));
    say("listeners    %s", listeners);
    show_each("events", rd_json_member(status, "events", json_type_array), "url");
    show_nats(rd_json_member(status, "nats", json_type_object));
    if (metrics)
        say("metrics      %s/metrics", metrics);
    say("state        %s", rd_json_string(status, "state_dir", "?"));
    say("connections  %" PRIu64, rd_json_u64(status, "connections", 0));
    free(listeners);
}

/* Anything unusual is printed below the table, so that the table stays narrow. */
static void show_remarks(json_object *kernel)
{
    json_object *callers = rd_json_member(kernel, "quarantined_callers", json_type_array);
    const char *reason = rd_json_string(kernel, "reason", NULL);
    const char *id = rd_json_string(kernel, "id", "?");

    if (reason)
        say("%s is %s, as %s", id, rd_json_string(kernel, "state", "?"), reason);
    for (size_t k = 0; k < rd_json_length(callers); k++)
        say("%s has quarantined %s, whose requests kept faulting", id,
            json_object_get_string(json_object_array_get_idx(callers, k)));
    if (rd_json_bool(kernel, "interrupted_write", false))
        say("%s had a write interrupted, so its state may hold a part of it", id);
}

static void show_state(json_object *kernel)
{
    json_object *snapshot = rd_json_member(kernel, "snapshot", json_type_object);
    const char *id = rd_json_string(kernel, "id", "?");
    const char *error = rd_json_string(kernel, "snapshot_error", NULL);
    time_t taken = (time_t)(rd_json_u64(snapshot, "taken_ms", 0) / 1000);
    char saved[100] = "no snapshot yet", when[40] = "";
    struct tm parts;

    if (snapshot && localtime_r(&taken, &parts)) {
        strftime(when, sizeof when, "%F %T", &parts);
        snprintf(saved, sizeof saved, "%" PRIu64 " of them in the snapshot of %s",
                 rd_json_u64(snapshot, "writes", 0), when);
    }
    say("%s: epoch %" PRIu64 ", %" PRIu64 " writes, %s", id, rd_json_u64(kernel, "epoch", 0),
        rd_json_u64(kernel, "writes", 0), saved);
    if (error)
        say("%s: %s", id, error);
}

static void show_states(json_object *status)
{
    json_object *kernels = rd_json_member(status, "kernels", json_type_array);
    json_object *dormant = rd_json_member(status, "dormant", json_type_array);

    for (size_t i = 0; i < rd_json_length(kernels); i++)
        if (rd_json_u64(json_object_array_get_idx(kernels, i), "epoch", 0))
            show_state(json_object_array_get_idx(kernels, i));
    for (size_t i = 0; i < rd_json_length(dormant); i++) {
        json_object *kernel = json_object_array_get_idx(dormant, i);

        say("%s is stored, but does not load: %s", rd_json_string(kernel, "id", "?"),
            rd_json_string(kernel, "error", "?"));
    }
}

static void show_status(json_object *status)
{
    static const char *const columns[] = {"id",       "state",     "placement", "mode",     "lanes",
                                          "launches", "evictions", "messages",  "manifest", NULL};
    json_object *kernels = rd_json_member(status, "kernels", json_type_array);

    show_daemon(status);
    putchar('\n');
    print_table(kernels, columns);
    for (size_t i = 0; i < rd_json_length(kernels); i++)
        show_remarks(json_object_array_get_idx(kernels, i));
    show_states(status);
}

int run_status(const struct invocation *args)
{
    return print_result(ask(args, NULL, rd_now_ns() + PROMPT_NS), show_status);
}

static void show_load(json_object *load)
{
    print_diagnostics(rd_json_string(load, "warnings", ""));
    say("%s %s", rd_json_bool(load, "replaced", false) ? "replaced" : "loaded",
        rd_json_string(rd_json_member(load, "kernel", json_type_object), "id", "?"));
}

static json_object *params_of(const struct invocation *args)
{
    json_object *params = json_object_new_object();

    for (const char **setting = args->settings; *setting; setting++) {
        size_t len = strcspn(*setting, "=");
        char *name = must(strndup(*setting, len));

        rd_json_set_string(params, name, *setting + len + 1);
        free(name);
    }
    return params;
}

int run_load(const struct invocation *args)
{
    json_object *request = json_object_new_object();

    rd_json_set_string(request, "path", args->operand[0]);
    rd_json_set_bool(request, "reset_state", args->option[OPTION_RESET_STATE]);
    rd_json_set_bool(request, "keep_state", args->option[OPTION_KEEP_STATE]);
    rd_json_set_bool(request, "take_files", args->option[OPTION_TAKE_FILES]);
    if (args->option[OPTION_ID])
        rd_json_set_string(request, "id", args->option[OPTION_ID]);
    if (args->setting_count)
        json_object_object_add(request, "params", params_of(args));
    return print_result(ask(args, request, RD_NEVER), show_load);
}

/* An option is here only if the command takes it. */
static json_object *ask_about_kernel(const struct invocation *args)
{
    json_object *request = json_object_new_object();

    rd_json_set_string(request, "kernel", args->operand[0]);
    if (args->option[OPTION_DISCARD_STATE])
        rd_json_set_bool(request, "discard_state", true);
    if (args->option[OPTION_FROM])
        rd_json_set_string(request, "from", args->option[OPTION_FROM]);
    return ask(args, request, RD_NEVER);
}

static int change_kernel(const struct invocation *args, const char *done)
{
    json_object *reply = ask_about_kernel(args);

    if (output_json)
        print_json(reply);
    else
        say("%s %s", done, args->operand[0]);
    json_object_put(reply);
    return RINGD_OK;
}

int run_unload(const struct invocation *args)
{
    return change_kernel(args, "unloaded");
}

int run_pause(const struct invocation *args)
{
    return change_kernel(args, "paused");
}

int run_resume(const struct invocation *args)
{
    return change_kernel(args, "resumed");
}

static void show_snapshot(json_object *snapshot)
{
    say("saved a checkpoint of %" PRIu64 " writes, in %" PRIu64 " bytes; calls waited %" PRIu64
        " us",
        rd_json_u64(snapshot, "writes", 0), rd_json_u64(snapshot, "bytes", 0),
        rd_json_u64(snapshot, "wait_us", 0));
}

int run_snapshot(const struct invocation *args)
{
    return print_result(ask_about_kernel(args), show_snapshot);
}

static void show_restore(json_object *restore)
{
    say("went back to the %s snapshot, of %" PRIu64 " writes; the epoch is now %" PRIu64,
        rd_json_string(restore, "from", "?"), rd_json_u64(restore, "writes", 0),
        rd_json_u64(restore, "epoch", 0));
}

int run_restore(const struct invocation *args)
{
    return print_result(ask_about_kernel(args), show_restore);
}

static void show_reload(json_object *reload)
{
    json_object *waiting = rd_json_member(reload, "needs_restart", json_type_array);

    say("reloaded");
    for (size_t i = 0; i < rd_json_length(waiting); i++)
        say("%s has changed, and needs a restart",
            json_object_get_string(json_object_array_get_idx(waiting, i)));
}

int run_reload(const struct invocation *args)
{
    return print_result(ask(args, NULL, RD_NEVER), show_reload);
}
