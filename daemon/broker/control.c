/* The messages that the broker answers itself, as kernel `ringd`. The loop's thread only. */
#include "daemon/broker/control.h"

#include <string.h>

#include "daemon/broker/calls/peers.h"
#include "daemon/broker/guard/access.h"
#include "daemon/broker/kernels/lifecycle.h"
#include "daemon/broker/loop.h"
#include "daemon/broker/monitor/activity.h"
#include "daemon/broker/monitor/report.h"
#include "daemon/broker/net/server.h"
#include "daemon/broker/reload.h"
#include "daemon/broker/state/epochs.h"
#include "daemon/broker/state/snapshots.h"
#include "proto/base/text.h"
#include "proto/wire/json_frame.h"

#define MAX_PAYLOAD_BYTES 16384u /* room for any path */

struct message {
    const char *name;
    bool admin_only;
    void (*answer)(json_object *request, struct rd_asker *asker);
    struct rd_json_key keys[8];
};

static const char *kernel_of(json_object *request)
{
    return rd_json_string(request, "kernel", "");
}

static struct rd_peer *peer_of(struct rd_asker *asker)
{
    return RD_OWNER(asker, struct rd_inquirer, asker)->peer;
}

static void answer_ping(json_object *request, struct rd_asker *asker)
{
    (void)request;
    rd_grant(asker, rd_report_identity());
}

static int check_visible(struct rd_asker *asker, const char *kernel, struct rd_error *err)
{
    return rd_access_check(rd_peer_identity(peer_of(asker)), RD_MAY_CALL, kernel, err);
}

static void answer_list(json_object *request, struct rd_asker *asker)
{
    json_object *report = rd_report_kernels();
    json_object *list = rd_json_member(report, "kernels", json_type_array);
    struct rd_error ignored;

    (void)request;
    for (size_t i = rd_json_length(list); i-- > 0;)
        if (check_visible(asker, rd_json_string(json_object_array_get_idx(list, i), "id", ""),
                          &ignored))
            json_object_array_del_idx(list, i, 1);
    rd_grant(asker, report);
}

static void answer_describe(json_object *request, struct rd_asker *asker)
{
    struct rd_error err;

    if (check_visible(asker, kernel_of(request), &err))
        rd_refuse(asker, &err);
    else
        rd_describe(kernel_of(request), asker);
}

static void answer_events(json_object *request, struct rd_asker *asker)
{
    json_object *answer = json_object_new_object();

    (void)request;
    json_object_object_add(answer, "listeners", json_object_get(rd_server_events_listeners()));
    rd_grant(asker, answer);
}

static void answer_status(json_object *request, struct rd_asker *asker)
{
    (void)request;
    rd_report_status(asker);
}

static void answer_activity(json_object *request, struct rd_asker *asker)
{
    (void)request;
    rd_activity_ask(asker);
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

static void answer_load(json_object *request, struct rd_asker *asker)
{
    struct rd_error err;

    if (check_recipe(request, &err))
        rd_refuse(asker, &err);
    else
        rd_load(request, asker);
}

static void answer_unload(json_object *request, struct rd_asker *asker)
{
    rd_unload(kernel_of(request), rd_json_bool(request, "discard_state", false), asker);
}

static void answer_snapshot(json_object *request, struct rd_asker *asker)
{
    rd_snapshot(kernel_of(request), asker);
}

static void answer_restore(json_object *request, struct rd_asker *asker)
{
    rd_restore(kernel_of(request), rd_json_string(request, "from", NULL),
               rd_json_bool(request, "discard_state", false), asker);
}

static void answer_reload(json_object *request, struct rd_asker *asker)
{
    (void)request;
    rd_reload(asker);
}

static void answer_pause(json_object *request, struct rd_asker *asker)
{
    rd_set_paused(kernel_of(request), true, asker);
}

static void answer_resume(json_object *request, struct rd_asker *asker)
{
    rd_set_paused(kernel_of(request), false, asker);
}

static void answer_fallback(json_object *request, struct rd_asker *asker)
{
    rd_peer_note_fallback(peer_of(asker), kernel_of(request),
                          rd_json_string(request, "reason", ""));
    rd_grant(asker, NULL);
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

/* Errors and logs quote it, so it has to be plain text before anything looks it up. */
static int check_kernel_name(json_object *request, struct rd_error *err)
{
    json_object *member = rd_json_member(request, "kernel", json_type_string);
    const char *name = json_object_get_string(member);
    size_t len = (size_t)json_object_get_string_len(member);
    char shown[RD_KERNEL_NAME_MAX + 1];

    if (!member || rd_name_is_valid(name, len, RD_KERNEL_NAME_MAX))
        return 0;
    return rd_fail(
        err, RINGD_E_UNKNOWN_KERNEL,
        "no kernel '%s' is loaded, as an id has up to %d bytes and matches [a-z_][a-z0-9_]*",
        rd_printable(shown, sizeof shown, name, len), RD_KERNEL_NAME_MAX);
}

json_object *rd_control_read(const struct rd_request_header *header, const void *payload,
                             const struct rd_json_key *keys, struct rd_error *err)
{
    json_object *request = NULL;

    if (header->raw)
        rd_fail(err, RINGD_E_BAD_PAYLOAD, "ringd's own messages are MessagePack, never raw");
    else if (header->len > MAX_PAYLOAD_BYTES)
        rd_fail(err, RINGD_E_TOO_BIG, "the payload has %u bytes, over ringd's own limit of %u",
                header->len, MAX_PAYLOAD_BYTES);
    else if (!rd_json_unpack(payload, header->len, &request, err) &&
             !rd_json_check(request, keys, err) && !check_kernel_name(request, err))
        return request;
    json_object_put(request);
    return NULL;
}

void rd_control_ask(const struct rd_request_header *header, const void *payload,
                    struct rd_inquirer *from)
{
    struct rd_asker *asker = &from->asker;
    struct rd_error err;
    const struct message *message = find(header, rd_peer_is_admin(from->peer), &err);
    json_object *request = message ? rd_control_read(header, payload, message->keys, &err) : NULL;

    if (request)
        message->answer(request, asker);
    else
        rd_refuse(asker, &err);
    json_object_put(request);
}

void rd_control_append(struct rd_buffer *out, const struct rd_request_header *request, int status,
                       const char *text, json_object *result)
{
    struct rd_reply_header header = rd_reply_to(request);

    if (status)
        rd_frame_append_error(out, &header, status, text);
    else
        rd_json_append_reply(out, request, result);
    json_object_put(result);
}
