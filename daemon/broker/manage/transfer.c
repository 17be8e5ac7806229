/* A client's put or get of a kernel's arrays. The loop's thread only. */
#include "daemon/broker/manage/transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/base/control_frame.h"
#include "daemon/broker/base/log.h"
#include "daemon/broker/base/watchdog.h"

struct rd_state_transfer {
    struct rd_transfer_client *client; /* NULL once it awaits nothing more */
    struct rd_loaded_kernel *kernel;
    struct rd_version *version; /* a reference; the transfer ends with it */
    struct rd_parts parts;
    uint32_t serial; /* a restore or an unload that fails can end it unknown to us */
    struct rd_transfers *transfers;
    bool put;
    bool begun;      /* in an engine, */
    unsigned engine; /* this one, which it ends with too */
    uint64_t epoch;  /* of the state, and with that */
    bool in_place;
    struct rd_watchdog stall;
    struct rd_command command;
};

static const struct rd_state_plan *state_of(const struct rd_state_transfer *transfer, uint32_t part)
{
    return &transfer->version->plan.states[transfer->parts.state[part]];
}

static uint64_t epoch_of(const struct rd_state_transfer *transfer)
{
    return rd_present_epoch(&transfer->kernel->lineage.history);
}

/* ---- Steps in the engine ---- */

static void on_step(struct rd_command *command, const struct rd_engine_answer *answer);

static int fail_for_engine(struct rd_error *err)
{
    return rd_fail(err, RINGD_E_CANCELLED,
                   "the engine died during the transfer; the state is as it was, so try again");
}

static bool write_step(struct rd_command *command, struct rd_engine_command *message)
{
    struct rd_state_transfer *transfer = RD_OWNER(command, struct rd_state_transfer, command);

    if (!transfer->begun)
        transfer->engine = rd_supervisor_restarts(transfer->transfers->supervisor);
    if (transfer->kernel->version != transfer->version ||
        (transfer->begun && epoch_of(transfer) != transfer->epoch))
        rd_fail(command->err, RINGD_E_CANCELLED,
                "'%s' was restored, reloaded or unloaded during the transfer",
                transfer->version->plan.id);
    else if (transfer->engine != rd_supervisor_restarts(transfer->transfers->supervisor))
        fail_for_engine(command->err);
    message->kernel = transfer->kernel->index;
    message->serial = transfer->serial;
    message->parts = transfer->parts;
    return !command->err->status;
}

static void submit(struct rd_state_transfer *transfer, enum rd_engine_op op)
{
    uv_timer_stop(&transfer->stall.timer);
    transfer->command = (struct rd_command){.write = write_step, .done = on_step, .op = op};
    rd_engine_submit(transfer->transfers->supervisor->engine, &transfer->command);
}

/* Parts the transfer from its client, has the engine drop it if need be, and frees it. */
static void end(struct rd_state_transfer *transfer)
{
    if (transfer->client)
        transfer->client->transfer = NULL;
    transfer->client = NULL;
    if (transfer->begun) {
        submit(transfer, RD_OP_DROP);
        return;
    }
    rd_version_unref(transfer->version);
    uv_close((uv_handle_t *)&transfer->stall.timer, rd_free_handle_data);
}

static void on_stall(uv_timer_t *timer)
{
    struct rd_state_transfer *transfer = timer->data;

    rd_log_as(RD_LOG_WARNING, transfer->version->plan.id,
              "%s: a state get stalled for %u ms with the kernel stopped; ending it",
              transfer->version->plan.id, transfer->transfers->timeout_ms);
    transfer->client->stalled = true;
    end(transfer);
}

static json_object *describe_window(const struct rd_engine_answer *answer)
{
    json_object *result = json_object_new_object(), *rows = json_object_new_array();

    for (uint32_t i = 0; i < answer->parts.count; i++)
        json_object_array_add(rows, json_object_new_uint64(answer->parts.rows[i]));
    json_object_object_add(result, "rows", rows);
    rd_json_set_bool(result, "in_place", answer->in_place);
    rd_json_set_u64(result, "window_bytes", RD_TRANSFER_CHUNK_BYTES);
    return result;
}

static void keep_new_memory(struct rd_state_transfer *transfer,
                            const struct rd_engine_answer *answer, struct rd_fds *fds)
{
    rd_registry_keep_memory(transfer->kernel, answer, fds);
    transfer->kernel->lineage = answer->lineage;
    for (uint32_t i = 0; i < transfer->parts.count; i++)
        rd_log_as(RD_LOG_INFO, transfer->version->plan.id, "%s: put state %s",
                  transfer->version->plan.id, state_of(transfer, i)->name);
}

static void on_saved(struct rd_completion *completion, int status, const char *text,
                     json_object *saved)
{
    struct rd_transfer_client *client = RD_OWNER(completion, struct rd_transfer_client, saving);
    struct rd_error err = {0};

    json_object_put(saved);
    if (status)
        rd_fail(&err, status, "the state is put, but would not outlast a restart: %s", text);
    client->answer(client, &err, NULL, NULL);
}

static void on_step(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct rd_state_transfer *transfer = RD_OWNER(command, struct rd_state_transfer, command);
    struct rd_transfer_client *client = transfer->client;
    struct rd_error err = answer->error;
    json_object *result = NULL;

    /* Even a commit: until we hold its memory, the next engine gets the old. */
    if (err.status == RINGD_E_INTERRUPTED)
        fail_for_engine(&err);
    if (!err.status && command->op == RD_OP_COMMIT) {
        struct rd_version *version = transfer->version;

        keep_new_memory(transfer, answer, command->fds);
        rd_version_ref(version);
        transfer->begun = false;
        end(transfer);
        client->saving.done = on_saved;
        rd_snapshot_after_load(client->transfers->snapshotter, version->plan.id, true,
                               &client->saving);
        rd_version_unref(version);
        return;
    }
    if (!transfer->begun) /* only now, as a restore may have been answered since it was sent */
        transfer->epoch = epoch_of(transfer);
    transfer->begun = !err.status && command->op != RD_OP_DROP;

    if (!transfer->begun) {
        end(transfer);
    } else if (command->op != RD_OP_MOVE && !answer->prepared) {
        submit(transfer, RD_OP_PREPARE);
        return;
    } else {
        if (command->op != RD_OP_MOVE) {
            result = describe_window(answer);
            transfer->in_place = answer->in_place;
        }
        if (transfer->in_place)
            rd_watchdog_start(&transfer->stall, on_stall, transfer->transfers->timeout_ms);
    }
    if (client)
        client->answer(client, &err, result, result ? command->fds : NULL);
}

/* ---- The client's messages. Each returns 0 if the answer is seen to. ---- */

static int find_state(const struct rd_kernel_plan *plan, const char *name, struct rd_error *err)
{
    struct rd_suggestion suggestion = {.word = name};
    char shown[64];

    for (uint32_t i = 0; i < plan->state_count; i++) {
        if (strcmp(plan->states[i].name, name) == 0)
            return (int)i;
        rd_suggest(&suggestion, plan->states[i].name);
    }
    return rd_fail(err, RINGD_E_INVALID, "'%s' has no state '%s'%s", plan->id,
                   rd_printable(shown, sizeof shown, name, strlen(name)),
                   suggestion.best ? suggestion.hint : "; `ringctl describe` lists what it has");
}

static int add_part(struct rd_parts *parts, const struct rd_kernel_plan *plan, json_object *name,
                    struct rd_error *err)
{
    int index = find_state(plan, name ? json_object_get_string(name) : "", err);
    const struct rd_state_plan *state;

    if (index < 0)
        return index;
    state = &plan->states[index];
    for (uint32_t i = 0; i < parts->count; i++)
        if (parts->state[i] == (uint32_t)index)
            return rd_fail(err, RINGD_E_INVALID, "state '%s' is named twice", state->name);
    parts->state[parts->count++] = (uint32_t)index;
    return 0;
}

static json_object *describe_parts(const struct rd_state_transfer *transfer)
{
    json_object *states =
        rd_json_member(transfer->version->description.json, "state", json_type_array);
    json_object *result = json_object_new_object(), *arrays = json_object_new_array();

    for (uint32_t i = 0; i < transfer->parts.count; i++)
        json_object_array_add(
            arrays, json_object_get(json_object_array_get_idx(states, transfer->parts.state[i])));
    json_object_object_add(result, "arrays", arrays);
    json_object_object_add(result, "kernel", json_object_get(transfer->version->description.json));
    return result;
}

static int take_open(struct rd_transfer_client *client, json_object *request, struct rd_error *err)
{
    struct rd_loaded_kernel *kernel = rd_registry_find(client->transfers->supervisor->registry,
                                                       rd_json_string(request, "kernel", ""), err);
    json_object *names = rd_json_member(request, "names", json_type_array);
    struct rd_parts parts = {0};
    struct rd_state_transfer *transfer;

    if (!kernel)
        return err->status;
    for (size_t i = 0; i < rd_json_length(names); i++)
        if (add_part(&parts, &kernel->version->plan, json_object_array_get_idx(names, i), err))
            return err->status;
    transfer = client->transfer = malloc(sizeof *transfer);
    if (!transfer)
        return rd_fail_errno(err, "cannot begin the transfer");
    *transfer = (struct rd_state_transfer){client,
                                           kernel,
                                           kernel->version,
                                           parts,
                                           .transfers = client->transfers,
                                           .serial = ++client->transfers->last_serial};
    rd_version_ref(transfer->version);
    uv_timer_init(&client->transfers->supervisor->engine->loop->uv, &transfer->stall.timer);
    transfer->stall.timer.data = transfer;
    client->answer(client, &(struct rd_error){0}, describe_parts(transfer), NULL);
    return 0;
}

static int check_put(const struct rd_state_transfer *transfer, uint32_t part, struct rd_error *err)
{
    const struct rd_kernel_plan *plan = &transfer->version->plan;
    const struct rd_state_plan *state = state_of(transfer, part);

    if (state->per_key && transfer->parts.rows[part] > state->per_key)
        return rd_fail(err, RINGD_E_INVALID, "state '%s' has room for only %u keys", state->name,
                       state->per_key);
    if (state->growable && transfer->parts.rows[part] > state->shape[0])
        return rd_fail(err, RINGD_E_INVALID, "state '%s' has room for only %" PRIu64 " rows",
                       state->name, state->shape[0]);
    for (uint32_t i = 0; i < plan->state_count; i++)
        if (plan->states[i].growable && plan->states[i].length == transfer->parts.state[part])
            return rd_fail(err, RINGD_E_INVALID,
                           "state '%s' is the length of '%s', and a put of that sets it",
                           state->name, plan->states[i].name);
    return 0;
}

static int take_put(struct rd_transfer_client *client, json_object *request, struct rd_error *err)
{
    json_object *rows = rd_json_member(request, "rows", json_type_array);
    struct rd_state_transfer *transfer = client->transfer;

    if (rd_json_length(rows) != transfer->parts.count)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "'rows' must have a number for each array");
    for (uint32_t i = 0; i < transfer->parts.count; i++) {
        transfer->parts.rows[i] = json_object_get_uint64(json_object_array_get_idx(rows, i));
        if (check_put(transfer, i, err))
            return err->status;
    }
    transfer->put = true;
    submit(transfer, RD_OP_PUT);
    return 0;
}

enum stage {
    CLOSED,
    OPEN,
    BEGUN,
};

static const struct message {
    const char *name;
    enum stage stage; /* in which it may come */
    int (*take)(struct rd_transfer_client *client, json_object *request, struct rd_error *err);
    struct rd_json_key keys[3];
    enum rd_engine_op op; /* in place of `take` */
} messages[] = {
    {"state_open", CLOSED, take_open,
     .keys = {{"kernel", json_type_string, true}, {"names", json_type_array, true}}},
    {"state_put", OPEN, take_put, .keys = {{"rows", json_type_array, true}}},
    {"state_get", OPEN, .op = RD_OP_GET},
    {"state_move", BEGUN, .op = RD_OP_MOVE},
    {"state_end", BEGUN, .op = RD_OP_DROP},
};

static const struct message *find_message(const char *name)
{
    for (size_t i = 0; i < sizeof messages / sizeof *messages; i++)
        if (strcmp(messages[i].name, name) == 0)
            return &messages[i];
    return NULL;
}

bool rd_is_transfer_message(const char *name)
{
    return find_message(name);
}

static int check_stage(const struct rd_transfer_client *client, const struct message *message,
                       struct rd_error *err)
{
    enum stage stage = !client->transfer ? CLOSED : client->transfer->begun ? BEGUN : OPEN;

    if (message->stage == stage)
        return 0;
    if (client->stalled)
        return rd_fail(err, RINGD_E_LIMIT,
                       "the get stalled for %u ms (limits.stall_ms) with the kernel stopped for it",
                       client->transfers->timeout_ms);
    return rd_fail(err, RINGD_E_INVALID, "'%s' is out of turn", message->name);
}

void rd_transfer_ask(struct rd_transfer_client *client, const struct rd_request_header *header,
                     const void *payload)
{
    const struct message *message = find_message(header->type_name);
    struct rd_error err;
    json_object *request = rd_control_read(header, payload, message->keys, &err);
    bool failed = !request || check_stage(client, message, &err);

    client->stalled = false;
    if (failed || (message->take && message->take(client, request, &err))) {
        rd_transfer_abandon(client);
        client->answer(client, &err, NULL, NULL);
    } else if (!message->take) {
        bool commits = message->op == RD_OP_DROP && client->transfer->put;

        submit(client->transfer, commits ? RD_OP_COMMIT : message->op);
    }
    json_object_put(request);
}

void rd_transfer_abandon(struct rd_transfer_client *client)
{
    if (client->transfer)
        end(client->transfer);
}
