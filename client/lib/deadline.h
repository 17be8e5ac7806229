/* Waits in microseconds as points on the monotonic clock. */
#ifndef RD_DEADLINE_H
#define RD_DEADLINE_H

#include <poll.h>
#include <stdbool.h>

#include "proto/clock.h"

#define RD_NEVER UINT64_MAX

/* RINGD_FOREVER is not, and nor is anything over a year, which keeps sums from overflowing. */
static inline bool rd_is_finite(uint64_t us)
{
    return us < UINT64_C(1) << 45;
}

static inline uint64_t rd_deadline(uint64_t now, uint64_t us)
{
    return rd_is_finite(us) ? now + us * RD_US : RD_NEVER;
}

/* Up to a tick behind, for the price of a few loads. */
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

/* Whether `fd` became readable before the deadline or a signal. */
static inline bool rd_sleep_on(int fd, uint64_t deadline)
{
    struct pollfd watch = {.fd = fd, .events = POLLIN};
    struct timespec left = rd_timespec(rd_time_left(deadline));

    return ppoll(&watch, 1, deadline == RD_NEVER ? NULL : &left, NULL) > 0;
}

#endif
