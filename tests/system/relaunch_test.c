/* RINGD_RELAUNCH_MS, the period after which the engine relaunches every kernel. */
#include "tests/system/harness.h"

SYSTEM_TEST(relaunch, a_relaunch_period_that_is_no_number_is_refused_by_name)
{
    setenv("RINGD_RELAUNCH_MS", "10,000", 1);
    struct outcome outcome =
        run_ringd("--backend", backend(), "--config", write_text("none.yaml", "kernels: []"));

    ASSERT_EQ(outcome.status, 1);
    ASSERT_MENTIONS(outcome.all, "RINGD_RELAUNCH_MS: expected a number");
}
