#include <ringd/kernel.h>

RINGD_HANDLER int count(ringd_ctx *, const count_request *, count_reply *out)
{
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();

    ringd_atomic_add(&out->arrived, 1);
    grid.sync();
    ringd_atomic_add(&out->saw_all, out->arrived == grid.size());
    return RINGD_OK;
}
