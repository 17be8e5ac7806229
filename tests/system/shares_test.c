/* Callers get a fair share of a busy kernel. Shares are read from the order in which jobs ran. */
#include "tests/system/harness/raw_socket.h"
#include "tests/system/harness/work.h"

enum {
    JOBS = 60,
    HOLD_US = 20,
    CONNECTION_LANES = 4,
    POOL_LANES = 8,
    LANE_DEPTH = 256,
};

static struct bytes batch_of(size_t count, struct job job)
{
    struct bytes frame = frame_of("'kernel': 'work', 'type': 'change', 'raw': true",
                                  (struct bytes){&job, sizeof job});
    char *all = allocate(count * frame.len);

    for (size_t i = 0; i < count; i++)
        memcpy(all + i * frame.len, frame.data, frame.len);
    return (struct bytes){all, count * frame.len};
}

/* How many jobs had started before the last one of the connection's next reply. */
static uint32_t last_ticket(int fd)
{
    struct bytes message;
    struct seen seen;
    uint32_t number;

    cr_assert(raw_receive(fd, &message, &number));
    struct frames replies = wire_parse(message);
    ASSERT_OK(replies.frame[replies.count - 1].status);
    memcpy(&seen, replies.frame[replies.count - 1].bytes.data, sizeof seen);
    return seen.ticket;
}

/* With the kernel paused. Returns once the daemon has made lanes for all that it will. */
static int flood(struct bytes batch, uint32_t messages, int64_t running)
{
    int fd = raw_dial();

    for (uint32_t i = 0; i < messages; i++)
        cr_assert(raw_send(fd, batch, i));
    EVENTUALLY(socket_messages_running() == running, "the messages never arrived");
    return fd;
}

SYSTEM_TEST(shares, a_lane_and_a_socket_take_equal_turns_beside_a_flood)
{
    const struct job job = {.hold_us = HOLD_US};
    /* The flood counts as its four lanes. Twice the fair wait allows for uneven turns. */
    const uint32_t latest = 2 * (CONNECTION_LANES + 2) * JOBS;
    uint32_t ticket = 0;

    daemon_start("work");
    ringd_queue *lane = open_queue(LANE, "work");
    ringctl("pause", "work");
    int greedy = flood(batch_of(JOBS, job), 40, 40), modest = flood(batch_of(JOBS, job), 1, 41);
    for (uint64_t id = 0; id < JOBS; id++)
        submit_job(lane, "change", id, job);
    ringctl("resume", "work");

    for (uint64_t id = 0; id < JOBS; id++)
        ticket = seen_in(expect_reply(lane, id, RINGD_OK)).ticket;
    cr_assert(ticket < latest, "the lane's last job came after %u others", ticket);
    ticket = last_ticket(modest);
    cr_assert(ticket < latest, "the socket's last job came after %u others", ticket);
    close(greedy);
    close(modest);
    ringd_close(lane);
}

SYSTEM_TEST(shares, long_batches_that_hold_every_lane_give_way_to_a_newcomer)
{
    enum {
        LONG = 2000
    };
    struct bytes batch = batch_of(LONG, (struct job){.hold_us = HOLD_US});

    daemon_start("work");
    ringctl("pause", "work");
    int first = flood(batch, CONNECTION_LANES, CONNECTION_LANES);
    int second = flood(batch, CONNECTION_LANES, POOL_LANES);
    int newcomer = flood(batch_of(1, (struct job){0}), 1, POOL_LANES + 1);
    ringctl("resume", "work");

    uint32_t ticket = last_ticket(newcomer);
    cr_assert(ticket < POOL_LANES * 3 * LANE_DEPTH, "it came after %u others", ticket);
    close(first);
    close(second);
    close(newcomer);
}
