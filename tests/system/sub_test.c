/* ringctl sub and ringctl publish. */
#include "tests/system/harness.h"

#define start_sub(name, ...) \
    start_sub_with(name, LIST(build_path("bin/ringctl"), "sub", __VA_ARGS__))

static pid_t start_sub_with(const char *name, const char *const *argv)
{
    const char *errors = temp_path(text("%s.err", name));
    pid_t child = spawn(argv, temp_path(name), errors);

    EVENTUALLY(strstr(read_text(errors), "subscribed"), "it said: %s", read_text(errors));
    return child;
}

SYSTEM_TEST(sub, ringctl_prints_what_ringctl_publishes_as_harmless_text)
{
    daemon_start_configured("kernels: []\nevents: {listen: 'tcp://127.0.0.1:0'}\n");
    const char *url = text_at(ringctl("status"), "/events/1/url");
    pid_t plain = start_sub("plain", "a", "b", "--count", "3");
    pid_t json = start_sub("json", "--events", url, "--json", "--count", "1");

    ringctl("publish", "a.x", "{\"n\": [1, 2.5]}");
    ringctl("publish", "c", "1");
    ringctl("publish", "b", "--raw", "\xc2\x9b[2J");
    ringctl("publish", "b", "--raw", "\x1b\xff");

    ASSERT_EQ(reap(plain), 0);
    cr_assert_str_eq(read_text(temp_path("plain")),
                     "a.x 1 {\"n\":[1,2.5]}\nb 1 \"\\u009b[2J\"\nb 2 [27,255]\n");
    ASSERT_EQ(reap(json), 0);
    json_object *line = json_parse(read_text(temp_path("json")));
    cr_assert(int_at(line, "/epoch") > 0);
    json_object_object_del(line, "epoch");
    ASSERT_JSON(line, "{'topic': 'a.x', 'seq': 1, 'lost': 0, 'restarted': false, 'raw': false,"
                      " 'data': {'n': [1, 2.5]}}");
}

SYSTEM_TEST(sub, ringctl_publish_refuses_text_that_is_not_json_and_the_daemons_own_topics)
{
    daemon_start_empty();
    ASSERT_MENTIONS(ringctl_refused("publish", "b", "words"), "--raw");
    ASSERT_MENTIONS(ringctl_refused("publish", "ringd.x", "1"), "denied");
}

SYSTEM_TEST(sub, ringctl_sub_shows_the_gap_after_being_stopped)
{
    const char *out = temp_path("out");
    ringd_publisher *publisher;
    ringd_conn *conn;

    daemon_start_configured("kernels: []\nlimits: {event_bytes: 1048576}\n");
    pid_t sub = start_sub("out", "t");

    ASSERT_OK(ringd_connect(NULL, NULL, &conn));
    ASSERT_OK(ringd_publisher_open(conn, &publisher));
    ringd_disconnect(conn);
    suspend(sub);
    for (unsigned i = 0; i < 10000; i++)
        ASSERT_OK(ringd_publish(publisher, "t", "", 0, RINGD_PUBLISH_MORE));
    ASSERT_OK(ringd_publish(publisher, "t", "last", 4, 0));
    ASSERT_EQ(kill(sub, SIGCONT), 0);
    EVENTUALLY(strstr(read_text(out), "t 10001 \"last\"\n"), "the last event never showed");
    ASSERT_MENTIONS(read_text(out), "\nt - lost ");
    ASSERT_EQ(kill(sub, SIGTERM), 0);
    reap(sub);
    ringd_publisher_close(publisher);
}
