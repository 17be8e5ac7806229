/* What only a GPU has: limited room, CUDA's own primitives, and code for other architectures. */
#include "tests/system/harness.h"

static void assert_scales(const char *kernel)
{
    ASSERT_JSON(ringctl("call", kernel, "{\"a\": 2, \"x\": [1, 2.5]}"), "{'y': [2, 5]}");
}

SYSTEM_TEST(gpu, kernels_that_each_take_most_of_the_device_all_load_and_are_served)
{
    require_gpu();
    daemon_start_empty();
    /* A block of 1,024 on every multiprocessor: no GPU has room for three of these. */
    for (int i = 0; i < 3; i++)
        ringctl("load", variant("scale", text("id: wide_%d\nscope: grid\nblock: 1024", i)));
    for (int i = 0; i < 6; i++)
        assert_scales(text("wide_%d", i % 3));
}

SYSTEM_TEST(gpu, a_kernel_that_does_not_fit_by_itself_is_refused_with_the_numbers)
{
    require_gpu();
    daemon_start("scale");

    const char *refusal =
        ringctl_refused("load", variant("scale", "id: huge\nscope: grid\nblock: 1024\ngrid: 4000"));

    ASSERT_MENTIONS(refusal, "no_room");
    ASSERT_MENTIONS(refusal, "needs 4000 blocks, and the device holds");
    assert_scales("scale");
}

/* More than the hardware has queues, so that kernels which never end share them. */
SYSTEM_TEST(gpu, forty_small_kernels_are_resident_at_once_and_stop_one_by_one)
{
    enum {
        KERNELS = 40
    };
    const char *manifests[KERNELS + 1] = {0};

    require_gpu();
    for (unsigned i = 0; i < KERNELS; i++)
        manifests[i] = variant("scale", text("id: small_%u\ngrid: 2", i));
    daemon_start_with(manifests);
    for (unsigned i = 0; i < KERNELS; i++) {
        ringctl("pause", text("small_%u", i));
        ringctl("resume", text("small_%u", i));
        assert_scales(text("small_%u", i));
    }

    json_object *status = ringctl("status");
    for (unsigned i = 0; i < KERNELS; i++)
        cr_assert_str_eq(text_at(status, text("/kernels/%u/state", i)), "running");
}

SYSTEM_TEST(gpu, a_handler_may_use_raw_cuda)
{
    require_gpu();
    daemon_start("raw");
    ASSERT_JSON(ringctl("call", "raw", "{\"every\": 8}"), "{'ballot': 16843009, 'ayes': 4}");
}

SYSTEM_TEST(gpu, a_handler_may_use_cooperative_groups)
{
    require_gpu();
    daemon_start("cooperative");
    for (int round = 0; round < 3; round++)
        ASSERT_JSON(ringctl("call", "cooperative", "{}"), "{'arrived': 1536, 'saw_all': 1536}");
}

SYSTEM_TEST(gpu, a_kernel_that_is_compiled_to_ptx_is_loaded_and_runs)
{
    require_gpu();
    daemon_start(variant("scale", "compile: {cubin: false}"));
    assert_scales("scale");
}

/* It needs a device of compute capability 8.9 or later. */
SYSTEM_TEST(gpu, the_ada_preset_runs_on_ada_and_later_devices)
{
    require_gpu();
    daemon_start(variant("scale", "compile: {preset: ada}"));
    assert_scales("scale");
}
