/* The benchmark's Python half, python/serve.py: one process, started when it is first needed. */
#ifndef BENCH_SCRIPT_H
#define BENCH_SCRIPT_H

#include "tests/bench/plan.h"
#include "tests/bench/process.h"

struct bench_script {
    const char *python;
    const char *directory; /* the daemon's runtime directory, where the models are too */

    struct bench_process process;
    int socket;
};

/*
 * Has the script do what `request` says. Unless `result` is NULL, it takes the figures of what was
 * timed. Gives BENCH_SKIP if Python or a package is missing.
 */
int bench_script_ask(struct bench_script *script, const char *request, struct bench_result *result,
                     struct rd_error *err);

/* Returns once it has gone, and with it any CUDA context. */
void bench_script_stop(struct bench_script *script);

#endif
