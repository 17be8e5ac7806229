/* libringd's queues, which behave alike on a lane and on a socket. */
#include "tests/system/harness.h"

#include <poll.h>

#define MAX_PAYLOAD 65536

SYSTEM_TEST(library, payloads_of_every_size_come_back_whole)
{
    const size_t sizes[] = {8, 9, 12, 13, 64, 4095, 4096, 4097, MAX_PAYLOAD - 1, MAX_PAYLOAD};

    daemon_start("echo");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "echo");

        for (size_t i = 0; i < COUNT(sizes); i++)
            assert_echoes(queue, sizes[i]);
        /* Up to 168 bytes travel inside a lane's slot. */
        for (size_t len = 150; len < 200; len++)
            assert_echoes(queue, len);
        ringd_close(queue);
    }
}

SYSTEM_TEST(library, a_bad_request_is_refused_and_the_queue_stays_usable)
{
    const ringd_span beyond = {8, 1}, overflowing = {0xfffffff8, 16};
    const size_t too_big[] = {MAX_PAYLOAD + 1, 2 << 20};
    ringd_request unknown = {.size = sizeof unknown, .type = 9};
    const ringd_reply *reply;
    void *room;

    daemon_start("echo");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "echo");

        for (size_t i = 0; i < COUNT(too_big); i++) {
            ASSERT_STATUS(ringd_reserve(queue, too_big[i], &room, 0), RINGD_E_TOO_BIG);
            ASSERT_STATUS(ringd_call(queue, NULL, allocate(too_big[i]), too_big[i], &reply, 0),
                          RINGD_E_TOO_BIG);
            ASSERT_MENTIONS(ringd_last_error(), "65536");
        }
        ASSERT_STATUS(ringd_type(queue, "shout"), RINGD_E_UNKNOWN_TYPE);
        ASSERT_STATUS(ringd_call(queue, &unknown, &beyond, 8, &reply, PATIENCE_US),
                      RINGD_E_UNKNOWN_TYPE);
        ASSERT_STATUS(ringd_call(queue, NULL, &beyond, 4, &reply, PATIENCE_US),
                      RINGD_E_BAD_PAYLOAD);
        ASSERT_STATUS(ringd_call(queue, NULL, &beyond, 8, &reply, PATIENCE_US),
                      RINGD_E_BAD_PAYLOAD);
        ASSERT_STATUS(ringd_call(queue, NULL, &overflowing, 8, &reply, PATIENCE_US),
                      RINGD_E_BAD_PAYLOAD);
        cr_assert(reply && !reply->data && reply->error);
        assert_echoes(queue, 64);
        ringd_close(queue);
    }
}

SYSTEM_TEST(library, a_connection_tells_its_engine_and_lists_and_describes_the_kernels)
{
    ringd_conn *conn;
    char *list, *kernel;

    daemon_start("echo");
    EACH_TRANSPORT (via) {
        ASSERT_OK(ringd_connect(address_of(via), NULL, &conn));
        cr_assert_str_eq(ringd_engine(conn), backend());
        ASSERT_OK(ringd_list(conn, &list));
        ASSERT_OK(ringd_describe(conn, "echo", &kernel));
        cr_assert_str_eq(text_at(json_parse(list), "/kernels/0/id"), "echo");
        ringd_close(open_queue_with(via, "echo", .schema = int_at(json_parse(kernel), "/schema")));
        free(list);
        free(kernel);

        ringd_disconnect(conn);
    }
}

SYSTEM_TEST(library, a_queue_is_not_opened_with_a_stale_schema_or_to_an_unknown_kernel)
{
    ringd_queue_options stale = {.size = sizeof stale, .schema = 1};
    ringd_queue *queue;
    ringd_conn *conn;

    daemon_start("echo");
    EACH_TRANSPORT (via) {
        ASSERT_OK(ringd_connect(address_of(via), NULL, &conn));
        ASSERT_STATUS(ringd_open(conn, "echo", &stale, &queue), RINGD_E_SCHEMA);
        ASSERT_STATUS(ringd_open(conn, "absent", NULL, &queue), RINGD_E_UNKNOWN_KERNEL);
        ASSERT_MENTIONS(ringd_last_error(), "absent");
        ringd_disconnect(conn);
    }
}

/* Returns the first failure in connecting and opening. */
static int open_requiring(const char *address, uint32_t flags)
{
    ringd_connect_options options = {.size = sizeof options, .flags = flags};
    ringd_queue *queue = NULL;
    ringd_conn *conn = NULL;

    int status = ringd_connect(address, &options, &conn);
    if (status == RINGD_OK)
        status = ringd_open(conn, "echo", NULL, &queue);
    ringd_close(queue);
    ringd_disconnect(conn);
    return status;
}

SYSTEM_TEST(library, a_caller_can_require_a_lane_or_a_gpu)
{
    daemon_start("echo");
    EACH_TRANSPORT (via) {
        ASSERT_STATUS(open_requiring(address_of(via), RINGD_REQUIRE_LANE),
                      via == LANE ? RINGD_OK : RINGD_E_UNSUPPORTED);
        ASSERT_STATUS(open_requiring(address_of(via), RINGD_REQUIRE_GPU),
                      on_gpu() ? RINGD_OK : RINGD_E_UNSUPPORTED);
    }
}

SYSTEM_TEST(library, a_local_caller_without_a_lane_falls_back_visibly)
{
    ringd_queue *queue;
    ringd_conn *conn;

    daemon_start("echo");
    ASSERT_EQ(unlink(runtime_path("public/attach.sock")), 0);

    ASSERT_OK(ringd_connect(NULL, NULL, &conn));
    ASSERT_OK(ringd_open(conn, "echo", NULL, &queue));
    cr_assert_str_eq(ringd_transport(queue), "socket");
    ASSERT_MENTIONS(ringd_fallback_reason(queue), "attach.sock");
    assert_echoes(queue, 64);
    ASSERT_STATUS(open_requiring(NULL, RINGD_REQUIRE_LANE), RINGD_E_UNSUPPORTED);
    ringd_close(queue);
    ringd_disconnect(conn);
}

/* Keeps `depth` in flight until `count` are sent or the time is up. Closes the queue. */
static void stream_mixed_sizes(ringd_queue *queue, uint64_t depth, uint64_t count, unsigned seconds)
{
    uint64_t end = rd_now_ns() + seconds * RD_SECOND, sent = 0, id = 0;

    for (; id < sent || sent < count; id++) {
        for (; sent < count && sent - id < depth; sent++)
            submit_echo(queue, mixed_size(sent), sent);
        expect_echo(queue, mixed_size(id), id);
        if (id % 1024 == 0 && rd_now_ns() > end)
            count = sent;
    }
    ringd_close(queue);
}

SYSTEM_TEST(library, a_deep_pipeline_keeps_its_order)
{
    daemon_start("echo");
    EACH_TRANSPORT (via)
        stream_mixed_sizes(open_queue(via, "echo"), 1024, on_gpu() ? 100000 : 10000, 2);
}

SYSTEM_TEST(library, a_full_queue_says_so_or_waits_for_room)
{
    enum {
        CAPACITY = 5
    };
    void *room;

    daemon_start("echo");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue_with(via, "echo", .capacity = CAPACITY);

        ringctl("pause", "echo");
        for (uint64_t id = 0; id < CAPACITY; id++)
            submit_echo(queue, 300, id);
        ASSERT_STATUS(ringd_reserve(queue, 300, &room, 0), RINGD_E_FULL);
        ASSERT_STATUS(ringd_reserve(queue, 300, &room, 20000), RINGD_E_FULL);

        ringctl("resume", "echo");
        for (uint64_t id = CAPACITY; id < 100; id++)
            submit_echo(queue, 300, id);
        ASSERT_EQ(ringd_outstanding(queue), 100);
        for (uint64_t id = 0; id < 100; id++)
            expect_echo(queue, 300, id);
        ringd_close(queue);
    }
}

SYSTEM_TEST(library, a_call_keeps_earlier_replies_for_polling)
{
    const ringd_reply *reply;

    daemon_start("echo");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "echo");
        _Alignas(16) char payload[1000];

        submit_echo(queue, 64, 1);
        submit_echo(queue, 5000, 2);
        echo_pack(payload, sizeof payload, 3);
        ASSERT_OK(ringd_call(queue, NULL, payload, sizeof payload, &reply, PATIENCE_US));
        cr_assert(echo_matches(reply, sizeof payload, 3));
        expect_echo(queue, 64, 1);
        expect_echo(queue, 5000, 2);
        ASSERT_STATUS(ringd_poll(queue, &reply, RINGD_FOREVER), RINGD_E_AGAIN);
        ringd_close(queue);
    }
}

SYSTEM_TEST(library, an_event_loop_hears_of_every_reply)
{
    const ringd_reply *reply;

    daemon_start("echo");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "echo");
        struct pollfd readable = {.fd = ringd_fd(queue), .events = POLLIN};
        uint64_t sent = 0, received = 0;

        cr_assert(readable.fd >= 0, "%s", ringd_last_error());
        for (unsigned round = 0; round < 300; round++) {
            for (unsigned i = 0; i <= round % 5; i++, sent++)
                submit_echo(queue, mixed_size(sent), sent);
            while (received < sent) {
                cr_assert(poll(&readable, 1, PATIENCE_US / 1000) == 1,
                          "never readable for reply %" PRIu64 " of %" PRIu64, received, sent);
                for (; ringd_poll(queue, &reply, 0) == RINGD_OK; received++)
                    cr_assert(echo_matches(reply, mixed_size(received), received));
            }
        }
        EVENTUALLY(ringd_poll(queue, &reply, 0) == RINGD_E_AGAIN && poll(&readable, 1, 0) == 0,
                   "readable with nothing to read");
        ringd_close(queue);
    }
}

SYSTEM_TEST(library, a_caller_that_sleeps_is_always_woken)
{
    /* Short spins end just as the reply comes. */
    const int64_t spins_us[] = {RINGD_NO_SPIN, 1, 2, 4, 8, 16};

    daemon_start("echo");
    for (size_t i = 0; i < COUNT(spins_us); i++)
        stream_mixed_sizes(open_queue_with(LANE, "echo", .spin_us = spins_us[i]), 1 + i % 2, 2000,
                           1);
}

static ringd_queue *inherited[TCP + 1];

static int use_ringd_after_fork(unsigned index)
{
    const ringd_span empty = {8, 0};
    const ringd_reply *reply;

    (void)index;
    EACH_TRANSPORT (via) {
        WORKER_CHECK(ringd_call(inherited[via], NULL, &empty, 8, &reply, 0) == RINGD_E_FORKED);
        WORKER_CHECK(ringd_poll(inherited[via], &reply, 0) == RINGD_E_FORKED);
        ringd_close(inherited[via]);
    }
    return ringd_call(worker_queue("echo"), NULL, &empty, 8, &reply, PATIENCE_US) != RINGD_OK;
}

SYSTEM_TEST(library, a_forked_child_needs_its_own_queue_and_leaves_the_parents_alone)
{
    daemon_start("echo");
    EACH_TRANSPORT (via) {
        inherited[via] = open_queue(via, "echo");
        submit_echo(inherited[via], 500, 7);
    }
    run_workers(use_ringd_after_fork, 1);
    EACH_TRANSPORT (via) {
        expect_echo(inherited[via], 500, 7);
        assert_echoes(inherited[via], 500);
        ringd_close(inherited[via]);
    }
}

SYSTEM_TEST(library, a_call_can_send_the_reservation_that_it_takes_back)
{
    const size_t sizes[] = {64, 1000, MAX_PAYLOAD};
    const ringd_reply *reply;
    void *room;

    daemon_start("echo");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "echo");

        for (size_t i = 0; i < COUNT(sizes); i++) {
            ASSERT_OK(ringd_reserve(queue, sizes[i], &room, 0));
            echo_pack(room, sizes[i], i);
            ASSERT_OK(ringd_call(queue, NULL, room, sizes[i], &reply, PATIENCE_US));
            cr_assert(echo_matches(reply, sizes[i], i));
        }
        ringd_close(queue);
    }
}

SYSTEM_TEST(library, a_handlers_status_comes_with_its_manifests_words)
{
    const struct {
        ringd_span a, b;
        float values[1];
    } request = {.a = {16, 1}};
    const ringd_reply *reply;

    daemon_start("vector_add");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "vector_add");

        ASSERT_STATUS(ringd_call(queue, NULL, &request, sizeof request, &reply, PATIENCE_US), 1);
        ASSERT_MENTIONS(reply->error, "vector_add.add: a and b differ in length (status 1)");
        ringd_close(queue);
    }
}

SYSTEM_TEST(library, replies_of_a_kernel_with_state_carry_its_epoch_and_writes)
{
    const ringd_reply *reply;
    const int64_t by = 1;
    uint64_t writes;

    daemon_start("counter", "echo");
    json_object *first = ringctl("call", "counter", "{\"by\": 1}", "--key", "0", "--epoch");

    cr_assert(int_at(first, "/epoch"), "%s", json_text(first));
    writes = (uint64_t)int_at(first, "/writes");
    EACH_TRANSPORT (via) {
        ringd_queue *counter = open_queue(via, "counter"), *echo = open_queue(via, "echo");

        submit(counter, NULL, &by, sizeof by);
        ASSERT_OK(ringd_call(counter, NULL, &by, sizeof by, &reply, PATIENCE_US));
        ASSERT_EQ(reply->epoch, int_at(first, "/epoch"));
        ASSERT_EQ(reply->writes, writes += 2);
        cr_assert(next_reply(counter)->epoch, "a kept reply lost its epoch");
        submit_echo(echo, 64, 1);
        reply = next_reply(echo);
        cr_assert(!reply->epoch && !reply->writes);
        ringd_close(counter);
        ringd_close(echo);
    }
}
