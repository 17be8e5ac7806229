/* A short chaos run. `./dev chaos` makes the full one. */
#include "tests/system/harness.h"

SYSTEM_TEST(chaos, every_message_has_its_one_right_outcome_through_faults_reloads_and_kills)
{
    /* More than the engine runs at once, so that some are evicted. */
    const char *kernels = on_gpu() ? "128" : "20";
    struct outcome run =
        run_program(LIST(build_path("bin/ringd-chaos"), "--backend", backend(), "--kernels",
                         kernels, "--callers", "12", "--messages", "20000", "--faults", "5",
                         "--outages", "2", "--reloads", "6", "--killed-callers", "12"));

    cr_assert(run.status == 0, "%s", run.all);
}
