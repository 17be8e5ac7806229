/* Socket callers that wait for a lane share the next one, so that a kernel can batch them. */
#include "tests/system/harness/raw_socket.h"

enum {
    POOL_LANES = 8,
    CONNECTION_LANES = 4,
    CALLS = 40,
};

#define ON_GRID "'kernel': 'batches', 'type': 'on_grid'"

static void send_call(int fd, const char *keys, int n, uint32_t number)
{
    cr_assert(raw_send(fd, frame_of(keys, pack(text("{'n': %d}", n))), number));
}

static void await_running(int64_t count)
{
    EVENTUALLY(socket_messages_running() >= count, "the messages never arrived");
}

static struct frame receive_frame(int fd, uint32_t *number)
{
    struct bytes message;

    cr_assert(raw_receive(fd, &message, number));
    struct frames replies = wire_parse(message);
    ASSERT_EQ(replies.count, 1);
    return replies.frame[0];
}

/* Returns the size of the batch that answered a call of `n`. */
static int check_counted(struct frame reply, size_t n)
{
    json_object *payload = payload_of(reply);

    ASSERT_EQ(json_object_array_length(json_object_object_get(payload, "numbers")), n);
    return json_object_get_int(json_object_object_get(payload, "together"));
}

/* Pauses the kernel, and takes all of a connection's lanes with calls that share with none. */
static int dial_and_fill(void)
{
    int fd = raw_dial();

    ringctl("pause", "batches");
    for (int i = 0; i < CONNECTION_LANES; i++)
        send_call(fd, ON_GRID ", 'barrier': true", 0, 0);
    return fd;
}

/* The largest batch that answers one connection's backlog. Call n has `key` of `base` + n. */
static int largest_batch(const char *key, int base)
{
    int fd = dial_and_fill(), largest = 0;

    await_running(CONNECTION_LANES);
    for (int n = 1; n <= CALLS; n++)
        send_call(fd, text(ON_GRID ", '%s': %d", key, base + n), n, (uint32_t)n);
    await_running(CONNECTION_LANES + CALLS);
    ringctl("resume", "batches");
    for (int i = 0; i < CONNECTION_LANES + CALLS; i++) {
        uint32_t number;
        struct frame reply = receive_frame(fd, &number);
        int together = check_counted(reply, number);

        largest = together > largest ? together : largest;
    }
    close(fd);
    return largest;
}

SYSTEM_TEST(guests, one_connections_waiting_calls_run_in_a_batch_wider_than_its_lanes)
{
    daemon_start("batches");
    cr_assert(largest_batch("id", 0) > CONNECTION_LANES);
}

SYSTEM_TEST(guests, calls_with_deadlines_or_unequal_priorities_keep_lanes_of_their_own)
{
    daemon_start("batches");
    cr_assert(largest_batch("timeout_us", 60000000) <= CONNECTION_LANES);
    cr_assert(largest_batch("priority", 0) <= CONNECTION_LANES);
}

SYSTEM_TEST(guests, connections_that_share_a_lane_each_get_their_own_reply_or_failure)
{
    int fds[CALLS], fillers[POOL_LANES / CONNECTION_LANES], largest = 0;

    daemon_start("batches");
    for (size_t i = 0; i < COUNT(fillers); i++)
        fillers[i] = dial_and_fill();
    await_running(POOL_LANES);
    for (int n = 0; n < CALLS; n++) {
        fds[n] = raw_dial();
        if (n % 5 == 3)
            cr_assert(raw_send(fds[n], frame_of(ON_GRID, pack("{'n': 'text'}")), 0));
        else
            send_call(fds[n], ON_GRID, n % 5 == 4 ? -n : n, 0);
    }
    await_running(POOL_LANES + CALLS - CALLS / 5); /* a bad one may have been refused already */
    close(fds[0]);
    ringctl("resume", "batches");

    for (int n = 1; n < CALLS; n++) {
        struct frame reply = receive_frame(fds[n], &(uint32_t){0});

        if (n % 5 == 3) {
            assert_refused(reply, RINGD_E_BAD_PAYLOAD, "batches.on_grid");
        } else if (n % 5 == 4) {
            ASSERT_EQ(reply.status, n);
        } else {
            int together = check_counted(reply, (size_t)n);

            largest = together > largest ? together : largest;
        }
        close(fds[n]);
    }
    cr_assert(largest > POOL_LANES, "the largest batch had %d", largest);
    for (size_t i = 0; i < COUNT(fillers); i++)
        close(fillers[i]);
}
