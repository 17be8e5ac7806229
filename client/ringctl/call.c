/* ringctl call: one request from JSON, and its reply as JSON. */
#include <string.h>

#include "client/ringctl/session.h"

static int unpack(const struct session *session, const ringd_reply *reply, json_object **value)
{
    struct rd_error err;

    if (payload_to_json(session->types->reply, reply->data, reply->len, value, &err))
        return fail(err.status, "the reply: %s", err.text);
    return RINGD_OK;
}

static void show_profile(json_object *profile)
{
    print_json(json_object_object_get(profile, "reply"));
    say("queued %.1f us, ran %.1f us", (double)rd_json_u64(profile, "queue_ns", 0) / 1e3,
        (double)rd_json_u64(profile, "run_ns", 0) / 1e3);
}

static int call(struct session *session, const struct invocation *args)
{
    json_object *value = NULL, *profile;
    const ringd_reply *reply;
    int status;

    if (!args->option[OPTION_KEY] &&
        !strcmp(rd_json_string(session->message, "access", ""), "keyed"))
        return fail(RINGD_E_INVALID, "%s.%s is keyed; say which actor with --key", args->operand[0],
                    session->types->name);
    if ((status = check(ringd_call(session->queue, &session->request, session->payload,
                                   session->len, &reply, session->timeout_us))) ||
        (status = unpack(session, reply, &value)))
        return status;
    if (!args->option[OPTION_PROFILE])
        return print_result(value, print_json);

    profile = json_object_new_object();
    json_object_object_add(profile, "reply", value);
    rd_json_set_u64(profile, "queue_ns", reply->queue_ns);
    rd_json_set_u64(profile, "run_ns", reply->run_ns);
    return print_result(profile, show_profile);
}

int run_call(const struct invocation *args)
{
    struct session session;
    int status = session_open(&session, args, args->operand[1] ? args->operand[1] : "{}",
                              args->option[OPTION_PROFILE] ? RINGD_QUEUE_PROFILING : 0);

    if (!status)
        status = call(&session, args);
    session_close(&session);
    return status;
}
