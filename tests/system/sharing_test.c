/* More kernels than the device holds at once: all are served, and none loses anything by it. */
#include "tests/system/harness/work.h"

/* A GPU holds four to six of them, and the CPU engine's pool sixteen. */
#define KERNELS 20
#define CALLS 300

static const char *id_of(unsigned index)
{
    static char id[16];

    snprintf(id, sizeof id, "work%u", index);
    return id;
}

static const char *wide_manifest(void)
{
    return variant("work", "grid: \"${processors}\"");
}

static void load_kernels(void)
{
    const char *wide = wide_manifest();

    daemon_start_empty();
    for (unsigned i = 0; i < KERNELS; i++)
        ringctl("load", wide, "--id", id_of(i));
}

static void open_queues(ringd_queue *queues[KERNELS])
{
    for (unsigned i = 0; i < KERNELS; i++)
        queues[i] = open_queue(LANE, id_of(i));
}

static void close_queues(ringd_queue *queues[KERNELS])
{
    for (unsigned i = 0; i < KERNELS; i++)
        ringd_close(queues[i]);
}

static int write_in_order(unsigned index)
{
    ringd_queue *queue = worker_queue(id_of(index));
    const struct job job = {.hold_us = 20};
    const ringd_request change = {.size = sizeof change, .type = 1};
    const ringd_reply *reply;

    for (uint32_t i = 1; i <= CALLS; i++) {
        WORKER_CHECK(ringd_call(queue, &change, &job, sizeof job, &reply, PATIENCE_US) == RINGD_OK);
        WORKER_CHECK(seen_in(reply).writes == i);
    }
    return 0;
}

SYSTEM_TEST(sharing, kernels_that_are_all_busy_take_turns_and_each_write_runs_once)
{
    load_kernels();
    run_workers(write_in_order, KERNELS);
}

SYSTEM_TEST(sharing, an_evicted_kernel_runs_its_hook_again_and_keeps_its_state_and_order)
{
    ringd_queue *queues[KERNELS];
    uint32_t relaunched = 0, launches[KERNELS];

    load_kernels();
    open_queues(queues);
    for (unsigned i = 0; i < KERNELS; i++)
        launches[i] = look(queues[i]).launches;
    for (uint32_t id = 0; id < 40; id++)
        for (unsigned i = 0; i < KERNELS; i++)
            submit_job(queues[i], "change", id, (struct job){.hold_us = 300});
    for (unsigned i = 0; i < KERNELS; i++) {
        for (uint32_t id = 0; id < 40; id++)
            ASSERT_EQ(seen_in(expect_reply(queues[i], id, RINGD_OK)).writes, id + 1);
        relaunched += look(queues[i]).launches > launches[i];
    }
    cr_assert(relaunched, "no kernel was evicted");
    close_queues(queues);
}

SYSTEM_TEST(sharing, a_long_handler_in_one_kernel_does_not_stall_the_rest)
{
    ringd_queue *queues[KERNELS], *watcher;
    const ringd_reply *reply;
    uint32_t looks = 0;

    load_kernels();
    open_queues(queues);
    watcher = open_queue(LANE, id_of(0));
    submit_job(queues[0], "look", 1, (struct job){.until = 1});
    EVENTUALLY(look(watcher).ticket > looks++, "the job never started");
    for (int round = 0; round < 5; round++)
        for (unsigned i = 1; i < KERNELS; i++)
            look(queues[i]);
    ASSERT_STATUS(ringd_poll(queues[0], &reply, 0), RINGD_E_AGAIN);
    run_job(watcher, "look", (struct job){.open = 1});
    expect_reply(queues[0], 1, RINGD_OK);
    ringd_close(watcher);
    close_queues(queues);
}

SYSTEM_TEST(sharing, a_kernel_that_waits_for_room_runs_its_first_hook_before_it_is_paused)
{
    ringd_queue *queues[KERNELS];

    load_kernels();
    open_queues(queues);
    for (unsigned i = 0; i < KERNELS; i++)
        submit_job(queues[i], "look", i, (struct job){.hold_us = 500000});
    ringctl("load", wide_manifest(), "--id", "late");
    ringctl("pause", "late");

    json_object *late = json_at(ringctl("status"), "/kernels/0");

    cr_assert_str_eq(text_at(late, "/id"), "late");
    cr_assert_geq(int_at(late, "/launches"), 1);
    close_queues(queues);
}

SYSTEM_TEST(sharing, requests_to_more_kernels_than_fit_are_served_after_the_engine_dies)
{
    ringd_queue *queues[KERNELS];

    load_kernels();
    open_queues(queues);
    for (unsigned i = 0; i < KERNELS; i++)
        run_job(queues[i], "change", QUICK_JOB);
    kill_engine();
    for (unsigned i = 0; i < KERNELS; i++)
        submit_job(queues[i], "look", i, QUICK_JOB);
    for (unsigned i = 0; i < KERNELS; i++)
        ASSERT_EQ(seen_in(expect_reply(queues[i], i, RINGD_OK)).writes, 1);
    close_queues(queues);
}
