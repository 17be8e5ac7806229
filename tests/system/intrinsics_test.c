/* CUDA's common intrinsics, which a handler may use on either engine. */
#include "tests/system/harness.h"

SYSTEM_TEST(intrinsics, intrinsics_give_the_values_that_cuda_defines)
{
    daemon_start("intrinsics");
    ASSERT_JSON(ringctl("call", "intrinsics", "[1]"), "{'failed_line': 0}");
}
