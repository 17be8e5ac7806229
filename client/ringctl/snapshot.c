/* The commands about what outlasts a restart: snapshot, restore and reload. */
#include <inttypes.h>
#include <time.h>

#include "client/lib/base/deadline.h"
#include "client/ringctl/ringctl.h"

static json_object *request_for(const struct invocation *args)
{
    json_object *request = json_object_new_object();

    rd_json_set_string(request, "kernel", args->operand[0]);
    return request;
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
    json_object *reply;
    int status = ask_or_fail(args->command, request_for(args), RD_NEVER, &reply);

    return status ? status : print_result(reply, show_snapshot);
}

static void show_restore(json_object *restore)
{
    say("went back to the %s snapshot, of %" PRIu64 " writes; the epoch is now %" PRIu64,
        rd_json_string(restore, "from", "?"), rd_json_u64(restore, "writes", 0),
        rd_json_u64(restore, "epoch", 0));
}

int run_restore(const struct invocation *args)
{
    json_object *request = request_for(args), *reply;
    int status;

    if (args->option[OPTION_FROM])
        rd_json_set_string(request, "from", args->option[OPTION_FROM]);
    rd_json_set_bool(request, "discard_state", args->option[OPTION_DISCARD_STATE]);
    status = ask_or_fail(args->command, request, RD_NEVER, &reply);
    return status ? status : print_result(reply, show_restore);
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
    json_object *reply;
    int status = ask_or_fail(args->command, NULL, RD_NEVER, &reply);

    return status ? status : print_result(reply, show_reload);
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
        snprintf(saved, sizeof saved, "%" PRIu64 " of them saved at %s",
                 rd_json_u64(snapshot, "writes", 0), when);
    }
    say("%s: epoch %" PRIu64 ", %" PRIu64 " writes, %s", id, rd_json_u64(kernel, "epoch", 0),
        rd_json_u64(kernel, "writes", 0), saved);
    if (error)
        say("%s: %s", id, error);
}

void show_states(json_object *status)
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
