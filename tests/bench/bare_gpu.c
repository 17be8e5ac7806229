/*
 * ringd-bench-gpu: the workers for the GPU baselines. It is a program apart so that ringd-bench
 * starts on a machine without NVIDIA's driver.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"
#include "proto/wire/lane_memory.h"
#include "tests/bench/device.h"
#include "tests/bench/kernels/bare.h"
#include "tests/bench/worker.h"

/* ---- Launch on mapped memory, then synchronise ---- */

struct launcher {
    struct bench_worker *worker;
    struct bench_device device;
};

/* The request starts the memory, and the reply follows it at BENCH_MAX_BYTES. */
static int launch_copy(void *context, uint64_t n)
{
    struct launcher *launcher = context;
    struct bench_worker *worker = launcher->worker;
    struct bench_device *device = &launcher->device;
    unsigned bytes = worker->job->bytes, vectors = (bytes + 15) / 16;
    unsigned threads = vectors < BARE_COPY_THREADS ? vectors : BARE_COPY_THREADS;
    CUdeviceptr reply = device->address + BENCH_MAX_BYTES;
    void *arguments[] = {&device->address, &reply, &vectors};

    memcpy(device->memory, bench_payload(n), bytes);
    if (bench_device_launch(device, (vectors + threads - 1) / threads, threads, arguments,
                            worker->err) ||
        bench_device_wait(device, worker->err))
        return worker->err->status;
    return bench_check(worker, n, (uint8_t *)device->memory + BENCH_MAX_BYTES, bytes);
}

/* A client that cannot reach MPS silently gets a context of its own. */
static int check_mps(struct bench_worker *worker)
{
    const CUdevice_attribute mps_enabled = 133; /* which cuda.h lacks before 12.3 */
    int enabled;

    if (cuDeviceGetAttribute(&enabled, mps_enabled, 0) || enabled == worker->job->under_mps)
        return RINGD_OK;
    return rd_fail(worker->err, RINGD_E_SYSTEM, "the worker is %s MPS",
                   enabled ? "under" : "not under");
}

static int time_launches(struct bench_worker *worker)
{
    struct launcher launcher = {.worker = worker};
    struct bench_calls calls = {&launcher, NULL, launch_copy, .weight = 1};

    /* The first launch loads the kernel. Its payload is not that of the first timed one. */
    if (bench_device_open(&launcher.device, "bare_copy", 2 * BENCH_MAX_BYTES, worker->err) ||
        check_mps(worker) || launch_copy(&launcher, 1))
        return worker->err->status;
    bench_await_go(worker);
    return bench_time_calls(worker, &calls);
}

/* ---- Resident kernels ---- */

/* The host's end of one ring. */
struct feeder {
    struct bench_worker worker;
    struct bare_ring *ring;
    pthread_t thread;
};

/* Spins until the GPU's word has passed `n`. The clock is read only when a wait grows long. */
static int await_answer(struct feeder *feeder, unsigned n)
{
    uint64_t deadline = 0;

    /* acquire: pairs with the release in bare_ring_echo() */
    for (unsigned spins = 1; RD_LOAD(feeder->ring->answered.value, ACQUIRE) <= n; spins++) {
        if (spins % (1u << 20))
            continue;
        if (!deadline)
            deadline = rd_now_ns() + BENCH_REPLY_WAIT_US * RD_US;
        else if (rd_now_ns() > deadline)
            return rd_fail(feeder->worker.err, RINGD_E_TIMEOUT, "the bare kernel does not answer");
    }
    return RINGD_OK;
}

static int echo_word(void *context, uint64_t n)
{
    struct feeder *feeder = context;

    RD_STORE(feeder->ring->sent.value, n + 1, RELAXED);
    if (await_answer(feeder, n))
        return feeder->worker.err->status;
    if (RD_LOAD(feeder->ring->answered.value, RELAXED) != n + 1)
        return rd_fail(feeder->worker.err, RINGD_E_BAD_PAYLOAD, "another word came back");
    return RINGD_OK;
}

static int send_batch(void *context, uint64_t n)
{
    struct feeder *feeder = context;

    memcpy(feeder->ring->requests[n % BARE_RING_BATCHES], bench_payload(n), BARE_BATCH_BYTES);
    /* release: pairs with the acquire in load_word() */
    RD_STORE(feeder->ring->sent.value, n + 1, RELEASE);
    return RINGD_OK;
}

static int receive_batch(void *context, uint64_t n)
{
    struct feeder *feeder = context;

    if (await_answer(feeder, n))
        return feeder->worker.err->status;
    return bench_check(&feeder->worker, n, feeder->ring->replies[n % BARE_RING_BATCHES],
                       BARE_BATCH_BYTES);
}

/* A failure is left in the feeder's own stats. */
static void *feed(void *context)
{
    struct feeder *feeder = context;
    struct bench_calls words = {feeder, NULL, echo_word, .weight = 1};
    struct bench_stream batches = {feeder, send_batch, receive_batch, BARE_RING_BATCHES,
                                   .weight = BARE_BATCH_MESSAGES};

    if (feeder->worker.job->work == BENCH_GPU_WORD)
        bench_time_calls(&feeder->worker, &words);
    else
        bench_time_stream(&feeder->worker, &batches);
    return NULL;
}

static int feed_rings(struct bench_worker *worker, struct bare_ring *rings, unsigned count)
{
    struct feeder feeders[BENCH_MAX_WORKERS];
    unsigned started = 0;

    for (; started < count; started++) {
        struct feeder *feeder = &feeders[started];

        feeder->worker = bench_worker_at(worker->shared, started);
        feeder->ring = &rings[started];
        if (pthread_create(&feeder->thread, NULL, feed, feeder))
            break;
    }
    for (unsigned i = 0; i < started; i++)
        pthread_join(feeders[i].thread, NULL);
    if (started < count)
        return rd_fail(worker->err, RINGD_E_SYSTEM, "cannot start %u threads", count);
    return RINGD_OK;
}

/* All the rings share one context: those of two processes would take turns on the GPU. */
static int time_resident(struct bench_worker *worker, const char *function, unsigned threads)
{
    unsigned count = worker->job->queues;
    struct bench_device device;
    void *arguments[] = {&device.address};

    if (bench_device_open(&device, function, count * sizeof(struct bare_ring), worker->err) ||
        bench_device_launch(&device, count, threads, arguments, worker->err))
        return worker->err->status;
    bench_await_go(worker);

    struct bare_ring *rings = device.memory;
    int status = feed_rings(worker, rings, count);

    for (unsigned i = 0; i < count; i++)
        RD_STORE(rings[i].sent.value, BARE_STOP, RELAXED);
    return bench_device_wait(&device, worker->err) ? worker->err->status : status;
}

static int work(struct bench_worker *worker)
{
    if (worker->job->work == BENCH_GPU_WORD)
        return time_resident(worker, "bare_word_echo", 1);
    if (worker->job->work == BENCH_GPU_RING)
        return time_resident(worker, "bare_ring_echo", BARE_RING_THREADS);
    if (worker->job->work == BENCH_GPU_COPY)
        return bench_time_copies(worker);
    return worker->job->work == BENCH_GPU_READ ? bench_time_reads(worker) : time_launches(worker);
}

int main(int argc, char **argv)
{
    return bench_worker_main(argv[argc - 1], work);
}
