/* Access rules and NATS exports that match nothing are named. */
#include <sys/stat.h>

#include "tests/system/harness.h"

static const char *configured(const char *more)
{
    return text("kernels: [\"%s\", \"%s\"]\n%s\n", manifest("echo"), manifest("counter"), more);
}

SYSTEM_TEST(unmatched, the_start_and_the_doctor_name_a_misspelt_rule)
{
    const char *config = configured("access: {call: {countr: nobody}}");
    const char *finding = "access.call: 'countr' matches no kernel; did you mean 'counter'?";

    daemon_start_configured(config);
    ASSERT_MENTIONS(daemon_log(), finding);
    ASSERT_MENTIONS(run_ringctl("doctor").out, "access.call: 'countr' matches no kernel");
    ASSERT_MENTIONS(run_ringctl("doctor").out, "did you mean 'counter'?");
}

SYSTEM_TEST(unmatched, a_reload_names_one_and_loading_its_kernel_settles_it)
{
    daemon_start_empty();
    write_text("ringd.yaml", "kernels: []\naccess: {call: {echo: nobody}}");
    ringctl("reload");
    ASSERT_MENTIONS(daemon_log(), "'echo' matches no kernel; correct it, or load that kernel");
    ASSERT_MENTIONS(run_ringctl("doctor").out, "'echo' matches no kernel");

    ringctl("load", manifest("echo"));
    cr_assert(!strstr(run_ringctl("doctor").out, "matches no"));
}
