/*
 * Shares the device's processors among more kernels than fit on it at once.
 *
 *   room     threads, registers, shared memory and block slots, totalled over the processors, and
 *            the device's limit on launches.
 *   waiter   a kernel that has no hold and is not launched. Waiters are served in order.
 *   parked   stopped until a wake-up says that it has work (wakeup.c).
 *   evict    to park a kernel because its room is needed. If it has work, it is a waiter again as
 *            soon as it has left, so busy kernels take turns.
 *   pinned   a kernel in a long handler or hook, whose room cannot be had for now.
 *   stuck    launched, but not resident: the totals fit, but no processor has room for some block.
 *
 * While all kernels fit, each is launched as soon as it has no hold, and nothing else happens here.
 * Otherwise rd_schedule() takes the waiters in order:
 *
 *   1. One that nobody has asked for, and that has no work and owes no hook, is parked.
 *   2. One that would not fit beside the pinned kernels is passed over, so that a long
 *      handler holds up only those who need its room. Kernels that were pinned at their last stop
 *      do not pass it.
 *   3. Others are evicted until it will fit: idle ones first, least recently used first; then busy
 *      ones that have had their turn, and are as large as it or else the largest there are. So
 *      large kernels take turns with each other, and leave small ones alone. If that is not enough
 *      yet, later waiters wait too.
 *   4. It is launched once they have left.
 *
 * For a while after room has run short, each launch also evicts idle kernels until a quarter of the
 * room is free, so that the next launch need not wait. And a kernel that has not been called lately
 * is launched *for one call*: it leaves by itself after its lane's turn, and so needs no eviction.
 * If it is called again soon, it stays.
 *
 * A stuck launch holds up all later ones in the device's own queue. First the idle kernels are
 * evicted for it. If that does not help, it is called off. Its next launch is beside pinned kernels
 * only, and is given longer: it may just have been late because another process had the GPU. If
 * that one is stuck too, the kernel waits to have the device to itself.
 */
#include "daemon/engine/core/scheduler.h"

#include <sys/param.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/staging.h"
#include "daemon/engine/core/wakeup.h"

/* A kernel is idle after this long without a request: its first, or any later one. */
#define IDLE_AFTER_ONE_NS (10 * RD_US)
#define IDLE_AFTER_MANY_NS RD_MS

/* A turn lasts this long, or so many times what the launch and its hook took. */
#define TURN_NS (500 * RD_US)
#define TURN_PER_START 4

#define SHORTAGE_NS (100 * RD_MS)

/*
 * When a launch counts as stuck, and when it is called off. With no shortage it is more likely that
 * another process has the GPU for a while.
 */
#define STUCK_NS(shortage) ((shortage) ? 40 * RD_US : 20 * RD_MS)
#define CALL_OFF_NS(shortage) ((shortage) ? RD_MS : 100 * RD_MS)

/* After a launch or a stop, as a sleep would cost the next call more. */
#define SPIN_NS (500 * RD_US)
#define MIN_NAP_NS (50 * RD_US)
#define MAX_NAP_NS (2 * RD_MS)

/* The launched kernels, as one pass of rd_schedule() sees them. */
struct census {
    uint64_t now;
    struct rd_usage present; /* of all of them */
    struct rd_usage planned; /* once those leaving have left, and the waiters so far have come */
    struct rd_usage pinned;
    double largest_waiter; /* the share of the largest that is planned for, and not launched yet */
    struct rd_kernel *stuck;
    unsigned leaving, starting;
    bool exclusive; /* one that was stuck is starting */
};

static const struct rd_footprint *footprint_of(const struct rd_kernel *kernel)
{
    return &kernel->code->info.footprint;
}

static double share_of(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    return rd_share_of(&engine->device_info.capacity, footprint_of(kernel));
}

/* Whether a launched kernel will give up its room without being evicted. */
static bool is_leaving(const struct rd_kernel *kernel)
{
    return kernel->run_state == RD_STOPPING || kernel->launch_flags & RD_LAUNCH_ONE_CALL;
}

/* Of a launched kernel. */
static bool is_pinned(const struct rd_kernel *kernel, uint64_t now)
{
    return now > kernel->state_since + RD_PROMPT_STOP_NS &&
           (is_leaving(kernel) || !kernel->ready_at);
}

/* ---- Parking ---- */

uint64_t rd_idle_limit_ns(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;
    uint64_t idle = plan->event_driven ? plan->idle_ms * RD_MS + 1 : 0;
    uint64_t short_park = engine->device_info.short_park_ns;

    return short_park && (!idle || short_park < idle) ? short_park : idle;
}

bool rd_is_parked(const struct rd_kernel *kernel)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;

    return plan->event_driven && rd_is_held(kernel, RD_HOLD_PARKED) &&
           rd_now_ns() - kernel->active_at >= plan->idle_ms * RD_MS;
}

static enum rd_placement placement_of(const struct rd_kernel *kernel)
{
    if (rd_is_held(kernel, ~(RD_HOLD_PARKED | RD_HOLD_STOP | RD_HOLD_COMMIT)))
        return RD_PLACEMENT_HELD;
    if (rd_is_parked(kernel))
        return RD_PLACEMENT_PARKED;
    if (kernel->run_state == RD_WAITING)
        return RD_PLACEMENT_WAITING;
    return rd_is_held(kernel, RD_HOLD_PARKED) && kernel->past & RD_PAST_EVICTED
               ? RD_PLACEMENT_ON_DEMAND
               : RD_PLACEMENT_RESIDENT;
}

struct rd_scheduling rd_scheduling_of(const struct rd_kernel *kernel)
{
    return (struct rd_scheduling){placement_of(kernel), kernel->evictions, kernel->waited_ns};
}

static uint32_t count_submitted(const struct rd_kernel *kernel)
{
    uint32_t submitted = 0;

    RD_EACH_LANE (kernel, lane)
        submitted += RD_LOAD(lane->head->bell.submitted, RELAXED);
    return submitted;
}

bool rd_note_activity(struct rd_kernel *kernel, uint64_t now)
{
    uint32_t before = kernel->submitted;

    kernel->submitted = count_submitted(kernel);
    if (kernel->submitted != before)
        kernel->past |= RD_PAST_CALLED_AGAIN;
    else if (!rd_kernel_has_work(kernel))
        return false;
    kernel->active_at = now;
    return true;
}

static bool may_run(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    return engine->serving && !kernel->holds;
}

void rd_enqueue(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (kernel->run_state == RD_STOPPED && may_run(engine, kernel))
        rd_set_run_state(engine, kernel, RD_WAITING);
}

void rd_ensure_launched(struct rd_engine *engine, struct rd_kernel *kernel)
{
    rd_enqueue(engine, kernel);
    if (kernel->run_state == RD_WAITING)
        rd_schedule(engine);
}

static void announce_parking(struct rd_engine *engine, struct rd_kernel *kernel)
{
    kernel->holds |= RD_HOLD_PARKED;
    rd_announce(engine, kernel);
}

/* All of an unpark but the launch and the announcement. */
static void demand(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (rd_is_parked(kernel))
        kernel->next_flags |= RD_LAUNCH_HOOK;
    kernel->holds &= ~RD_HOLD_PARKED;
    kernel->past |= RD_PAST_DEMANDED;
    kernel->active_at = rd_now_ns();
    rd_enqueue(engine, kernel);
}

/* After an announcement of its parking. Returns whether the kernel had work, and is unparked. */
static bool unpark_if_busy(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (!rd_kernel_has_work(kernel))
        return false;
    demand(engine, kernel);
    rd_announce(engine, kernel);
    return true;
}

bool rd_park(struct rd_engine *engine, struct rd_kernel *kernel)
{
    announce_parking(engine, kernel);
    if (unpark_if_busy(engine, kernel))
        return false;
    rd_ask_to_stop(engine, kernel);
    return true;
}

void rd_unpark(struct rd_engine *engine, struct rd_kernel *kernel)
{
    bool was_parked = rd_is_held(kernel, RD_HOLD_PARKED);

    demand(engine, kernel);
    rd_ensure_launched(engine, kernel);
    if (was_parked)
        kernel->submitted = count_submitted(kernel); /* what woke it is not a second call */
    rd_announce(engine, kernel);
}

bool rd_wake_for_lane(struct rd_engine *engine, const struct rd_lane *lane)
{
    struct rd_kernel *kernel = lane->kernel;

    if (!rd_is_held(kernel, RD_HOLD_PARKED) || !rd_lane_has_work(lane))
        return false;
    kernel->first_lane = lane->index + 1;
    if (kernel->run_state == RD_STOPPED && rd_now_ns() > kernel->state_since + TURN_NS)
        kernel->past |= RD_PAST_QUIET;
    rd_unpark(engine, kernel);
    return true;
}

/* ---- Evicting ---- */

static void mark_evicted(struct rd_engine *engine, struct rd_kernel *kernel, uint64_t now)
{
    /* Its callers were told not to fence, so a request may slip past the announcement. */
    if (!(kernel->past & RD_PAST_EVICTED))
        engine->sweep_at = MIN(engine->sweep_at, now + RD_MS);
    kernel->past |= RD_PAST_EVICTED;
    kernel->next_flags |= RD_LAUNCH_HOOK;
}

static void evict(struct rd_engine *engine, struct census *census, struct rd_kernel *kernel)
{
    mark_evicted(engine, kernel, census->now);
    kernel->evictions++;
    rd_ask_to_stop(engine, kernel);
    announce_parking(engine, kernel);
    rd_subtract_usage(&census->planned, footprint_of(kernel));
    census->leaving++;
}

static bool is_evictable(const struct rd_kernel *kernel)
{
    return !is_leaving(kernel) && kernel->ready_at;
}

/* The least recently used of the idle kernels, or NULL. Only a likely one has its lanes read. */
static struct rd_kernel *find_idle(struct rd_engine *engine, uint64_t now)
{
    struct rd_kernel *oldest;

    do {
        oldest = NULL;
        RD_EACH_LAUNCHED (engine, kernel) {
            uint64_t quiet =
                kernel->past & RD_PAST_CALLED_AGAIN ? IDLE_AFTER_MANY_NS : IDLE_AFTER_ONE_NS;

            if (is_evictable(kernel) && kernel->active_at + quiet <= now &&
                (!oldest || kernel->active_at < oldest->active_at))
                oldest = kernel;
        }
    } while (oldest && rd_note_activity(oldest, now));
    return oldest;
}

/* The first launched kernel whose turn is over and that has at least this share, or NULL. */
static struct rd_kernel *find_overdue(struct rd_engine *engine, uint64_t now, double min_share)
{
    RD_EACH_LAUNCHED (engine, kernel) {
        uint64_t turn = MAX(TURN_NS, TURN_PER_START * (kernel->ready_at - kernel->launched_at));

        if (is_evictable(kernel) && now >= kernel->ready_at + turn &&
            share_of(engine, kernel) >= min_share)
            return kernel;
    }
    return NULL;
}

/* Returns false if no kernel can be evicted for the waiter yet. */
static bool evict_for(struct rd_engine *engine, struct census *census,
                      const struct rd_kernel *waiter)
{
    struct rd_kernel *victim = find_idle(engine, census->now);

    engine->shortage_until = census->now + SHORTAGE_NS;
    if (!victim) {
        double largest = census->largest_waiter;

        RD_EACH_LAUNCHED (engine, kernel)
            if (!is_leaving(kernel) && !is_pinned(kernel, census->now))
                largest = MAX(largest, share_of(engine, kernel));
        victim = find_overdue(engine, census->now, MIN(largest, share_of(engine, waiter)));
    }
    if (victim)
        evict(engine, census, victim);
    return victim;
}

static void keep_room_free(struct rd_engine *engine, struct census *census)
{
    struct rd_kernel *victim;

    while (!rd_leaves_a_quarter(&engine->device_info.capacity, &census->planned) &&
           (victim = find_idle(engine, census->now)))
        evict(engine, census, victim);
}

static void help_stuck(struct rd_engine *engine, struct census *census)
{
    struct rd_kernel *stuck = census->stuck, *victim;
    uint64_t now = census->now;
    bool hurried = now < engine->shortage_until && !(stuck->past & RD_PAST_STUCK);

    while ((victim = find_idle(engine, now)))
        evict(engine, census, victim);
    if (stuck->run_state == RD_LAUNCHED) {
        if (now - stuck->launched_at < CALL_OFF_NS(hurried))
            return;
        if (stuck->past & RD_PAST_STUCK)
            stuck->past |= RD_PAST_STUCK_AGAIN;
        stuck->past |= RD_PAST_STUCK | RD_PAST_DEMANDED;
        rd_ask_to_stop(engine, stuck);
    } else if (now - stuck->state_since > RD_PROMPT_STOP_NS) {
        /* Its blocks must start before they can leave. */
        RD_EACH_LAUNCHED (engine, other)
            if (!is_leaving(other))
                evict(engine, census, other);
    }
}

/* ---- Launching ---- */

static bool fits(const struct rd_engine *engine, const struct census *census,
                 const struct rd_kernel *kernel, const struct rd_usage *used)
{
    enum rd_resource scarce;

    if (kernel->past & RD_PAST_STUCK &&
        used->launches > (kernel->past & RD_PAST_STUCK_AGAIN ? 0 : census->pinned.launches))
        return false;
    return rd_room_for(&engine->device_info.capacity, footprint_of(kernel), used, &scarce) >=
           footprint_of(kernel)->blocks;
}

/* Whether the lane that woke the kernel is still one that its blocks may take. */
static bool has_first_lane(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    const struct rd_lane *lane = kernel->first_lane ? kernel->lanes[kernel->first_lane - 1] : NULL;

    return lane && !lane->detached && !lane->quarantined && !engine->isolating;
}

static void launch(struct rd_engine *engine, struct census *census, struct rd_kernel *kernel)
{
    uint32_t flags = kernel->next_flags |
                     (kernel->next_flags & RD_LAUNCH_FRESH ? RD_LAUNCH_HOOK : 0) |
                     (engine->careful ? RD_LAUNCH_CAREFUL : 0);
    struct rd_error err;

    if (!has_first_lane(engine, kernel))
        kernel->first_lane = 0;
    else if (kernel->past & RD_PAST_QUIET && census->now < engine->shortage_until &&
             !engine->memcheck)
        flags |= RD_LAUNCH_ONE_CALL;
    if (rd_launch_kernel(engine, kernel, flags, &err))
        rd_engine_fault("kernel %s: %s", kernel->code->plan.id, err.text);
    kernel->launches += (flags & RD_LAUNCH_HOOK) != 0;
    kernel->next_flags |= RD_LAUNCH_HOOK;
    kernel->past &= ~(RD_PAST_DEMANDED | RD_PAST_CALLED_AGAIN | RD_PAST_QUIET);
    kernel->first_lane = 0;
    census->exclusive = kernel->past & RD_PAST_STUCK;
    rd_add_usage(&census->present, footprint_of(kernel));
    census->starting++;
    if (is_leaving(kernel)) {
        rd_subtract_usage(&census->planned, footprint_of(kernel));
        census->leaving++;
    }
}

/* Whether the waiter has left the queue, as it is held or is not wanted. */
static bool drops_out(struct rd_engine *engine, const struct census *census,
                      struct rd_kernel *kernel)
{
    if (may_run(engine, kernel)) {
        if (kernel->past & RD_PAST_DEMANDED || rd_owes_hook(kernel) ||
            fits(engine, census, kernel, &census->planned))
            return false;
        mark_evicted(engine, kernel, census->now);
        if (!rd_park(engine, kernel))
            return false;
    }
    rd_set_run_state(engine, kernel, RD_STOPPED);
    return true;
}

/* Returns whether it launched any. */
static bool serve_waiters(struct rd_engine *engine, struct census *census)
{
    bool passed_over = false, launched = false;

    for (struct rd_kernel *kernel = TAILQ_FIRST(&engine->waiting), *next; kernel; kernel = next) {
        next = TAILQ_NEXT(kernel, link);
        if (census->exclusive || (engine->memcheck && census->leaving))
            break; /* for memcheck, see rd_ask_to_stop() */
        if (drops_out(engine, census, kernel) || (passed_over && kernel->past & RD_PAST_PINNED))
            continue;
        if (!fits(engine, census, kernel, &census->pinned)) {
            passed_over = true;
            continue;
        }
        while (!fits(engine, census, kernel, &census->planned))
            if (!evict_for(engine, census, kernel) || engine->memcheck)
                return launched;
        rd_add_usage(&census->planned, footprint_of(kernel));
        if (!fits(engine, census, kernel, &census->present)) {
            if (kernel->past & RD_PAST_STUCK)
                break;
            census->largest_waiter = MAX(census->largest_waiter, share_of(engine, kernel));
        } else if (rd_borrow_staging(engine, kernel)) {
            launch(engine, census, kernel);
            launched = true;
        } else if (!census->pinned.launches || census->leaving <= census->pinned.launches) {
            evict_for(engine, census, kernel);
            if (!census->pinned.launches)
                break; /* or later waiters would borrow what is freed for it */
        }
    }
    return launched;
}

/* ---- One pass ---- */

static void note_departure(struct rd_engine *engine, struct rd_kernel *kernel, bool was_slow)
{
    kernel->past = was_slow ? kernel->past | RD_PAST_PINNED : kernel->past & ~RD_PAST_PINNED;
    /* Its inboxes' counts are final only now. */
    if (rd_is_held(kernel, RD_HOLD_PARKED))
        unpark_if_busy(engine, kernel);
    rd_enqueue(engine, kernel);
}

static struct census take_census(struct rd_engine *engine)
{
    struct census census = {.now = rd_now_ns()};
    uint64_t stuck_ns = STUCK_NS(census.now < engine->shortage_until);

    for (struct rd_kernel *kernel = TAILQ_FIRST(&engine->launched), *next; kernel; kernel = next) {
        bool stopping = kernel->run_state == RD_STOPPING, leaving = is_leaving(kernel);
        bool slow = is_pinned(kernel, census.now);

        next = TAILQ_NEXT(kernel, link);
        if (rd_finish_launch(engine, kernel)) {
            if (!stopping) {
                mark_evicted(engine, kernel, census.now);
                announce_parking(engine, kernel);
            }
            note_departure(engine, kernel, slow);
            continue;
        }
        if (!kernel->ready_at && rd_is_ready(kernel))
            kernel->ready_at = census.now;
        if (!stopping && kernel->past & RD_PAST_STUCK && rd_is_resident(kernel))
            kernel->past &= ~(RD_PAST_STUCK | RD_PAST_STUCK_AGAIN);
        census.exclusive |= !stopping && kernel->past & RD_PAST_STUCK;
        if (!kernel->ready_at && !census.stuck && engine->device_info.places_blocks &&
            census.now > kernel->launched_at + stuck_ns && !rd_is_resident(kernel) &&
            !(kernel->launch_flags & RD_LAUNCH_PROBE))
            census.stuck = kernel;

        bool pinned = is_pinned(kernel, census.now);

        rd_add_usage(&census.present, footprint_of(kernel));
        if (pinned)
            rd_add_usage(&census.pinned, footprint_of(kernel));
        if (pinned || !leaving)
            rd_add_usage(&census.planned, footprint_of(kernel));
        census.leaving += leaving;
        census.starting += !kernel->ready_at;
    }
    if (census.present.launches == 1)
        census.stuck = NULL; /* alone, it has been seen to fit */
    return census;
}

uint64_t rd_schedule(struct rd_engine *engine)
{
    struct census census = take_census(engine);
    uint64_t now = census.now;

    if (census.stuck)
        help_stuck(engine, &census);
    else if (!engine->all_stopped && serve_waiters(engine, &census) &&
             now < engine->shortage_until && !engine->memcheck)
        keep_room_free(engine, &census);

    bool shortage = now < engine->shortage_until;
    bool unsettled = census.leaving || census.stuck || !TAILQ_EMPTY(&engine->waiting) ||
                     (shortage && census.starting);
    uint64_t calm_ns = now > engine->rescheduled_at ? now - engine->rescheduled_at : 0;

    if ((unsettled || shortage) && calm_ns < SPIN_NS && !engine->device_info.short_park_ns)
        return now;
    return unsettled ? now + MIN(MAX(calm_ns / 8, MIN_NAP_NS), MAX_NAP_NS) : UINT64_MAX;
}
