/* The floor under a search: how fast the GPU gets through the largest matrix, by any means. */
#include <assert.h>
#include <string.h>

#include "proto/base/clock.h"
#include "tests/bench/device.h"
#include "tests/bench/kernels/bare.h"
#include "tests/bench/models.h"
#include "tests/bench/worker.h"

/* Launched back to back, so that the time of launching and waiting drops out. */
#define PASSES 32u

#define TILES (BENCH_MATRIX_BYTES / BENCH_MAX_BYTES)
static_assert(BENCH_MATRIX_BYTES % BENCH_MAX_BYTES == 0, "the matrix is whole payloads");

struct reader {
    struct rd_error *err;
    struct bench_device device;
    CUdeviceptr matrix, copy, sums;
    uint32_t matrix_sum;
    uint32_t reads;

    /* 0 is a copy of half the matrix instead, which moves as many bytes. */
    unsigned blocks;
};

/* The matrix is one payload of noise over and over, as zeros might be quicker to read. */
static int fill(struct reader *reader, struct rd_error *err)
{
    const uint8_t *tile = bench_payload(0);

    for (size_t i = 0; i < BENCH_MAX_BYTES; i += sizeof(uint32_t)) {
        uint32_t word;

        memcpy(&word, tile + i, sizeof word);
        reader->matrix_sum += word * (uint32_t)TILES;
    }
    if (DRIVER(cuMemAlloc(&reader->matrix, BENCH_MATRIX_BYTES)) ||
        DRIVER(cuMemAlloc(&reader->copy, BENCH_MATRIX_BYTES / 2)) ||
        DRIVER(cuMemAlloc(&reader->sums, BARE_READ_SUMS * sizeof(uint32_t))) ||
        DRIVER(cuMemsetD32(reader->sums, 0, BARE_READ_SUMS)) ||
        DRIVER(cuMemcpyHtoD(reader->matrix, tile, BENCH_MAX_BYTES)))
        return err->status;
    for (size_t done = BENCH_MAX_BYTES; done < BENCH_MATRIX_BYTES; done *= 2) {
        size_t left = BENCH_MATRIX_BYTES - done;

        if (DRIVER(cuMemcpyDtoD(reader->matrix + done, reader->matrix, done < left ? done : left)))
            return err->status;
    }
    return DRIVER(cuCtxSynchronize());
}

static int start_pass(struct reader *reader, struct rd_error *err)
{
    unsigned vectors = BENCH_MATRIX_BYTES / 16;
    void *arguments[] = {&reader->matrix, &vectors, &reader->sums};

    if (!reader->blocks)
        return DRIVER(cuMemcpyDtoDAsync(reader->copy, reader->matrix, BENCH_MATRIX_BYTES / 2,
                                        reader->device.stream));
    reader->reads++;
    return bench_device_launch(&reader->device, reader->blocks, BARE_READ_THREADS, arguments, err);
}

static int run_passes(void *context, uint64_t n)
{
    struct reader *reader = context;

    (void)n;
    for (unsigned i = 0; i < PASSES; i++)
        if (start_pass(reader, reader->err))
            return reader->err->status;
    return bench_device_wait(&reader->device, reader->err);
}

static int check_sums(void *context, uint64_t n)
{
    struct reader *reader = context;
    struct rd_error *err = reader->err;
    const uint32_t *sums = reader->device.memory;
    uint32_t total = 0;

    (void)n;
    if (DRIVER(cuMemcpyDtoH(reader->device.memory, reader->sums, BARE_READ_SUMS * sizeof *sums)))
        return err->status;
    for (unsigned i = 0; i < BARE_READ_SUMS; i++)
        total += sums[i];
    if (total != reader->reads * reader->matrix_sum)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the bare kernel did not read the whole matrix");
    return RINGD_OK;
}

/* Tries the copy and several grids, twice over so that each is tried warm, and keeps the best. */
static int choose_way(struct reader *reader, struct rd_error *err)
{
    static const unsigned per_processor[] = {0, 2, 4, 8, 32, 128};
    const size_t ways = sizeof per_processor / sizeof *per_processor;
    uint64_t best_ns = UINT64_MAX;
    unsigned best = 0;
    int processors;
    CUdevice gpu;

    if (DRIVER(cuCtxGetDevice(&gpu)) ||
        DRIVER(cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu)))
        return err->status;
    for (size_t i = 0; i < 2 * ways; i++) {
        uint64_t began_ns = rd_now_ns();

        reader->blocks = per_processor[i % ways] * processors;
        if (run_passes(reader, i))
            return err->status;

        uint64_t ns = rd_now_ns() - began_ns;

        if (ns < best_ns) {
            best_ns = ns;
            best = reader->blocks;
        }
    }
    reader->blocks = best;
    return check_sums(reader, 0);
}

int bench_time_reads(struct bench_worker *worker)
{
    struct rd_error *err = worker->err;
    struct reader reader = {.err = err};
    struct bench_calls calls = {&reader, .call = run_passes, .check = check_sums, .weight = PASSES,
                                .averaged = true};

    if (bench_device_open(&reader.device, "bare_read", BARE_READ_SUMS * sizeof(uint32_t), err) ||
        fill(&reader, err) || choose_way(&reader, err))
        return err->status;
    bench_await_go(worker);
    return bench_time_calls(worker, &calls);
}
