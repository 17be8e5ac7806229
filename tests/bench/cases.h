/* A model's pool of inputs, with the answers that python/models.py worked out in float64. */
#ifndef BENCH_CASES_H
#define BENCH_CASES_H

#include <stdint.h>

#include "proto/base/error.h"

#define BENCH_TOP_K 10u

/* As in the file, where the answers and then the inputs follow. Call n uses case n % count. */
struct bench_cases {
    uint64_t count;
    uint64_t inputs;        /* floats in each case; for an ONNX model, the words of its request */
    uint64_t outputs;       /* doubles in each answer */
    uint64_t element_bytes; /* of a network's reply: 4, or 2 for f16 */
    double answers[];
};

/* Reads DIRECTORY/MODEL/cases, or gives NULL. free() them. */
struct bench_cases *bench_read_cases(const char *directory, const char *model,
                                     struct rd_error *err);

const float *bench_case_input(const struct bench_cases *cases, uint64_t n);

/* For a network: fails unless `values` are within a relative error of 1e-4, or in f16 1e-2. */
int bench_check_values(const struct bench_cases *cases, uint64_t n, const void *values,
                       struct rd_error *err);

/* For an index: fails unless these are the best rows in order, ties and rounding aside. */
int bench_check_neighbours(const struct bench_cases *cases, uint64_t n,
                           const uint64_t ids[BENCH_TOP_K], const float scores[BENCH_TOP_K],
                           struct rd_error *err);

#endif
