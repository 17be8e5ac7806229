/* State, and the access that guards it, across all callers. */
#include "tests/system/harness/work.h"

#define SESSIONS 8 /* in kernels/store.yaml */

struct session {
    uint64_t visits, owner;
};

static struct session visit(ringd_queue *queue, uint64_t key, bool leave)
{
    return *(const struct session *)call(queue, REQUEST(queue, "visit", .key = key), &leave, 1);
}

static int try_visit(ringd_queue *queue, uint64_t key)
{
    const ringd_reply *reply;

    return ringd_call(queue, REQUEST(queue, "visit", .key = key), "", 1, &reply, PATIENCE_US);
}

static json_object *row(int index)
{
    return json_at(ringctl("call", "store", text("{\"index\": %d}", index)), "/values");
}

static const char *store_with(const char *weights_keys, const char *session_keys)
{
    return variant("store", text("state:\n"
                                 "  weights: {type: f32, shape: [3, 4]%s}\n"
                                 "  session: {type: u64, shape: [3], per_key: %d%s}",
                                 weights_keys, SESSIONS, session_keys));
}

SYSTEM_TEST(state, a_state_starts_from_its_file_if_that_has_the_right_shape)
{
    const float values[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11.5f};
    const char *path = store_with(text(", file: %s", temp_path("w.npy")), "");

    daemon_start("echo");
    write_npy("w.npy", "<f4", "2, 6", values, sizeof values);
    ASSERT_MENTIONS(ringctl_refused("load", path), "w.npy");

    write_npy("w.npy", "<f4", "3, 4", values, sizeof values);
    ringctl("load", path);
    ASSERT_JSON(row(0), "[0, 1, 2, 3]");
    ASSERT_JSON(row(2), "[8, 9, 10, 11.5]");

    /* Neither a new engine nor a reload goes back to the file. */
    ringctl("call", "store", "--type", "fill", "[2, -1]");
    kill_engine();
    ringctl("load", path);
    ASSERT_JSON(row(2), "[-1, -1, -1, -1]");
    unlink(path); /* it names this run's directory, so it is no use to the next */
}

SYSTEM_TEST(state, state_is_discarded_only_when_a_flag_says_so)
{
    daemon_start("store");
    ASSERT_JSON(row(1), "[0, 0, 0, 0]");
    ringctl("call", "store", "--type", "fill", "[1, 5]");

    ASSERT_MENTIONS(ringctl_refused("unload", "store"), "has_state");
    ASSERT_MENTIONS(ringctl_refused("load", variant("scale", "id: store")), "has_state");
    ringctl("load", manifest("store"));
    ASSERT_JSON(row(1), "[5, 5, 5, 5]");

    ringctl("load", manifest("store"), "--reset-state");
    ASSERT_JSON(row(1), "[0, 0, 0, 0]");
    ringctl("call", "store", "--type", "fill", "[1, 6]");
    ringctl("unload", "store", "--discard-state");
    ringctl("load", manifest("store"));
    ASSERT_JSON(row(1), "[0, 0, 0, 0]");
}

SYSTEM_TEST(state, a_key_has_its_own_state_from_first_use_until_dropped)
{
    const uint64_t keys[] = {0, 1, UINT64_C(1) << 32, UINT64_MAX};

    daemon_start("store");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "store");

        for (uint64_t round = 1; round <= 3; round++) {
            for (size_t i = 0; i < COUNT(keys); i++) {
                struct session session = visit(queue, keys[i], round == 3);

                ASSERT_EQ(session.visits, round);
                ASSERT_EQ(session.owner, round == 1 ? 0 : keys[i]);
            }
        }
        ringd_close(queue);
    }
}

SYSTEM_TEST(state, a_full_table_of_keys_says_so_until_a_key_leaves)
{
    daemon_start("store");
    ringd_queue *queue = open_queue(LANE, "store");
    for (uint64_t key = 0; key < SESSIONS; key++)
        visit(queue, key, false);

    /* Many more keys than it holds pass through, and those that stay are not disturbed. */
    for (uint64_t key = SESSIONS; key < 500; key++) {
        note("key %" PRIu64, key);
        ASSERT_STATUS(try_visit(queue, key), RINGD_E_TABLE_FULL);
        ASSERT_EQ(visit(queue, key - SESSIONS, true).visits, 2);
        ASSERT_EQ(visit(queue, key, false).visits, 1);
    }
    ringd_close(queue);
}

SYSTEM_TEST(state, an_idle_key_gives_up_its_room_and_a_busy_one_does_not)
{
    uint64_t visits = 1;

    daemon_start(store_with("", ", idle_ms: 500"));
    ringd_queue *queue = open_queue(LANE, "store");
    for (uint64_t key = 0; key < SESSIONS; key++)
        visit(queue, key, false);
    ASSERT_STATUS(try_visit(queue, 100), RINGD_E_TABLE_FULL);

    EVENTUALLY(visit(queue, 0, false).visits == ++visits && try_visit(queue, 100) == RINGD_OK,
               "no room came free, or the busy key lost its state");
    ASSERT_EQ(visit(queue, 0, false).visits, ++visits);
    /* Key 1 came before all but the busy one, so it has gone if any has. */
    EVENTUALLY(try_visit(queue, 1) == RINGD_OK, "no room for an idle key that returns");
    ASSERT_EQ(visit(queue, 1, false).visits, 2);
    ringd_close(queue);
}

enum {
    MIXERS = 4,
    MIXED_ROUNDS = 100,
    MIXED_DEPTH = 12,
    MIXED_KEYS = 2
};

static int mix_accesses(unsigned index)
{
    const char *const types[] = {"look", "look", "visit", "visit", "visit", "change"};
    ringd_queue *queue = worker_queue("work");
    const ringd_reply *reply;
    void *room;

    for (unsigned round = 0; round < MIXED_ROUNDS; round++) {
        for (unsigned i = index; i < index + MIXED_DEPTH; i++) {
            WORKER_CHECK(ringd_reserve(queue, sizeof(struct job), &room, 0) == RINGD_OK);
            *(struct job *)room = (struct job){.hold_us = 20};
            WORKER_CHECK(ringd_submit(queue,
                                      REQUEST(queue, types[i % 6], .key = round % MIXED_KEYS),
                                      sizeof(struct job)) == RINGD_OK);
        }
        for (unsigned i = 0; i < MIXED_DEPTH; i++) {
            WORKER_CHECK(ringd_poll(queue, &reply, PATIENCE_US) == RINGD_OK && !reply->status);
            WORKER_CHECK(seen_in(reply).writers == 0);
            if (reply->type == type_of(queue, "change"))
                WORKER_CHECK(seen_in(reply).readers + seen_in(reply).keyed == 0);
        }
    }
    return 0;
}

SYSTEM_TEST(locking, a_write_runs_alone_and_a_key_has_one_message_at_a_time)
{
    const unsigned all = MIXERS * MIXED_ROUNDS * MIXED_DEPTH;

    daemon_start("work");
    run_workers(mix_accesses, MIXERS);

    ringd_queue *queue = open_queue(LANE, "work");
    struct seen last = run_job(queue, "visit", (struct job){0});
    ASSERT_EQ(last.ticket, all);
    ASSERT_EQ(last.writes, all / 6);
    ASSERT_EQ(last.visits - 1, all / 2 / MIXED_KEYS);
    ringd_close(queue);
}

SYSTEM_TEST(locking, one_key_waits_for_itself_but_not_for_another)
{
    const ringd_reply *reply;

    daemon_start("work");
    ringd_queue *holder = open_queue(LANE, "work"), *rival = open_queue(LANE, "work");
    ringd_queue *other = open_queue(LANE, "work");

    submit_job(holder, "visit", 7, (struct job){.until = 1});
    EVENTUALLY(run_job(other, "visit", (struct job){0}).keyed == 1, "keys did not overlap");
    submit_job(rival, "visit", 7, (struct job){0});
    ASSERT_STATUS(ringd_poll(rival, &reply, 30000), RINGD_E_AGAIN);

    ASSERT_EQ(run_job(other, "visit", (struct job){.open = 1}).keyed, 1);
    ASSERT_EQ(seen_in(expect_reply(holder, 7, RINGD_OK)).visits, 1);
    ASSERT_EQ(seen_in(expect_reply(rival, 7, RINGD_OK)).visits, 2);
    ringd_close(holder);
    ringd_close(rival);
    ringd_close(other);
}

SYSTEM_TEST(locking, one_keys_order_holds_even_on_an_out_of_order_queue)
{
    enum {
        KEYS = 5,
        REQUESTS = 1000
    };

    daemon_start("work");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue_with(via, "work", .flags = RINGD_QUEUE_OUT_OF_ORDER);

        for (uint32_t id = 0; id < REQUESTS; id++)
            submit(queue, REQUEST(queue, "visit", .id = id, .key = via * KEYS + id % KEYS),
                   &(struct job){.hold_us = id % 7 * 10}, sizeof(struct job));
        for (uint32_t i = 0; i < REQUESTS; i++) {
            const ringd_reply *reply = next_reply(queue);

            ASSERT_OK(reply->status);
            ASSERT_EQ(seen_in(reply).visits, reply->id / KEYS + 1);
        }
        ringd_close(queue);
    }
}

enum {
    ADDERS = 64,
    COUNTERS = 10
};

static unsigned additions(void)
{
    return on_gpu() ? 5000 : 500;
}

static int add_to_counters(unsigned index)
{
    ringd_queue *queue = worker_queue("counter");
    const ringd_reply *reply;
    void *room;

    for (unsigned i = 0; i < additions(); i++) {
        WORKER_CHECK(ringd_reserve(queue, sizeof(int64_t), &room, PATIENCE_US) == RINGD_OK);
        *(int64_t *)room = index + 1;
        WORKER_CHECK(ringd_submit(queue, REQUEST(queue, "add", .key = (i + index) % COUNTERS),
                                  sizeof(int64_t)) == RINGD_OK);
    }
    while (ringd_outstanding(queue))
        WORKER_CHECK(ringd_poll(queue, &reply, PATIENCE_US) == RINGD_OK && !reply->status);
    return 0;
}

SYSTEM_TEST(locking, sixty_four_processes_count_exactly)
{
    daemon_start("counter");
    run_workers(add_to_counters, ADDERS);
    for (unsigned key = 0; key < COUNTERS; key++)
        ASSERT_EQ(
            int_at(ringctl("call", "counter", "--type", "get", "--key", text("%u", key), "{}"),
                   "/value"),
            additions() / COUNTERS * (ADDERS * (ADDERS + 1) / 2));
}
