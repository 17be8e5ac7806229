/* An on_launch hook that goes wrong. */
#include "tests/system/harness/shelf.h"

static void put_u64(const char *name, uint64_t value)
{
    ringctl("state", "put", "shelf", name, write_npy("u64.npy", "<u8", "", &value, sizeof value));
}

static void await_bad_hook(void)
{
    await_kernel_state("shelf", "paused");
    ASSERT_MENTIONS(text_at(kernel_status("shelf"), "/reason"), "on_launch");
    ASSERT_JSON(ringctl("call", "echo", "[\"hi\"]"), "{'data': 'hi'}");
}

SYSTEM_TEST(launch_hook, a_launch_hook_that_crashes_or_hangs_pauses_only_its_own_kernel)
{
    start_shelf();
    put_u64("trap", 1); /* the put's snapshot stops the kernel, and the next launch springs it */
    await_bad_hook();
    ASSERT_MENTIONS(daemon_log(), "paused shelf, as its on_launch hook");
    ASSERT_MENTIONS(run_ringctl("status").out, "shelf is paused, as its on_launch hook");

    put_u64("trap", 2);
    ringctl("resume", "shelf");
    ringctl("load", "echo"); /* a hang is found when a kernel has work, or has to stop */
    await_bad_hook();

    ringctl("load", manifest("shelf"), "--reset-state");
    ASSERT_EQ(int_at(shelf_row(0), "/used"), 0);
    cr_assert(!json_object_object_get(kernel_status("shelf"), "reason"));
}
