/* Topics as a client sees them that has only NNG and MessagePack. */
#include <msgpack.h>
#include <nng/nng.h>
#include <nng/protocol/pubsub0/sub.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "proto/wire/sp.h"
#include "tests/system/harness/http.h"
#include "tests/system/harness/raw_socket.h"
#include "tests/system/harness/users.h"

#define PUBLISH "'kernel': 'ringd', 'type': 'publish'"
#define MAX_FRAMES 8

struct message {
    const char *topic;
    size_t count;
    struct {
        uint64_t seq, epoch;
        bool raw;
        const char *data;
    } event[MAX_FRAMES];
};

static const char *local_events(void)
{
    return text("ipc://%s", runtime_path("public/events.sock"));
}

static const char *listener(unsigned index)
{
    return text_at(ringctl("status"), text("/events/%u/url", index));
}

static int try_subscribing(nng_socket *socket, const char *url, struct bytes prefix)
{
    ASSERT_EQ(nng_sub0_open(socket), 0);
    ASSERT_EQ(nng_socket_set(*socket, NNG_OPT_SUB_SUBSCRIBE, prefix.data, prefix.len), 0);
    ASSERT_EQ(nng_socket_set_ms(*socket, NNG_OPT_RECVTIMEO, PATIENCE_US / 1000), 0);
    int result = nng_dial(*socket, url, NULL, 0);
    if (result)
        nng_close(*socket);
    return result;
}

static nng_socket subscriber(const char *url, struct bytes prefix)
{
    nng_socket socket;

    ASSERT_EQ(try_subscribing(&socket, url, prefix), 0);
    return socket;
}

static const msgpack_object *member(const msgpack_object *map, const char *key)
{
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_str *name = &map->via.map.ptr[i].key.via.str;

        if (name->size == strlen(key) && memcmp(name->ptr, key, name->size) == 0)
            return &map->via.map.ptr[i].val;
    }
    cr_assert_fail("an event's header has no %s", key);
    return map;
}

static struct message receive(nng_socket socket)
{
    struct message message = {0};
    nng_msg *received;

    ASSERT_EQ(nng_recvmsg(socket, &received, 0), 0);
    const char *at = nng_msg_body(received), *end = at + nng_msg_len(received);
    message.topic = text("%s", at);
    for (at += strlen(at) + 1; at < end; message.count++) {
        msgpack_unpacked header;
        size_t used = 0;

        cr_assert(message.count < MAX_FRAMES && end - at >= HEADER_BYTES);
        msgpack_unpacked_init(&header);
        ASSERT_EQ(msgpack_unpack_next(&header, at, HEADER_BYTES, &used), MSGPACK_UNPACK_SUCCESS);
        ASSERT_EQ(member(&header.data, "v")->via.u64, 1);
        int len = (int)member(&header.data, "len")->via.u64;
        message.event[message.count].seq = member(&header.data, "seq")->via.u64;
        message.event[message.count].epoch = member(&header.data, "epoch")->via.u64;
        message.event[message.count].raw = member(&header.data, "raw")->via.boolean;
        message.event[message.count].data = text("%.*s", len, at + HEADER_BYTES);
        msgpack_unpacked_destroy(&header);
        at += HEADER_BYTES + len;
    }
    cr_assert(at == end);
    nng_msg_free(received);
    return message;
}

/* The next message, which must start with this event. */
static struct message expect(nng_socket socket, const char *topic, uint64_t seq, const char *data)
{
    struct message message = receive(socket);

    cr_assert_str_eq(message.topic, topic);
    ASSERT_EQ(message.event[0].seq, seq);
    cr_assert_str_eq(message.event[0].data, data);
    return message;
}

static struct bytes publishing(const char *topic, const char *data)
{
    return frame_of(PUBLISH, pack(text("{'topic': '%s', 'data': '%s'}", topic, data)));
}

static void publish(nng_socket caller, const char *topic, const char *data)
{
    ASSERT_JSON(payload_of(wire_send(caller, publishing(topic, data))), "{}");
}

SYSTEM_TEST(events, a_plain_nng_subscriber_gets_its_prefix_numbered_by_topic)
{
    daemon_start_empty();
    nng_socket caller = wire_dial(address_of(IPC));
    nng_socket all = subscriber(local_events(), BYTES("ticks"));
    nng_socket exact = subscriber(local_events(), BYTES("ticks\0"));

    publish(caller, "ticks.a", "one");
    publish(caller, "other", "two");
    publish(caller, "ticks.a", "three");
    publish(caller, "ticks", "");

    struct message first = expect(all, "ticks.a", 1, "one");
    cr_assert(first.event[0].raw && first.event[0].epoch);
    ASSERT_EQ(expect(all, "ticks.a", 2, "three").event[0].epoch, first.event[0].epoch);
    expect(all, "ticks", 1, "");
    expect(exact, "ticks", 1, "");
}

SYSTEM_TEST(events, an_event_published_once_a_dial_has_returned_is_received)
{
    daemon_start_configured("kernels: []\nevents: {listen: 'tcp://127.0.0.1:0'}\n");
    nng_socket caller = wire_dial(address_of(IPC));
    const char *urls[] = {listener(0), listener(1)};

    for (unsigned i = 1; i <= 40; i++) {
        nng_socket socket = subscriber(urls[i % 2], BYTES(""));

        publish(caller, "t", "x");
        expect(socket, "t", i, "x");
        nng_close(socket);
    }
}

SYSTEM_TEST(events, a_subscriber_whose_prefixes_are_still_arriving_is_sent_no_other_topic)
{
    uint8_t hello[RD_SP_GREETING_BYTES + RD_SP_HEAD_BYTES] = RD_SP_GREETING(RD_SP_SUB);
    char topic[sizeof "mine"];

    daemon_start_empty();
    int fd = connect_to("public/events.sock", SOCK_STREAM);

    rd_sp_write_head(hello + RD_SP_GREETING_BYTES, sizeof "mine");
    ASSERT_EQ(write(fd, hello, sizeof hello), sizeof hello);
    nng_socket stock = subscriber(local_events(), BYTES("")), caller = wire_dial(address_of(IPC));

    publish(caller, "other", "one");
    expect(stock, "other", 1, "one");
    ASSERT_EQ(write(fd, "mine", sizeof "mine"), sizeof "mine");
    ASSERT_EQ(recv(fd, hello, RD_SP_GREETING_BYTES, MSG_WAITALL), RD_SP_GREETING_BYTES);
    publish(caller, "other", "two");
    publish(caller, "mine", "three");
    ASSERT_EQ(recv(fd, hello, RD_SP_HEAD_BYTES, MSG_WAITALL), RD_SP_HEAD_BYTES);
    ASSERT_EQ(recv(fd, topic, sizeof topic, MSG_WAITALL), sizeof topic);
    cr_assert_arr_eq(topic, "mine", sizeof topic);
    nng_close(stock);
    nng_close(caller);
}

SYSTEM_TEST(events, a_caller_that_dials_an_events_listener_is_told_that_it_takes_no_calls)
{
    daemon_start_flagged("kernels: []", LIST("--events", "tcp://127.0.0.1:0"));
    for (unsigned i = 0; i < 2; i++) {
        ringd_conn *conn;

        ASSERT_STATUS(ringd_connect(listener(i), NULL, &conn), RINGD_E_INVALID);
        ASSERT_MENTIONS(ringd_last_error(), "not a socket for calls");
    }
}

SYSTEM_TEST(events, a_run_of_frames_to_one_topic_is_one_message)
{
    daemon_start("echo");
    nng_socket socket = subscriber(local_events(), BYTES(""));
    struct bytes frames[] = {
        publishing("a", "1"),
        publishing("no good", "2"),
        frame_of(PUBLISH, pack("['a', '3']")),
        publishing("b", "4"),
        frame_of("'kernel': 'echo'", pack("{'data': 'x'}")),
        frame_of(PUBLISH, pack("{'topic': 'b', 'data': '5', 'raw': false}")),
    };
    struct bytes batch = BYTES("");

    for (size_t i = 0; i < COUNT(frames); i++)
        batch = join(batch, frames[i]);
    struct frames replies = wire_exchange(wire_dial(address_of(TCP)), batch);
    ASSERT_EQ(replies.count, COUNT(frames));
    for (size_t i = 0; i < COUNT(frames); i++)
        ASSERT_EQ(replies.frame[i].status, i == 1 ? RINGD_E_INVALID : RINGD_OK);

    struct message run = expect(socket, "a", 1, "1");
    ASSERT_EQ(run.count, 2);
    ASSERT_EQ(run.event[1].seq, 2);
    cr_assert_str_eq(run.event[1].data, "3");
    expect(socket, "b", 1, "4");
    cr_assert_not(expect(socket, "b", 2, "5").event[0].raw);
}

SYSTEM_TEST(events, a_bad_publish_is_refused_and_uses_no_number)
{
    static const struct {
        const char *payload;
        int status;
        const char *cause;
    } cases[] = {
        {"{'topic': 'ringd.dead_letter', 'data': ''}", RINGD_E_DENIED, "only the daemon"},
        {"{'topic': '', 'data': ''}", RINGD_E_INVALID, "a topic's name is"},
        {"{'topic': 't\\u0000', 'data': ''}", RINGD_E_INVALID, "a topic's name is"},
        {"{'topic': 't'}", RINGD_E_BAD_PAYLOAD, "'data' is missing"},
        {"{'topic': 7, 'data': ''}", RINGD_E_BAD_PAYLOAD, "'topic' must be a string, not 7"},
        {"{'topic': 't', 'data': [[1]]}", RINGD_E_BAD_PAYLOAD, "'data' must be bytes"},
        {"{'topic': 't', 'dada': ''}", RINGD_E_BAD_PAYLOAD, "no field \"dada\""},
        {"{'topic': 't', 'data': 'xy', 'raw': false}", RINGD_E_BAD_PAYLOAD, "one MessagePack"},
        {"['t', '', true, 4]", RINGD_E_BAD_PAYLOAD, "a map of topic and data"},
    };

    daemon_start_empty();
    nng_socket caller = wire_dial(address_of(IPC));
    nng_socket socket = subscriber(local_events(), BYTES(""));

    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(wire_call(caller, PUBLISH, cases[i].payload), cases[i].status,
                       cases[i].cause);
    publish(caller, "t", "good");
    expect(socket, "t", 1, "good");
}

SYSTEM_TEST(events, a_listener_exports_only_its_topics_and_callers_can_find_it)
{
    daemon_start_configured("kernels: []\n"
                            "events:\n"
                            "  listen:\n"
                            "    - {url: 'tcp://127.0.0.1:0', topics: [prices., news]}\n");
    nng_socket caller = wire_dial(address_of(TCP));
    json_object *found = payload_of(wire_call(caller, "'kernel': 'ringd', 'type': 'events'", "{}"));
    nng_socket socket = subscriber(text_at(found, "/listeners/1/url"), BYTES(""));

    ASSERT_JSON(json_at(found, "/listeners/1/topics"), "['prices.', 'news']");
    publish(caller, "secrets", "no");
    publish(caller, "prices", "no");
    publish(caller, "prices.tea", "yes");
    publish(caller, "news", "yes");
    expect(socket, "prices.tea", 1, "yes");
    expect(socket, "news", 1, "yes");
}

SYSTEM_TEST(events, a_topic_that_was_crowded_out_starts_again_under_a_new_epoch)
{
    daemon_start_configured(METRICS_CONFIG "kernels: []\nlimits: {topics: 2}\n");
    nng_socket caller = wire_dial(address_of(IPC));
    nng_socket socket = subscriber(local_events(), BYTES("t."));

    for (const char *const *topic = LIST("t.old", "t.busy", "new", "t.busy", "t.old"); *topic;
         topic++)
        publish(caller, *topic, "");
    uint64_t epoch = expect(socket, "t.old", 1, "").event[0].epoch;
    expect(socket, "t.busy", 1, "");
    expect(socket, "t.busy", 2, "");
    cr_assert(expect(socket, "t.old", 1, "").event[0].epoch != epoch);
    ASSERT_EQ(value_in(scrape(), "ringd_topics"), 2);
    ASSERT_EQ(value_in(scrape(), "ringd_topics_forgotten_total"), 2);
}

SYSTEM_TEST(events, subscribers_past_the_limit_are_turned_away_until_one_leaves)
{
    daemon_start_configured(METRICS_CONFIG "kernels: []\nlimits: {subscribers: 1}\n");
    nng_socket first = subscriber(local_events(), BYTES("")), second;

    cr_assert(try_subscribing(&second, local_events(), BYTES("")) != 0);
    ASSERT_EQ(value_in(scrape(), "ringd_subscriber_refusals_total"), 1);
    nng_close(first);
    EVENTUALLY(try_subscribing(&second, local_events(), BYTES("")) == 0, "its place stayed taken");
}

SYSTEM_TEST(events, connections_that_never_greet_are_bounded_and_take_no_subscribers_place)
{
    int silent[4];

    daemon_start_configured("kernels: []\nlimits: {subscribers: 1, handshakes: 3}\n");
    for (size_t i = 0; i < COUNT(silent); i++)
        silent[i] = connect_to("public/events.sock", SOCK_STREAM);
    nng_socket socket = subscriber(local_events(), BYTES(""));

    cr_assert(is_hung_up(silent[0]));
    publish(wire_dial(address_of(IPC)), "t", "x");
    expect(socket, "t", 1, "x");
}

static void assert_three_places_each(const char *limits)
{
    nng_socket socket;

    require_root();
    daemon_start_configured(text("kernels: []\nlimits: {%s}\n", limits));
    become(ALICE, NO_GROUP);
    for (int i = 0; i < 4; i++)
        ASSERT_EQ(try_subscribing(&socket, local_events(), BYTES("")) == 0, i < 3);
    become_root();
    become(BOB, NO_GROUP);
    subscriber(local_events(), BYTES(""));
    become_root();
}

SYSTEM_TEST(events, one_user_cannot_take_every_place_for_subscribers)
{
    assert_three_places_each("subscribers: 4");
}

SYSTEM_TEST(events, one_user_has_only_its_share_of_the_places_for_subscribers)
{
    assert_three_places_each("user_subscribers: 3");
}

SYSTEM_TEST(events, the_local_events_socket_is_open_to_all_and_goes_with_the_daemon)
{
    struct stat found;

    daemon_start_empty();
    ASSERT_EQ(stat(runtime_path("public/events.sock"), &found), 0);
    ASSERT_EQ(found.st_mode & 0777, 0666);
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    ASSERT_EQ(stat(runtime_path("public/events.sock"), &found), -1);
}

SYSTEM_TEST(events, a_bad_events_configuration_is_refused)
{
    static const char *const cases[][2] = {
        {"{listen: 'tcp://0.0.0.0:1'}", "insecure"},
        {"{listen: {url: 'tcp://127.0.0.1:1', topics: 'a.*'}}", "no wildcards"},
        {"{listen: {url: 'tcp://127.0.0.1:1', topics: }}", "name a prefix"},
        {"{listen: {topics: a}}", "url"},
        {"{local_topics: }", "name a prefix"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *file = write_text("bad.yaml", text("kernels: []\nevents: %s\n", cases[i][0]));
        struct outcome outcome = run_ringd("--check", "--config", file);

        ASSERT_EQ(outcome.status, 1);
        ASSERT_MENTIONS(outcome.err, "bad.yaml:2");
        ASSERT_MENTIONS(outcome.err, cases[i][1]);
    }
    ASSERT_MENTIONS(run_ringd("--check", "--events", "tcp://0.0.0.0:1").err, "--events: ");
}

SYSTEM_TEST(events, the_events_flag_replaces_the_configured_listeners_and_exports_every_topic)
{
    const char *file = write_text("own.yaml", "kernels: []\nevents: {listen: 'not a URL'}\n");
    const char *url = text("ipc://%s", temp_path("more.sock")), *log = temp_path("own.log");
    pid_t daemon = spawn(
        LIST(build_path("bin/ringd"), "--backend", backend(), "--config", file, "--events", url),
        log, log);

    EVENTUALLY(strstr(read_text(log), "ready"), "it said: %s", read_text(log));
    nng_socket socket = subscriber(url, BYTES(""));
    publish(wire_dial(address_of(IPC)), "t", "x");
    expect(socket, "t", 1, "x");
    ASSERT_EQ(kill(daemon, SIGTERM), 0);
    ASSERT_EQ(reap(daemon), 0);
}
