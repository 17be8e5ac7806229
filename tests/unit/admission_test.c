/* The arithmetic of admission, on the figures of a large GPU. */
#include <criterion/criterion.h>

#include "daemon/engine/device/admission.h"

static const struct rd_capacity gpu = {100, {32, 2048, 65536, 200000}, .launches = 3};
static const struct rd_footprint light = {10, 8, {1, 256, 8192, 20000}};
static const struct rd_footprint roomy = {100, 1, {1, 256, 8192, 150000}};

static uint32_t room_for(const struct rd_footprint *kernel, const struct rd_footprint *others,
                         unsigned count, enum rd_resource *scarce)
{
    struct rd_usage used = {0};

    for (unsigned i = 0; i < count; i++)
        rd_add_usage(&used, &others[i]);
    return rd_room_for(&gpu, kernel, &used, scarce);
}

Test(admission, there_is_no_room_past_the_limit_on_launches)
{
    const struct rd_footprint others[] = {light, light, light};
    enum rd_resource scarce;

    cr_assert_gt(room_for(&light, others, 2, &scarce), 0);
    cr_assert_eq(room_for(&light, others, 3, &scarce), 0);
}

Test(admission, a_kernel_alone_has_what_fits_on_each_processor)
{
    enum rd_resource scarce;

    cr_assert_eq(room_for(&light, NULL, 0, &scarce), 800);
    cr_assert_eq(room_for(&roomy, NULL, 0, &scarce), 100);
    cr_assert_eq(scarce, RD_SHARED_BYTES);
}

Test(admission, other_kernels_take_from_the_scarcest_resource)
{
    const struct rd_footprint others[] = {roomy, light};
    enum rd_resource scarce;

    cr_assert_eq(room_for(&light, others, 2, &scarce), 240);
    cr_assert_eq(scarce, RD_SHARED_BYTES);
    cr_assert_eq(room_for(&roomy, others, 2, &scarce), 32);
}

Test(admission, an_overfull_device_has_no_room)
{
    const struct rd_footprint others[] = {roomy, roomy};
    enum rd_resource scarce;

    cr_assert_eq(room_for(&light, others, 2, &scarce), 0);
}
