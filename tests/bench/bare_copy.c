/* The ceiling over large messages: the copy engines, moving pinned memory both ways at once. */
#include <assert.h>
#include <string.h>

#include "tests/bench/device.h"
#include "tests/bench/worker.h"

/* One copy stands for so many messages that the time of starting and waiting drops out. */
#define MESSAGE_BYTES ((size_t)65536)
#define MESSAGES 512u
#define COPY_BYTES (MESSAGES * MESSAGE_BYTES)

/* Checking every byte would take longer than the copy, so timed rounds change only both ends. */
#define MARK_BYTES 64

static_assert(MESSAGE_BYTES <= BENCH_MAX_BYTES, "a message is one payload");

/* Each round sends the request up into one buffer, while the last comes down from the other. */
struct copier {
    struct bench_worker *worker;
    struct bench_device device; /* its stream goes up */
    CUstream down;
    CUdeviceptr buffers[2];
    uint8_t *request, *reply;
    uint64_t round;
};

static int copy_both_ways(struct copier *copier)
{
    struct rd_error *err = copier->worker->err;
    CUdeviceptr to = copier->buffers[copier->round % 2];
    CUdeviceptr from = copier->buffers[(copier->round + 1) % 2];

    memcpy(copier->request, bench_payload(copier->round), MARK_BYTES);
    memcpy(copier->request + COPY_BYTES - MARK_BYTES, bench_payload(copier->round), MARK_BYTES);
    copier->round++;
    if (DRIVER(cuMemcpyHtoDAsync(to, copier->request, COPY_BYTES, copier->device.stream)) ||
        DRIVER(cuMemcpyDtoHAsync(copier->reply, from, COPY_BYTES, copier->down)) ||
        DRIVER(cuStreamSynchronize(copier->down)))
        return err->status;
    return bench_device_wait(&copier->device, err);
}

static int run_round(void *context, uint64_t n)
{
    struct copier *copier = context;
    struct bench_worker *worker = copier->worker;
    uint64_t due = copier->round - 1;

    (void)n;
    if (copy_both_ways(copier) || bench_check(worker, due, copier->reply, MARK_BYTES))
        return worker->err->status;
    return bench_check(worker, due, copier->reply + COPY_BYTES - MARK_BYTES, MARK_BYTES);
}

/* Fills the request with noise, and sees all of it come back once. */
static int prime(struct copier *copier)
{
    const size_t between = COPY_BYTES - MARK_BYTES - MARK_BYTES;

    for (unsigned i = 0; i < MESSAGES; i++)
        memcpy(copier->request + i * MESSAGE_BYTES, bench_payload(i), MESSAGE_BYTES);
    if (copy_both_ways(copier) || run_round(copier, 0))
        return copier->worker->err->status;
    if (memcmp(copier->reply + MARK_BYTES, copier->request + MARK_BYTES, between) != 0)
        return rd_fail(copier->worker->err, RINGD_E_BAD_PAYLOAD, "the copy is not what was sent");
    return RINGD_OK;
}

int bench_time_copies(struct bench_worker *worker)
{
    struct rd_error *err = worker->err;
    struct copier copier = {.worker = worker};
    struct bench_calls calls = {&copier, .call = run_round, .weight = MESSAGES, .averaged = true};

    if (bench_device_open(&copier.device, "bare_copy", 2 * COPY_BYTES, err) ||
        DRIVER(cuStreamCreate(&copier.down, CU_STREAM_NON_BLOCKING)) ||
        DRIVER(cuMemAlloc(&copier.buffers[0], COPY_BYTES)) ||
        DRIVER(cuMemAlloc(&copier.buffers[1], COPY_BYTES)))
        return err->status;
    copier.request = copier.device.memory;
    copier.reply = copier.request + COPY_BYTES;
    if (prime(&copier))
        return err->status;
    bench_await_go(worker);
    return bench_time_calls(worker, &calls);
}
