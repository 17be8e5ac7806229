/* An engine that is killed, or that a handler brings down, is replaced under its callers. */
#include "tests/system/faults.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/system/harness/http.h"

SYSTEM_TEST(faults, a_new_engine_serves_the_same_queues_with_the_same_state)
{
    ringd_queue *queues[TCP + 1];

    daemon_start("work");
    EACH_TRANSPORT (via) {
        queues[via] = open_queue(via, "work");
        run_job(queues[via], "change", (struct job){0});
        run_job(queues[via], "visit", (struct job){0});
    }
    ringctl("pause", "work");
    EACH_TRANSPORT (via)
        submit_job(queues[via], "change", 1, (struct job){0});
    kill_engine();
    EVENTUALLY(restarts() == 1, "no new engine");
    await_kernel_state("work", "paused");
    ringctl("resume", "work");

    EACH_TRANSPORT (via)
        expect_reply(queues[via], 1, RINGD_OK);
    EACH_TRANSPORT (via) {
        struct seen seen = run_job(queues[via], "visit", (struct job){0});

        ASSERT_EQ(seen.writes, 6);
        ASSERT_EQ(seen.visits, 4 + via);
        ringd_close(queues[via]);
    }
}

/* The daemon's child that is not its engine, or 0. */
static pid_t spare_engine(void)
{
    long engine = engine_pid(), child;
    const char *next = read_text(text("/proc/%d/task/%d/children", daemon_pid(), daemon_pid()));

    for (char *end; (child = strtol(next, &end, 10)); next = end)
        if (child != engine)
            return (pid_t)child;
    return 0;
}

SYSTEM_TEST(faults, a_dead_spare_engine_is_logged_and_a_recovery_does_without_it)
{
    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work");
    pid_t spare = spare_engine();

    run_job(queue, "change", (struct job){0});
    cr_assert(spare > 0, "there is no spare");
    ASSERT_EQ(kill(spare, SIGKILL), 0);
    EVENTUALLY(strstr(daemon_log(), text("spare engine (pid %d) ended with signal 9", spare)),
               "its death went unremarked");
    ASSERT_EQ(restarts(), 0);

    kill_engine();
    EVENTUALLY(restarts() == 1, "no new engine");
    ASSERT_EQ(run_job(queue, "visit", (struct job){0}).writes, 1);
    EVENTUALLY(spare_engine(), "no new spare");
    ringd_close(queue);
}

SYSTEM_TEST(faults, an_interrupted_read_is_served_again)
{
    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work"), *watcher = open_queue(LANE, "work");

    submit_job(queue, "look", 1, (struct job){.until = 1});
    EVENTUALLY(look(watcher).readers == 1, "the read never started");
    kill_engine();
    run_job(watcher, "look", (struct job){.open = 1});
    expect_reply(queue, 1, RINGD_OK);
    ASSERT_EQ(int_at(kernel_status("work"), "/faults"), 0);
    ASSERT_JSON(json_at(kernel_status("work"), "/interrupted_write"), "false");
    ringd_close(queue);
    ringd_close(watcher);
}

/* Sends writes 1 to 3, and kills the engine while the second runs. */
static ringd_queue *start_and_interrupt_a_write(void)
{
    const struct job quick = {0};
    const ringd_reply *reply;

    daemon_start_monitored("work", "");
    ringd_queue *queue = open_queue(LANE, "work"), *watcher = open_queue(LANE, "work");

    submit_job(queue, "change", 1, quick);
    submit_job(queue, "change", 2, (struct job){.until = 1});
    expect_reply(queue, 1, RINGD_OK);
    EVENTUALLY(ringd_call(watcher, NULL, &quick, sizeof quick, &reply, 200000) == RINGD_E_TIMEOUT,
               "the write never shut reads out");
    submit_job(queue, "change", 3, quick);
    kill_engine();
    expect_reply(queue, 2, RINGD_E_INTERRUPTED);
    ringd_close(watcher);
    return queue;
}

SYSTEM_TEST(faults, an_interrupted_write_is_reported_and_never_run_again)
{
    ringd_queue *queue = start_and_interrupt_a_write();

    ASSERT_EQ(seen_in(expect_reply(queue, 3, RINGD_OK)).writes, 3);
    ringd_close(queue);
}

SYSTEM_TEST(faults, a_kernel_whose_write_was_interrupted_is_flagged_until_it_is_resumed)
{
    ringd_queue *queue = start_and_interrupt_a_write();

    expect_reply(queue, 3, RINGD_OK);
    ASSERT_MENTIONS(daemon_log(), "work: a write was interrupted");
    ringctl("load", manifest("work"));
    ASSERT_MENTIONS(run_ringctl("status").out, "work had a write interrupted");
    ASSERT_JSON(json_at(kernel_status("work"), "/interrupted_write"), "true");
    ASSERT_EQ(value_in(scrape(), "ringd_kernel_interrupted_write{kernel='work'}"), 1);
    ringctl("resume", "work");
    ASSERT_JSON(json_at(kernel_status("work"), "/interrupted_write"), "false");
    ASSERT_EQ(value_in(scrape(), "ringd_kernel_interrupted_write{kernel='work'}"), 0);
    ringd_close(queue);
}

SYSTEM_TEST(faults, kills_in_mid_stream_lose_no_acknowledged_write_and_repeat_none)
{
    enum {
        DEPTH = 400,
        KILLS = 3
    };
    uint32_t writes = 0, unknown = 0, interrupted = 0;
    uint64_t id = 0;

    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work");
    for (int kills = 0; kills < KILLS; kills++) {
        pid_t engine = engine_pid();

        for (uint64_t i = 0; i < DEPTH; i++)
            submit_job(queue, "change", id + i, (struct job){.hold_us = 500});
        for (uint64_t i = 0; i < DEPTH; i++, id++) {
            const ringd_reply *reply = next_reply(queue);

            if (i == DEPTH / 8)
                ASSERT_EQ(kill(engine, SIGKILL), 0);
            ASSERT_EQ(reply->id, id);
            if (reply->status == RINGD_E_INTERRUPTED) {
                unknown++;
                interrupted++;
                continue;
            }
            ASSERT_OK(reply->status);
            uint32_t now = seen_in(reply).writes;
            cr_assert(now > writes && now <= writes + 1 + unknown,
                      "request %" PRIu64 " is write %u, after write %u and %u interrupted", id, now,
                      writes, unknown);
            writes = now;
            unknown = 0;
        }
        look(queue);
    }
    cr_assert(interrupted > 0, "no kill came while a write ran");
    ringd_close(queue);
}

/* Sends one guilty read to a daemon that also has an innocent caller. */
static void assert_only_the_guilty_suffer(const char *type, const void *payload, size_t len)
{
    ringd_queue *guilty = open_queue(LANE, "work"), *innocent = open_queue(LANE, "echo");
    const ringd_reply *reply;
    uint64_t give_up = rd_now_ns() + PATIENCE_US * RD_US;

    run_job(guilty, "change", (struct job){0});
    submit(guilty, REQUEST(guilty, type, .id = 1), payload, len);
    while (ringd_poll(guilty, &reply, 1000) != RINGD_OK) {
        cr_assert(rd_now_ns() < give_up, "no outcome after %" PRId64 " restarts", restarts());
        assert_echoes(innocent, 300);
    }
    ASSERT_STATUS(reply->status, RINGD_E_FAULT);

    assert_echoes(innocent, 300);
    ASSERT_EQ(look(guilty).writes, 1);
    ringd_close(guilty);
    ringd_close(innocent);
}

SYSTEM_TEST(faults, a_handler_that_writes_through_null_fails_only_its_own_request)
{
    daemon_start("work", "echo");
    assert_only_the_guilty_suffer("poke", &(uint64_t){0}, sizeof(uint64_t));
    ASSERT_EQ(restarts(), 2);
}

SYSTEM_TEST(faults, a_stray_store_is_blamed_from_the_second_fault_on)
{
    const ringd_reply *reply;
    uint64_t null = 0;

    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work");

    /* On a GPU this reply can outrun its fault. */
    ringd_call(queue, REQUEST(queue, "stray"), &null, sizeof null, &reply, PATIENCE_US);
    EVENTUALLY(restarts() >= 1, "no new engine");
    ASSERT_STATUS(
        ringd_call(queue, REQUEST(queue, "stray"), &null, sizeof null, &reply, PATIENCE_US),
        RINGD_E_FAULT);
    look(queue);
    ringd_close(queue);
}

SYSTEM_TEST(faults, a_handler_that_hangs_fails_only_its_own_request)
{
    daemon_start(variant("work", "max_run_ms: 300"), "echo");
    assert_only_the_guilty_suffer("look", &(struct job){.until = 1}, sizeof(struct job));
    ASSERT_MENTIONS(daemon_log(), "max_run_ms");
    ASSERT_EQ(restarts(), 1);
}

SYSTEM_TEST(faults, a_read_that_always_runs_beside_the_culprit_gets_its_reply)
{
    daemon_start("work");
    ringd_queue *guilty = open_queue(LANE, "work"), *other = open_queue(LANE, "work");
    ringd_queue *const bystanders[] = {other, guilty};

    for (uint32_t i = 0; i < COUNT(bystanders); i++) {
        note(i ? "in the same lane" : "in another lane");
        submit_job(bystanders[i], "look", 1, (struct job){.hold_us = 100000, .open = i + 1});
        submit_job(guilty, "look", 2, (struct job){.until = i + 1, .status = CRASH});
        submit_job(guilty, "change", 3, (struct job){0});
        expect_reply(bystanders[i], 1, RINGD_OK);
        expect_reply(guilty, 2, RINGD_E_FAULT);
        ASSERT_EQ(seen_in(expect_reply(guilty, 3, RINGD_OK)).writes, i + 1);
    }
    ASSERT_EQ(int_at(kernel_status("work"), "/faults"), 2);
    ringd_close(guilty);
    ringd_close(other);
}

SYSTEM_TEST(faults, a_bystander_is_not_blamed_for_a_caller_that_has_left)
{
    daemon_start("work", variant("work", "id: other"));
    ringd_queue *first = open_queue(LANE, "work"), *bystander = open_queue(LANE, "other");
    ringd_queue *leaver = open_queue(LANE, "work");

    ASSERT_STATUS(crash(first, "look"),
                  RINGD_E_FAULT); /* from now on the engine knows what was running */
    submit_job(leaver, "look", 1, (struct job){.hold_us = 50000, .until = 1, .status = CRASH});
    EVENTUALLY(look(first).readers == 1, "the read never started");
    submit_job(bystander, "look", 2, (struct job){.hold_us = 200000});
    ringd_close(leaver);
    run_job(first, "look", (struct job){.open = 1});

    expect_reply(bystander, 2, RINGD_OK);
    EVENTUALLY(restarts() >= 3, "it never crashed");
    ASSERT_EQ(int_at(kernel_status("other"), "/faults"), 0);
    ringd_close(first);
    ringd_close(bystander);
}

SYSTEM_TEST(faults, from_the_second_fault_on_a_lone_culprit_costs_one_engine)
{
    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work");

    ASSERT_STATUS(crash(queue, "look"), RINGD_E_FAULT);
    ASSERT_EQ(restarts(), 2);
    ASSERT_STATUS(crash(queue, "look"), RINGD_E_FAULT);
    ASSERT_EQ(restarts(), 3);
    ringd_close(queue);
}

/* Has a read crash, and pauses its kernel. If its trial came first, undoes that and says no. */
static bool pause_before_the_trial(ringd_queue *queue)
{
    int64_t before = restarts();

    submit_job(queue, "look", 1, (struct job){.status = CRASH});
    EVENTUALLY(restarts() > before, "it never crashed");
    ringctl("pause", "work");
    if (restarts() == before + 1)
        return true;
    ringctl("resume", "work");
    expect_reply(queue, 1, RINGD_E_FAULT);
    ringctl("load", manifest("work"));
    EVENTUALLY(!is_careful(), "the next crash would need no trial");
    return false;
}

SYSTEM_TEST(faults, a_suspects_trial_waits_for_its_paused_kernel_and_outlasts_a_killed_engine)
{
    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work");

    EVENTUALLY(pause_before_the_trial(queue), "the trial always came before the pause");
    kill_engine();
    await_kernel_state("work", "paused");
    assert_no_reply(queue);
    ringctl("resume", "work");
    expect_reply(queue, 1, RINGD_E_FAULT);
    look(queue);
    ringd_close(queue);
}

/* Starts a daemon from an installation of the test's own, whose engines can be taken away. */
static pid_t start_breakable_daemon(void)
{
    const char *log = temp_path("ringd.log");
    const char *config = write_text("ringd.yaml", text("kernels: [\"%s\"]\n", manifest("work")));
    pid_t ringd;

    ASSERT_EQ(mkdir(temp_path("bin"), 0700), 0);
    ASSERT_EQ(run_program(LIST("cp", build_path("bin/ringd"), temp_path("bin"))).status, 0);
    ASSERT_EQ(symlink(build_path("lib"), temp_path("lib")), 0);
    ASSERT_EQ(symlink(build_path("libexec"), temp_path("libexec")), 0);
    ringd =
        spawn(LIST(temp_path("bin/ringd"), "--backend", backend(), "--config", config), log, log);
    while (!strstr(daemon_log(), "ringd: ready")) {
        cr_assert(!has_ended(ringd), "the daemon ended as it started");
        usleep(2000);
    }
    return ringd;
}

SYSTEM_TEST(faults, if_no_engine_will_start_every_caller_fails_and_the_daemon_exits)
{
    pid_t ringd = start_breakable_daemon();
    ringd_queue *queues[] = {open_queue(LANE, "work"), open_queue(IPC, "work")};

    ringctl("pause", "work");
    for (size_t i = 0; i < COUNT(queues); i++)
        submit_job(queues[i], "change", 1, (struct job){0});
    ASSERT_EQ(unlink(temp_path("libexec")), 0);
    for (int64_t kills = 0; kills < 2; kills++) { /* the spare was started before that */
        EVENTUALLY(restarts() == kills, "the spare never took over");
        ASSERT_EQ(kill(engine_pid(), SIGKILL), 0);
    }

    for (size_t i = 0; i < COUNT(queues); i++) {
        expect_reply(queues[i], 1, RINGD_E_DISCONNECTED);
        ringd_close(queues[i]);
    }
    ASSERT_EQ(reap(ringd), 1);
    ASSERT_MENTIONS(daemon_log(), "engine will not start");
}

SYSTEM_TEST(faults, engines_that_keep_crashing_with_nothing_to_run_end_the_daemon)
{
    daemon_start_empty();
    for (int i = 0; i < 5; i++) {
        pid_t engine = engine_pid();

        ASSERT_EQ(prlimit(engine, RLIMIT_CORE, &(struct rlimit){0}, NULL), 0);
        ASSERT_EQ(kill(engine, SIGILL), 0);
        EVENTUALLY(!*read_text(text("/proc/%d/status", engine)), "the engine was never reaped");
    }
    EVENTUALLY(has_ended(daemon_pid()), "the daemon goes on");
    ASSERT_EQ(daemon_stop(SIGTERM), 1);
    ASSERT_MENTIONS(daemon_log(), "check the device");
}
