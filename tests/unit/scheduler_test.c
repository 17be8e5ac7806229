/* The scheduler's decisions, on a device and a clock that move only when a test says so. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/core/scheduler.h"
#include "daemon/engine/core/staging.h"

/* Sizes are in eighths of the device. */
#define WHOLE 8

static uint64_t fake_ns;
static struct rd_engine engine;

int real_clock_gettime(clockid_t clock, struct timespec *now) __asm__("__real_clock_gettime");
int fake_clock_gettime(clockid_t clock, struct timespec *now) __asm__("__wrap_clock_gettime");

int fake_clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!fake_ns)
        return real_clock_gettime(clock, now);
    *now = rd_timespec(fake_ns);
    return 0;
}

struct rd_device_stream *rd_device_launch(struct rd_program *program,
                                          const struct rd_launch *launch, const char *id,
                                          struct rd_error *err)
{
    (void)program, (void)id, (void)err;
    return (struct rd_device_stream *)launch->signals;
}

void rd_device_finish(struct rd_device_stream *stream)
{
    (void)stream;
}

void rd_device_check(struct rd_device *device)
{
    (void)device;
}

void rd_device_read(struct rd_device *device, void *to, const void *from, size_t bytes)
{
    (void)device;
    memcpy(to, from, bytes);
}

void rd_device_write(struct rd_device *device, void *to, const void *from, size_t bytes)
{
    rd_device_read(device, to, from, bytes);
}

static void open_engine(void)
{
    fake_ns = RD_SECOND;
    TAILQ_INIT(&engine.waiting);
    TAILQ_INIT(&engine.launched);
    engine.device_info = (struct rd_device_info){
        .capacity = {1, {[RD_BLOCKS] = WHOLE}, .launches = WHOLE}, .places_blocks = true};
    engine.serving = true;
}

TestSuite(scheduler, .init = open_engine);

/* A parked kernel with one lane. */
static struct rd_kernel *add(uint32_t size)
{
    static struct rd_kernel kernels[WHOLE];
    static struct rd_code codes[WHOLE];
    static struct rd_lane lanes[WHOLE];
    static struct rd_signals signals[WHOLE];
    static alignas(4096) uint8_t memory[WHOLE][2 * RD_LANE_HEAD_BYTES];
    static unsigned count;
    unsigned i = count++;

    codes[i].info.footprint = (struct rd_footprint){size, WHOLE, {[RD_BLOCKS] = 1}};
    lanes[i] = (struct rd_lane){
        .kernel = &kernels[i], .head = (void *)memory[i], .shape = {.slots = 1, .window = 1}};
    kernels[i] = (struct rd_kernel){.code = &codes[i],
                                    .signals = &signals[i],
                                    .device_signals = &signals[i],
                                    .lanes = {&lanes[i]},
                                    .lane_end = 1,
                                    .holds = RD_HOLD_PARKED};
    return engine.kernels[i] = &kernels[i];
}

static void pass(uint64_t us)
{
    fake_ns += us * RD_US;
    rd_schedule(&engine);
}

static void send_to(struct rd_kernel *kernel)
{
    kernel->lanes[0]->head->bell.submitted++;
    rd_wake_for_lane(&engine, kernel->lanes[0]);
}

static void answer(struct rd_kernel *kernel)
{
    struct rd_doorbell *bell = &kernel->lanes[0]->head->bell;

    bell->released = bell->submitted;
}

static void arrive(struct rd_kernel *kernel)
{
    cr_assert_eq(kernel->run_state, RD_LAUNCHED);
    kernel->signals->resident = kernel->signals->ready = kernel->serial;
    pass(5);
}

static void leave(struct rd_kernel *kernel)
{
    cr_assert(kernel->launch_flags & RD_LAUNCH_ONE_CALL ||
              (kernel->run_state == RD_STOPPING && kernel->signals->host.stop));
    kernel->signals->left = kernel->serial;
    pass(5);
}

/* One that is resident with a request in hand, and one that has answered it a while ago. */
static struct rd_kernel *add_busy(uint32_t size)
{
    struct rd_kernel *kernel = add(size);

    send_to(kernel);
    arrive(kernel);
    return kernel;
}

static struct rd_kernel *add_idle(uint32_t size)
{
    struct rd_kernel *kernel = add_busy(size);

    answer(kernel);
    pass(20);
    return kernel;
}

static struct rd_kernel *add_called(uint32_t size)
{
    struct rd_kernel *kernel = add(size);

    send_to(kernel);
    return kernel;
}

Test(scheduler, kernels_that_fit_together_are_never_evicted)
{
    struct rd_kernel *first = add_idle(4), *second = add_idle(4);

    pass(10000000);
    cr_assert(first->run_state == RD_LAUNCHED && second->run_state == RD_LAUNCHED);
    cr_assert_eq(rd_schedule(&engine), UINT64_MAX);
}

Test(scheduler, the_least_recently_used_idle_kernel_makes_room_and_is_launched_again_on_demand)
{
    struct rd_kernel *oldest = add_idle(4), *newer = add_idle(4), *third = add_called(4);

    cr_assert_eq(newer->run_state, RD_LAUNCHED);
    cr_assert_eq(rd_scheduling_of(third).placement, RD_PLACEMENT_WAITING);
    leave(oldest);
    cr_assert_eq(third->run_state, RD_LAUNCHED);
    cr_assert_eq(rd_scheduling_of(oldest).placement, RD_PLACEMENT_ON_DEMAND);
    cr_assert_eq(oldest->lanes[0]->head->kernel % RD_KERNEL_STEP, RD_KERNEL_PARKED);

    answer(third);
    leave(third);
    send_to(oldest);
    cr_assert(oldest->run_state == RD_LAUNCHED && oldest->launch_flags & RD_LAUNCH_HOOK);
}

Test(scheduler, a_request_that_sent_no_wakeup_during_an_eviction_is_still_served)
{
    struct rd_kernel *evicted = add_idle(WHOLE);

    add_called(1);
    evicted->lanes[0]->head->bell.submitted++;
    leave(evicted);
    cr_assert_eq(evicted->run_state, RD_WAITING);
}

Test(scheduler, busy_kernels_take_turns_and_none_is_evicted_before_its_turn_is_over)
{
    struct rd_kernel *running = add_busy(WHOLE), *waiting = add_called(WHOLE);

    for (int turn = 0; turn < 4; turn++) {
        struct rd_kernel *next = waiting;

        pass(400);
        cr_assert_eq(running->run_state, RD_LAUNCHED);
        pass(200);
        leave(running);
        arrive(next);
        waiting = running;
        running = next;
    }
}

Test(scheduler, a_kernel_is_not_evicted_during_its_hook_and_a_long_hook_earns_a_long_turn)
{
    struct rd_kernel *hooked = add_called(WHOLE);

    hooked->signals->resident = hooked->serial;
    add_called(1);
    pass(10000);
    arrive(hooked);
    pass(30000);
    cr_assert_eq(hooked->run_state, RD_LAUNCHED);
    pass(20000);
    cr_assert_eq(hooked->run_state, RD_STOPPING);
}

Test(scheduler, a_small_kernel_in_steady_use_stays_while_two_large_ones_take_turns)
{
    struct rd_kernel *small = add_idle(2), *large = add_busy(4), *other = add(4);

    pass(600);
    send_to(small);
    answer(small);
    send_to(other);
    cr_assert_eq(small->run_state, RD_LAUNCHED);
    leave(large);
    cr_assert(other->run_state == RD_LAUNCHED && small->run_state == RD_LAUNCHED);
}

Test(scheduler, a_long_handler_holds_up_only_the_kernel_that_needs_its_room)
{
    struct rd_kernel *slow = add_busy(2), *whole = add_called(WHOLE);

    pass(600);
    cr_assert_eq(slow->run_state, RD_STOPPING);
    pass(600);

    struct rd_kernel *small = add_idle(2);

    cr_assert_eq(whole->run_state, RD_WAITING);
    leave(slow);
    cr_assert_eq(slow->run_state, RD_WAITING, "it went ahead of the kernel that had waited for it");
    leave(small);
    cr_assert_eq(whole->run_state, RD_LAUNCHED);
}

Test(scheduler, a_launch_that_finds_no_room_evicts_idle_kernels_and_then_gets_the_whole_device)
{
    struct rd_kernel *idle = add_idle(1), *busy = add_busy(1), *stuck = add_called(4);

    pass(10000);
    cr_assert_eq(idle->run_state, RD_LAUNCHED);
    pass(20000);
    leave(idle);
    cr_assert(busy->run_state == RD_LAUNCHED && stuck->run_state == RD_LAUNCHED);

    pass(200000);
    leave(stuck);
    cr_assert_eq(stuck->run_state, RD_WAITING);
    leave(busy);
    arrive(stuck);
    cr_assert_eq(busy->run_state, RD_LAUNCHED);
}

Test(scheduler, a_kernel_that_nobody_has_called_evicts_none)
{
    struct rd_kernel *resident = add_idle(WHOLE), *unwanted = add(1);

    unwanted->holds = 0;
    rd_ensure_launched(&engine, unwanted);
    cr_assert_eq(resident->run_state, RD_LAUNCHED);
    cr_assert_eq(rd_scheduling_of(unwanted).placement, RD_PLACEMENT_ON_DEMAND);
}

Test(scheduler, a_hook_that_has_not_seen_its_state_runs_though_nobody_has_called)
{
    struct rd_kernel *resident = add_idle(WHOLE), *recovered = add(1);

    recovered->holds = 0;
    recovered->code->plan.has_hook = true;
    recovered->next_flags = RD_LAUNCH_FRESH;
    rd_ensure_launched(&engine, recovered);
    leave(resident);
    cr_assert_eq(recovered->run_state, RD_LAUNCHED);
}

Test(scheduler, a_kernel_that_needs_much_staging_is_not_overtaken_by_those_evicted_for_it)
{
    static uint8_t arena[2 * 1024];
    struct rd_kernel *small[2] = {add(1), add(1)}, *large = add(1);

    engine.pools[RD_POOL_STAGING].memory =
        (struct rd_memory){.address = arena, .bytes = sizeof arena};
    for (int i = 0; i < 2; i++) {
        small[i]->code->info.needs.grid_staging.requests = 512;
        send_to(small[i]);
        arrive(small[i]);
    }
    large->code->info.needs.grid_staging.requests = 1024;
    pass(600);
    send_to(large);
    leave(small[0]);
    cr_assert_eq(small[0]->run_state, RD_WAITING);
    leave(small[1]);
    cr_assert_eq(large->run_state, RD_LAUNCHED);
}

Test(scheduler, a_kernel_that_finds_no_staging_gets_the_loan_of_an_idle_one)
{
    static uint8_t arena[2 * 1024];
    struct rd_kernel *first = add(1), *second = add(1);

    engine.pools[RD_POOL_STAGING].memory =
        (struct rd_memory){.address = arena, .bytes = sizeof arena};
    first->code->info.needs.block_staging.replies = 768;
    second->code->info.needs.grid_staging.requests = 512;
    send_to(first);
    arrive(first);
    answer(first);
    pass(20);
    send_to(second);
    cr_assert_eq(second->run_state, RD_WAITING);
    leave(first);
    cr_assert(second->run_state == RD_LAUNCHED && second->loans[0].bytes == 512 &&
              !first->loans[0].bytes);
}

Test(scheduler, kernels_take_turns_for_a_workspace_that_holds_one_of_them)
{
    static uint8_t arena[1024];
    struct rd_kernel *first = add(1), *second = add(1);

    engine.pools[RD_POOL_WORKSPACE].memory =
        (struct rd_memory){.address = arena, .bytes = sizeof arena};
    first->code->plan.workspace_bytes = second->code->plan.workspace_bytes = 1000;
    send_to(first);
    arrive(first);
    answer(first);
    pass(20);
    send_to(second);
    cr_assert_eq(second->run_state, RD_WAITING);
    leave(first);
    cr_assert_eq(second->run_state, RD_LAUNCHED);
}

/* Returns a kernel that was launched just after room had run short. */
static struct rd_kernel *add_in_shortage(uint32_t size)
{
    struct rd_kernel *evicted = add_idle(WHOLE), *kernel = add_called(size);

    leave(evicted);
    arrive(kernel);
    return kernel;
}

Test(scheduler, in_a_shortage_a_quiet_kernel_is_launched_for_one_call_and_parked_once_it_has_left)
{
    struct rd_kernel *kernel = add_in_shortage(1);

    cr_assert(kernel->launch_flags & RD_LAUNCH_ONE_CALL);
    answer(kernel);
    leave(kernel);
    cr_assert_eq(rd_scheduling_of(kernel).placement, RD_PLACEMENT_ON_DEMAND);
    cr_assert_eq(kernel->lanes[0]->head->kernel % RD_KERNEL_STEP, RD_KERNEL_PARKED);
}

Test(scheduler, a_kernel_that_is_called_again_soon_after_one_call_stays)
{
    struct rd_kernel *kernel = add_in_shortage(1);

    answer(kernel);
    leave(kernel);
    pass(100);
    send_to(kernel);
    cr_assert(kernel->run_state == RD_LAUNCHED && !(kernel->launch_flags & RD_LAUNCH_ONE_CALL));
}

Test(scheduler, a_request_that_came_during_a_launch_for_one_call_has_the_kernel_stay)
{
    struct rd_kernel *kernel = add_in_shortage(1);

    answer(kernel);
    send_to(kernel);
    leave(kernel);
    cr_assert(kernel->run_state == RD_LAUNCHED && !(kernel->launch_flags & RD_LAUNCH_ONE_CALL));
}

Test(scheduler, a_waiter_evicts_nobody_for_room_that_a_launch_for_one_call_is_about_to_free)
{
    struct rd_kernel *staying = add_in_shortage(2), *leaving = add(4);

    leave(staying);
    arrive(staying);
    send_to(leaving);
    arrive(leaving);
    answer(staying);
    pass(20);

    struct rd_kernel *waiter = add_called(4);

    cr_assert(staying->run_state == RD_LAUNCHED && waiter->run_state == RD_WAITING);
    answer(leaving);
    leave(leaving);
    cr_assert_eq(waiter->run_state, RD_LAUNCHED);
}
