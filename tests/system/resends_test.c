/* A frame with `client` and `id` runs once, however often it is sent. */
#include <nng/nng.h>
#include <nng/protocol/reqrep0/req.h>

#include "tests/system/harness/users.h"
#include "tests/system/harness/work.h"

#define COUNTER "'kernel': 'counter', 'key': 1"

static void start_counter(const char *limits)
{
    daemon_start_configured(text("kernels: [\"%s\"]\nlimits: {%s}\n", manifest("counter"), limits));
}

static struct bytes add_frame(const char *keys)
{
    return frame_of(text(COUNTER ", %s", keys), pack("{'by': 1}"));
}

/* Returns the count that the reply gives. */
static int64_t add(nng_socket socket, const char *keys)
{
    return int_at(payload_of(wire_send(socket, add_frame(keys))), "/value");
}

static int64_t count_of(nng_socket socket)
{
    return int_at(payload_of(wire_call(socket, COUNTER ", 'type': 'get'", "{}")), "/value");
}

SYSTEM_TEST(resends, a_resend_on_a_new_connection_gets_the_first_reply)
{
    int64_t count = 0;

    start_counter("");
    EACH_SOCKET (via) {
        const char *keys = text("'client': 77, 'id': %d", via - IPC);
        nng_socket first = wire_dial(address_of(via)), second = wire_dial(address_of(via));
        struct frame reply = wire_send(first, add_frame(keys));

        nng_close(first);
        ASSERT_EQ(add(second, "'id': 9"), count += 2);
        struct frame again = wire_send(second, add_frame(keys));
        cr_assert(json_same(again.header, reply.header) && json_same(again.payload, reply.payload));
        ASSERT_EQ(count_of(second), count);
        nng_close(second);
    }
}

static void note_pipe(nng_pipe pipe, nng_pipe_ev event, void *latest)
{
    (void)event;
    __atomic_store_n((uint32_t *)latest, pipe.id, __ATOMIC_RELAXED);
}

SYSTEM_TEST(resends, a_plain_nng_client_that_resends_while_the_first_runs_counts_once)
{
    struct bytes frame = add_frame("'client': 77, 'id': 1");
    nng_socket socket;
    uint32_t pipe = 0;

    start_counter("");
    ASSERT_EQ(nng_req0_open(&socket), 0);
    ASSERT_EQ(nng_socket_set_ms(socket, NNG_OPT_RECONNMINT, 1), 0);
    ASSERT_EQ(nng_pipe_notify(socket, NNG_PIPE_EV_ADD_POST, note_pipe, &pipe), 0);
    ASSERT_EQ(nng_dial(socket, address_of(IPC), NULL, 0), 0);
    ASSERT_EQ(count_of(socket), 0);

    ringctl("pause", "counter");
    wire_submit(socket, frame);
    EVENTUALLY(socket_messages_running() == 1, "the request never arrived");
    uint32_t dropped = __atomic_load_n(&pipe, __ATOMIC_RELAXED);
    nng_pipe_close((nng_pipe){dropped});
    EVENTUALLY(__atomic_load_n(&pipe, __ATOMIC_RELAXED) != dropped &&
                   int_at(ringctl("status"), "/connections") == 1 && socket_messages_running() == 1,
               "the resend never arrived");
    ringctl("resume", "counter");

    ASSERT_JSON(wire_receive(socket).frame->payload, "{'value': 1}");
    ASSERT_EQ(count_of(socket), 1);
    nng_close(socket);
}

SYSTEM_TEST(resends, a_resent_batch_runs_only_the_frames_that_are_new)
{
    const int ids[] = {1, 2, 1, 3, 3, 2, 4};
    struct bytes batch = BYTES("");

    start_counter("");
    nng_socket socket = wire_dial(address_of(IPC));
    for (size_t i = 0; i < COUNT(ids); i++)
        batch = join(batch, add_frame(text("'client': 77, 'id': %d, 'chain': true", ids[i])));
    for (int round = 0; round < 2; round++) {
        struct frames replies = wire_exchange(socket, batch);

        ASSERT_EQ(replies.count, COUNT(ids));
        for (size_t i = 0; i < COUNT(ids); i++)
            ASSERT_EQ(int_at(payload_of(replies.frame[i]), "/value"), ids[i]);
    }
    ASSERT_EQ(count_of(socket), 4);
    nng_close(socket);
}

SYSTEM_TEST(resends, a_frame_is_new_unless_both_its_client_and_its_id_match)
{
    const char *const *all = LIST("'id': 1", "'id': 1", "'client': 7", "'client': 7",
                                  "'client': 7, 'id': 1", "'client': 8, 'id': 1");

    start_counter("");
    nng_socket socket = wire_dial(address_of(IPC));
    for (int64_t i = 0; all[i]; i++)
        ASSERT_EQ(add(socket, all[i]), i + 1);
    assert_refused(wire_call(socket, COUNTER ", 'client': 7, 'id': 1", "{'by': 2}"),
                   RINGD_E_INVALID, "another request");
    nng_close(socket);
}

SYSTEM_TEST(resends, a_request_to_a_kernel_that_was_not_yet_loaded_runs_on_its_resend)
{
    daemon_start_empty();
    nng_socket socket = wire_dial(address_of(IPC));
    assert_refused(wire_send(socket, add_frame("'client': 77, 'id': 1")), RINGD_E_UNKNOWN_KERNEL,
                   "counter");
    ringctl("load", manifest("counter"));
    ASSERT_EQ(add(socket, "'client': 77, 'id': 1"), 1);

    nng_close(socket);
}

SYSTEM_TEST(resends, a_request_that_expired_runs_on_its_resend)
{
    struct bytes hasty = add_frame("'client': 77, 'id': 2, 'timeout_us': 50000");

    start_counter("");
    nng_socket socket = wire_dial(address_of(IPC));

    ringctl("pause", "counter");
    assert_refused(wire_send(socket, hasty), RINGD_E_EXPIRED, "never ran");
    ringctl("resume", "counter");
    ASSERT_EQ(add(socket, "'client': 77, 'id': 2"), 1);
    nng_close(socket);
}

SYSTEM_TEST(resends, a_handler_that_failed_is_not_run_again)
{
    const char *keys = "'kernel': 'work', 'type': 'change', 'client': 77, 'id': 1";
    const char *job = text("[[0, 0, 0, %d]]", RINGD_E_UNKNOWN_KERNEL);

    daemon_start("work");
    nng_socket socket = wire_dial(address_of(IPC));
    for (int copy = 0; copy < 2; copy++)
        ASSERT_STATUS(wire_call(socket, keys, job).status, RINGD_E_UNKNOWN_KERNEL);
    struct frame look = wire_call(socket, "'kernel': 'work'", "[[0, 0, 0, 0]]");
    ASSERT_EQ(int_at(payload_of(look), "/seen/writes"), 1);
    nng_close(socket);
}

SYSTEM_TEST(resends, a_handler_cannot_say_that_it_never_ran)
{
    const int statuses[] = {RINGD_E_UNAVAILABLE, RINGD_E_SCHEMA, RINGD_E_EXPIRED, RINGD_E_AGAIN};
    const char *keys = "'kernel': 'work', 'type': 'change', 'client': 77, 'id': 1";
    const ringd_reply *reply;
    uint32_t writes = 1;

    daemon_start("work");
    nng_socket socket = wire_dial(address_of(IPC));
    for (int copy = 0; copy < 2; copy++)
        assert_refused(wire_call(socket, keys, text("[[0, 0, 0, %d]]", RINGD_E_EXPIRED)),
                       RINGD_E_BAD_STATUS, "the handler ran");
    nng_close(socket);

    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "work");

        for (size_t i = 0; i < COUNT(statuses); i++) {
            struct job job = {.status = statuses[i]};

            ASSERT_STATUS(
                ringd_call(queue, REQUEST(queue, "change"), &job, sizeof job, &reply, PATIENCE_US),
                RINGD_E_BAD_STATUS);
            ASSERT_EQ(look(queue).writes, ++writes);
        }
        ringd_close(queue);
    }
}

SYSTEM_TEST(resends, a_write_whose_reply_had_no_room_is_not_run_again)
{
    start_counter("resend_bytes: 1");
    nng_socket socket = wire_dial(address_of(IPC));

    ASSERT_EQ(add(socket, "'client': 77, 'id': 1"), 1);
    assert_refused(wire_send(socket, add_frame("'client': 77, 'id': 1")), RINGD_E_TOO_BIG,
                   "limits.resend_bytes");
    ASSERT_EQ(count_of(socket), 1);
    nng_close(socket);
}

SYSTEM_TEST(resends, a_request_is_remembered_for_resend_ms_and_no_longer)
{
    start_counter("resend_ms: 300");
    nng_socket socket = wire_dial(address_of(IPC));
    uint64_t began = rd_now_ns();

    EVENTUALLY(add(socket, "'client': 77, 'id': 1") == 2, "it is remembered for ever");
    cr_assert(rd_now_ns() - began > 290 * RD_MS, "it was forgotten too soon");
    nng_close(socket);
}

SYSTEM_TEST(resends, one_user_neither_fetches_nor_displaces_the_replies_of_another)
{
    require_root();
    start_counter("resend_entries: 8");
    nng_socket alice = wire_dial_as(ALICE, NO_GROUP), bob = wire_dial_as(BOB, NO_GROUP);

    ASSERT_EQ(add(alice, "'client': 77, 'id': 1"), 1);
    for (int id = 1; id <= 30; id++)
        ASSERT_EQ(add(bob, text("'client': 77, 'id': %d", id)), 1 + id);
    ASSERT_EQ(add(alice, "'client': 77, 'id': 1"), 1);
    ASSERT_EQ(add(bob, "'client': 77, 'id': 24"), 25);
    ASSERT_EQ(add(bob, "'client': 77, 'id': 23"), 32);
    nng_close(alice);
    nng_close(bob);
}

SYSTEM_TEST(resends, a_request_that_found_its_kernel_unfilled_runs_when_it_is_sent_again)
{
    const float weight = 3, bias = 1;
    struct bytes frame = frame_of("'kernel': 'mlp', 'client': 77, 'id': 1", pack("{'x': [2.0]}"));

    daemon_start_empty();
    ringctl("load", "mlp", "--set", "layers=1,1");
    nng_socket socket = wire_dial(address_of(IPC));

    ASSERT_EQ(int_at(wire_send(socket, frame).header, "/status"), RINGD_E_UNFILLED);
    ringctl("state", "put", "mlp", "weight0", write_npy("w.npy", "<f4", "1, 1", &weight, 4),
            "bias0", write_npy("b.npy", "<f4", "1,", &bias, 4));
    ASSERT_EQ(int_at(wire_send(socket, frame).header, "/status"), RINGD_OK);
    nng_close(socket);
}
