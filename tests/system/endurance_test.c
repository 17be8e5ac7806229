/*
 * What goes wrong only once in a great many times, or adds up. These run small, unless
 * RINGD_TEST_FULL=1 is in the environment; `./dev endure` sets it.
 */
#include "tests/system/harness/http.h"
#include "tests/system/harness/raw_socket.h"

#include <math.h>
#include <sys/mman.h>

/* Without Criterion's time limit: the fixture's starts again at each still_going(). */
#define ENDURANCE_TEST(name)                                           \
    static void name##_body(void);                                     \
    Test(endurance, name, .init = fixture_open, .fini = fixture_close) \
    {                                                                  \
        name##_body();                                                 \
        fixture_pass();                                                \
    }                                                                  \
    static void name##_body(void)

#define CALLERS 8

static bool is_full(void)
{
    const char *choice = getenv("RINGD_TEST_FULL");

    return choice && strcmp(choice, "1") == 0;
}

static uint64_t how_many(uint64_t small, uint64_t full)
{
    return is_full() ? full : small;
}

static void still_going(uint64_t done)
{
    note("after %" PRIu64, done);
    alarm(TEST_SECONDS);
}

ENDURANCE_TEST(no_message_is_stale_or_torn_in_a_lane_of_four)
{
    const uint64_t count = how_many(on_gpu() ? 1000000 : 30000, 10000000);

    daemon_start("echo");
    ringd_queue *queue = open_queue_with(LANE, "echo", .capacity = 4);
    for (uint64_t id = 0, sent = 0; id < count; id++) {
        for (; sent < count && sent - id < 4; sent++)
            submit_echo(queue, mixed_size(sent), sent);
        expect_echo(queue, mixed_size(id), id);
        if (id % 1024 == 0)
            still_going(id);
    }
    ringd_close(queue);
}

#define SWEEP 50

/* Calls after pauses that run from a quarter under `gap_ns` to a quarter over. */
static void sweep_around(ringd_queue *queue, uint64_t gap_ns)
{
    for (uint64_t i = 0; i < SWEEP; i++) {
        uint64_t due = rd_now_ns() + gap_ns * 3 / 4 + gap_ns * i / SWEEP / 2;

        while (rd_now_ns() < due)
            rd_relax();
        assert_echoes(queue, 16);
        /* An idle engine's tick would hide a lost wake-up. A full run has the machine to itself. */
        if (is_full() && rd_now_ns() - due > 900 * RD_MS)
            cr_assert_fail("only a tick woke the kernel");
    }
}

static void meet_parkings(unsigned idle_ms, uint64_t count)
{
    /* A look at the status takes as long as several sweeps. */
    const uint64_t burst = how_many(SWEEP, 10 * (uint64_t)SWEEP);
    uint64_t gap_ns = idle_ms * RD_MS + 100 * RD_US, launches = 0;

    daemon_start(variant("echo", text("mode: event_driven\nidle_ms: %u", idle_ms)));
    /* A caller that went to sleep would send a wake-up, and so hide a lost one too. */
    ringd_queue *queue = open_queue_with(LANE, "echo", .spin_us = RINGD_FOREVER);

    for (uint64_t sent = 0; sent < count || launches < burst; sent += burst) {
        for (uint64_t i = 0; i < burst; i += SWEEP)
            sweep_around(queue, gap_ns);
        /* Homes in on the gap after which it has parked half of the time. */
        uint64_t parked = (uint64_t)int_at(kernel_status("echo"), "/launches") - launches;
        gap_ns = parked < burst / 2 ? gap_ns * 5 / 4 : gap_ns * 4 / 5;
        launches += parked;
        cr_assert(gap_ns < 100 * RD_MS, "it hardly ever parks");
        cr_assert(gap_ns > 0, "it parks after every call");
        still_going(sent);
        if (is_full() && (sent + burst) % (count / 10) == 0)
            cr_log_info("%" PRIu64 " requests, %" PRIu64 " launches, %" PRIu64 " ns apart",
                        sent + burst, launches, gap_ns);
    }
    ringd_close(queue);
}

ENDURANCE_TEST(a_request_that_arrives_as_the_kernel_parks_is_never_lost)
{
    meet_parkings(0, how_many(on_gpu() ? 3000 : 500, 1000000));
}

ENDURANCE_TEST(a_request_that_arrives_as_idle_ms_runs_out_is_never_lost)
{
    meet_parkings(1, how_many(on_gpu() ? 3000 : 500, 5000));
}

/* What the daemon's two processes hold. */
struct holdings {
    long descriptors, mappings, heap_kib;
    double device_bytes, pinned_bytes;
};

static void add_process(struct holdings *sum, pid_t process)
{
    sum->descriptors += descriptors_of(process);
    sum->heap_kib += figure_of(process, "RssAnon");
    /* Lanes, and the CPU engine's kernels and their memory. */
    for (const char *at = read_text(text("/proc/%d/maps", process)); (at = strstr(at, "/memfd:"));
         at++)
        sum->mappings++;
}

static struct holdings holdings(void)
{
    const char *metrics = scrape();
    struct holdings sum = {
        .device_bytes = value_in(metrics, "ringd_device_memory_size_bytes") -
                        value_in(metrics, "ringd_device_memory_free_bytes"),
        .pinned_bytes = value_in(metrics, "ringd_kernel_pinned_memory_bytes{kernel='echo'}"),
    };

    cr_assert(sum.device_bytes > 0 && sum.pinned_bytes > 0, "%s", metrics);
    add_process(&sum, daemon_pid());
    add_process(&sum, engine_pid());
    return sum;
}

static bool is_level(struct holdings before, struct holdings after, unsigned gpu_slack_mib)
{
    /* A GPU's figure is the whole device's, and only a full run has no other tests beside it. */
    double slack = !on_gpu() ? 0 : is_full() ? gpu_slack_mib << 20 : INFINITY;

    return after.descriptors <= before.descriptors && after.mappings <= before.mappings &&
           after.pinned_bytes <= before.pinned_bytes &&
           after.device_bytes <= before.device_bytes + slack &&
           (SANITIZED || after.heap_kib < before.heap_kib + 3000);
}

static const char *describe(struct holdings each)
{
    return text(
        "%ld descriptors, %ld mappings, %ld KiB of heap, %.0f bytes on the device, %.0f pinned",
        each.descriptors, each.mappings, each.heap_kib, each.device_bytes, each.pinned_bytes);
}

static void assert_levels_off(struct holdings before, unsigned gpu_slack_mib)
{
    struct holdings after;

    EVENTUALLY(is_level(before, after = holdings(), gpu_slack_mib) || (usleep(100000), false),
               "%s became %s", describe(before), describe(after));
    ASSERT_EQ(int_at(ringctl("status"), "/engine/restarts"), 0);
    if (is_full())
        cr_log_info("%s; then %s", describe(before), describe(after));
}

static struct {
    uint32_t stop;
    uint64_t answered[CALLERS];
} * shared;

/* Keeps four in flight. An outcome that was lost or doubled would put the ids out of step. */
static int call_until_stopped(unsigned index)
{
    ringd_queue *queue = worker_queue("echo");
    const ringd_reply *reply;
    void *room;

    for (uint64_t id = 0, sent = 0;; id++) {
        for (; sent - id < 4 && !__atomic_load_n(&shared->stop, __ATOMIC_RELAXED); sent++) {
            WORKER_CHECK(ringd_reserve(queue, mixed_size(sent), &room, 0) == RINGD_OK);
            echo_pack(room, mixed_size(sent), sent);
            WORKER_CHECK(ringd_submit(queue, &(ringd_request){sizeof(ringd_request), .id = sent},
                                      mixed_size(sent)) == RINGD_OK);
        }
        if (id == sent)
            return 0;
        WORKER_CHECK(ringd_poll(queue, &reply, PATIENCE_US) == RINGD_OK);
        WORKER_CHECK(reply->id == id && echo_matches(reply, mixed_size(id), id));
        __atomic_store_n(&shared->answered[index], id + 1, __ATOMIC_RELAXED);
    }
}

static void reload(uint64_t times)
{
    for (uint64_t i = 0; i < times; i++) {
        ringctl("load", manifest("echo"));
        still_going(i);
    }
}

static void reload_under_callers(uint64_t warm_up, uint64_t times, unsigned gpu_slack_mib)
{
    uint64_t answered = 0;
    pid_t callers[CALLERS];

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    daemon_start_monitored("echo", "");
    for (unsigned i = 0; i < CALLERS; i++)
        callers[i] = start_worker(call_until_stopped, i);
    for (unsigned i = 0; i < CALLERS; i++)
        EVENTUALLY(__atomic_load_n(&shared->answered[i], __ATOMIC_RELAXED), "a caller never began");

    reload(warm_up);
    struct holdings before = holdings();
    reload(times);
    assert_levels_off(before, gpu_slack_mib);

    __atomic_store_n(&shared->stop, 1, __ATOMIC_RELAXED);
    for (unsigned i = 0; i < CALLERS; i++) {
        ASSERT_EQ(reap(callers[i]), 0);
        answered += shared->answered[i];
    }
    EVENTUALLY((uint64_t)int_at(kernel_status("echo"), "/messages") == answered,
               "the kernel did not run just the %" PRIu64 " that were answered", answered);
}

ENDURANCE_TEST(reloads_under_busy_callers_give_one_outcome_each_and_ringd_leaks_nothing)
{
    /* A driver may keep 2.5 KiB of each load, and takes the GPU's memory 2 MiB at a time. */
    reload_under_callers(how_many(1, 50), how_many(4, 1000), 4);
}

/* With a request in flight, and the next half written. */
static int be_killed(unsigned index)
{
    ringd_queue *queue = worker_queue("echo");
    void *room;

    WORKER_CHECK(ringd_reserve(queue, 1000, &room, 0) == RINGD_OK);
    echo_pack(room, 1000, index);
    WORKER_CHECK(ringd_submit(queue, NULL, 1000) == RINGD_OK);
    WORKER_CHECK(ringd_reserve(queue, 1000, &room, 0) == RINGD_OK);
    echo_pack(room, 500, index);
    return raise(SIGKILL);
}

ENDURANCE_TEST(callers_killed_halfway_through_writing_leave_nothing_pinned)
{
    daemon_start_monitored("echo", "");
    ringd_queue *steady = open_queue(LANE, "echo");
    struct holdings before = holdings();

    for (unsigned i = 0; i < how_many(32, 5000); i++) {
        ASSERT_EQ(reap(start_worker(be_killed, i)), 128 + SIGKILL);
        assert_echoes(steady, 1000);
        still_going(i);
    }
    assert_levels_off(before, 64);
    ringd_close(steady);
}
