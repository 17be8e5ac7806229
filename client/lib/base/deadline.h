/* Deadlines: points on the monotonic clock, made from waits in microseconds. */
#ifndef RD_DEADLINE_H
#define RD_DEADLINE_H

#include <stdbool.h>

#include "proto/base/clock.h"

#define RD_NEVER UINT64_MAX

/* False for RINGD_FOREVER, and for anything over a year, so that no sum overflows. */
static inline bool rd_is_finite(uint64_t us)
{
    return us < UINT64_C(1) << 45;
}

static inline uint64_t rd_deadline(uint64_t now, uint64_t us)
{
    return rd_is_finite(us) ? now + us * RD_US : RD_NEVER;
}

/* Cheaper than rd_now_ns(), and behind it by up to one timer tick: 1 to 10 ms. */
static inline uint64_t rd_coarse_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * RD_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t rd_time_left(uint64_t deadline)
{
    uint64_t now = rd_now_ns();

    return deadline > now ? deadline - now : 0;
}

/* Rounded up, and at most 24 days, for libraries that count milliseconds in 32 bits. */
static inline int32_t rd_ms_until(uint64_t deadline)
{
    uint64_t ms = rd_time_left(deadline) / RD_MS + 1;

    return ms > INT32_MAX ? INT32_MAX : (int32_t)ms;
}

#endif
