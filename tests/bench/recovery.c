/* From a fault to the next good reply, and from a bare process's start to a running kernel. */
#include "tests/bench/recovery.h"

#include <sys/mman.h>
#include <unistd.h>

#include <ringd/ringd.h>

#include "proto/base/clock.h"
#include "tests/bench/group.h"
#include "tests/bench/worker.h"

#define SAMPLES 5
#define PATIENCE_NS (30 * RD_SECOND)

struct touch {
    uint64_t address;
    uint32_t stray;
};

/* The longest time between two of the bystander's replies, until the culprit has its outcome. */
static int time_fault(ringd_queue *culprit, ringd_queue *bystander, bool writes, uint32_t *sample,
                      struct rd_error *err)
{
    const struct touch harmless = {0};
    uint64_t last = rd_now_ns(), give_up = last + PATIENCE_NS, longest = 0;
    const ringd_reply *reply;
    bool answered = false;
    void *room;
    int status = ringd_reserve(culprit, sizeof harmless, &room, 0);

    if (status)
        return bench_library_failed(err, status, "ringd_reserve");
    *(struct touch *)room = (struct touch){.stray = 1};
    status = ringd_submit(culprit, &(ringd_request){sizeof(ringd_request), .type = writes},
                          sizeof harmless);
    while (!status && !answered && last < give_up) {
        bench_sleep(RD_MS); /* so that it is seldom a suspect itself */
        answered = ringd_poll(culprit, &reply, 0) == RINGD_OK &&
                   reply->status == (writes ? RINGD_E_UNDONE : RINGD_E_FAULT);
        status = ringd_call(bystander, NULL, &harmless, sizeof harmless, &reply,
                            (int64_t)(PATIENCE_NS / RD_US));

        uint64_t now = rd_now_ns();

        longest = now - last > longest ? now - last : longest;
        last = now;
    }
    *sample = bench_sample(longest);
    if (!status && answered && *(const uint32_t *)reply->data)
        return rd_fail(err, RINGD_E_INVALID, "half a write was read");
    if (status)
        return bench_library_failed(err, status, "a call beside a fault");
    return answered ? 0 : rd_fail(err, RINGD_E_TIMEOUT, "the culprit was not told of its fault");
}

static int time_faults(struct bench_rig *rig, bool writes, struct bench_result *result,
                       struct rd_error *err)
{
    const char *kernel = rig->daemon.kernel;
    ringd_queue *culprit = NULL, *bystander = NULL;
    uint32_t samples[SAMPLES];
    ringd_conn *conn = NULL;
    int status;

    if ((status = ringd_connect(rig->daemon.directory, NULL, &conn)) ||
        (status = ringd_open(conn, kernel, NULL, &culprit)) ||
        (status = ringd_open(conn, kernel, NULL, &bystander)))
        bench_library_failed(err, status, "opening the queues");
    for (unsigned i = 0; i < SAMPLES && !status; i++) {
        status = time_fault(culprit, bystander, writes, &samples[i], err);
        if (!status) /* or the third would be quarantined */
            status = bench_ringctl((const char *[]){"ringctl", "resume", kernel, NULL}, NULL, err);
    }
    ringd_close(culprit);
    ringd_close(bystander);
    ringd_disconnect(conn);
    if (status)
        return status;
    bench_daemon_stop(&rig->daemon, false);
    result->samples = SAMPLES;
    bench_take_percentiles(samples, result);
    return 0;
}

int bench_time_recovery(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    return time_faults(rig, false, result, err);
}

int bench_time_undoing(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    return time_faults(rig, true, result, err);
}

static int run_bare(const char *argument, int output, int cubin, struct rd_error *err)
{
    struct bench_process process;

    if (bench_spawn(&process, (const char *[]){"ringd-bench-start", argument, NULL}, output, -1,
                    cubin, err))
        return err->status;
    return bench_finish(&process, rd_now_ns() + PATIENCE_NS, err);
}

static int time_starts(int cubin, int times, uint32_t *samples, struct rd_error *err)
{
    if (run_bare("compile", cubin, -1, err))
        return err->status;
    for (unsigned i = 0; i < SAMPLES; i++) {
        uint64_t began = rd_now_ns(), seen;

        if (run_bare(NULL, times, cubin, err))
            return err->status;
        if (pread(times, &seen, sizeof seen, (off_t)(i * sizeof seen)) != sizeof seen)
            return rd_fail(err, RINGD_E_SYSTEM, "ringd-bench-start gave no time");
        samples[i] = bench_sample(seen - began);
    }
    return 0;
}

int bench_time_bare_start(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    uint32_t samples[SAMPLES];
    int cubin, times, status;

    if (bench_on_cpu(rig))
        return rd_fail(err, BENCH_SKIP, "ringd is on the CPU engine");
    cubin = memfd_create("cubin", MFD_CLOEXEC);
    times = memfd_create("times", MFD_CLOEXEC);
    status = cubin < 0 || times < 0 ? rd_fail_errno(err, "memfd_create")
                                    : time_starts(cubin, times, samples, err);
    close(cubin);
    close(times);
    if (status)
        return status;
    result->samples = SAMPLES;
    bench_take_percentiles(samples, result);
    return 0;
}
