/* The benchmark as data: trials give figures, and rows hold one figure against another. */
#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include <limits.h>
#include <stddef.h>

#include "tests/bench/shared.h"

enum bench_figure {
    BENCH_P50, /* microseconds for a round trip */
    BENCH_P99,
    BENCH_P999,
    BENCH_RATE,     /* round trips each second; its bounds are from below */
    BENCH_ANSWERED, /* kernels that gave a right reply; bounded from below too */
    BENCH_SECONDS,
    BENCH_WORST,        /* microseconds for the longest round trip */
    BENCH_OPENING,      /* milliseconds to open a group's queues */
    BENCH_STEPS,        /* that a busy neighbour makes each second */
    BENCH_MEMORY,       /* MiB */
    BENCH_CPU,          /* per cent of a core */
    BENCH_GPU_MEMORY,   /* MiB */
    BENCH_RINGCTL_PEAK, /* MiB of the host's memory */
    BENCH_BROKER_PEAK,
    BENCH_ENGINE_PEAK,
    BENCH_FIGURES,
};

/* From best to worst. */
enum bench_outcome {
    BENCH_UNWANTED,
    BENCH_MEASURED,
    BENCH_SKIPPED,
    BENCH_FAILED,
};

/* A status of our own: the machine lacks what the trial needs. */
#define BENCH_SKIP INT_MAX

#define BENCH_MAX_POINTS 12

/* One step of a sweep through offered loads. */
struct bench_point {
    double offered; /* requests each second */
    double figures[BENCH_RATE + 1];
};

struct bench_result {
    enum bench_outcome outcome;
    struct rd_error why; /* it was skipped, or failed */
    char note[256];      /* on how it was measured */
    size_t samples;
    double figures[BENCH_FIGURES]; /* NAN where the trial gives none */
    size_t point_count;
    struct bench_point points[BENCH_MAX_POINTS];
};

struct bench_daemon;
struct bench_rig;
struct bench_trial;

/* Runs a trial's timed group in a way of its own. */
typedef int bench_drive(const struct bench_trial *trial, const struct bench_daemon *daemon,
                        const char *address, struct bench_result *result, struct rd_error *err);

struct bench_trial {
    const char *name;
    const char *what;
    const char *kernel; /* see bench_daemon_start(); NULL: a baseline, with no daemon running */
    unsigned run_ms;    /* default BENCH_RUN_MS */
    const char *model;  /* what is called, from models.c; default echo. See rig.h too */
    const char *beside_model; /* what `beside` calls, if that is another model */
    bool fresh;               /* the daemon must have served no other trial */
    bool neighbour;           /* a PyTorch process keeps the GPU busy throughout */
    bool every_kind;          /* with BENCH_MODELS: one model of each kind must be resident */
    const char *script; /* a verb of python/serve.py, which does the timing instead of a group */
    bool scraped;       /* every second, while the timed group runs */
    bench_drive *drive; /* default: once, for `run_ms` */
    struct bench_job timed;
    struct bench_job beside; /* starts before the timed group, and stops after `inspect` */
    int (*inspect)(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
};

#define BENCH_RUN_MS 700
#define BENCH_PYTORCH "pytorch"
#define BENCH_PYTORCH_BATCH BENCH_PYTORCH "_batch" /* a sample is the time for each of 256 rows */
#define BENCH_ALONE "alone"

struct bench_row {
    const char *name;
    const char *trial;
    enum bench_figure figure;
    const char *baseline; /* a trial; with none, the bounds are on the figure itself */
    double target;        /* the ratio that ringd must reach; 0 is none */
    double goal;          /* the ratio that tuning aims for; 0 is none */
    bool difference;      /* the bounds are on figure - baseline instead */
};

#define BENCH_MAX_PLAN 256 /* entries in either table */

/*
 * Trials run in this order, and neighbours with the same kernel share a daemon. Each table ends
 * with an entry that has no name.
 */
extern const struct bench_trial bench_trials[];
extern const struct bench_row bench_rows[];

/* The index in bench_trials of a name that a row gives. */
size_t bench_trial_index(const char *name);

#endif
