/*
 * The time for which this process has run, for deadlines that kill or report a fault.
 *
 * The monotonic clock goes on through SIGSTOP, a debugger, a frozen cgroup or a paused virtual
 * machine, and only the first of those tells the process. What they all leave is a gap between two
 * readings. So the owner reads its stopwatch at a steady pace, and a gap counts only up to a bound.
 */
#ifndef RD_STOPWATCH_H
#define RD_STOPWATCH_H

#include <stdbool.h>

#include "proto/base/clock.h"

struct rd_stopwatch {
    uint64_t read_at; /* by rd_now_ns() */
    uint64_t elapsed_ns;
};

static inline struct rd_stopwatch rd_stopwatch_start(void)
{
    return (struct rd_stopwatch){.read_at = rd_now_ns()};
}

/* The time since the start, of which at most `max_step_ns` has passed since the last reading. */
static inline uint64_t rd_stopwatch_read(struct rd_stopwatch *watch, uint64_t max_step_ns)
{
    uint64_t now = rd_now_ns(), step = now - watch->read_at;

    watch->read_at = now;
    watch->elapsed_ns += step < max_step_ns ? step : max_step_ns;
    return watch->elapsed_ns;
}

/* For a loop that polls many times within the limit. One gap uses up a quarter of it at most. */
static inline bool rd_stopwatch_within(struct rd_stopwatch *watch, uint64_t limit_ns)
{
    return rd_stopwatch_read(watch, limit_ns / 4) < limit_ns;
}

#endif
