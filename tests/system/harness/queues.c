/* libringd's calls, for tests that expect them to succeed. */
#include "tests/system/harness.h"

#define MAX_ECHO_BYTES 65536

static const char *tcp_address(void)
{
    static pid_t owner;
    static const char *address;

    if (owner != daemon_pid()) {
        const char *listeners = json_text(json_at(ringctl("status"), "/listeners"));
        const char *url = strstr(listeners, "tcp://127.0.0.1:");

        cr_assert(url, "no TCP listener in %s", listeners);
        address = text("%.*s", (int)strcspn(url, "\""), url);
        owner = daemon_pid();
    }
    return address;
}

const char *address_of(enum transport via)
{
    const char *address = via == TCP   ? tcp_address()
                          : via == IPC ? text("ipc://%s", runtime_path("public/ringd.sock"))
                                       : runtime_path("public");

    note("latest connection: %s", via == LANE ? "a lane" : address);
    return address;
}

ringd_queue *open_queue_as(enum transport via, const char *kernel,
                           const ringd_queue_options *options)
{
    ringd_conn *conn;
    ringd_queue *queue;

    ASSERT_OK(ringd_connect(address_of(via), NULL, &conn));
    ASSERT_OK(ringd_open(conn, kernel, options, &queue));
    ringd_disconnect(conn);
    cr_assert_str_eq(ringd_transport(queue), via == LANE ? "lane" : "socket");
    return queue;
}

ringd_queue *worker_queue(const char *kernel)
{
    ringd_connect_options options = {sizeof options, RINGD_REQUIRE_LANE, .timeout_us = PATIENCE_US};
    ringd_conn *conn;
    ringd_queue *queue;

    WORKER_CHECK(ringd_connect(NULL, &options, &conn) == RINGD_OK);
    WORKER_CHECK(ringd_open(conn, kernel, NULL, &queue) == RINGD_OK);
    ringd_disconnect(conn);
    return queue;
}

uint32_t type_of(ringd_queue *queue, const char *name)
{
    int type = ringd_type(queue, name);

    WORKER_CHECK(type >= 0);
    return (uint32_t)type;
}

const void *call(ringd_queue *queue, const ringd_request *request, const void *data, size_t len)
{
    const ringd_reply *reply;

    ASSERT_OK(ringd_call(queue, request, data, len, &reply, PATIENCE_US));
    return reply->data;
}

void submit(ringd_queue *queue, const ringd_request *request, const void *data, size_t len)
{
    void *room;

    ASSERT_OK(ringd_reserve(queue, len, &room, PATIENCE_US));
    if (len)
        memcpy(room, data, len);
    ASSERT_OK(ringd_submit(queue, request, len));
}

const ringd_reply *next_reply(ringd_queue *queue)
{
    const ringd_reply *reply;

    if (ringd_poll(queue, &reply, PATIENCE_US) != RINGD_OK)
        cr_assert_fail("no reply, with %zu outstanding: %s", ringd_outstanding(queue),
                       ringd_last_error());
    return reply;
}

void assert_no_reply(ringd_queue *queue)
{
    const ringd_reply *reply;

    ASSERT_STATUS(ringd_poll(queue, &reply, 30000), RINGD_E_AGAIN);
}

const ringd_reply *expect_reply(ringd_queue *queue, uint64_t id, int status)
{
    const ringd_reply *reply = next_reply(queue);

    if (reply->id != id || reply->status != status)
        cr_assert_fail("expected reply %" PRIu64 " with %s, got %" PRIu64 " with %s (%d): %s", id,
                       ringd_status_name(status), reply->id, ringd_status_name(reply->status),
                       reply->status, reply->error ? reply->error : "");
    return reply;
}

void echo_pack(void *payload, size_t len, uint64_t seed)
{
    ringd_span *span = payload;

    *span = (ringd_span){sizeof *span, (uint32_t)(len - sizeof *span)};
    fill_pattern(span + 1, span->len, seed);
}

size_t mixed_size(uint64_t id)
{
    uint64_t random = (id * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
    size_t most = random % 1021 == 0 ? 65536 : random % 7 == 0 ? 2048 : 176;

    return sizeof(ringd_span) + (random >> 10) % (most - sizeof(ringd_span) + 1);
}

bool echo_matches(const ringd_reply *reply, size_t len, uint64_t seed)
{
    static char expected[MAX_ECHO_BYTES];
    const ringd_span *span = reply->data;

    if (reply->status != RINGD_OK || reply->len != len || span->len != len - sizeof *span)
        return false;
    fill_pattern(expected, span->len, seed);
    return memcmp((const char *)span + span->offset, expected, span->len) == 0;
}

void submit_echo(ringd_queue *queue, size_t len, uint64_t id)
{
    void *room;

    ASSERT_OK(ringd_reserve(queue, len, &room, PATIENCE_US));
    echo_pack(room, len, id);
    ASSERT_OK(ringd_submit(queue, &(ringd_request){.size = sizeof(ringd_request), .id = id}, len));
}

void expect_echo(ringd_queue *queue, size_t len, uint64_t id)
{
    const ringd_reply *reply = expect_reply(queue, id, RINGD_OK);

    if (!echo_matches(reply, len, id))
        cr_assert_fail("echo %" PRIu64 " of %zu bytes came back changed, as %zu bytes", id, len,
                       reply->len);
}

void assert_echoes(ringd_queue *queue, size_t len)
{
    static uint64_t id;

    submit_echo(queue, len, ++id);
    expect_echo(queue, len, id);
}
