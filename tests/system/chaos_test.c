/* A short chaos run. `./dev chaos` makes the full one. */
#include "tests/system/harness.h"

SYSTEM_TEST(chaos, every_message_has_its_one_right_outcome_through_faults_reloads_and_kills)
{
    struct outcome run = run_program(LIST(build_path("bin/ringd-chaos"), "--backend", backend(),
                                          "--kernels", "2", "--messages", "30000", "--faults", "5",
                                          "--reloads", "6", "--killed-callers", "12"));

    cr_assert(run.status == 0, "%s", run.all);
}
