/* Results for people, as tables, and for programs, as JSON. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <stdio.h>

#include "tests/bench/daemon.h"
#include "tests/bench/plan.h"

struct bench_report {
    struct bench_result results[BENCH_MAX_PLAN]; /* by trial */
    bool chosen[BENCH_MAX_PLAN];                 /* by row */
};

/* Trials are printed as they end, so that a run cut short still shows them. */
void bench_print_heading(FILE *to, const struct bench_daemon *daemon, uint32_t seed);
void bench_print_trial(FILE *to, const struct bench_trial *trial,
                       const struct bench_result *result);

void bench_print_rows(FILE *to, const struct bench_report *report);
void bench_print_json(FILE *to, const struct bench_report *report,
                      const struct bench_daemon *daemon);

#endif
