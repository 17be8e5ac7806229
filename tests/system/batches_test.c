/* Handlers that take all the waiting messages of their type. */
#include "tests/system/harness.h"

/* Returns the size of the batch that the reply came from. */
static uint32_t expect_counted(ringd_queue *queue, int32_t n)
{
    const struct {
        uint32_t together;
        ringd_span numbers;
    } *reply = expect_reply(queue, 0, RINGD_OK)->data;
    const int32_t *numbers = SPAN_DATA(reply, numbers);

    ASSERT_EQ(reply->numbers.len, n);
    for (int32_t i = 0; i < n; i++)
        ASSERT_EQ(numbers[i], n + i);
    return reply->together;
}

SYSTEM_TEST(batches, a_batch_takes_what_all_callers_have_waiting_and_waits_for_no_more)
{
    enum {
        CALLERS = 5
    };
    const int32_t counts[] = {3, -7, 2000};
    ringd_queue *queues[CALLERS];

    daemon_start("batches");
    for (int i = 0; i < CALLERS; i++)
        queues[i] = open_queue(LANE, "batches");
    for (const char *const *type = LIST("on_block", "on_grid"); *type; type++) {
        const ringd_request *request = REQUEST(queues[0], *type, .id = 0);

        note("%s", *type);
        submit(queues[0], request, &counts[0], sizeof *counts);
        ASSERT_EQ(expect_counted(queues[0], counts[0]), 1);

        ringctl("pause", "batches");
        for (size_t i = 0; i < CALLERS * COUNT(counts); i++)
            submit(queues[i % CALLERS], request, &counts[i / CALLERS], sizeof *counts);
        ringctl("resume", "batches");
        for (int i = 0; i < CALLERS; i++) {
            ASSERT_EQ(expect_counted(queues[i], counts[0]), CALLERS * COUNT(counts));
            expect_reply(queues[i], 0, -counts[1]);
            ASSERT_EQ(expect_counted(queues[i], counts[2]), CALLERS * COUNT(counts));
        }
    }
    for (int i = 0; i < CALLERS; i++)
        ringd_close(queues[i]);
}

/* Every third request is too long for its slot, and so is its reply. */
static uint32_t length_of(uint32_t id)
{
    return id % 3 ? id % 30 : 50 + id * 37 % 3000;
}

SYSTEM_TEST(batches, a_grids_batch_of_max_batch_keeps_its_small_and_large_payloads_apart)
{
    enum {
        CALLERS = 3,
        WIDEST = 160,
        LONGEST = 3050
    };
    static struct {
        ringd_span numbers;
        uint32_t data[LONGEST];
    } request;
    ringd_queue *queues[CALLERS];

    daemon_start(
        variant("batches", "max_batch: 160\nmax_input_bytes: 13000\nmax_output_bytes: 13000"));
    for (int i = 0; i < CALLERS; i++)
        queues[i] = open_queue(LANE, "batches");
    for (uint32_t round = 0; round < 2; round++) {
        ringctl("pause", "batches");
        for (uint32_t id = 0; id < WIDEST; id++) {
            ringd_queue *queue = queues[id % 7 % CALLERS];

            request.numbers = (ringd_span){sizeof request.numbers, length_of(id + round)};
            for (uint32_t i = 0; i < request.numbers.len; i++)
                request.data[i] = id * LONGEST + i;
            submit(queue, REQUEST(queue, "add_one", .id = id), &request,
                   sizeof request.numbers + request.numbers.len * sizeof *request.data);
        }
        ringctl("resume", "batches");
        for (uint32_t id = 0; id < WIDEST; id++) {
            const struct {
                uint32_t together;
                ringd_span numbers;
            } *reply = expect_reply(queues[id % 7 % CALLERS], id, RINGD_OK)->data;
            const uint32_t *numbers = SPAN_DATA(reply, numbers);

            ASSERT_EQ(reply->together, WIDEST);
            ASSERT_EQ(reply->numbers.len, length_of(id + round));
            for (uint32_t i = 0; i < reply->numbers.len; i++)
                ASSERT_EQ(numbers[i], id * LONGEST + i + 1);
        }
    }
    for (int i = 0; i < CALLERS; i++)
        ringd_close(queues[i]);
}

SYSTEM_TEST(batches, a_keyed_batch_keeps_each_keys_state_and_order)
{
    enum {
        KEYS = 6,
        REQUESTS = 300
    };
    int32_t totals[KEYS] = {0};

    daemon_start("batches");
    ringd_queue *queue = open_queue(LANE, "batches");
    ringctl("pause", "batches");
    for (int32_t id = 0; id < REQUESTS; id++)
        submit(queue, REQUEST(queue, "add", .id = id, .key = id % KEYS), &(int32_t){id % 7}, 4);
    ringctl("resume", "batches");
    for (int32_t id = 0; id < REQUESTS; id++) {
        const struct {
            uint64_t key;
            int32_t total;
        } *reply = expect_reply(queue, id, RINGD_OK)->data;

        ASSERT_EQ(reply->key, id % KEYS);
        ASSERT_EQ(reply->total, totals[id % KEYS] += id % 7);
        if (id % 7 == 0)
            totals[id % KEYS] = 0;
    }
    ringd_close(queue);
}

SYSTEM_TEST(batches, a_lane_that_cannot_join_a_batch_keeps_its_place_in_line)
{
    enum {
        REQUESTS = 250
    };

    daemon_start(variant("batches", "scope: grid\ngrid: 1\nblock: 1"));
    ringd_queue *busy =
        open_queue_with(LANE, "batches", .flags = RINGD_QUEUE_PRIORITY, .priority = 1);
    ringd_queue *other = open_queue(LANE, "batches");

    /* They share a key, so each is a batch that has room for more. */
    ringctl("pause", "batches");
    for (int id = 0; id < REQUESTS; id++)
        submit(busy, REQUEST(busy, "add", .id = id), &(int32_t){1}, 4);
    submit(other, REQUEST(other, "on_grid", .id = 0), &(int32_t){1}, 4);
    ringctl("resume", "batches");

    uint64_t passed_by = expect_reply(other, 0, RINGD_OK)->writes;

    /* A level of priority is worth about 25 turns here. */
    cr_assert(passed_by < 50, "%" PRIu64 " messages went first", passed_by);
    ringd_close(busy);
    ringd_close(other);
}

static const ringd_request *on_grid;
static const char *enough;

/* One message in each of many lanes, so that much of the kernel's time goes on gathering. */
static int crowd_the_grid(unsigned index)
{
    const int32_t n = (int32_t)index;
    ringd_queue *queues[48];
    const ringd_reply *reply;
    void *room;

    for (size_t i = 0; i < COUNT(queues); i++)
        queues[i] = worker_queue("batches");
    while (access(enough, F_OK) < 0) {
        for (size_t i = 0; i < COUNT(queues); i++) {
            WORKER_CHECK(ringd_reserve(queues[i], sizeof n, &room, 0) == RINGD_OK);
            memcpy(room, &n, sizeof n);
            WORKER_CHECK(ringd_submit(queues[i], on_grid, sizeof n) == RINGD_OK);
        }
        for (size_t i = 0; i < COUNT(queues); i++)
            WORKER_CHECK(ringd_poll(queues[i], &reply, PATIENCE_US) == RINGD_OK && !reply->status);
    }
    return 0;
}

SYSTEM_TEST(batches, a_stop_while_the_grid_gathers_leaves_no_block_behind)
{
    daemon_start("batches");
    ringd_queue *queue = open_queue(LANE, "batches");
    pid_t engine = engine_pid();

    on_grid = REQUEST(queue, "on_grid", .id = 0);
    enough = temp_path("enough");
    pid_t crowd = start_worker(crowd_the_grid, 0);

    EVENTUALLY(int_at(kernel_status("batches"), "/messages") > 0, "the callers never began");
    for (int i = 0; i < 60; i++) {
        ringctl("pause", "batches");
        ringctl("resume", "batches");
    }
    write_text("enough", "");
    ASSERT_EQ(reap(crowd), 0);
    ASSERT_EQ(engine_pid(), engine);
    ringd_close(queue);
}
