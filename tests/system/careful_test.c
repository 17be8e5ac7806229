/* A fault makes the engine fence every handler, and the speed returns once the cause has gone. */
#include "tests/system/faults.h"

/* Returns how many engines it took to blame a read: one if they were careful, else two. */
static int64_t engines_lost_to_a_crash(void)
{
    ringd_queue *queue = open_queue(LANE, "work");
    int64_t before = restarts();

    ASSERT_STATUS(crash(queue, "look"), RINGD_E_FAULT);
    ringd_close(queue);
    return restarts() - before;
}

static void start_and_fault(void)
{
    daemon_start("work", "echo");
    cr_assert(!is_careful());
    ASSERT_EQ(engines_lost_to_a_crash(), 2);
    cr_assert(is_careful());
}

SYSTEM_TEST(careful, unloading_the_kernel_that_faulted_ends_the_fences)
{
    start_and_fault();
    ringctl("unload", "work", "--discard-state");
    EVENTUALLY(!is_careful(), "still careful");
    ringctl("load", manifest("work"));
    ASSERT_EQ(engines_lost_to_a_crash(), 2);
}

SYSTEM_TEST(careful, replacing_the_kernel_that_faulted_ends_the_fences)
{
    start_and_fault();
    ringctl("load", manifest("work"));
    EVENTUALLY(!is_careful(), "still careful");
}

SYSTEM_TEST(careful, unloading_an_innocent_kernel_or_killing_the_engine_keeps_the_fences)
{
    start_and_fault();
    ringctl("unload", "echo");
    kill_engine();
    EVENTUALLY(restarts() == 3, "no new engine");
    ASSERT_EQ(engines_lost_to_a_crash(), 1);
}

SYSTEM_TEST(careful, the_fences_end_after_forget_ms_without_a_fault)
{
    daemon_start_configured(
        text("kernels: [\"%s\"]\nquarantine: {forget_ms: 2000}\n", manifest("work")));
    ASSERT_EQ(engines_lost_to_a_crash(), 2);
    cr_assert(is_careful());
    EVENTUALLY(!is_careful(), "still careful");
}
