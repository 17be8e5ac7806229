/* Several daemons that share their callers and their topics through NATS. */
#include "tests/system/harness/cluster.h"

#define MEMBERS 3
#define QUEUES 6
#define DEPTH 4
#define EXPORTS "kernels: [echo, counter], topics: [shared.]"

static const char *const names[MEMBERS] = {"a", "b", "c"};
static struct nats_server servers[MEMBERS];
static pid_t members[MEMBERS];

/* Every server, from the one at `first` on. */
static const char *url_from(unsigned first)
{
    return text("nats://%s,%s,%s", servers[first].address, servers[(first + 1) % MEMBERS].address,
                servers[(first + 2) % MEMBERS].address);
}

static void start_cluster(void)
{
    for (unsigned i = 0; i < MEMBERS; i++)
        servers[i] = nats_start_clustered(i ? &servers[0] : NULL);
    for (unsigned i = 0; i < MEMBERS; i++)
        members[i] = member_start(
            names[i], nats_config(LIST("echo", "counter"), url_from(i), names[i], EXPORTS));
    for (unsigned i = 0; i < MEMBERS; i++)
        for (unsigned k = 0; k < MEMBERS; k++)
            ringd_disconnect(await_connection(text("%s/%s", servers[k].url, names[i]), NULL));
}

static void stop_member(unsigned member)
{
    kill(members[member], SIGTERM);
    ASSERT_EQ(reap(members[member]), 0);
}

static int64_t echoes_of(unsigned member)
{
    setenv("RINGD_RUNTIME_DIR", temp_path(names[member]), 1);
    return int_at(kernel_status("echo"), "/messages");
}

/* Echoes for anyone, and additions to the counter of the last member. */
static struct {
    ringd_queue *echo[QUEUES], *counter;
    uint64_t sent, served;
    int64_t added, maybe_added;
} load;

static void open_load(int64_t timeout_us)
{
    ringd_connect_options options = {.size = sizeof options, .timeout_us = timeout_us};

    for (unsigned i = 0; i <= QUEUES; i++) {
        const char *url = i < QUEUES ? url_from(0) : text("%s/c", url_from(0));
        ringd_conn *conn = await_connection(url, &options);

        EVENTUALLY(!(i < QUEUES ? ringd_open(conn, "echo", NULL, &load.echo[i])
                                : ringd_open(conn, "counter", NULL, &load.counter)),
                   "%s", ringd_last_error());
        ringd_disconnect(conn);
    }
}

static bool is_doubtful(const ringd_reply *reply)
{
    bool doubtful = reply->status == RINGD_E_TIMEOUT || reply->status == RINGD_E_DISCONNECTED;

    cr_assert(doubtful || reply->status == RINGD_OK || reply->status == RINGD_E_UNAVAILABLE ||
                  reply->status == RINGD_E_EXPIRED,
              "%s", reply->error);
    return doubtful;
}

/*
 * Fills the queues, sends `victim` the signal unless it is 0, and returns whether all was served.
 */
static bool run_round(pid_t victim, int signal)
{
    const int64_t by = 1;
    uint64_t first = load.sent, before = load.served;

    for (unsigned i = 0; i < QUEUES * DEPTH; i++)
        submit_echo(load.echo[i % QUEUES], 100, load.sent++);
    submit(load.counter, NULL, &by, sizeof by);
    if (victim)
        kill(victim, signal);

    for (unsigned i = 0; i < QUEUES * DEPTH; i++) {
        const ringd_reply *reply = next_reply(load.echo[i % QUEUES]);

        ASSERT_EQ(reply->id, first + i);
        cr_assert(reply->status || echo_matches(reply, 100, reply->id));
        load.served += !reply->status;
        is_doubtful(reply);
    }
    const ringd_reply *reply = next_reply(load.counter);

    load.maybe_added += is_doubtful(reply);
    if (reply->status)
        return false;
    load.added++;
    cr_assert_geq(*(const int64_t *)reply->data, load.added, "an acknowledged write is missing");
    cr_assert_leq(*(const int64_t *)reply->data, load.added + load.maybe_added,
                  "a write ran twice");
    return load.served - before == load.sent - first;
}

/* Goes on until each member from `first` on has served some more. */
static void await_spread(unsigned first)
{
    for (unsigned member = first; member < MEMBERS; member++) {
        int64_t before = echoes_of(member);

        EVENTUALLY(run_round(0, 0) && echoes_of(member) >= before + 20, "%s has no share",
                   names[member]);
    }
}

static void close_load(void)
{
    for (unsigned i = 0; i < QUEUES; i++) {
        ASSERT_EQ(ringd_outstanding(load.echo[i]), 0);
        ringd_close(load.echo[i]);
    }
    ringd_close(load.counter);
}

SYSTEM_TEST(cluster, the_load_spreads_and_every_call_has_an_outcome_as_a_daemon_and_a_server_die)
{
    start_cluster();
    open_load(1000000);
    await_spread(0);

    run_round(members[0], SIGKILL);
    reap(members[0]);
    await_spread(1);

    /* The server of the daemon that has the counter. */
    run_round(servers[2].pid, SIGKILL);
    reap(servers[2].pid);
    await_spread(1);

    close_load();
    stop_member(1);
    stop_member(2);
    nats_kill(servers[0]);
    nats_kill(servers[1]);
}

SYSTEM_TEST(cluster, a_daemon_that_stops_cleanly_leaves_no_call_through_nats_in_doubt)
{
    servers[0] = servers[1] = servers[2] = nats_start("");
    for (unsigned i = 1; i < MEMBERS; i++) {
        members[i] = member_start(
            names[i], nats_config(LIST("echo", "counter"), servers[0].url, names[i], EXPORTS));
        ringd_disconnect(await_connection(text("%s/%s", servers[0].url, names[i]), NULL));
    }
    open_load(PATIENCE_US / 2);
    await_spread(1);

    run_round(members[1], SIGTERM);
    EVENTUALLY(run_round(0, 0) && has_ended(members[1]), "it never stopped");
    ASSERT_EQ(reap(members[1]), 0);
    ASSERT_EQ(load.served, load.sent);
    close_load();
    stop_member(2);
    nats_kill(servers[0]);
}

static void publish_at(const char *member, const char *topic, const char *data)
{
    ringctl("publish", topic, data, "--raw", "--url", temp_path(member));
}

static const ringd_event *expect_event(ringd_subscription *subscription, const char *topic)
{
    const ringd_event *event;

    ASSERT_OK(ringd_next_event(subscription, &event, PATIENCE_US));
    cr_assert_str_eq(event->topic, topic);
    return event;
}

SYSTEM_TEST(cluster, a_mirrored_topic_is_heard_once_on_every_daemon)
{
    struct nats_server server = nats_start("max_payload: 4096");
    ringd_subscription *heard[2];

    for (unsigned i = 0; i < 2; i++) {
        members[i] = member_start(
            names[i], nats_config(LIST(NULL), server.url, names[i], "topics: [shared.]"));
        ringd_disconnect(await_connection(text("%s/%s", server.url, names[i]), NULL));
        ringd_conn *conn = await_connection(temp_path(names[i]), NULL);

        ASSERT_OK(ringd_subscribe(conn, LIST(""), 1, NULL, &heard[i]));
        ringd_disconnect(conn);
    }
    publish_at("a", "private.x", "1");
    publish_at("a", "shared.x", "1");
    publish_at("a", "shared.x", text("%05000d", 2));
    publish_at("a", "shared.x", "3");
    ASSERT_EQ(expect_event(heard[1], "shared.x")->seq, 1);
    ASSERT_EQ(expect_event(heard[1], "shared.x")->seq, 3);
    publish_at("b", "shared.y", "4");
    expect_event(heard[1], "shared.y");

    /* The dead letter is of the event that NATS has no room for. */
    unsigned own = 0, dead = 0;

    expect_event(heard[0], "private.x");
    for (const ringd_event *event; own + dead < 4;) {
        ASSERT_OK(ringd_next_event(heard[0], &event, PATIENCE_US));
        own += !strcmp(event->topic, "shared.x");
        dead += !!memmem(event->data, event->len, "max_payload", strlen("max_payload"));
    }
    ASSERT_EQ(dead, 1);
    expect_event(heard[0], "shared.y");
    for (unsigned i = 0; i < 2; i++) {
        ringd_unsubscribe(heard[i]);
        stop_member(i);
    }
    nats_kill(server);
}
