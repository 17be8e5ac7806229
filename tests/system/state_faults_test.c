/* What is kept when a fault, a death or a bad disk falls between two steps of something else. */
#include "tests/system/harness/saved.h"
#include "tests/system/harness/work.h"

#include <fcntl.h>
#include <sys/stat.h>

#define CRASH_STATUS 666 /* as in kernels/work.cu */

/* Kills the broker while a read with this job is running. */
static void outlive_the_broker(const char *work, struct job job, const char *logged)
{
    daemon_start("counter", work);
    ringd_queue *queue = open_queue(LANE, "work"), *watcher = open_queue(LANE, "work");
    int64_t epoch = status_of("counter", "/epoch");
    pid_t engine = engine_pid();

    add(5);
    run_job(queue, "change", (struct job){0});
    submit_job(queue, "look", 1, job);
    EVENTUALLY(look(watcher).readers == 1, "the read never started");
    daemon_stop(SIGKILL);
    EVENTUALLY(has_ended(engine), "the engine stays");
    ASSERT_MENTIONS(daemon_log(), logged);
    ringd_close(queue);
    ringd_close(watcher);

    start_again();
    ASSERT_EQ(add(0), 5);
    ASSERT_EQ(status_of("counter", "/epoch"), epoch);
    ASSERT_EQ(status_of("work", "/writes"), 1);
}

SYSTEM_TEST(state_faults, a_handler_that_crashes_after_the_broker_has_died_costs_no_state)
{
    outlive_the_broker("work", (struct job){.hold_us = 1500000, .status = CRASH_STATUS},
                       on_gpu() ? "faulted" : "crashed");
}

SYSTEM_TEST(state_faults, a_handler_that_hangs_after_the_broker_has_died_costs_no_state)
{
    outlive_the_broker(variant("work", "max_run_ms: 1500"), (struct job){.until = 1}, "max_run_ms");
}

SYSTEM_TEST(state_faults, a_queue_of_writes_that_crash_does_not_keep_a_stop_from_saving)
{
    /* With kernels that send, a stop first lets all run on for a moment. */
    daemon_start_configured(
        text("kernels: [\"%s\", \"%s\", \"%s\"]\nquarantine: {caller_faults: 0}\n",
             manifest("counter"), manifest("work"), manifest("ledger")));
    ringd_queue *queue = open_queue(LANE, "work");

    add(5);
    for (uint64_t id = 0; id < 20; id++)
        submit_job(queue, "change", id, (struct job){.hold_us = 100000, .status = CRASH_STATUS});
    expect_reply(queue, 0, RINGD_E_INTERRUPTED);
    restart();
    ASSERT_EQ(add(0), 5);
    ringd_close(queue);
}

/* The system kills the engine as it next notes an epoch, which is just before it answers. */
static void kill_engine_at_its_next_epoch(void)
{
    pid_t engine = engine_pid();
    int folder = open(temp_path("state"), O_RDONLY | O_CLOEXEC);

    if (fcntl(folder, F_SETSIG, SIGKILL) || fcntl(folder, F_NOTIFY, DN_MODIFY))
        cr_skip_test("this system has no dnotify");
    ASSERT_EQ(fcntl(folder, F_SETOWN, engine), 0);
}

SYSTEM_TEST(state_faults,
            a_death_in_a_restore_leaves_the_state_and_the_snapshot_that_it_was_to_bring)
{
    daemon_start("counter");
    add(5);
    ringctl("snapshot", "counter");
    add(3);
    ringctl("restore", "counter");

    note("the restored state cannot be saved, and then both processes die");
    ASSERT_EQ(mkdir(snapshot_path("counter", "draft"), 0700), 0);
    ASSERT_MENTIONS(ringctl_refused("restore", "counter", "--from", "undo", "--discard-state"),
                    "no snapshot of its own");
    kill_without_saving();
    ASSERT_EQ(rmdir(snapshot_path("counter", "draft")), 0);
    start_again();

    kill_engine_at_its_next_epoch();
    ASSERT_MENTIONS(ringctl_refused("restore", "counter", "--from", "undo", "--discard-state"),
                    "the engine died");
    ASSERT_EQ(status_of("counter", "/writes"), 1);
    ringctl("restore", "counter", "--from", "undo", "--discard-state");
    ASSERT_EQ(add(0), 8);
    cr_assert(!exists(snapshot_path("counter", "undo")));
}

SYSTEM_TEST(state_faults, a_disk_that_has_failed_does_not_keep_a_new_engine_from_the_state)
{
    daemon_start("counter");
    add(5);
    ASSERT_EQ(rename(temp_path("state/snapshots"), temp_path("away")), 0);
    ASSERT_EQ(symlink("snapshots", temp_path("state/snapshots")), 0); /* no path through it works */
    kill_engine();
    ASSERT_EQ(add(1), 6);
    ASSERT_EQ(unlink(temp_path("state/snapshots")), 0);
}

SYSTEM_TEST(state_faults, a_stop_does_not_rely_on_a_snapshot_that_has_been_damaged_since)
{
    daemon_start("counter");
    add(5);
    ringctl("snapshot", "counter");
    damage(snapshot_path("counter", "latest"));
    restart();
    ASSERT_EQ(add(0), 5);
}

SYSTEM_TEST(state_faults, the_loss_of_an_only_snapshot_does_not_pass_for_a_first_start)
{
    daemon_start("counter");
    add(5);
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    ASSERT_EQ(unlink(snapshot_path("counter", "latest")), 0);
    ASSERT_EQ(check().status, 1);

    struct outcome refused = run_ringd("--config", temp_path("ringd.yaml"));

    ASSERT_EQ(refused.status, 1);
    ASSERT_MENTIONS(refused.err, "counter/latest is missing");
    ASSERT_MENTIONS(refused.err, "--reset-state");
}

SYSTEM_TEST(state_faults, a_start_that_finds_only_the_checkpoint_says_so)
{
    daemon_start("counter");
    add(5);
    ringctl("snapshot", "counter");
    kill_without_saving();
    ASSERT_EQ(unlink(snapshot_path("counter", "latest")), 0);

    start_again();
    ASSERT_MENTIONS(daemon_log(), "no snapshot but its checkpoint");
    ASSERT_MENTIONS(text_at(kernel_status("counter"), "/snapshot_error"), "ringctl restore");
    ringctl("restore", "counter");
    ASSERT_EQ(add(0), 5);
}
