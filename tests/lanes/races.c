/*
 * ringd-races: lanes, parking and wake-ups under ThreadSanitizer. The main thread is the engine,
 * and callers come and go as threads until the kernel has parked often enough. Nothing but the
 * lanes and their connections orders a running caller with the rest.
 *
 * ThreadSanitizer does not model fences, so it cannot vouch for "announce, fence, look again".
 * Instead, nothing but a wake-up wakes a parked kernel here, not even the engine's tick. With one
 * caller at a time, a lost wake-up then leaves that caller waiting until its patience ends.
 *
 * With `churn`, the kernel is launched once and never stops. Callers leave after a few messages,
 * some with replies still to come, and the next have their entries and their memory.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/param.h>
#include <sys/prctl.h>

#include "daemon/engine/core/attach.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/core/scheduler.h"
#include "daemon/engine/core/shared_stats.h"
#include "daemon/engine/core/wakeup.h"
#include "daemon/engine/tick.h"
#include "tests/lanes/rig.h"

#define BLOCKS 3
#define MOST_SEATS 8
#define MESSAGES 200 /* from each caller */
#define PATIENCE_MS 20000
#define SHORT_PARK_NS (20 * RD_US)
#define UPSET_NS (3 * RD_MS)

struct seat {
    struct honest honest;
    struct rd_lane *lane; /* NULL: vacant */
    pthread_t thread;
    bool done;
};

static struct rd_engine engine;
static struct rd_kernel *kernel;
static struct seat seats[MOST_SEATS];
static unsigned seat_count;
static bool churns;
static uint64_t changes, parkings, sleeps;

/*
 * A wake-up can be lost only if a request comes just before the announcement of a parking, and the
 * kernel stops without seeing it. That is a matter of nanoseconds, so the build brings two calls
 * here that draw it out: the dispatch loop's yield, and the announcement.
 */
int probe_yield(void);
void announce(const struct rd_engine *own, struct rd_kernel *each) __asm__("__real_rd_announce");
void announce_late(const struct rd_engine *own,
                   struct rd_kernel *each) __asm__("__wrap_rd_announce");

int probe_yield(void)
{
    return usleep(4 * SHORT_PARK_NS / RD_US);
}

void announce_late(const struct rd_engine *own, struct rd_kernel *each)
{
    if (rd_is_held(each, RD_HOLD_PARKED))
        usleep(2 * SHORT_PARK_NS / RD_US);
    announce(own, each);
}

/* ---- A caller ---- */

static void await_reply(struct honest *honest, bool spin)
{
    uint64_t give_up = rd_now_ns() + PATIENCE_MS * RD_MS;
    struct rd_lane_client *caller = &honest->caller;

    while (!honest_take(honest)) {
        if (spin) {
            REQUIRE(rd_now_ns() < give_up);
            sched_yield();
        } else {
            rd_lane_client_arm(caller);
            REQUIRE(poll(&(struct pollfd){caller->socket, POLLIN, 0}, 1, PATIENCE_MS) == 1);
            rd_lane_client_wake(caller);
        }
    }
}

/* Homes in on the pause after which the kernel has parked half of the time. */
static void pause_until_it_parks(const struct rd_lane_client *caller, uint64_t *pause_ns)
{
    struct timespec nap = rd_timespec(*pause_ns);

    nanosleep(&nap, NULL);
    if (RD_LOAD(caller->head->kernel, RELAXED) % RD_KERNEL_STEP == RD_KERNEL_PARKED)
        *pause_ns -= *pause_ns / 16;
    else
        *pause_ns = MIN(*pause_ns + *pause_ns / 16 + RD_US, RD_MS);
}

static void *call(void *argument)
{
    struct seat *seat = argument;
    struct honest *honest = &seat->honest;
    struct rd_lane_client *caller = &honest->caller;
    unsigned random = honest->seed;
    uint64_t pause_ns = SHORT_PARK_NS;

    rd_lane_client_set_priority(caller, rand_r(&random) % 2);
    for (uint32_t messages = churns ? 1 + random % 8 : MESSAGES; caller->submitted < messages;) {
        bool spin =
            rand_r(&random) % 4; /* one that sleeps sends a wake-up, which hides a lost wake-up */

        for (int burst = rand_r(&random) % (seat_count > 1 ? 4 : 64) ? 1 : 24; burst--;)
            while (!honest_send(honest))
                await_reply(honest, spin);
        if (churns && rand_r(&random) % 4 == 0)
            break;
        while (rd_lane_client_outstanding(caller))
            await_reply(honest, spin);
        rd_lane_client_release(caller);
        if (!churns)
            pause_until_it_parks(caller, &pause_ns);
    }
    RD_STORE(seat->done, true, RELAXED);
    return NULL;
}

/* ---- The engine ---- */

static void load(const char *name)
{
    const struct rd_kernel_plan plan = {.grid = {BLOCKS, 1, 1}};
    char *path = rig_compile(name);
    int image = open(path, O_RDONLY | O_CLOEXEC);
    struct rd_error err;
    struct rd_program_info info;
    struct rd_program *program;

    engine.device_info.short_park_ns = churns ? 0 : SHORT_PARK_NS;
    if (!(program = rd_device_load(engine.device, image, &plan, &info, &err)))
        rd_engine_fault("%s\n", err.text);
    kernel = rig_add_kernel(&engine, program, &info);
    rd_ensure_launched(&engine, kernel);
    close(image);
    free(path);
}

static void admit(struct seat *seat, uint32_t number)
{
    uint32_t index = 0;

    while (kernel->lanes[index])
        index++;
    *seat = (struct seat){.honest.seed = number};
    seat->lane = rig_attach(&engine, index, &seat->honest.caller, number % 3 == 2);
    REQUIRE(pthread_create(&seat->thread, NULL, call, seat) == 0);
}

static void see_out(struct seat *seat)
{
    struct rd_lane_client *caller = &seat->honest.caller;

    pthread_join(seat->thread, NULL);
    changes += seat->honest.changes;
    sleeps += RD_LOAD(caller->head->asleep, RELAXED);
    close(caller->socket);
    rd_lane_client_close(caller, false);
    rd_detach(&engine, seat->lane, 0);
    seat->lane = NULL;
}

/* What commands do to a kernel that is serving. */
static void upset(unsigned turn)
{
    if (turn % 3 == 0) {
        rd_relaunch_all(&engine);
    } else if (turn % 3 == 1) {
        rd_hold(&engine, kernel, RD_HOLD_SNAPSHOT);
        rd_release(&engine, kernel, RD_HOLD_SNAPSHOT);
    } else {
        rd_sample(&engine, engine.kernels[0]);
    }
}

static void do_a_round(void)
{
    static uint64_t upset_at;
    static unsigned upsets;

    rd_serve_wakes(&engine);
    if (!churns && !rd_is_held(kernel, RD_HOLD_PARKED) && rd_now_ns() >= upset_at) {
        upset(upsets++);
        upset_at = rd_now_ns() + UPSET_NS;
    }
    if (!rd_is_held(kernel, RD_HOLD_PARKED)) {
        rd_tick(&engine);
        parkings += rd_is_held(kernel, RD_HOLD_PARKED);
    }
    rd_schedule(&engine);
    rd_await_events(&engine, SHORT_PARK_NS);
}

/* Returns how many callers there were. */
static uint32_t serve(uint64_t enough)
{
    uint32_t come = 0, gone = 0;

    for (; (churns ? come : parkings) < enough || gone < come; do_a_round()) {
        for (struct seat *seat = seats; seat < seats + seat_count; seat++) {
            if (seat->lane && RD_LOAD(seat->done, RELAXED)) {
                see_out(seat);
                gone++;
            }
            if (!seat->lane && (churns ? come : parkings) < enough)
                admit(seat, come++);
        }
    }
    return come;
}

int main(int argc, char **argv)
{
    uint32_t callers;

    churns = argc == 5 && strcmp(argv[4], "churn") == 0;
    seat_count = argc == 4 + churns ? (unsigned)strtoul(argv[2], NULL, 10) : 0;
    if (!seat_count || seat_count > MOST_SEATS) {
        fprintf(stderr, "usage: ringd-races probe|probe_batches CALLERS_AT_ONCE PARKINGS\n"
                        "       ringd-races probe|probe_batches CALLERS_AT_ONCE CALLERS churn\n");
        return 2;
    }
    prctl(PR_SET_TIMERSLACK, 1000);
    rd_device_prepare();
    rig_open(&engine);
    load(argv[1]);
    callers = serve(strtoull(argv[3], NULL, 10));
    while (churns && !TAILQ_EMPTY(&engine.detached))
        do_a_round();
    REQUIRE(!churns || kernel->serial == 1);
    rd_stop_all(&engine);
    /* A caller that left early did not count all of its writes. */
    REQUIRE(churns ? *(uint64_t *)kernel->states.at[0] >= changes
                   : *(uint64_t *)kernel->states.at[0] == changes);
    rd_device_unload(kernel->code->program);
    printf("%s: %u callers, %" PRIu64 " messages, %" PRIu64 " parkings, %" PRIu64 " sleeps\n",
           argv[1], callers, rd_control_of(kernel)->head.messages, parkings, sleeps);
    return 0;
}
