/* The messages that the broker answers itself, as kernel `ringd`. The loop's thread only. */
#include "daemon/broker/admin/control.h"

#include <string.h>

#include "daemon/broker/admin/activity.h"
#include "daemon/broker/admin/status.h"
#include "daemon/broker/base/control_frame.h"
#include "daemon/broker/registry/epochs.h"
#include "proto/wire/json_frame.h"

/* One control message that is being answered. */
struct request {
    struct rd_admin *admin;
    struct rd_peer *peer;
    json_object *args;
    const char *kernel; /* the argument of that name, or empty */
    struct rd_completion *completion;
};

struct message {
    const char *name;
    bool admin_only;
    void (*answer)(const struct request *request);
    struct rd_json_key keys[8];
};

static void answer_ping(const struct request *request)
{
    json_object *identity = json_object_new_object();

    rd_json_set_string(identity, "version", RINGD_VERSION);
    rd_json_set_string(identity, "engine", request->admin->supervisor->target.name);
    rd_json_set_string(identity, "device", request->admin->supervisor->target.hello.device);
    rd_complete(request->completion, identity);
}

static int check_visible(const struct request *request, const char *kernel, struct rd_error *err)
{
    return rd_acl_check(request->admin->acl, rd_peer_identity(request->peer), RD_MAY_CALL, kernel,
                        err);
}

static void answer_list(const struct request *request)
{
    json_object *report = rd_report_kernels(request->admin);
    json_object *list = rd_json_member(report, "kernels", json_type_array);
    struct rd_error ignored;

    for (size_t i = rd_json_length(list); i-- > 0;)
        if (check_visible(request, rd_json_string(json_object_array_get_idx(list, i), "id", ""),
                          &ignored))
            json_object_array_del_idx(list, i, 1);
    rd_complete(request->completion, report);
}

static void answer_describe(const struct request *request)
{
    struct rd_error err;

    if (check_visible(request, request->kernel, &err))
        rd_complete_error(request->completion, &err);
    else
        rd_describe(request->admin->registry, request->kernel, request->completion);
}

static void answer_events(const struct request *request)
{
    json_object *answer = json_object_new_object();

    json_object_object_add(answer, "listeners",
                           json_object_get(request->admin->net_status(request->admin).events));
    rd_complete(request->completion, answer);
}

static void answer_status(const struct request *request)
{
    rd_report_status(request->admin, request->completion);
}

static void answer_activity(const struct request *request)
{
    rd_activity_ask(request->admin, request->completion);
}

static bool is_bare_name(const char *path)
{
    return *path && *path != '-' && !strpbrk(path, "/.");
}

static int check_recipe(json_object *recipe, struct rd_error *err)
{
    const char *path = rd_json_string(recipe, "path", "");
    const char *directory = rd_json_string(recipe, "directory", "/");
    json_object *params = rd_json_member(recipe, "params", json_type_object);

    if (*path != '/' && !is_bare_name(path))
        return rd_fail(err, RINGD_E_INVALID,
                       "the manifest must be an absolute path or a built-in's name, and '%s' is "
                       "neither",
                       path);
    if (*directory != '/')
        return rd_fail(err, RINGD_E_INVALID, "the directory must be absolute, and '%s' is not",
                       directory);
    if (!params)
        return 0;
    json_object_object_foreach (params, name, value) {
        if (!json_object_is_type(value, json_type_string))
            return rd_fail(err, RINGD_E_BAD_PAYLOAD, "parameter '%s' must be given as text", name);
    }
    return 0;
}

static void answer_load(const struct request *request)
{
    struct rd_error err;

    if (check_recipe(request->args, &err))
        rd_complete_error(request->completion, &err);
    else
        rd_load(request->admin->loader, request->args, request->completion);
}

static void answer_unload(const struct request *request)
{
    rd_unload(request->admin->loader, request->kernel,
              rd_json_bool(request->args, "discard_state", false), request->completion);
}

static void answer_snapshot(const struct request *request)
{
    rd_snapshot(request->admin->loader->snapshotter, request->kernel, request->completion);
}

static void answer_restore(const struct request *request)
{
    rd_restore(request->admin->loader->snapshotter, request->kernel,
               rd_json_string(request->args, "from", NULL),
               rd_json_bool(request->args, "discard_state", false), request->completion);
}

static void answer_reload(const struct request *request)
{
    rd_reload(request->admin->reloader, request->completion);
}

static void answer_pause(const struct request *request)
{
    rd_set_paused(request->admin->loader, request->kernel, true, request->completion);
}

static void answer_resume(const struct request *request)
{
    rd_set_paused(request->admin->loader, request->kernel, false, request->completion);
}

static void answer_fallback(const struct request *request)
{
    rd_peer_note_fallback(request->peer, request->kernel,
                          rd_json_string(request->args, "reason", ""));
    rd_complete(request->completion, NULL);
}

#define REQUIRED(name)               \
    {                                \
        name, json_type_string, true \
    }
#define FLAG(name)                     \
    {                                  \
        name, json_type_boolean, false \
    }

/* A caller may name a message by its index, so new ones go at the end. */
static const struct message messages[] = {
    {"ping", false, answer_ping, {{0}}},
    {"list", false, answer_list, {{0}}},
    {"describe", false, answer_describe, {REQUIRED("kernel")}},
    {"status", true, answer_status, {{0}}},
    {"load",
     true,
     answer_load,
     {REQUIRED("path"),
      FLAG("reset_state"),
      FLAG("keep_state"),
      FLAG("take_files"),
      {"id", json_type_string, false},
      {"params", json_type_object, false},
      {"directory", json_type_string, false}}},
    {"unload", true, answer_unload, {REQUIRED("kernel"), FLAG("discard_state")}},
    {"pause", true, answer_pause, {REQUIRED("kernel")}},
    {"resume", true, answer_resume, {REQUIRED("kernel")}},
    {"fallback", false, answer_fallback, {REQUIRED("kernel"), REQUIRED("reason")}},
    {"activity", true, answer_activity, {{0}}},
    {"events", false, answer_events, {{0}}},
    {"snapshot", true, answer_snapshot, {REQUIRED("kernel")}},
    {"restore",
     true,
     answer_restore,
     {REQUIRED("kernel"), FLAG("discard_state"), {"from", json_type_string, false}}},
    {"reload", true, answer_reload, {{0}}},
};

static const struct message *find(const struct rd_request_header *header, bool admin,
                                  struct rd_error *err)
{
    const char *name = header->type_name;

    for (size_t i = 0; i < sizeof messages / sizeof *messages; i++) {
        if (*name ? strcmp(name, messages[i].name) != 0 : header->type != i)
            continue;
        if (admin || !messages[i].admin_only)
            return &messages[i];
        rd_fail(err, RINGD_E_DENIED, "only the admin socket takes '%s'", messages[i].name);
        return NULL;
    }
    if (strcmp(name, "attach") == 0)
        rd_fail(err, RINGD_E_DENIED, "only attach.sock can hand over a lane");
    else if (*name)
        rd_fail(err, RINGD_E_UNKNOWN_TYPE,
                "ringd has no message '%s'; try ping, list, describe or publish", name);
    else
        rd_fail(err, RINGD_E_UNKNOWN_TYPE, "ringd has no message number %u", header->type);
    return NULL;
}

void rd_control_ask(struct rd_admin *admin, struct rd_peer *peer,
                    const struct rd_request_header *header, const void *payload,
                    struct rd_completion *completion)
{
    struct rd_error err;
    const struct message *message = find(header, rd_peer_is_admin(peer), &err);
    json_object *args = message ? rd_control_read(header, payload, message->keys, &err) : NULL;

    if (args)
        message->answer(
            &(struct request){admin, peer, args, rd_json_string(args, "kernel", ""), completion});
    else
        rd_complete_error(completion, &err);
    json_object_put(args);
}
