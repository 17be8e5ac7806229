/* The clock behind every deadline, and the pause inside every spin. */
#ifndef RD_CLOCK_H
#define RD_CLOCK_H

#include <stdint.h>
#include <time.h>

#define RD_US UINT64_C(1000)
#define RD_MS UINT64_C(1000000)
#define RD_SECOND UINT64_C(1000000000)

static inline uint64_t rd_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * RD_SECOND + (uint64_t)now.tv_nsec;
}

/* Since 1970. It can jump, so it is for times that must survive a reboot, not for deadlines. */
static inline uint64_t rd_wall_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / RD_MS;
}

static inline struct timespec rd_timespec(uint64_t ns)
{
    struct timespec span = {(time_t)(ns / RD_SECOND), (long)(ns % RD_SECOND)};

    return span;
}

static inline void rd_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
