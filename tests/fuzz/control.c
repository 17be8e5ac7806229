/*
 * The broker's own messages, as the admin and call sockets take them. The first byte chooses the
 * message and who sends it, and the rest is its payload. It goes twice, the second as a resend.
 */
#include "daemon/broker/calls/batch.h"
#include "tests/fuzz/broker.h"

/* None of these reaches a file outside the private directory. */
static const char *const types[] = {
    "ping",   "list",     "describe", "status", "load",    "unload",   "pause",
    "resume", "fallback", "activity", "events", "publish", "snapshot", "restore",
};

static bool finished;

static void on_finished(struct rd_call_batch *batch)
{
    (void)batch;
    finished = true;
}

static void check_round_trip(const uint8_t *data, size_t size)
{
    struct rd_buffer packed = {0};
    json_object *value, *again;
    struct rd_error err;

    if (rd_json_unpack(data, size, &value, &err))
        return;
    rd_json_pack(&packed, value);
    REQUIRE(rd_json_unpack(packed.data, packed.len, &again, &err) == RINGD_OK);
    json_object_put(again);
    json_object_put(value);
    rd_buffer_free(&packed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct rd_request_header header = {.client = 1};
    struct rd_call_batch batch = {.finished = on_finished};
    struct rd_buffer message = {0};
    struct rd_batch replies;
    bool admin = size && data[0] & 1;

    if (!header.id++)
        open_idle_broker();
    if (!size)
        return 0;
    check_round_trip(data + 1, size - 1);
    for (int copy = 0; copy < 2; copy++)
        append_request(&message, header, types[data[0] / 2 % COUNT(types)], data + 1, size - 1);

    batch.batches = &broker->batches;
    batch.peer = rd_peer_open(
        &broker->peers, &(struct rd_identity){.transport = admin ? RD_VIA_IPC : RD_VIA_TCP}, admin);
    finished = false;
    rd_call_batch_start(&batch, message.data, message.len);
    while (!finished)
        turn_loop();

    replies = rd_batch_of(batch.replies.data, batch.replies.len);
    require_reply(&replies);
    require_reply(&replies);
    REQUIRE(replies.done);
    rd_peer_close(batch.peer);
    rd_buffer_free(&batch.replies);
    rd_buffer_free(&message);
    return 0;
}
