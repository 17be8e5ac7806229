/* ringctl call: one request from JSON, and its reply as JSON. */
#include <inttypes.h>
#include <string.h>

#include "client/ringctl/prepared_call.h"

static void show_details(json_object *details)
{
    uint64_t epoch = rd_json_u64(details, "epoch", 0);

    print_json(json_object_object_get(details, "reply"));
    if (json_object_object_get_ex(details, "run_ns", NULL))
        say("queued %.1f us, ran %.1f us", (double)rd_json_u64(details, "queue_ns", 0) / 1e3,
            (double)rd_json_u64(details, "run_ns", 0) / 1e3);
    if (epoch)
        say("epoch %" PRIu64 ", writes %" PRIu64, epoch, rd_json_u64(details, "writes", 0));
    else if (json_object_object_get_ex(details, "epoch", NULL))
        say("no epoch: the kernel has no state");
}

static int print_reply(const struct invocation *args, const struct rd_type *type,
                       const ringd_reply *reply)
{
    json_object *value = payload_to_json(type, reply->data, reply->len, "the reply"), *details;

    if (!args->option[OPTION_PROFILE] && !args->option[OPTION_EPOCH])
        return print_result(value, print_json);

    details = json_object_new_object();
    json_object_object_add(details, "reply", value);
    if (args->option[OPTION_PROFILE]) {
        rd_json_set_u64(details, "queue_ns", reply->queue_ns);
        rd_json_set_u64(details, "run_ns", reply->run_ns);
    }
    if (args->option[OPTION_EPOCH]) {
        rd_json_set_u64(details, "epoch", reply->epoch);
        rd_json_set_u64(details, "writes", reply->writes);
    }
    return print_result(details, show_details);
}

int run_call(const struct invocation *args)
{
    struct prepared_call prepared;
    const ringd_reply *reply;

    prepared_call_open(&prepared, args, args->operand[1] ? args->operand[1] : "{}",
                       args->option[OPTION_PROFILE] ? RINGD_QUEUE_PROFILING : 0);
    if (!args->option[OPTION_KEY] && prepared.message->access == RD_ACCESS_KEYED)
        die(RINGD_E_INVALID, "%s.%s is keyed; say which actor with --key", args->operand[0],
            prepared.types->name);
    check(ringd_call(prepared.queue, &prepared.request, prepared.payload, prepared.len, &reply,
                     prepared.timeout_us));
    print_reply(args, prepared.types->reply, reply);
    prepared_call_close(&prepared);
    return RINGD_OK;
}
