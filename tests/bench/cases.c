/* Reads a model's cases, and checks replies as python/cases.py checks PyTorch's. */
#include "tests/bench/cases.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RELATIVE_ERROR 1e-4
#define F16_RELATIVE_ERROR 1e-2 /* a cosine of 0.99995 */
#define SCORE_ERROR 1e-3        /* of the best score: twice what rounding it to f16 can do */

static uint64_t file_bytes(const struct bench_cases *cases)
{
    return sizeof *cases +
           cases->count * (cases->outputs * sizeof(double) + cases->inputs * sizeof(float));
}

struct bench_cases *bench_read_cases(const char *directory, const char *model, struct rd_error *err)
{
    char path[PATH_MAX];
    struct stat info;

    snprintf(path, sizeof path, "%s/%s/cases", directory, model);

    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0) {
        rd_fail_errno(err, "%s", path);
        return NULL;
    }

    size_t size = fstat(fd, &info) ? 0 : info.st_size;
    struct bench_cases *cases = size > sizeof *cases ? malloc(size) : NULL;

    if (!cases || read(fd, cases, size) != (ssize_t)size || file_bytes(cases) != size) {
        rd_fail(err, RINGD_E_SYSTEM, "cannot read the whole of %s", path);
        free(cases);
        cases = NULL;
    }
    close(fd);
    return cases;
}

const float *bench_case_input(const struct bench_cases *cases, uint64_t n)
{
    const void *inputs = cases->answers + cases->count * cases->outputs;

    return (const float *)inputs + n % cases->count * cases->inputs;
}

static const double *answer(const struct bench_cases *cases, uint64_t n)
{
    return cases->answers + n % cases->count * cases->outputs;
}

/* What is not finite comes out as at least 65,536, which no answer is near. */
static float from_f16(uint16_t half)
{
    uint32_t bits = (uint32_t)(half & 0x8000) << 16 | (uint32_t)(half & 0x7fff) << 13;
    float value;

    memcpy(&value, &bits, sizeof value);
    return value * 0x1p112f;
}

/* The comparisons here are written so that a NaN fails them. */
int bench_check_values(const struct bench_cases *cases, uint64_t n, const void *values,
                       struct rd_error *err)
{
    const double *expected = answer(cases, n);
    bool f16 = cases->element_bytes == 2;
    double difference = 0, size = 0;

    for (size_t i = 0; i < cases->outputs; i++) {
        double value = f16 ? from_f16(((const uint16_t *)values)[i]) : ((const float *)values)[i];

        difference += (value - expected[i]) * (value - expected[i]);
        size += expected[i] * expected[i];
    }

    double error = sqrt(difference / size);

    if (error <= (f16 ? F16_RELATIVE_ERROR : RELATIVE_ERROR))
        return RINGD_OK;
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "reply %" PRIu64 " has a relative error of %.2g", n,
                   error);
}

/* An answer is the ids of the best rows, more than BENCH_TOP_K of them, and then their scores. */
int bench_check_neighbours(const struct bench_cases *cases, uint64_t n,
                           const uint64_t ids[BENCH_TOP_K], const float scores[BENCH_TOP_K],
                           struct rd_error *err)
{
    size_t known = cases->outputs / 2;
    const double *best_ids = answer(cases, n), *best_scores = best_ids + known;
    double slack = SCORE_ERROR * best_scores[0];
    uint64_t seen = 0;

    for (unsigned rank = 0; rank < BENCH_TOP_K; rank++) {
        size_t at = 0;

        while (at < known && best_ids[at] != (double)ids[rank])
            at++;
        if (at == known || seen >> at & 1 ||
            !(fabs(scores[rank] - best_scores[at]) <= slack &&
              fabs(scores[rank] - best_scores[rank]) <= slack))
            return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                           "reply %" PRIu64 " has row %" PRIu64
                           " with %g at rank %u, not row %.0f with %g",
                           n, ids[rank], scores[rank], rank, best_ids[rank], best_scores[rank]);
        seen |= UINT64_C(1) << at;
    }
    return RINGD_OK;
}
