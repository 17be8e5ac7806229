/* Time for which the daemon did not run: it makes no hang, and drops no connection or key. */
#include <sys/socket.h>

#include "proto/wire/sp.h"
#include "tests/system/faults.h"
#include "tests/system/harness/http.h"
#include "tests/system/harness/raw_socket.h"

#define IDLE_MS 1500
#define OUTAGE_US (IDLE_MS * 1100)

static void suspend_both(pid_t engine)
{
    suspend(daemon_pid());
    suspend(engine);
}

static void continue_after(pid_t engine, useconds_t outage_us)
{
    usleep(outage_us);
    ASSERT_EQ(kill(daemon_pid(), SIGCONT), 0);
    ASSERT_EQ(kill(engine, SIGCONT), 0);
}

static void suspend_daemon(pid_t engine)
{
    suspend_both(engine);
    continue_after(engine, OUTAGE_US);
}

SYSTEM_TEST(downtime, a_write_that_was_suspended_for_longer_than_max_run_ms_is_no_hang)
{
    daemon_start(variant("work", text("max_run_ms: %d", IDLE_MS)));
    pid_t engine = engine_pid();
    ringd_queue *waiter = open_queue(LANE, "work"), *opener = open_queue(LANE, "work");

    submit_job(waiter, "visit", 7, (struct job){.until = 1});
    EVENTUALLY(run_job(opener, "visit", (struct job){0}).keyed == 1, "the write never started");
    usleep(IDLE_MS * 300); /* the engine looks at handlers four times within the limit */
    suspend_daemon(engine);
    ASSERT_EQ(engine_pid(), engine);
    ASSERT_EQ(run_job(opener, "visit", (struct job){.open = 1}).keyed, 1);
    expect_reply(waiter, 7, RINGD_OK);
    ASSERT_EQ(restarts(), 0);
    ringd_close(waiter);
    ringd_close(opener);
}

SYSTEM_TEST(downtime, a_real_hang_is_still_caught_after_a_suspension)
{
    daemon_start(variant("work", "max_run_ms: 300"));
    pid_t engine = engine_pid();
    ringd_queue *queue = open_queue(LANE, "work");

    suspend_both(engine);
    submit_job(queue, "look", 1, (struct job){.until = 1});
    continue_after(engine, 400000);
    expect_reply(queue, 1, RINGD_E_FAULT);
    ringd_close(queue);
}

/* ---- Connections ---- */

/* Returns once the daemon has looked at its deadlines, which it does ten times within each. */
static void suspend_past_deadlines(void)
{
    suspend(daemon_pid());
    usleep(OUTAGE_US);
    ASSERT_EQ(kill(daemon_pid(), SIGCONT), 0);
    usleep(IDLE_MS * 150);
}

SYSTEM_TEST(downtime, a_handshake_outlasts_a_suspension_of_the_daemon)
{
    uint8_t greeting[RD_SP_GREETING_BYTES];

    daemon_start_monitored("echo", text("limits: {handshake_ms: %d}", IDLE_MS));
    int fd = connect_to("public/ringd.sock", SOCK_STREAM);

    ASSERT_EQ(recv(fd, greeting, sizeof greeting, MSG_WAITALL), sizeof greeting);
    suspend_past_deadlines();
    cr_assert_not(is_hung_up(fd));
    EVENTUALLY(is_hung_up(fd), "it never runs out of time");
}

SYSTEM_TEST(downtime, a_partial_message_outlasts_a_suspension_of_the_daemon)
{
    uint8_t head[RD_SP_HEAD_BYTES];

    daemon_start_monitored("echo", text("limits: {message_ms: %d}", IDLE_MS));
    int fd = raw_dial();

    rd_sp_write_head(head, 1 << 20);
    ASSERT_EQ(write(fd, head, sizeof head), sizeof head);
    EVENTUALLY(value_in(scrape(), "ringd_socket_request_bytes") > 0, "it never got room");
    suspend_past_deadlines();
    cr_assert_not(is_hung_up(fd));
    EVENTUALLY(is_hung_up(fd), "it never runs out of time");
}

/* ---- Keys ---- */

static void start_sessions(void)
{
    daemon_start(
        variant("store", text("state:\n"
                              "  weights: {type: f32, shape: [3, 4]}\n"
                              "  session: {type: u64, shape: [3], per_key: 8, idle_ms: %d}",
                              IDLE_MS)));
}

static int64_t visit(void)
{
    return int_at(ringctl("call", "store", "--type", "visit", "--key", "1", "[false]"), "/visits");
}

SYSTEM_TEST(downtime, a_key_outlasts_a_stop_of_the_daemon_and_then_goes_idle_as_usual)
{
    start_sessions();
    visit();
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    usleep(OUTAGE_US);
    start_sessions();
    ASSERT_EQ(visit(), 2);
    usleep(OUTAGE_US + 500000);
    ASSERT_EQ(visit(), 1);
}

SYSTEM_TEST(downtime, a_key_outlasts_a_suspension_of_the_daemon)
{
    start_sessions();
    visit();
    suspend_daemon(engine_pid());
    ASSERT_EQ(visit(), 2);
}

SYSTEM_TEST(downtime, a_key_outlasts_the_wait_for_a_new_engine)
{
    start_sessions();
    pid_t engine = engine_pid();

    visit();
    suspend(daemon_pid());
    ASSERT_EQ(kill(engine, SIGKILL), 0);
    usleep(OUTAGE_US);
    ASSERT_EQ(kill(daemon_pid(), SIGCONT), 0);
    ASSERT_EQ(visit(), 2);
}

SYSTEM_TEST(downtime, a_key_outlasts_a_pause_of_its_kernel)
{
    start_sessions();
    visit();
    ringctl("pause", "store");
    usleep(OUTAGE_US);
    ringctl("resume", "store");
    ASSERT_EQ(visit(), 2);
}

SYSTEM_TEST(downtime, a_restored_key_is_as_idle_as_it_was_in_the_snapshot)
{
    start_sessions();
    visit();
    ringctl("snapshot", "store");
    usleep(OUTAGE_US);
    ringctl("restore", "store");
    ASSERT_EQ(visit(), 2);
}
