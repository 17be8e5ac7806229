/*
 * What a handler is written with. Code that keeps to this header runs on both engines; it is
 * compiled as C++17 by ringd, which supplies the two generated headers below from the manifest.
 *
 * A group of threads runs each message together. Names in namespace rd are not for handlers.
 */
#ifndef RINGD_KERNEL_H
#define RINGD_KERNEL_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <ringd/status.h>

#include "ringd_plan.h"

#ifdef __CUDACC__
#include <ringd/kernel/cuda.h>
#else
#include <ringd/kernel/cpu.h>
#endif

/* Marks a handler or the launch hook. RINGD_FN marks a function that they call. */
#define RINGD_HANDLER RINGD_FN

#include <ringd/kernel/atomic.h>
#include <ringd/kernel/context.h>
#include <ringd/kernel/group.h>
#include <ringd/kernel/message.h>
#include <ringd/kernel/params.h>
#include <ringd/kernel/routes.h>
#include <ringd/kernel/state.h>
#include <ringd/kernel/tiles.h>

#if !RINGD_GPU
#include <ringd/kernel/cpu_intrinsics.h>
#endif

#include "ringd_types.h"

#define RD_REPLY_LIMIT(index, name, scope, access, batch, in, out, max_in, max_out, small_out, \
                       ...)                                                                    \
    template <>                                                                                \
    struct reply_limit<name##_reply> {                                                         \
        static constexpr bool is_reply = true;                                                 \
        static constexpr uint32_t type = index, bytes = max_out, small_bytes = small_out;      \
    };
namespace rd
{
RINGD_MESSAGES(RD_REPLY_LIMIT)
}
#undef RD_REPLY_LIMIT

#endif
