/* Subscribing and publishing at a NATS address. */
#include "tests/system/harness/cluster.h"
#include "tests/system/harness/http.h"

static ringd_subscription *subscribe_at(const char *address, const char *prefix)
{
    ringd_subscribe_options options = {sizeof options, .address = address};
    ringd_subscription *subscription;

    ASSERT_OK(ringd_subscribe(NULL, &prefix, 1, &options, &subscription));
    return subscription;
}

static ringd_publisher *publisher_at(const char *address)
{
    ringd_conn *conn = await_connection(address, NULL);
    ringd_publisher *publisher;

    ASSERT_OK(ringd_publisher_open(conn, &publisher));
    ringd_disconnect(conn);
    return publisher;
}

static const ringd_event *expect(ringd_subscription *subscription, const char *data, uint64_t seq)
{
    const ringd_event *event;

    ASSERT_OK(ringd_next_event(subscription, &event, PATIENCE_US));
    cr_assert_str_eq(text("%s %.*s", event->topic, (int)event->len, (const char *)event->data),
                     text("shared.x %s", data));
    ASSERT_EQ(event->seq, seq);
    ASSERT_EQ(event->flags, RINGD_EVENT_RAW);
    return event;
}

static struct nats_server start(const char *server_config)
{
    struct nats_server server = nats_start(server_config);

    daemon_start_configured(
        text(METRICS_CONFIG "%s", nats_config(LIST(NULL), server.url, "one", "topics: [shared.]")));
    return server;
}

SYSTEM_TEST(nats_topics, events_cross_nats_both_ways_and_each_source_keeps_its_own_numbers)
{
    struct nats_server server = start("");
    ringd_publisher *afar = publisher_at(server.url), *near = publisher_at(address_of(LANE));
    ringd_subscription *remote = subscribe_at(server.url, "shared.x");
    ringd_subscription *local =
        subscribe_at(text("ipc://%s", runtime_path("public/events.sock")), "shared.");

    ASSERT_OK(ringd_publish(afar, "shared.x", "a", 1, 0));
    expect(remote, "a", 1);
    expect(local, "a", 1);
    ASSERT_OK(ringd_publish(near, "shared.other", "", 0, 0));
    ASSERT_OK(ringd_publish(near, "shared.x", "b", 1, 0));
    ASSERT_EQ(expect(remote, "b", 2)->lost, 0);

    ringctl("publish", "shared.x", "d", "--raw", "--url", server.url);
    expect(remote, "d", 1);
    ringd_unsubscribe(remote);
    ringd_unsubscribe(local);
    ringd_publisher_close(afar);
    ringd_publisher_close(near);
}

SYSTEM_TEST(nats_topics, an_event_over_the_nats_servers_limit_is_refused_and_shows_as_a_gap)
{
    struct nats_server server = start("max_payload: 4096");
    ringd_publisher *afar = publisher_at(server.url);
    ringd_subscription *remote = subscribe_at(server.url, "shared.x");

    ASSERT_OK(ringd_publish(afar, "shared.x", "a", 1, 0));
    expect(remote, "a", 1);
    ASSERT_OK(ringd_publish(afar, "shared.x", allocate(4096), 4096, RINGD_PUBLISH_MORE));
    ASSERT_STATUS(ringd_publish(afar, "shared.x", "c", 1, 0), RINGD_E_TOO_BIG);
    ASSERT_MENTIONS(ringd_last_error(), "max_payload");
    ASSERT_EQ(expect(remote, "c", 3)->lost, 1);
    AWAIT_METRIC("ringd_events_lost_total", 1);
    ringd_unsubscribe(remote);
    ringd_publisher_close(afar);
}

SYSTEM_TEST(nats_topics, a_subscription_and_a_publisher_outlast_their_nats_server)
{
    struct nats_server server = start("");
    ringd_publisher *publisher = publisher_at(server.url);
    ringd_subscription *subscription = subscribe_at(server.url, "");

    nats_kill(server);
    EVENTUALLY(ringd_subscription_status(subscription) == RINGD_E_UNAVAILABLE, "it is unaware");
    cr_assert(ringd_publish(publisher, "shared.x", "a", 1, 0) != RINGD_OK);
    nats_start(text("port: %s", strchr(server.address, ':') + 1));
    EVENTUALLY(ringd_subscription_status(subscription) == RINGD_OK, "it never came back");
    ASSERT_OK(ringd_publish(publisher, "shared.x", "b", 1, 0));
    expect(subscription, "b", 2);
    ringd_unsubscribe(subscription);
    ringd_publisher_close(publisher);
}

SYSTEM_TEST(nats_topics, a_subject_that_the_nats_server_forbids_is_refused_by_name)
{
    struct nats_server server =
        start("no_auth_user: daemon\nauthorization {timeout: 20, users: [{user: daemon, password: "
              "x}, {user: me, password: y, permissions: {publish: ['ringd.call.>', "
              "ringd.event.shared.x], subscribe: ['_INBOX.me.>']}}]}");
    ringd_subscribe_options options = {sizeof options,
                                       .address = text("nats://me:y@%s", server.address)};
    ringd_publisher *publisher = publisher_at(options.address);
    ringd_subscription *none;

    ASSERT_STATUS(ringd_subscribe(NULL, LIST("shared."), 1, &options, &none), RINGD_E_DENIED);
    ASSERT_STATUS(ringd_publish(publisher, "shared.y", "", 0, 0), RINGD_E_DENIED);
    ASSERT_MENTIONS(ringd_last_error(), "ringd.event.shared.y");
    ASSERT_OK(ringd_publish(publisher, "shared.x", "", 0, 0));
    ringd_publisher_close(publisher);
}
