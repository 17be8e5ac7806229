/* The wire protocol, as a plain NNG client meets it. */
#include "tests/system/harness/raw_socket.h"

#include <endian.h>
#define ADD "'kernel': 'vector_add'"
#define OPERANDS "{'a': [1, 2], 'b': [3, 4]}"
#define SUM "{'sum': [4, 6]}"

static void assert_adds(nng_socket socket)
{
    ASSERT_JSON(payload_of(wire_call(socket, ADD, OPERANDS)), SUM);
}

static struct bytes bin32(const char *prefix, size_t len)
{
    uint32_t declared = htobe32((uint32_t)len);
    struct bytes start = join((struct bytes){prefix, strlen(prefix)}, BYTES("\xc6"));

    return join(join(start, (struct bytes){&declared, 4}), (struct bytes){allocate(len), len});
}

static struct bytes nested_arrays(size_t depth)
{
    return (struct bytes){memset(allocate(depth + 1), 0x91, depth), depth + 1};
}

SYSTEM_TEST(frames, an_unconfigured_daemon_serves_the_built_ins)
{
    daemon_start_unconfigured();
    EACH_SOCKET (via) {
        nng_socket socket = wire_dial(address_of(via));
        const char *key = text("'kernel': 'counter', 'key': %d", via);

        assert_adds(socket);
        ASSERT_JSON(payload_of(wire_call(socket, "'kernel': 'echo'", "{'data': 'hi'}")),
                    "{'data': 'hi'}");
        ASSERT_JSON(payload_of(wire_call(socket, key, "{'by': 5}")), "{'value': 5}");
        ASSERT_JSON(payload_of(wire_call(socket, key, "{'by': -7}")), "{'value': -2}");
        ASSERT_JSON(payload_of(wire_call(socket, text("%s, 'type': 'get'", key), "{}")),
                    "{'value': -2}");
        nng_close(socket);
    }
}

SYSTEM_TEST(frames, any_caller_may_ping_list_and_describe)
{
    daemon_start("vector_add");
    EACH_SOCKET (via) {
        nng_socket socket = wire_dial(address_of(via));
        json_object *ping = payload_of(wire_call(socket, "'kernel':'ringd','type':'ping'", "{}"));
        json_object *list = payload_of(wire_call(socket, "'kernel':'ringd','type':'list'", "{}"));
        json_object *kernel =
            payload_of(wire_call(socket, "'kernel': 'ringd', 'type': 'describe'", "{" ADD "}"));

        cr_assert_str_eq(text_at(ping, "/engine"), backend());
        ASSERT_EQ(json_object_array_length(json_at(list, "/kernels")), 1);
        ASSERT_EQ(int_at(list, "/kernels/0/schema"), int_at(kernel, "/schema"));
        ASSERT_JSON(json_at(kernel, "/messages/0/request/fields/1"),
                    "{'name': 'b', 'type': 'f32[]', 'offset': 8}");
        nng_close(socket);
    }
}

SYSTEM_TEST(frames, admin_commands_are_denied_on_the_public_sockets)
{
    daemon_start("vector_add");
    EACH_SOCKET (via) {
        nng_socket socket = wire_dial(address_of(via));

        for (const char *const *type = LIST("status", "load", "unload", "pause"); *type; type++)
            assert_refused(
                wire_call(socket, text("'kernel':'ringd','type':'%s'", *type), "{" ADD "}"),
                RINGD_E_DENIED, "admin");
        assert_adds(socket);
        nng_close(socket);
    }
}

SYSTEM_TEST(frames, any_valid_encoding_gets_the_same_answer)
{
    const struct bytes payloads[] = {
        pack("{'b': [3.0, 4.0], 'a': [1.0, 2]}"),
        pack("[[1, 2], [3, 4]]"),
        /* a as little-endian bin; b as an array 32 of a float 32 and an int 64 */
        BYTES("\xde\0\2\xd9\1a\xc4\x08\0\0\x80\x3f\0\0\0\x40"
              "\xc4\1b\xdd\0\0\0\2\xca\x40\x40\0\0\xd3\0\0\0\0\0\0\0\4"),
    };
    const char *const *headers = LIST(ADD ", 'type': 0", ADD ", 'type': 'add', 'raw': false",
                                      ADD ", 'type': 0.0", "'later': {'x': [1, null]}, " ADD);
    /* A map 32, with v as a uint 64, the kernel as a bin 16 and len as an int 16. */
    struct bytes wide = BYTES("\xdf\0\0\0\3\xa1v\xcf\0\0\0\0\0\0\0\1"
                              "\xa6kernel\xc5\0\x0avector_add\xda\0\3len\xd1\0\7");

    daemon_start("vector_add");
    nng_socket socket = wire_dial(address_of(IPC));
    for (size_t i = 0; i < COUNT(payloads); i++) {
        note("payload %zu", i);
        ASSERT_JSON(payload_of(wire_send(socket, frame_of(ADD, payloads[i]))), SUM);
    }
    for (; *headers; headers++) {
        note("%s", *headers);
        ASSERT_JSON(payload_of(wire_call(socket, *headers, OPERANDS)), SUM);
    }
    note("a header of wide encodings");
    ASSERT_JSON(payload_of(wire_send(socket, frame_from(wide, payloads[1]))), SUM);
    nng_close(socket);
}

SYSTEM_TEST(frames, bytes_may_be_sent_as_bin_or_as_a_str_that_is_not_utf8)
{
    daemon_start("echo");
    nng_socket socket = wire_dial(address_of(IPC));
    struct bytes bin =
        wire_send(socket, frame_of("'kernel': 'echo'", BYTES("\x91\xc4\2\xff\0"))).bytes;
    struct bytes str =
        wire_send(socket, frame_of("'kernel': 'echo'", BYTES("\x91\xa2\xff\0"))).bytes;
    cr_assert(bin.len == str.len && memcmp(bin.data, str.data, bin.len) == 0);
    cr_assert(memmem(str.data, str.len, "\xc4\2\xff\0", 4));
    nng_close(socket);
}

SYSTEM_TEST(frames, a_raw_request_gets_a_packed_reply_under_its_own_id)
{
    const struct {
        ringd_span a, b;
        float x[4];
    } in = {{16, 2}, {24, 2}, {1, 2, 3, 4}};
    const struct {
        ringd_span sum;
        float x[2];
    } out = {{8, 2}, {4, 6}};

    daemon_start("vector_add");
    int64_t schema = int_at(ringctl("describe", "vector_add"), "/schema");
    nng_socket socket = wire_dial(address_of(TCP));
    const char *keys = ADD ", 'raw': true, 'id': 18446744073709551615, 'ts': 77, 'schema':";

    struct frame reply =
        wire_send(socket, frame_of(text("%s %" PRId64, keys, schema), (struct bytes){&in, 32}));
    ASSERT_OK(reply.status);
    ASSERT_JSON(json_at(reply.header, "/id"), "18446744073709551615");
    ASSERT_EQ(int_at(reply.header, "/ts"), 77);
    ASSERT_EQ(reply.bytes.len, sizeof out);
    cr_assert_arr_eq(reply.bytes.data, &out, sizeof out);

    reply = wire_send(socket, frame_of(text("%s 1", keys), (struct bytes){&in, 32}));
    assert_refused(reply, RINGD_E_SCHEMA, "schema");
    ASSERT_EQ(int_at(reply.header, "/ts"), 77);
    nng_close(socket);
}

SYSTEM_TEST(frames, a_bad_request_is_refused_by_its_cause_and_the_next_is_served)
{
    struct bytes good = pack(OPERANDS), huge_array = BYTES("\xdd\xff\0\0\0");
    const struct {
        struct bytes message;
        int status;
        const char *cause;
    } cases[] = {
        {BYTES(""), RINGD_E_BAD_FRAME, "256"},
        {BYTES("GET / HTTP/1.1\r\n\r\n"), RINGD_E_BAD_FRAME, "256"},
        {frame_from(pack("[1]"), good), RINGD_E_BAD_FRAME, "map"},
        {frame_from(huge_array, good), RINGD_E_BAD_FRAME, "map"},
        {frame_from(nested_arrays(40), good), RINGD_E_BAD_FRAME, "map"},
        {frame_from(pack("{'v': 1, " ADD "}"), good), RINGD_E_BAD_FRAME, "len"},
        {frame_from(pack("{'v': 1, 'len': 99, " ADD "}"), good), RINGD_E_BAD_FRAME, "len"},
        {frame_from(pack("{'v': 1, 'len': -1, " ADD "}"), good), RINGD_E_BAD_FRAME, "len"},
        {frame_from(pack("{'v': 2, 'len': 11, " ADD "}"), good), RINGD_E_BAD_FRAME, "v"},
        {frame_of("'id': 1", good), RINGD_E_BAD_FRAME, "kernel"},
        {frame_of(ADD ", 'id': 'one'", good), RINGD_E_BAD_FRAME, "id"},
        {frame_of("'kernel': 'absent'", good), RINGD_E_UNKNOWN_KERNEL, "absent"},
        {frame_of(ADD ", 'type': 'subtract'", good), RINGD_E_UNKNOWN_TYPE, "subtract"},
        {frame_of(ADD ", 'type': 17", good), RINGD_E_UNKNOWN_TYPE, "17"},
        {frame_of("'kernel': 'counter'", pack("{'by': 1}")), RINGD_E_BAD_FRAME, "key"},
        {frame_of("'kernel': 'counter', 'key': 1", pack("{}")), RINGD_E_BAD_PAYLOAD, "by"},
        {frame_of("'kernel': 'counter', 'key': 1", pack("[null]")), RINGD_E_BAD_PAYLOAD, "by"},
        {frame_of("'kernel': 'counter', 'key': 1", pack("[1.5]")), RINGD_E_BAD_PAYLOAD, "by"},
        {frame_of("'kernel': 'echo'", pack("{'data': 3}")), RINGD_E_BAD_PAYLOAD, "data"},
        {frame_of(ADD, pack("{'a':[], 'b':[], 'extra': 1}")), RINGD_E_BAD_PAYLOAD, "extra"},
        {frame_of(ADD, (struct bytes){good.data, good.len - 1}), RINGD_E_BAD_PAYLOAD, ""},
        {frame_of(ADD, huge_array), RINGD_E_BAD_PAYLOAD, ""},
        {frame_of(ADD, nested_arrays(40)), RINGD_E_BAD_PAYLOAD, ""},
        {frame_of(ADD ", 'raw': true", BYTES("short")), RINGD_E_BAD_PAYLOAD, ""},
        {frame_of("'kernel': 'echo', 'raw': true", BYTES("\xf8\xff\xff\xff\x10\0\0\0")),
         RINGD_E_BAD_PAYLOAD, ""},
    };

    daemon_start("vector_add", "echo", "counter");
    EACH_SOCKET (via) {
        const char *address = address_of(via);
        nng_socket socket = wire_dial(address);

        for (size_t i = 0; i < COUNT(cases); i++) {
            note("case %zu over %s", i, address);
            assert_refused(wire_send(socket, cases[i].message), cases[i].status, cases[i].cause);
            assert_adds(socket);
        }
        nng_close(socket);
    }
}

SYSTEM_TEST(frames, a_length_that_a_frame_only_declares_costs_no_memory)
{
    /* Each declares 2^24 elements, for which msgpack-c would take 512 MiB. */
    const struct bytes lies[] = {BYTES("\xdd\1\0\0\0"), BYTES("\x91\xdd\1\0\0\0"),
                                 BYTES("\x81\xa1x\xdf\1\0\0\0")};

    daemon_start("vector_add");
    nng_socket socket = wire_dial(address_of(IPC));
    assert_adds(socket);
    long before = figure_of(daemon_pid(), "VmPeak");

    for (size_t i = 0; i < COUNT(lies); i++) {
        ASSERT_STATUS(wire_send(socket, frame_from(lies[i], BYTES(""))).status, RINGD_E_BAD_FRAME);
        ASSERT_STATUS(wire_send(socket, frame_of(ADD, lies[i])).status, RINGD_E_BAD_PAYLOAD);
        ASSERT_STATUS(wire_send(socket, frame_of("'kernel': 'ringd'", lies[i])).status,
                      RINGD_E_BAD_PAYLOAD);
    }
    assert_refused(wire_send(socket, frame_of("'kernel': 'ringd'", nested_arrays(40))),
                   RINGD_E_BAD_PAYLOAD, "nest");
    /* A thread's first allocation reserves up to 128 MiB of addresses. */
    cr_assert(figure_of(daemon_pid(), "VmPeak") - before < 400 << 10);
    nng_close(socket);
}

SYSTEM_TEST(frames, payloads_are_served_up_to_the_limit_and_refused_by_it_beyond)
{
    const size_t most = 65536 - sizeof(ringd_span);
    const size_t served[] = {0, most}, refused[] = {most + 1, 2 << 20};

    daemon_start("echo");
    EACH_SOCKET (via) {
        nng_socket socket = wire_dial(address_of(via));

        for (size_t i = 0; i < COUNT(served); i++) {
            assert_refused(
                wire_send(socket, frame_of("'kernel': 'echo'", bin32("\x91", refused[i]))),
                RINGD_E_TOO_BIG, "65536");
            json_object *reply = payload_of(
                wire_send(socket, frame_of("'kernel': 'echo'", bin32("\x91", served[i]))));
            ASSERT_EQ(json_object_get_string_len(json_at(reply, "/data")), served[i]);
        }
        nng_close(socket);
    }
}

SYSTEM_TEST(frames, a_batch_is_answered_in_order_up_to_a_frame_of_unknown_length)
{
    enum {
        ROUNDS = 50
    };
    struct bytes batch = BYTES("");

    for (int i = 0; i < ROUNDS; i++) {
        batch = join(batch, frame_of(text("'kernel':'counter','key':1,'id':%d", i), pack("[1]")));
        batch = join(batch, frame_of("'kernel': 'absent'", pack("{}")));
        batch = join(batch, frame_of(ADD, pack(text("[[%d], [1]]", i))));
    }
    batch = join(batch, frame_from(BYTES("\xc1"), frame_of(ADD, pack(OPERANDS))));

    daemon_start("vector_add", "counter");
    int total = 0;
    EACH_SOCKET (via) {
        nng_socket socket = wire_dial(address_of(via));
        struct frames replies = wire_exchange(socket, batch);
        struct frame *reply = replies.frame;

        ASSERT_EQ(replies.count, 3 * ROUNDS + 1);
        for (int i = 0; i < ROUNDS; i++, reply += 3) {
            ASSERT_EQ(int_at(reply[0].header, "/id"), i);
            ASSERT_EQ(int_at(payload_of(reply[0]), "/value"), ++total);
            assert_refused(reply[1], RINGD_E_UNKNOWN_KERNEL, "absent");
            ASSERT_EQ(int_at(payload_of(reply[2]), "/sum/0"), i + 1);
        }
        assert_refused(*reply, RINGD_E_BAD_FRAME, "map");
        nng_close(socket);
    }
}

SYSTEM_TEST(frames, a_chained_frame_does_not_run_after_a_failure)
{
    struct bytes add = frame_of("'kernel': 'counter', 'key': 1", pack("[1]"));
    struct bytes chained = frame_of("'kernel': 'counter', 'key': 1, 'chain': true", pack("[10]"));
    struct bytes failing = frame_of("'kernel': 'counter', 'key': 1", pack("['one']"));

    daemon_start("counter");
    nng_socket socket = wire_dial(address_of(IPC));
    struct frames replies = wire_exchange(
        socket, join(join(join(add, chained), join(failing, chained)), join(chained, add)));

    ASSERT_EQ(replies.count, 6);
    ASSERT_EQ(int_at(payload_of(replies.frame[1]), "/value"), 11);
    assert_refused(replies.frame[3], RINGD_E_CANCELLED, "");
    assert_refused(replies.frame[4], RINGD_E_CANCELLED, "");
    ASSERT_EQ(int_at(payload_of(replies.frame[5]), "/value"), 12);
    nng_close(socket);
}

/* Returns how many were sent before the daemon hung up, if it did. NNG would never stop reading. */
static uint32_t send_without_reading(int fd, struct bytes frame, uint32_t count)
{
    uint32_t sent = 0;

    while (sent < count && raw_send(fd, frame, sent))
        sent++;
    return sent;
}

/* Reads until each request has one reply, or the connection's end tells the caller of the rest. */
static void account_for(int fd, uint32_t count)
{
    bool *answered = allocate(count);
    struct bytes message;
    uint32_t request;

    for (uint32_t i = 0; i < count && raw_receive(fd, &message, &request); i++) {
        struct frame reply = wire_parse(message).frame[0];

        cr_assert(request < count && !answered[request]);
        answered[request] = true;
        if (reply.status != RINGD_OK)
            assert_refused(reply, RINGD_E_BUSY, "");
    }
}

SYSTEM_TEST(frames, a_caller_that_stops_reading_holds_up_nobody)
{
    enum {
        REQUESTS = 10000,
        BYTES_EACH = 32768
    };

    daemon_start("echo");
    int fd = raw_dial();
    long before = figure_of(daemon_pid(), "VmHWM");
    uint32_t sent =
        send_without_reading(fd, frame_of("'kernel': 'echo'", bin32("\x91", BYTES_EACH)), REQUESTS);

    cr_assert(sent * BYTES_EACH > 1 << 20, "only %u were sent: a socket's buffer holds those",
              sent);
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "echo");

        assert_echoes(queue, 64);
        ringd_close(queue);
    }
    long growth = figure_of(daemon_pid(), "VmHWM") - before;
    /* AddressSanitizer holds freed memory back. */
    cr_assert(SANITIZED || growth < REQUESTS / 4 * BYTES_EACH / 1024,
              "the daemon grew by %ld KiB for %u requests", growth, sent);
    account_for(fd, sent);
    close(fd);
}

static int64_t count_of(nng_socket socket)
{
    return int_at(
        payload_of(wire_call(socket, "'kernel': 'counter', 'type': 'get', 'key': 1", "{}")),
        "/value");
}

SYSTEM_TEST(frames, the_broker_answers_nothing_for_a_caller_that_has_gone)
{
    struct bytes add = frame_of("'kernel': 'counter', 'key': 1", pack("{'by': 1}"));
    struct bytes held = frame_of(ADD, pack(OPERANDS));
    struct bytes ping = frame_of("'kernel': 'ringd'", pack("{}"));

    daemon_start("counter", "vector_add");
    nng_socket watcher = wire_dial(address_of(IPC));
    int fd = raw_dial();

    ringctl("pause", "vector_add");
    ASSERT_EQ(send_without_reading(fd, join(join(add, held), join(ping, add)), 1), 1);
    EVENTUALLY(count_of(watcher) == 1, "the batch never began");
    close(fd);
    EVENTUALLY(int_at(ringctl("status"), "/connections") == 1, "the hang-up went unnoticed");
    ringctl("resume", "vector_add");
    EVENTUALLY(int_at(kernel_status("vector_add"), "/messages") == 1, "the held frame never ran");
    ASSERT_EQ(count_of(watcher), 1);
}
