/* A caller, and then a kernel, that keeps faulting is refused by name until that is lifted. */
#include "tests/system/faults.h"
#include "tests/system/harness/http.h"

static void start_with_rules(const char *rules)
{
    daemon_start_configured(text(METRICS_CONFIG "kernels: [\"%s\", \"%s\"]\nquarantine: {%s}\n",
                                 manifest("work"), manifest("echo"), rules));
}

static const char *callers_of_work(void)
{
    return json_text(json_at(kernel_status("work"), "/quarantined_callers"));
}

static const char *own_name(void)
{
    return text("uid %d pid %d", geteuid(), getpid());
}

static int look_as_a_stranger(unsigned index)
{
    (void)index;
    WORKER_CHECK(try_job(worker_queue("work"), "look", (struct job){0}) == RINGD_OK);
    return 0;
}

/* Sends `count` crashing reads at once. The first `faults` of them get to run. */
static void assert_stopped_after(ringd_queue *queue, uint64_t faults, uint64_t count)
{
    for (uint64_t id = 0; id < count; id++) {
        submit_job(queue, "look", id, (struct job){.status = CRASH});
        ASSERT_OK(ringd_barrier(queue));
    }
    for (uint64_t id = 0; id < count; id++)
        expect_reply(queue, id, id < faults ? RINGD_E_FAULT : RINGD_E_QUARANTINED);
}

SYSTEM_TEST(quarantine, a_caller_that_keeps_faulting_is_named_as_quarantined_until_a_resume)
{
    start_with_rules("");
    ringd_queue *queue = open_queue(LANE, "work");

    assert_stopped_after(queue, 3, 600);
    ASSERT_MENTIONS(callers_of_work(), own_name());
    ASSERT_MENTIONS(run_ringctl("status").out, text("work has quarantined %s", own_name()));
    ASSERT_MENTIONS(daemon_log(), text("quarantined %s after 3 faults", own_name()));
    ASSERT_EQ(value_in(scrape(), "ringd_quarantined_callers{kernel='work'}"), 1);
    ASSERT_EQ(value_in(scrape(), "ringd_quarantined_callers{kernel='echo'}"), 0);

    ringctl("resume", "work");
    cr_assert(!strstr(callers_of_work(), "pid"));
    ASSERT_EQ(value_in(scrape(), "ringd_quarantined_callers{kernel='work'}"), 0);
    ringd_close(queue);
}

SYSTEM_TEST(quarantine,
            only_the_quarantined_caller_is_refused_on_any_new_queue_or_engine_until_a_resume)
{
    start_with_rules("");
    ringd_queue *queue = open_queue(LANE, "work");

    assert_stopped_after(queue, 3, 4);
    ringd_queue *queues[] = {queue, open_queue(LANE, "work"), open_queue(IPC, "work")};
    kill_engine();
    for (size_t i = 0; i < COUNT(queues); i++)
        ASSERT_STATUS(crash(queues[i], "change"), RINGD_E_QUARANTINED);
    ASSERT_MENTIONS(ringd_last_error(), "ringctl resume work");

    note("others are served, and so is it by other kernels");
    ringd_queue *echo = open_queue(LANE, "echo");
    assert_echoes(echo, 100);
    run_workers(look_as_a_stranger, 1);
    ringctl("call", "work", "[[0, 0, 0, 0]]");

    ringctl("resume", "work");
    for (size_t i = 0; i < COUNT(queues); i++) {
        ASSERT_EQ(look(queues[i]).writes, 0);
        ringd_close(queues[i]);
    }
    ringd_close(echo);
}

SYSTEM_TEST(quarantine, a_remote_caller_is_stopped_in_mid_batch_and_leaves_the_pool_usable)
{
    start_with_rules("caller_faults: 2");
    ringd_queue *queue = open_queue(TCP, "work"), *local = open_queue(IPC, "work");

    assert_stopped_after(queue, 2, 50);
    ringd_close(queue);
    ASSERT_MENTIONS(callers_of_work(), "address 127.0.0.1");
    queue = open_queue(TCP, "work");
    ASSERT_STATUS(crash(queue, "look"), RINGD_E_QUARANTINED);
    look(local);

    ringctl("load", manifest("work"));
    look(queue);
    ringd_close(queue);
    ringd_close(local);
}

static int crash_one_write(unsigned index)
{
    (void)index;
    WORKER_CHECK(crash(worker_queue("work"), "change") == RINGD_E_INTERRUPTED);
    return 0;
}

SYSTEM_TEST(quarantine, a_kernel_that_faults_for_many_callers_refuses_all_and_keeps_its_state)
{
    ringd_queue *queues[TCP + 1];

    start_with_rules("kernel_faults: 2");
    ringd_queue *echo = open_queue(LANE, "echo");
    EACH_TRANSPORT (via)
        queues[via] = open_queue(via, "work");

    for (int faults = 0; faults < 3; faults++) /* the first is pinned on nobody */
        run_workers(crash_one_write, 1);
    await_kernel_state("work", "quarantined");
    ASSERT_MENTIONS(run_ringctl("status").out, "work is quarantined");
    kill_engine();
    EACH_TRANSPORT (via)
        ASSERT_STATUS(crash(queues[via], "change"), RINGD_E_QUARANTINED);
    assert_echoes(echo, 100);
    ASSERT_EQ(restarts(), 4);

    ringctl("load", manifest("work"));
    await_kernel_state("work", "running");
    EACH_TRANSPORT (via) {
        ASSERT_EQ(look(queues[via]).writes, 3);
        ringd_close(queues[via]);
    }
    ringd_close(echo);
}

/* Keeps a keyed message running at all times, until it is killed. */
static int write_for_ever(unsigned index)
{
    ringd_queue *queue = worker_queue("work");

    for (;;) {
        const struct job job = {.hold_us = 20000, .open = 1};
        const ringd_reply *reply;
        void *room;

        while (ringd_outstanding(queue) < 8) {
            WORKER_CHECK(ringd_reserve(queue, sizeof job, &room, 0) == RINGD_OK);
            memcpy(room, &job, sizeof job);
            ringd_submit(queue, REQUEST(queue, "visit", .key = index), sizeof job);
        }
        WORKER_CHECK(ringd_poll(queue, &reply, PATIENCE_US) == RINGD_OK);
        WORKER_CHECK(reply->status == RINGD_OK || reply->status == RINGD_E_INTERRUPTED);
    }
}

SYSTEM_TEST(quarantine, of_two_callers_whose_writes_run_together_only_the_guilty_one_is_refused)
{
    const struct job poison = {.hold_us = 5000, .until = 1, .status = CRASH};
    int status, faults = 0;

    start_with_rules("");
    pid_t bystander = start_worker(write_for_ever, 1);
    ringd_queue *queue = open_queue(LANE, "work");

    while ((status = try_job(queue, "visit", poison)) == RINGD_E_INTERRUPTED)
        cr_assert(++faults < 10, "it goes on faulting");
    ASSERT_STATUS(status, RINGD_E_QUARANTINED);
    ASSERT_JSON(json_at(kernel_status("work"), "/quarantined_callers"), text("['%s']", own_name()));
    ASSERT_JSON(json_at(ringctl("status"), "/engine/probation"), "false");
    run_workers(look_as_a_stranger, 1);

    kill(bystander, SIGKILL);
    ASSERT_EQ(reap(bystander), 128 + SIGKILL);
    ringd_close(queue);
}

static bool run_together(ringd_queue *one, ringd_queue *another)
{
    bool together;

    submit_job(one, "look", 0, (struct job){.hold_us = 20000});
    together = run_job(another, "look", (struct job){.hold_us = 20000}).readers;
    expect_reply(one, 0, RINGD_OK);
    return together;
}

SYSTEM_TEST(quarantine, a_probation_in_which_nobody_faults_serves_all_and_ends)
{
    start_with_rules("probation_ms: 500");
    ringd_queue *guilty = open_queue(LANE, "work"), *other = open_queue(LANE, "work");

    for (uint32_t gate = 1; gate <= 2; gate++) {
        submit_job(other, "visit", 1, (struct job){.open = gate, .until = 99});
        submit_job(guilty, "visit", 2, (struct job){.until = gate, .status = CRASH});
        expect_reply(other, 1, RINGD_E_INTERRUPTED);
        expect_reply(guilty, 2, RINGD_E_INTERRUPTED);
    }
    ASSERT_MENTIONS(daemon_log(), "one lane at a time");
    look(guilty);
    look(other);

    EVENTUALLY(json_same(json_at(ringctl("status"), "/engine/probation"), json_parse("false")),
               "the probation never ends");
    EVENTUALLY(run_together(guilty, other), "lanes never run together again");
    ringd_close(guilty);
    ringd_close(other);
}

SYSTEM_TEST(quarantine, faults_that_are_far_apart_do_not_add_up_to_a_quarantine)
{
    start_with_rules("caller_faults: 2, kernel_faults: 2, forget_ms: 1");
    ringd_queue *queue = open_queue(LANE, "work");

    for (int i = 0; i < 3; i++)
        ASSERT_STATUS(try_job(queue, "look", (struct job){.hold_us = 2000, .status = CRASH}),
                      RINGD_E_FAULT);
    look(queue);
    ringd_close(queue);
}

SYSTEM_TEST(quarantine, a_caller_whose_requests_keep_hanging_is_refused_and_the_daemon_stays_ready)
{
    const struct job endless = {.until = 1};

    daemon_start_monitored(variant("work", "max_run_ms: 300"), "quarantine: {caller_faults: 2}");
    ringd_queue *queue = open_queue(LANE, "work");

    for (int i = 0; i < 20; i++)
        ASSERT_STATUS(try_job(queue, "look", endless), i < 2 ? RINGD_E_FAULT : RINGD_E_QUARANTINED);
    run_workers(look_as_a_stranger, 1);
    ASSERT_EQ(restarts(), 2);
    AWAIT_METRIC("ringd_engine_faults_total", 2);
    EVENTUALLY(http_get("/readyz").status == 200, "not ready: %s", http_get("/readyz").body);
    ringd_close(queue);
}
