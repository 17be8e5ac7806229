/* One daemon behind one NATS server. */
#include "proto/wire/json_frame.h"
#include "tests/system/harness/cluster.h"

#define ECHO "{\"data\": \"hello\"}"

static struct nats_server server;

static ringd_conn *start(const char *server_config, const char *const *kernels, const char *keys)
{
    server = nats_start(server_config);
    daemon_start_configured(nats_config(kernels, server.url, "one", keys));
    return await_connection(server.url, NULL);
}

static int try_describe(ringd_conn *conn, const char *kernel)
{
    char *description = NULL;
    int status = ringd_describe(conn, kernel, &description);

    free(description);
    return status;
}

/* Sends one frame as any NATS client would. */
static void publish_frame(natsConnection *connection, const char *subject, const char *inbox,
                          struct rd_request_header header, const char *body)
{
    struct rd_buffer frame = {0};

    rd_frame_begin(&frame);
    rd_json_pack(&frame, json_parse(body));
    rd_frame_end_request(&frame, 0, &header);
    rd_nats.natsConnection_PublishRequest(connection, subject, inbox, frame.data, (int)frame.len);
    rd_buffer_free(&frame);
}

/* The status of its reply. */
static int send_frame_from(const char *answers, const char *subject, const char *kernel,
                           const char *type, const char *body)
{
    struct rd_request_header header = {0};
    natsConnection *connection = nats_client_of(server);
    natsSubscription *inbox;
    json_object *payload;
    struct rd_error err;
    natsMsg *reply;
    int status;

    snprintf(header.kernel, sizeof header.kernel, "%s", kernel);
    snprintf(header.type_name, sizeof header.type_name, "%s", type);
    ASSERT_EQ(rd_nats.natsConnection_SubscribeSync(&inbox, connection, answers), NATS_OK);
    publish_frame(connection, subject, answers, header, body);
    ASSERT_EQ(rd_nats.natsSubscription_NextMsg(&reply, inbox, PATIENCE_US / 1000), NATS_OK);
    status = rd_json_read_reply(rd_nats.natsMsg_GetData(reply),
                                (size_t)rd_nats.natsMsg_GetDataLength(reply), &payload, &err);
    json_object_put(payload);
    rd_nats.natsMsg_Destroy(reply);
    rd_nats.natsSubscription_Destroy(inbox);
    rd_nats.natsConnection_Destroy(connection);
    return status;
}

#define send_frame(...) send_frame_from("answers", __VA_ARGS__)

SYSTEM_TEST(nats, a_pipeline_of_every_size_comes_back_through_nats_in_order)
{
    ringd_queue *queue = open_on(start("", LIST("echo"), "kernels: [echo]"), "echo");

    for (uint64_t id = 0; id < 200; id++)
        submit_echo(queue, 8 + id * id * 13 % 65528, id);
    for (uint64_t id = 0; id < 200; id++)
        expect_echo(queue, 8 + id * id * 13 % 65528, id);
    ringd_close(queue);
}

SYSTEM_TEST(nats, ringctl_calls_through_the_nats_server_that_the_status_names)
{
    ringd_disconnect(start("", LIST("echo"), "kernels: [echo]"));
    ASSERT_JSON(ringctl("call", "echo", ECHO, "--url", server.url), ECHO);
    cr_assert_str_eq(text_at(ringctl("status"), "/nats/server"), server.address);
}

SYSTEM_TEST(nats, only_the_kernels_that_are_exported_are_seen_through_nats)
{
    ringd_conn *conn = start("", LIST("echo", "counter", "vector_add"), "kernels: [echo, counter]");

    ASSERT_EQ(json_object_array_length(json_at(ringctl("list", "--url", server.url), "/kernels")),
              2);
    ASSERT_STATUS(try_describe(conn, "vector_add"), RINGD_E_UNAVAILABLE);
    ASSERT_MENTIONS(ringd_last_error(), "no responders on ringd.call.vector_add");
    ASSERT_STATUS(try_describe(conn, "echo other"), RINGD_E_UNKNOWN_KERNEL);
    ringd_disconnect(conn);
}

SYSTEM_TEST(nats, a_frame_through_nats_reaches_only_its_subjects_kernel_and_no_command)
{
    ringd_conn *conn = start("", LIST("echo", "counter", "vector_add"), "kernels: [echo, counter]");

    ASSERT_OK(send_frame("ringd.call.echo", "echo", "echo", ECHO));
    ASSERT_STATUS(send_frame("ringd.call.echo", "counter", "get", "{}"), RINGD_E_DENIED);
    ASSERT_STATUS(send_frame("ringd.call.ringd", "ringd", "describe", "{'kernel': 'vector_add'}"),
                  RINGD_E_DENIED);
    ASSERT_STATUS(send_frame("ringd.call.ringd", "ringd", "unload", "{'kernel': 'echo'}"),
                  RINGD_E_DENIED);
    ASSERT_STATUS(send_frame("ringd.call.ringd", "ringd", "publish", "{'topic': 'a', 'data': 'b'}"),
                  RINGD_E_DENIED);
    ringd_disconnect(conn);
}

SYSTEM_TEST(nats, a_kernel_with_state_answers_only_under_its_daemons_name)
{
    ringd_conn *conn = start("", LIST("counter"), "kernels: [counter], replicated: [counter]");
    json_object *reply = ringctl("call", "counter", "{\"by\": 2}", "--key", "1", "--epoch", "--url",
                                 text("%s/one", server.url));

    ASSERT_JSON(json_at(reply, "/reply"), "{'value': 2}");
    ASSERT_EQ(int_at(reply, "/writes"), 1);
    ASSERT_STATUS(try_describe(conn, "counter"), RINGD_E_UNAVAILABLE);
    ASSERT_MENTIONS(ringd_last_error(), "its daemon's name");
    ASSERT_MENTIONS(daemon_log(), "it is not replicated");
    ASSERT_MENTIONS(ringctl_refused("list", "--url", text("%s/two", server.url)), "no responders");
    ringd_disconnect(conn);
}

SYSTEM_TEST(nats, state_that_is_only_read_can_be_replicated)
{
    const char *model = variant("echo", "state: {weights: {type: f32, shape: [4]}}\nmessages: "
                                        "[{name: echo, access: read, request: {data: bytes}, "
                                        "reply: {data: bytes}}]");
    ringd_queue *queue = open_on(start("", LIST(model), "kernels: echo, replicated: echo"), "echo");

    assert_echoes(queue, 64);
    ringd_close(queue);
}

SYSTEM_TEST(nats, a_caller_through_nats_that_keeps_faulting_is_quarantined_alone)
{
    const char *subject = "ringd.call.work.one";

    server = nats_start("");
    daemon_start_configured(text("%s\nquarantine: {caller_faults: 1}\n",
                                 nats_config(LIST("work"), server.url, "one", "kernels: work")));
    ringd_disconnect(await_connection(server.url, NULL));
    ASSERT_STATUS(send_frame_from("_INBOX.bad.1", subject, "work", "look", "[[0, 0, 0, 666]]"),
                  RINGD_E_FAULT);
    ASSERT_STATUS(send_frame_from("_INBOX.bad.2", subject, "work", "look", "[[0, 0, 0, 0]]"),
                  RINGD_E_QUARANTINED);
    ASSERT_OK(send_frame_from("_INBOX.good.1", subject, "work", "look", "[[0, 0, 0, 0]]"));
    ASSERT_JSON(json_at(kernel_status("work"), "/quarantined_callers"),
                "['NATS inbox _INBOX.bad']");
}

SYSTEM_TEST(nats, a_reply_through_nats_cannot_be_made_to_pass_for_an_event)
{
    const struct rd_request_header header = {.kernel = "echo"};
    natsSubscription *everything;
    natsMsg *heard;

    ringd_disconnect(start("", LIST("echo"), "kernels: [echo]"));
    natsConnection *connection = nats_client_of(server);

    ASSERT_EQ(rd_nats.natsConnection_SubscribeSync(&everything, connection, "*.event.>"), NATS_OK);
    publish_frame(connection, "ringd.call.echo", "ringd.event.prices", header, ECHO);
    publish_frame(connection, "ringd.call.echo", "own.event.answer", header, ECHO);
    ASSERT_EQ(rd_nats.natsSubscription_NextMsg(&heard, everything, PATIENCE_US / 1000), NATS_OK);
    cr_assert_str_eq(rd_nats.natsMsg_GetSubject(heard), "own.event.answer");
    rd_nats.natsMsg_Destroy(heard);
    rd_nats.natsSubscription_Destroy(everything);
    rd_nats.natsConnection_Destroy(connection);
}

SYSTEM_TEST(nats, using_nats_leaves_a_callers_handling_of_sigpipe_alone)
{
    struct sigaction after;
    sigset_t blocked;

    signal(SIGPIPE, SIG_DFL);
    ringd_disconnect(start("", LIST(NULL), "kernels: []"));
    sigaction(SIGPIPE, NULL, &after);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    cr_assert(after.sa_handler == SIG_DFL && !sigismember(&blocked, SIGPIPE));
}

SYSTEM_TEST(nats, the_kernels_offered_through_nats_follow_loads_pauses_and_unloads)
{
    ringd_conn *conn = start("", LIST(NULL), "kernels: [echo]");
    const char *const verbs[] = {"load", "pause", "resume", "unload"};

    for (size_t i = 0; i < COUNT(verbs); i++) {
        ringctl(verbs[i], "echo");
        EVENTUALLY(try_describe(conn, "echo") == (i % 2 ? RINGD_E_UNAVAILABLE : RINGD_OK),
                   "nothing changed after %s", verbs[i]);
    }
    ringd_disconnect(conn);
}

SYSTEM_TEST(nats, a_reload_joins_nats_changes_what_is_exported_and_leaves)
{
    server = nats_start("");
    daemon_start("echo");
    write_text("ringd.yaml", nats_config(LIST("echo"), server.url, "one", "kernels: []"));
    ASSERT_EQ(kill(daemon_pid(), SIGHUP), 0);
    ringd_conn *conn = await_connection(server.url, NULL);

    ASSERT_STATUS(try_describe(conn, "echo"), RINGD_E_UNAVAILABLE);
    write_text("ringd.yaml", nats_config(LIST("echo"), server.url, "two", "kernels: [echo]"));
    ASSERT_EQ(kill(daemon_pid(), SIGHUP), 0);
    ringd_disconnect(await_connection(text("%s/two", server.url), NULL));
    ASSERT_OK(try_describe(conn, "echo"));

    write_text("ringd.yaml", text("kernels: [\"%s\"]\n", manifest("echo")));
    ASSERT_EQ(kill(daemon_pid(), SIGHUP), 0);
    EVENTUALLY(try_describe(conn, "echo") == RINGD_E_UNAVAILABLE, "it never left");
    ringd_disconnect(conn);
}

SYSTEM_TEST(nats, a_request_over_the_nats_servers_limit_is_refused_by_its_name)
{
    ringd_queue *queue =
        open_on(start("max_payload: 8192", LIST("echo"), "kernels: [echo]"), "echo");

    submit_echo(queue, 8192 - 255, 1);
    submit_echo(queue, 8192 - 256, 2);
    ASSERT_MENTIONS(expect_reply(queue, 1, RINGD_E_TOO_BIG)->error, "max_payload");
    expect_echo(queue, 8192 - 256, 2);
    ringd_close(queue);
}

SYSTEM_TEST(nats, a_reply_over_the_nats_servers_limit_is_refused_as_too_big)
{
    const char *bytes = "1";

    /* A small number takes one byte on its way in, and five as a float on its way out. */
    ringd_disconnect(start("max_payload: 8192", LIST("vector_add"), "kernels: vector_add"));
    for (int i = 0; i < 11; i++)
        bytes = text("%s,%s", bytes, bytes);
    ASSERT_STATUS(send_frame("ringd.call.vector_add", "vector_add", "add",
                             text("{'a': [%s], 'b': [%s]}", bytes, bytes)),
                  RINGD_E_TOO_BIG);
}

SYSTEM_TEST(nats, a_silent_daemon_is_a_timeout_through_nats_and_the_write_is_not_sent_again)
{
    ringd_connect_options options = {.size = sizeof options, .timeout_us = 700000};
    const int64_t by = 1;
    const ringd_reply *reply;
    ringd_queue *queue;

    ringd_disconnect(start("", LIST("counter"), "kernels: [counter]"));
    ringd_conn *conn = await_connection(text("%s/one", server.url), &options);

    EVENTUALLY(ringd_open(conn, "counter", NULL, &queue) == RINGD_OK, "%s", ringd_last_error());
    suspend(daemon_pid());
    ASSERT_STATUS(ringd_call(queue, NULL, &by, sizeof by, &reply, RINGD_FOREVER), RINGD_E_TIMEOUT);
    ASSERT_EQ(kill(daemon_pid(), SIGCONT), 0);

    EVENTUALLY(ringd_call(queue, REQUEST(queue, "get"), NULL, 0, &reply, PATIENCE_US) == RINGD_OK,
               "%s", ringd_last_error());
    cr_assert_leq(*(const int64_t *)reply->data, 1);
    ringd_close(queue);
    ringd_disconnect(conn);
}

SYSTEM_TEST(nats, a_daemon_starts_without_its_nats_server_and_finds_it_whenever_it_is_there)
{
    server = nats_start("");
    const char *same_port = text("port: %s", strchr(server.address, ':') + 1);

    nats_kill(server);
    daemon_start_configured(nats_config(LIST("echo"), server.url, "one", "kernels: [echo]"));
    EVENTUALLY(strstr(text_at(ringctl("status"), "/nats/trouble"), server.address), "no trouble");
    for (int round = 0; round < 2; round++) {
        server = nats_start(same_port);
        ringd_queue *queue = open_on(await_connection(server.url, NULL), "echo");

        assert_echoes(queue, 64);
        ringd_close(queue);
        nats_kill(server);
    }
}

SYSTEM_TEST(nats, a_bad_nats_section_is_found_by_a_check)
{
    const char *const cases[][2] = {
        {"servers: \"nats://127.0.0.1:1\"", "name"},
        {"servers: \"tcp://127.0.0.1:1\", name: a", "nats://HOST:PORT"},
        {"servers: \"nats://127.0.0.1:1\", name: a.b", "letters, digits"},
        {"servers: \"nats://127.0.0.1:1\", name: a, user: me", "password_file"},
        {"servers: \"nats://127.0.0.1:1\", name: a, credentials: absent", "absent"},
        {"servers: \"nats://127.0.0.1:1\", name: a, tls: {ca: x}", "tls+nats://"},
        {"servers: \"tls+nats://127.0.0.1:1\", name: a, tls: {ca: ringd.yaml}", "no TLS CA"},
        {"servers: \"nats://127.0.0.1:1\", name: a, kernels: ['*']", "a kernel's id"},
        {"servers: \"nats://127.0.0.1:1\", name: a, replicated: [echo]", "in kernels too"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *config =
            write_text("ringd.yaml", text("kernels: []\nnats: {%s}\n", cases[i][0]));
        struct outcome outcome = run_ringd("--check", "--config", config);

        ASSERT_EQ(outcome.status, 1);
        ASSERT_MENTIONS(outcome.all, "ringd.yaml:2");
        ASSERT_MENTIONS(outcome.all, cases[i][1]);
    }
}

SYSTEM_TEST(nats, a_program_loads_libnats_only_when_it_uses_nats)
{
    server = nats_start("");
    daemon_start("echo");
    ringd_close(open_queue(LANE, "echo"));
    cr_assert_null(strstr(read_text(text("/proc/%d/maps", daemon_pid())), "libnats"));
    ASSERT_MENTIONS(read_text("/proc/self/maps"), "libringd");
    cr_assert_null(strstr(read_text("/proc/self/maps"), "libnats"));

    note("both do once they use it");
    write_text("ringd.yaml", nats_config(LIST("echo"), server.url, "one", "kernels: []"));
    ringctl("reload");
    ringd_disconnect(await_connection(server.url, NULL));
    ASSERT_MENTIONS(read_text(text("/proc/%d/maps", daemon_pid())), "libnats");
    ASSERT_MENTIONS(read_text("/proc/self/maps"), "libnats");
}
