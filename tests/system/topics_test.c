/* Subscribing and publishing with libringd. */
#include <poll.h>

#include "tests/system/harness/certificates.h"
#include "tests/system/harness/http.h"

#define WITH_TCP "kernels: []\nevents: {listen: 'tcp://127.0.0.1:0'}\n"

static ringd_conn *connection(enum transport via)
{
    ringd_connect_options options = {.size = sizeof options, .timeout_us = PATIENCE_US};
    ringd_conn *conn;

    ASSERT_OK(ringd_connect(address_of(via), &options, &conn));
    return conn;
}

static ringd_subscription *subscribe(enum transport via, const char *prefix)
{
    ringd_conn *conn = connection(via);
    ringd_subscription *subscription;

    ASSERT_OK(ringd_subscribe(conn, &prefix, 1, NULL, &subscription));
    ringd_disconnect(conn);
    return subscription;
}

static ringd_publisher *publisher_on(enum transport via)
{
    ringd_conn *conn = connection(via);
    ringd_publisher *publisher;

    ASSERT_OK(ringd_publisher_open(conn, &publisher));
    ringd_disconnect(conn);
    return publisher;
}

static void publish(ringd_publisher *publisher, const char *topic, const char *data)
{
    ASSERT_OK(ringd_publish(publisher, topic, data, strlen(data), 0));
}

static const ringd_event *next_event(ringd_subscription *subscription)
{
    const ringd_event *event;

    ASSERT_OK(ringd_next_event(subscription, &event, PATIENCE_US));
    return event;
}

static const ringd_event *expect(ringd_subscription *subscription, const char *topic,
                                 const char *data)
{
    const ringd_event *event = next_event(subscription);

    cr_assert_str_eq(event->topic, topic);
    cr_assert_str_eq(text("%.*s", (int)event->len, (const char *)event->data), data);
    return event;
}

static bool is_readable(ringd_subscription *subscription, int wait_ms)
{
    struct pollfd watch = {.fd = ringd_subscription_fd(subscription), .events = POLLIN};

    return poll(&watch, 1, wait_ms) == 1;
}

SYSTEM_TEST(topics, an_event_published_after_subscribing_arrives_on_every_transport)
{
    daemon_start_configured(WITH_TCP);
    EACH_TRANSPORT (via) {
        ringd_publisher *publisher = publisher_on(via);
        ringd_subscription *subscription = subscribe(via, "a.");

        publish(publisher, "b", "not ours");
        publish(publisher, "a.x", "ours");
        const ringd_event *event = expect(subscription, "a.x", "ours");
        ASSERT_EQ(event->seq, via + 1);
        ASSERT_EQ(event->lost, 0);
        ASSERT_EQ(event->flags, RINGD_EVENT_RAW);
        ASSERT_EQ((uintptr_t)event->data % 16, 0);
        ASSERT_STATUS(ringd_next_event(subscription, &event, 1000), RINGD_E_AGAIN);
        ringd_unsubscribe(subscription);
        ringd_publisher_close(publisher);
    }
}

SYSTEM_TEST(topics, batches_and_the_largest_event_arrive_whole_and_in_order)
{
    enum {
        EVENTS = 3000,
        LARGEST = 16 << 20
    };
    char *data = allocate(LARGEST + 1);

    fill_pattern(data, LARGEST, 1);
    daemon_start_configured(WITH_TCP);
    EACH_SOCKET (via) {
        ringd_publisher *publisher = publisher_on(via);
        ringd_subscription *subscription = subscribe(via, "");

        for (unsigned i = 0; i < EVENTS; i++)
            ASSERT_OK(ringd_publish(publisher, "t", data + i, i % 300, RINGD_PUBLISH_MORE));
        ASSERT_OK(ringd_publisher_flush(publisher));
        ASSERT_STATUS(ringd_publish(publisher, "t", data, LARGEST + 1, 0), RINGD_E_TOO_BIG);
        ASSERT_OK(ringd_publish(publisher, "t", data + EVENTS, LARGEST - EVENTS, 0));
        for (unsigned i = 0; i <= EVENTS; i++) {
            const ringd_event *event = next_event(subscription);

            ASSERT_EQ(event->len, i < EVENTS ? i % 300 : LARGEST - EVENTS);
            if (event->lost || memcmp(event->data, data + i, event->len) != 0)
                cr_assert_fail("event %u is not what was published", i);
        }
        ringd_unsubscribe(subscription);
        ringd_publisher_close(publisher);
    }
}

/* The daemon sends a subscriber every topic until it has read that subscriber's prefixes. */
static bool all_prefixes_are_known(ringd_publisher *publisher)
{
    const char *sent = "ringd_subscriber_events_total{outcome='sent'}";
    double before = value_in(scrape(), sent);

    cr_assert_geq(before, 0);
    publish(publisher, "nobodys", "");
    return value_in(scrape(), sent) == before;
}

SYSTEM_TEST(topics, a_paused_subscriber_sees_its_gap_and_holds_up_nobody)
{
    enum {
        EVENTS = 768,
        BYTES = 64 << 10
    };
    const char *data = allocate(BYTES);

    daemon_start_configured(METRICS_CONFIG "kernels: []\nevents: {listen: 'tcp://127.0.0.1:0'}\n"
                                           "limits: {event_bytes: 1048576}\n");
    ringd_publisher *publisher = publisher_on(LANE);
    ringd_subscription *paused[] = {subscribe(LANE, "t"), subscribe(TCP, "t")};
    ringd_subscription *prompt = subscribe(LANE, "t"), *elsewhere = subscribe(LANE, "quiet");
    int64_t peak_kib = figure_of(daemon_pid(), "VmHWM");

    EVENTUALLY(all_prefixes_are_known(publisher), "a subscriber is sent what it did not ask for");
    for (uint64_t seq = 1; seq <= EVENTS; seq++) {
        ASSERT_OK(ringd_publish(publisher, "t", data, BYTES, 0));
        ASSERT_EQ(next_event(prompt)->seq, seq);
        if (seq == 1)
            for (size_t i = 0; i < COUNT(paused); i++)
                next_event(paused[i]);
        if (seq == EVENTS / 2)
            publish(publisher, "quiet", "not crowded out");
    }
    if (!SANITIZED)
        cr_assert_lt(figure_of(daemon_pid(), "VmHWM") - peak_kib, 16 << 10);
    expect(elsewhere, "quiet", "not crowded out");

    /* The limit's worth, and what the two stalled writes still hold. */
    double buffered = value_in(scrape(), "ringd_subscriber_buffered_bytes");
    cr_assert(buffered > 512 << 10 && buffered < 2 << 20, "%g bytes wait", buffered);

    /* A remote one is paused only once its library has read all that it will keep. */
    for (size_t i = 0; i < COUNT(paused); i++) {
        uint64_t lost = 0;

        for (uint64_t seq = 1; seq < EVENTS;) {
            const ringd_event *event = next_event(paused[i]);

            ASSERT_EQ(event->seq, seq + event->lost + 1);
            seq = event->seq;
            lost += event->lost;
        }
        cr_assert(lost > 0, "subscriber %zu was kept 48 MiB", i);
        ringd_unsubscribe(paused[i]);
    }
    AWAIT_METRIC("ringd_subscriber_buffered_bytes", 0);
    ringd_unsubscribe(prompt);
    ringd_unsubscribe(elsewhere);
    ringd_publisher_close(publisher);
}

SYSTEM_TEST(topics, a_subscriptions_descriptor_is_readable_while_events_wait)
{
    daemon_start_configured(WITH_TCP);
    ringd_publisher *publisher = publisher_on(LANE);

    EACH_SOCKET (via) {
        ringd_subscription *subscription = subscribe(via, "");
        const ringd_event *event;

        cr_assert_not(is_readable(subscription, 0));
        publish(publisher, "t", "x");
        do
            cr_assert(is_readable(subscription, PATIENCE_US / 1000));
        while (ringd_next_event(subscription, &event, 0) == RINGD_E_AGAIN);
        cr_assert_str_eq(event->topic, "t");
        ASSERT_STATUS(ringd_next_event(subscription, &event, 0), RINGD_E_AGAIN);
        cr_assert_not(is_readable(subscription, 0));
        ringd_unsubscribe(subscription);
    }
    ringd_publisher_close(publisher);
}

static int status_after_polling(ringd_subscription *subscription)
{
    const ringd_event *event;

    ASSERT_STATUS(ringd_next_event(subscription, &event, 0), RINGD_E_AGAIN);
    return ringd_subscription_status(subscription);
}

SYSTEM_TEST(topics, subscriptions_and_publishers_outlast_a_restart)
{
    daemon_start_configured(WITH_TCP);
    const char *same_port =
        text("kernels: []\nevents: {listen: '%s'}\n", text_at(ringctl("status"), "/events/1/url"));
    ringd_publisher *publisher = publisher_on(LANE);
    ringd_subscription *both[] = {subscribe(LANE, ""), subscribe(TCP, "")};
    uint64_t epoch = 0;

    publish(publisher, "t", "before");
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    ASSERT_STATUS(ringd_publish(publisher, "t", "", 0, 0), RINGD_E_UNAVAILABLE);
    for (size_t i = 0; i < COUNT(both); i++) {
        epoch = expect(both[i], "t", "before")->epoch;
        EVENTUALLY(status_after_polling(both[i]) == RINGD_E_UNAVAILABLE, "it never noticed");
    }

    daemon_start_configured(same_port);
    EVENTUALLY(status_after_polling(both[1]) == RINGD_OK, "it never came back");
    publish(publisher, "t", "missed");
    expect(both[1], "t", "missed");
    EVENTUALLY(status_after_polling(both[0]) == RINGD_OK, "it never came back");
    publish(publisher, "t", "after");
    const ringd_event *event = expect(both[0], "t", "after");
    cr_assert(event->epoch != epoch && event->flags & RINGD_EVENT_RESTARTED);
    cr_assert(event->seq == 2 && event->lost == 1);

    ringd_unsubscribe(both[0]);
    ringd_unsubscribe(both[1]);
    ringd_publisher_close(publisher);
}

static ringd_subscription *inherited[2];
static ringd_publisher *inherited_publisher;

static int use_topics_after_a_fork(unsigned index)
{
    const ringd_event *event;
    ringd_subscription *own;
    ringd_publisher *publisher;
    ringd_conn *conn;

    (void)index;
    for (size_t i = 0; i < COUNT(inherited); i++) {
        WORKER_CHECK(ringd_next_event(inherited[i], &event, 0) == RINGD_E_FORKED);
        ringd_unsubscribe(inherited[i]);
    }
    WORKER_CHECK(ringd_publish(inherited_publisher, "t", "", 0, 0) == RINGD_E_FORKED);
    ringd_publisher_close(inherited_publisher);

    WORKER_CHECK(ringd_connect(NULL, NULL, &conn) == RINGD_OK);
    WORKER_CHECK(ringd_subscribe(conn, LIST(""), 1, NULL, &own) == RINGD_OK);
    WORKER_CHECK(ringd_publisher_open(conn, &publisher) == RINGD_OK);
    WORKER_CHECK(ringd_publish(publisher, "t", "child", 5, 0) == RINGD_OK);
    WORKER_CHECK(ringd_next_event(own, &event, PATIENCE_US) == RINGD_OK);
    return 0;
}

SYSTEM_TEST(topics, a_forked_child_makes_its_own_handles_and_leaves_the_parents_alone)
{
    daemon_start_configured(WITH_TCP);
    inherited[0] = subscribe(LANE, "");
    inherited[1] = subscribe(TCP, "");
    inherited_publisher = publisher_on(LANE);

    run_workers(use_topics_after_a_fork, 1);
    publish(inherited_publisher, "t", "parent");
    for (size_t i = 0; i < COUNT(inherited); i++) {
        expect(inherited[i], "t", "child");
        expect(inherited[i], "t", "parent");
        ringd_unsubscribe(inherited[i]);
    }
    ringd_publisher_close(inherited_publisher);
}

SYSTEM_TEST(topics, a_subscription_that_could_hear_nothing_is_refused)
{
    daemon_start_configured("kernels: []\n"
                            "events: {listen: {url: 'tcp://127.0.0.1:0', topics: open.}}\n");
    ringd_subscribe_options options = RINGD_INIT(ringd_subscribe_options);
    ringd_conn *conn = connection(TCP);
    ringd_subscription *subscription;

    ASSERT_STATUS(ringd_subscribe(conn, LIST("open.*"), 1, NULL, &subscription), RINGD_E_INVALID);
    ASSERT_STATUS(ringd_subscribe(conn, LIST("shut"), 1, NULL, &subscription), RINGD_E_UNSUPPORTED);
    ASSERT_MENTIONS(ringd_last_error(), "--events");
    EACH_SOCKET (via) {
        options.address = address_of(via);
        ASSERT_STATUS(ringd_subscribe(NULL, LIST(""), 1, &options, &subscription), RINGD_E_INVALID);
        ASSERT_MENTIONS(ringd_last_error(), "not a socket for events");
    }
    ringd_disconnect(conn);
}

SYSTEM_TEST(topics, a_caller_on_tls_publishes_and_subscribes_over_tls_only)
{
    enum {
        BYTES = 300000
    };
    struct credentials own = certify("alice");
    ringd_connect_options connect = {.size = sizeof connect,
                                     .timeout_us = PATIENCE_US,
                                     .tls_ca = own.ca,
                                     .tls_cert = own.cert,
                                     .tls_key = own.key};
    ringd_subscribe_options direct = {.size = sizeof direct, .connect = &connect};
    const char *url =
        daemon_start_secured(text("kernels: []\n%s"
                                  "events: {listen: [{url: 'tcp://127.0.0.1:0', topics: plain},\n"
                                  "                  {url: 'tls+tcp://127.0.0.1:0', topics: t}]}\n",
                                  tls_section(certify("server"))));
    ringd_subscription *both[2];
    ringd_publisher *publisher;
    char *data = allocate(BYTES);
    ringd_conn *conn;

    ASSERT_OK(ringd_connect(url, &connect, &conn));
    ASSERT_STATUS(ringd_subscribe(conn, LIST("plain"), 1, NULL, both), RINGD_E_UNSUPPORTED);
    ASSERT_OK(ringd_subscribe(conn, LIST("t"), 1, NULL, &both[0]));
    direct.address = text_at(ringctl("status"), "/events/2/url");
    ASSERT_OK(ringd_subscribe(NULL, LIST("t"), 1, &direct, &both[1]));

    fill_pattern(data, BYTES, 1);
    ASSERT_OK(ringd_publisher_open(conn, &publisher));
    for (unsigned i = 0; i < 20; i++)
        ASSERT_OK(ringd_publish(publisher, i % 2 ? "t.odd" : "t", data + i, i ? 100 : BYTES,
                                RINGD_PUBLISH_MORE));
    ASSERT_OK(ringd_publisher_flush(publisher));
    for (size_t each = 0; each < COUNT(both); each++) {
        for (unsigned i = 0; i < 20; i++) {
            const ringd_event *event = next_event(both[each]);

            ASSERT_EQ(event->len, i ? 100 : BYTES);
            ASSERT_EQ(memcmp(event->data, data + i, event->len), 0);
        }
        ringd_unsubscribe(both[each]);
    }
    ringd_publisher_close(publisher);
    ringd_disconnect(conn);
}

SYSTEM_TEST(topics, the_local_socket_exports_only_its_topics_and_the_library_looks_further)
{
    ringd_subscription *none;

    daemon_start_configured(text("kernels: []\nevents: {local_topics: [news], listen: "
                                 "{url: 'ipc://%s', topics: [prices.]}}\n",
                                 temp_path("prices.sock")));
    ringd_conn *conn = connection(LANE);
    ringd_publisher *publisher = publisher_on(LANE);
    ringd_subscription *all = subscribe(LANE, ""), *prices = subscribe(LANE, "prices.");

    ASSERT_STATUS(ringd_subscribe(conn, LIST("secrets"), 1, NULL, &none), RINGD_E_UNSUPPORTED);
    ASSERT_MENTIONS(ringd_last_error(), "exports no such topics");
    for (const char *const *topic = LIST("secrets", "prices.tea", "news"); *topic; topic++)
        publish(publisher, *topic, "x");
    cr_assert_str_eq(next_event(all)->topic, "news");
    cr_assert_str_eq(next_event(prices)->topic, "prices.tea");
    ringd_unsubscribe(all);
    ringd_unsubscribe(prices);
    ringd_publisher_close(publisher);
    ringd_disconnect(conn);
}
