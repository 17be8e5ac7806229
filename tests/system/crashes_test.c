/* What the log says of a handler that crashes. */
#include "tests/system/harness.h"

static const char *log_of_crash(const char *kernel, const char *type, const char *payload)
{
    daemon_start(kernel);
    ASSERT_MENTIONS(ringctl_refused("call", "crashing", "--type", type, payload), "fault");
    return daemon_log();
}

SYSTEM_TEST(crashes, under_the_debug_preset_a_crash_is_logged_with_its_address_and_line)
{
    const char *log = log_of_crash("crashing", "poke", "[4096]");
    const char *source = source_path("tests/system/kernels/crashing.cu");

    if (on_gpu()) {
        ASSERT_MENTIONS(log, "illegal memory access");
        ASSERT_MENTIONS(log, "compute-sanitizer");
        return;
    }
    ASSERT_MENTIONS(log,
                    "kernel crashing: a handler crashed: Segmentation fault at address 0x1000\n");
    ASSERT_MENTIONS(log, text("kernel crashing: at %s:6\n", source));
    ASSERT_MENTIONS(log, text("kernel crashing: called from %s:11\n", source));
    cr_assert(!strstr(log, ".work."), "%s", log);
}

SYSTEM_TEST(crashes, without_the_debug_preset_the_log_of_a_crash_says_how_to_get_its_line)
{
    ASSERT_MENTIONS(log_of_crash(variant("crashing", "compile: {}"), "poke", "[4096]"),
                    "`compile: {preset: debug}`");
}

SYSTEM_TEST(crashes, under_the_debug_preset_a_stack_overflow_is_logged_with_its_line)
{
    if (on_gpu())
        skip_test("only the CPU engine gives lines");
    ASSERT_MENTIONS(log_of_crash("crashing", "recurse", "[4000000000]"), "crashing.cu:19\n");
}
