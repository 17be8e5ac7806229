#include <ringd/kernel.h>

__device__ int64_t sum;

RINGD_HANDLER int add(ringd_ctx *, const add_request *in, add_reply *out)
{
    out->value = sum += in->by;
    return RINGD_OK;
}
