/*
 * Where the engine sleeps: one epoll for callers' wake-ups, commands and the ends of I/O jobs.
 * Wake-ups are handled here, even in the middle of a command. The rest are only noted.
 */
#include "daemon/engine/core/poller.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "daemon/engine/core/scheduler.h"
#include "daemon/engine/core/wakeup.h"

#define MAX_EVENTS 64

/* A sleep this long can do with epoll_wait()'s whole milliseconds. */
#define COARSE_NS (10 * RD_MS)

/* One-shot, or a command that must wait for the present one would end every sleep. */
static int watch_commands(struct rd_engine *engine, int op)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT, .data.ptr = &engine->commanded};

    return epoll_ctl(engine->events, op, RD_ENGINE_FD, &event);
}

int rd_open_events(struct rd_engine *engine, struct rd_error *err)
{
    struct epoll_event jobs = {.events = EPOLLIN, .data.ptr = &engine->job_ended};

    engine->events = epoll_create1(EPOLL_CLOEXEC);
    engine->job_events = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (engine->events < 0 || engine->job_events < 0 ||
        epoll_ctl(engine->events, EPOLL_CTL_ADD, engine->job_events, &jobs) < 0)
        return rd_fail_errno(err, "cannot start the engine");
    return RINGD_OK;
}

void rd_expect_command(struct rd_engine *engine)
{
    if (watch_commands(engine, engine->commanded ? EPOLL_CTL_MOD : EPOLL_CTL_ADD) < 0)
        rd_engine_fault("cannot wait for the broker's commands");
    engine->commanded = false;
}

/* Long sleeps skip the ppoll(), which on cold caches adds 10 us to a call that wakes a kernel. */
static int collect(const struct rd_engine *engine, struct epoll_event *events, uint64_t nap_ns)
{
    struct pollfd any = {.fd = engine->events, .events = POLLIN};
    struct timespec nap = rd_timespec(nap_ns);

    if (nap_ns >= COARSE_NS)
        return epoll_wait(engine->events, events, MAX_EVENTS, (int)((nap_ns - 1) / RD_MS + 1));
    if (nap_ns && ppoll(&any, 1, &nap, NULL) <= 0)
        return 0;
    return epoll_wait(engine->events, events, MAX_EVENTS, 0);
}

bool rd_await_events(struct rd_engine *engine, uint64_t nap_ns)
{
    struct epoll_event events[MAX_EVENTS];
    struct rd_lane *lanes[MAX_EVENTS];
    int count = collect(engine, events, nap_ns);
    unsigned wakeups = 0;
    eventfd_t jobs;

    for (int i = 0; i < count; i++) {
        void *source = events[i].data.ptr;

        if (source == &engine->commanded)
            engine->commanded = true;
        else if (source == &engine->job_ended)
            engine->job_ended |= !eventfd_read(engine->job_events, &jobs);
        else
            lanes[wakeups++] = source;
    }
    rd_handle_wakeups(engine, lanes, wakeups);
    return count > 0;
}

void rd_service_events(struct rd_engine *engine)
{
    rd_await_events(engine, 0);
    rd_schedule(engine);
    engine->hooks.poll_commits(engine);
    rd_serve_wakes(engine);
    engine->hooks.watch(engine, rd_now_ns());
}
