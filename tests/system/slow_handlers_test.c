/* Long work is told from a hang: by the size of its batch, and by its reports of progress. */
#include "tests/system/faults.h"

#define ENDLESS 3000 /* steps: a minute */

static ringd_queue *start_slow(const char *scope)
{
    daemon_start(variant("slow", scope));
    return open_queue(LANE, "slow");
}

static void submit_batch(ringd_queue *queue, uint32_t count, uint32_t last_steps)
{
    ringctl("pause", "slow");
    for (uint32_t id = 0; id < count; id++)
        submit(queue, REQUEST(queue, "batched", .id = id),
               &(uint32_t){id + 1 < count ? 1 : last_steps}, sizeof(uint32_t));
    ringctl("resume", "slow");
}

static int call_reporting(ringd_queue *queue, uint32_t steps, uint32_t reported)
{
    const uint32_t request[] = {steps, reported};
    const ringd_reply *reply;

    return ringd_call(queue, REQUEST(queue, "reporting", .id = 0), request, sizeof request, &reply,
                      PATIENCE_US);
}

SYSTEM_TEST(slow_handlers, a_batch_has_max_run_ms_for_each_of_its_messages)
{
    ringd_queue *queue = start_slow("scope: grid");

    submit_batch(queue, 40, 1);
    uint32_t together = *(const uint32_t *)expect_reply(queue, 0, RINGD_OK)->data;

    cr_assert(together * 20 > 300, "a batch of %u steps ends within max_run_ms anyway", together);
    for (uint32_t id = 1; id < 40; id++)
        expect_reply(queue, id, RINGD_OK);
    ASSERT_EQ(restarts(), 0);
    ringd_close(queue);
}

SYSTEM_TEST(slow_handlers, a_hang_in_a_batch_is_caught_and_blamed_on_its_message)
{
    ringd_queue *queue = start_slow("scope: grid");

    submit_batch(queue, 2, ENDLESS);
    expect_reply(queue, 0, RINGD_OK);
    expect_reply(queue, 1, RINGD_E_FAULT);
    ringd_close(queue);
}

SYSTEM_TEST(slow_handlers, a_block_that_reports_progress_outlasts_max_run_ms)
{
    ringd_queue *queue = start_slow("scope: block");

    ASSERT_STATUS(call_reporting(queue, 40, 40), RINGD_OK);
    ASSERT_EQ(restarts(), 0);
    ringd_close(queue);
}

SYSTEM_TEST(slow_handlers, a_grid_that_reports_progress_outlasts_max_run_ms)
{
    ringd_queue *queue = start_slow("scope: grid");

    ASSERT_STATUS(call_reporting(queue, 40, 40), RINGD_OK);
    ASSERT_EQ(restarts(), 0);
    ringd_close(queue);
}

SYSTEM_TEST(slow_handlers, a_handler_that_stops_reporting_progress_is_hung)
{
    ringd_queue *queue = start_slow("scope: grid");

    ASSERT_STATUS(call_reporting(queue, ENDLESS, 5), RINGD_E_FAULT);
    ringd_close(queue);
}
