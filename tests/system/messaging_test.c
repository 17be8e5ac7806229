/* Kernels that send messages and publish events, while nothing goes wrong or changes. */
#include "tests/system/harness/http.h"
#include "tests/system/harness/messaging.h"

static uint64_t weight_of(const uint8_t *data, size_t len)
{
    uint64_t weight = 0;

    for (size_t i = 0; i < len; i++)
        weight += (i + 1) * data[i];
    return weight;
}

SYSTEM_TEST(messaging, sends_to_a_key_arrive_in_order)
{
    enum {
        NOTES = 3000,
        KEYS = 8
    };
    uint32_t sent[KEYS] = {0};

    daemon_start("relay", "ledger");
    ringd_queue *relay = lane_to("relay"), *ledger = lane_to("ledger");

    for (uint32_t key = 0; key < KEYS; key++)
        while (sent[key] < NOTES)
            sent[key] += relay_run(relay, "notes", key,
                                   (struct run){.first = sent[key], .count = NOTES - sent[key]})
                             .count;
    AWAIT_COUNT(ledger, notes, NOTES * KEYS);
    ASSERT_EQ(ledger_counts(ledger).disorder, 0);
}

SYSTEM_TEST(messaging, a_sender_is_told_of_a_full_inbox_and_what_it_had_sent_is_kept)
{
    daemon_start("relay", "ledger");
    ringd_queue *relay = lane_to("relay"), *ledger = lane_to("ledger");

    ringctl("pause", "ledger");
    struct sent full = relay_run(relay, "notes", 0, (struct run){.count = 3000});

    ASSERT_EQ(full.count, LEDGER_CAPACITY);
    ASSERT_STATUS(full.status, RINGD_E_FULL);
    ringctl("resume", "ledger");
    AWAIT_COUNT(ledger, notes, LEDGER_CAPACITY);
    ASSERT_EQ(relay_run(relay, "notes", 0, (struct run){.first = full.count, .count = 1}).count, 1);
    AWAIT_COUNT(ledger, notes, LEDGER_CAPACITY + 1);
    ASSERT_EQ(ledger_counts(ledger).disorder, 0);
}

SYSTEM_TEST(messaging, a_group_sends_spans_of_any_length_up_to_the_targets_limit)
{
    static const uint32_t sizes[] = {0, 1, 3, 121, 124, 125, 1999, 3000};
    uint64_t weight = 0;

    daemon_start("relay", "ledger");
    ringd_queue *relay = lane_to("relay"), *ledger = lane_to("ledger");

    for (size_t i = 0; i < COUNT(sizes); i++) {
        uint8_t *payload = allocate(sizeof(ringd_span) + sizes[i]);
        bool fits = i + 1 < COUNT(sizes);
        const struct sent *sent;

        echo_pack(payload, sizeof(ringd_span) + sizes[i], i);
        sent = call(relay, REQUEST(relay, "wrap"), payload, sizeof(ringd_span) + sizes[i]);
        ASSERT_STATUS(sent->status, fits ? RINGD_OK : RINGD_E_TOO_BIG);
        weight += fits ? weight_of(payload + sizeof(ringd_span), sizes[i]) : 0;
    }
    AWAIT_COUNT(ledger, value, 28 * (COUNT(sizes) - 1));
    ASSERT_EQ(ledger_counts(ledger).bytes, weight);
}

SYSTEM_TEST(messaging, a_message_that_is_only_for_kernels_is_denied_to_callers)
{
    const uint32_t parcel[5] = {1}; /* which would add 1 */

    daemon_start("ledger");
    EACH_TRANSPORT (via) {
        ringd_queue *ledger = open_queue(via, "ledger");

        submit(ledger, REQUEST(ledger, "parcel"), parcel, sizeof parcel);
        expect_reply(ledger, 0, RINGD_E_DENIED);
        ASSERT_EQ(ledger_counts(ledger).value, 0);
        ringd_close(ledger);
    }
}

SYSTEM_TEST(messaging, a_send_whose_handler_fails_is_a_dead_letter)
{
    daemon_start("relay", "ledger");
    ringd_subscription *dead = listen_to(DEAD_LETTERS);

    relay_run(lane_to("relay"), "notes", 5, (struct run){.count = 1, .trick = FAIL});
    json_object *dead_letter = next_event_json(dead, 1);

    json_object_object_del(dead_letter, "error");
    ASSERT_JSON(dead_letter, "{'status': 1, 'message': 'it was told to fail', 'count': 1,"
                             " 'from': 'relay', 'kernel': 'ledger', 'type': 'note', 'key': 5}");
}

SYSTEM_TEST(messaging, a_message_from_another_kernel_wakes_a_parked_kernel)
{
    daemon_start("relay", extended("ledger", "mode: event_driven\nidle_ms: 1"));
    ringd_subscription *dead = listen_to(DEAD_LETTERS);
    ringd_queue *relay = lane_to("relay");
    int64_t launches = int_at(kernel_status("ledger"), "/launches");

    /*
     * Nothing calls the ledger. Four messages find it parked, and the rest race with its parking.
     */
    for (uint32_t i = 0; i < 100; i++) {
        if (i % 25 == 0)
            await_kernel_state("ledger", "parked");
        relay_run(relay, "notes", 0, (struct run){.count = 1, .trick = FAIL});
        next_event_json(dead, i + 1);
        usleep(i * 40);
    }
    cr_assert_geq(int_at(kernel_status("ledger"), "/launches"), launches + 4);
}

SYSTEM_TEST(messaging, actors_in_cycles_conserve_their_total_when_inboxes_are_full)
{
    daemon_start(extended("bank", "queue_capacity: 4"));
    ringd_queue *bank = lane_to("bank");
    const uint32_t coins = 500;

    for (uint64_t key = 0; key < 8; key++)
        call(bank, REQUEST(bank, "mint", .key = key), &coins, sizeof coins);
    EVENTUALLY(audit_bank(bank).hops > 1000, "the coins do not go round");
    settle_bank(bank, 8 * coins);
}

SYSTEM_TEST(messaging, shared_memory_keeps_messages_in_their_block_until_that_is_full)
{
    const uint32_t many = 1000;

    daemon_start(extended("bank", "messaging: shared_memory"));
    ringd_queue *bank = lane_to("bank");
    int64_t coins = mint_coins(bank);

    kill_engine_between_messages("bank");
    struct audit audit = audit_bank(bank);

    ASSERT_EQ(audit.stayed, audit.hops);
    ASSERT_EQ(audit.total, 0);
    call(bank, REQUEST(bank, "mint"), &many, sizeof many);
    settle_bank(bank, coins + many);
}

SYSTEM_TEST(messaging, events_reach_subscribing_kernels_and_outside_subscribers_in_order)
{
    enum {
        TICKS = 2000
    };

    daemon_start("relay", "ledger");
    ringd_subscription *ticks = listen_to("relay.");
    ringd_queue *relay = lane_to("relay"), *ledger = lane_to("ledger");

    for (uint32_t first = 0; first < TICKS; first += 200) {
        ASSERT_OK(relay_run(relay, "ticks", 0, (struct run){.first = first, .count = 200}).status);
        for (uint32_t n = first; n < first + 200; n++)
            ASSERT_JSON(next_event_json(ticks, n + 1), text("{'n': %u, 'text': 'hello'}", n));
        AWAIT_COUNT(ledger, ticks, first + 200);
    }
    ASSERT_EQ(ledger_counts(ledger).disorder, 0);
}

SYSTEM_TEST(messaging, events_stay_whole_round_the_ring_to_the_daemon_and_into_a_new_engine)
{
    enum {
        BYTES = 4001,
        EVENTS = 7000, /* more than the ring holds */
        AT_ONCE = 100
    };
    uint8_t *payload = allocate(sizeof(ringd_span) + BYTES);
    const ringd_event *event;

    daemon_start("relay", "ledger");
    ringd_subscription *noise = listen_to("noise");
    ringd_queue *relay = lane_to("relay");

    for (uint64_t first = 0; first < EVENTS; first += AT_ONCE) {
        if (first == EVENTS - AT_ONCE)
            kill_engine_between_messages("relay");
        echo_pack(payload, sizeof(ringd_span) + BYTES, first);
        for (uint64_t i = 0; i < AT_ONCE; i++)
            submit(relay, REQUEST(relay, "shout", .id = i), payload, sizeof(ringd_span) + BYTES);
        for (uint64_t i = 0; i < AT_ONCE; i++) {
            expect_reply(relay, i, RINGD_OK);
            ASSERT_OK(ringd_next_event(noise, &event, PATIENCE_US));
            ASSERT_EQ(event->seq, first + i + 1);
            ASSERT_EQ(memcmp((const uint8_t *)event->data + event->len - BYTES,
                             payload + sizeof(ringd_span), BYTES),
                      0);
        }
    }
}

SYSTEM_TEST(messaging, a_subscribing_kernel_with_no_room_misses_an_event_that_others_get)
{
    daemon_start("relay", "ledger");
    ringd_subscription *ticks = listen_to("relay.tick"), *dead = listen_to(DEAD_LETTERS);

    ringctl("pause", "ledger");
    struct sent sent = relay_run(lane_to("relay"), "ticks", 0, (struct run){.count = 999});

    ASSERT_EQ(sent.count, LEDGER_CAPACITY);
    ASSERT_STATUS(sent.status, RINGD_E_UNDELIVERED);
    for (uint64_t seq = 1; seq <= LEDGER_CAPACITY + 1; seq++)
        next_event_json(ticks, seq);
    ASSERT_JSON(next_event_json(dead, 1),
                "{'error': 'full', 'status': -7, 'message': 'the inbox had no room', 'count': 1,"
                " 'from': 'relay', 'topic': 'relay.tick', 'kernel': 'ledger', 'type': 'tick',"
                " 'key': 0}");
}

SYSTEM_TEST(messaging,
            clients_events_reach_a_subscribing_kernel_before_and_after_it_gets_new_inboxes)
{
    ringd_publisher *publisher;
    ringd_conn *conn;

    daemon_start_monitored("ledger", "");
    ringd_queue *ledger = lane_to("ledger");

    ASSERT_OK(ringd_connect(address_of(LANE), NULL, &conn));
    ASSERT_OK(ringd_publisher_open(conn, &publisher));
    for (int i = 0; i < 1000; i++)
        ASSERT_OK(ringd_publish(publisher, "blobs", "\1\2", 2, i < 999 ? RINGD_PUBLISH_MORE : 0));
    AWAIT_COUNT(ledger, bytes, 5000);

    /* This closes the kernel's lanes. */
    ringctl("load", extended("ledger", "queue_capacity: 16"));
    ringctl("publish", "relay.tick", "{\"n\": 0, \"text\": \"hello\"}");
    ringctl("publish", "blobs", "{\"data\": [7]}");
    ledger = lane_to("ledger");
    AWAIT_COUNT(ledger, ticks, 1);
    AWAIT_COUNT(ledger, bytes, 5007);
    ASSERT_EQ(value_in(scrape(), "ringd_dead_letters_total"), 0);
    ringd_publisher_close(publisher);
    ringd_disconnect(conn);
}

SYSTEM_TEST(messaging, a_clients_event_that_does_not_fit_its_subscribing_kernel_is_a_dead_letter)
{
    daemon_start_monitored("ledger", "");
    ringd_subscription *dead = listen_to(DEAD_LETTERS);

    ringctl("publish", "relay.tick", "{\"m\": 1}");
    ASSERT_MENTIONS(text_at(next_event_json(dead, 1), "/message"), "'m'");
    ASSERT_EQ(value_in(scrape(), "ringd_dead_letters_total"), 1);
}
