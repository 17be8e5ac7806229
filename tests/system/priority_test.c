/* Which of the waiting requests runs first. */
#include "tests/system/harness/http.h"
#include "tests/system/harness/wire_client.h"
#include "tests/system/harness/work.h"

/* Queues as much on both while the kernel is paused, the less urgent first. */
static void assert_goes_first(ringd_queue *high, ringd_queue *low)
{
    enum {
        EACH = 16
    };
    uint32_t overtaken = 0, last_high = 0;

    ringctl("pause", "work");
    for (uint64_t id = 0; id < 2 * EACH; id++)
        submit_job(id < EACH ? low : high, "change", id, (struct job){.hold_us = 2000});
    ringctl("resume", "work");
    for (uint64_t id = EACH; id < 2 * EACH; id++)
        last_high = seen_in(expect_reply(high, id, RINGD_OK)).ticket;
    for (uint64_t id = 0; id < EACH; id++)
        overtaken += seen_in(expect_reply(low, id, RINGD_OK)).ticket > last_high;
    /* The rest is the share that keeps it from starving. */
    cr_assert(overtaken > EACH / 2, "only %u of %d waited for the urgent ones", overtaken, EACH);
    ringd_close(high);
    ringd_close(low);
}

SYSTEM_TEST(priority, a_lane_of_higher_priority_goes_first)
{
    daemon_start("work");
    ringd_queue *low = open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = -5);

    assert_goes_first(open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = 5),
                      low);
}

/* As one message, so that all of them wait in the daemon. */
static nng_socket submit_writes(enum transport via, int priority, int count)
{
    struct bytes frame =
        frame_of(text("'kernel': 'work', 'type': 'change', 'priority': %d", priority),
                 pack("[[2000, 0, 0, 0]]"));
    struct bytes batch = frame;
    nng_socket socket = wire_dial(address_of(via));

    for (int i = 1; i < count; i++)
        batch = join(batch, frame);
    wire_submit(socket, batch);
    return socket;
}

SYSTEM_TEST(priority, a_batch_of_higher_priority_goes_first)
{
    enum {
        EACH = 16
    };

    daemon_start_monitored("work", "");
    EACH_SOCKET (via) {
        uint32_t overtaken = 0;

        AWAIT_METRIC("ringd_queue_depth{kernel='work'}", 0);
        ringctl("pause", "work");
        nng_socket low = submit_writes(via, -5, EACH), high = submit_writes(via, 5, EACH);
        AWAIT_METRIC("ringd_queue_depth{kernel='work'}", 2 * EACH);
        ringctl("resume", "work");

        struct frames urgent = wire_receive(high), rest = wire_receive(low);
        cr_assert(urgent.count == EACH && rest.count == EACH);
        int64_t last_high = int_at(payload_of(urgent.frame[EACH - 1]), "/seen/ticket");
        for (int i = 0; i < EACH; i++)
            overtaken += int_at(payload_of(rest.frame[i]), "/seen/ticket") > last_high;
        cr_assert(overtaken > EACH / 2, "only %u of %d waited for the urgent ones", overtaken,
                  EACH);
        nng_close(high);
        nng_close(low);
    }
}

/* One request each: a socket queue's second would still be with its caller at the resume. */
SYSTEM_TEST(priority, one_block_takes_waiting_requests_by_priority_on_every_transport)
{
    static const struct {
        int priority;
        uint32_t place;
    } callers[] = {{-5, 3}, {5, 1}, {-100, 4}, {100, 0}, {0, 2}};
    ringd_queue *queues[COUNT(callers)];
    uint32_t before = 0;

    daemon_start_monitored(variant("work", "grid: 1"), "");
    EACH_TRANSPORT (via) {
        for (size_t i = 0; i < COUNT(callers); i++)
            queues[i] = open_queue_with(via, "work", .flags = RINGD_QUEUE_PRIORITY,
                                        .priority = callers[i].priority);
        AWAIT_METRIC("ringd_queue_depth{kernel='work'}", 0);
        ringctl("pause", "work");
        for (size_t i = 0; i < COUNT(callers); i++)
            submit_job(queues[i], "change", i, QUICK_JOB);
        AWAIT_METRIC("ringd_queue_depth{kernel='work'}", (int)COUNT(callers));
        ringctl("resume", "work");
        for (size_t i = 0; i < COUNT(callers); i++) {
            ASSERT_EQ(seen_in(expect_reply(queues[i], i, RINGD_OK)).ticket,
                      before + callers[i].place);
            ringd_close(queues[i]);
        }
        before += COUNT(callers);
    }
}

SYSTEM_TEST(priority,
            a_higher_priority_goes_first_when_more_lanes_wait_to_write_than_there_are_blocks)
{
    enum {
        LOW = 6,
        EACH = 12
    };
    const struct job job = {.hold_us = 2000};
    ringd_queue *low[LOW], *high;
    uint32_t first = 0, last = 0;

    daemon_start("work");
    high = open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = 100);
    for (int i = 0; i < LOW; i++) {
        low[i] = open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = -100);
        for (uint64_t id = 0; id < 4 * EACH; id++)
            submit_job(low[i], "change", id, job);
    }
    for (uint64_t id = 0; id < EACH; id++)
        submit_job(high, "change", id, job);
    for (uint64_t id = 0; id < EACH; id++) {
        last = seen_in(expect_reply(high, id, RINGD_OK)).ticket;
        first = id ? first : last;
    }
    cr_assert(last + 1 < LOW * 4 * EACH + EACH, "no other write was left waiting");
    cr_assert(last - first < EACH + EACH / 2, "%u others went between %d urgent writes",
              last - first + 1 - EACH, EACH);
    for (int i = 0; i < LOW; i++)
        ringd_close(low[i]);
    ringd_close(high);
}

SYSTEM_TEST(priority, a_low_priority_is_never_starved)
{
    enum {
        DEPTH = 1000,
        FLOOD = 100000
    };
    const struct job job = {.hold_us = 50};
    const ringd_reply *reply;

    daemon_start("work");
    ringd_queue *high =
        open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = 127);
    ringd_queue *low =
        open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = -128);

    for (uint64_t id = 0; id < DEPTH; id++)
        submit_job(high, "change", id, job);
    submit_job(low, "change", 0, job);
    for (uint64_t id = 0; ringd_poll(low, &reply, 0) != RINGD_OK; id++) {
        cr_assert(id < FLOOD, "still waiting after %d urgent messages", FLOOD);
        expect_reply(high, id, RINGD_OK);
        submit_job(high, "change", id + DEPTH, job);
    }
    ASSERT_OK(reply->status);
    ringd_close(high);
    ringd_close(low);
}

SYSTEM_TEST(priority, a_manifest_sets_the_default_priority_of_queues)
{
    daemon_start(variant("work", "queue: {priority: 9, out_of_order: true}"));
    ringd_queue *low = open_queue_with(
        LANE, "work", .flags = RINGD_QUEUE_PRIORITY | RINGD_QUEUE_IN_ORDER, .priority = 8);
    assert_goes_first(open_queue_with(LANE, "work", .flags = RINGD_QUEUE_IN_ORDER), low);
}
