/* A handler that hangs on one input, sent again and again. */
#include "tests/system/faults.h"
#include "tests/system/harness/http.h"

static int look_as_a_stranger(unsigned index)
{
    (void)index;
    return try_job(worker_queue("work"), "look", (struct job){0}) != RINGD_OK;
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
