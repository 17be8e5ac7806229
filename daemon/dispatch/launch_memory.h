/* The memory that a handler has from its launch, besides its states. */
#ifndef RD_DISPATCH_LAUNCH_MEMORY_H
#define RD_DISPATCH_LAUNCH_MEMORY_H

#include "daemon/dispatch/base/plan.h"

RINGD_FN const uint8_t *ringd_constants(const ringd_ctx *ctx)
{
    return ((const rd_launch *)ctx->states)->constants;
}

RINGD_FN uint8_t *ringd_workspace(const ringd_ctx *ctx)
{
    return ((const rd_launch *)ctx->states)->workspace;
}

#endif
