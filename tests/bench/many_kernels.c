/*
 * Draws and loads the thousand kernels, and measures what they cost. There are few shapes, so few
 * compiles, but each kernel has random arrays of its own, and so answers as no other does.
 */
#include "tests/bench/many_kernels.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "tests/bench/group.h"
#include "tests/bench/memory.h"
#include "tests/bench/rig.h"

#define KERNELS 1000u
#define MAX_LOADERS 16
#define BUILTIN_SHAPES 3u
#define USER_SHAPES 8u /* two of each scope */
#define PARAM_BYTES 48

#define DRAW(choices, state) ((choices)[nrand48(state) % (sizeof(choices) / sizeof *(choices))])

static unsigned kernel_count(const struct bench_daemon *daemon)
{
    return strcmp(daemon->engine, "cpu") ? KERNELS : KERNELS / 10;
}

/* ---- Loading ---- */

struct shape {
    char params[2][PARAM_BYTES];
};

struct loading {
    struct bench_rig *rig;
    struct shape indexes[BUILTIN_SHAPES], mlps[BUILTIN_SHAPES], users[USER_SHAPES];

    pthread_mutex_t lock; /* of the script, and of what follows */
    unsigned next;
    struct rd_error failure;
};

/* No two shapes of a kind are the same, as each has one size by its place. */
static void draw_shapes(struct loading *loading, uint32_t seed)
{
    static const char *const scopes[] = {"thread", "warp", "block", "grid"};
    static const unsigned rows[] = {500, 1000, 2000}, units[] = {64, 128, 256};
    static const unsigned outputs[] = {8, 16}, widths[] = {8, 12, 16};
    unsigned short state[3] = {0, seed, seed >> 16};

    for (unsigned i = 0; i < BUILTIN_SHAPES; i++) {
        unsigned inputs = 32u << i, hidden = DRAW(units, state);

        snprintf(loading->indexes[i].params[0], PARAM_BYTES, "dim=%u", inputs);
        snprintf(loading->indexes[i].params[1], PARAM_BYTES, "capacity=%u", DRAW(rows, state));
        snprintf(loading->mlps[i].params[0], PARAM_BYTES, "layers=%u,%u,%u", inputs, hidden,
                 DRAW(outputs, state));
    }
    for (unsigned i = 0; i < USER_SHAPES; i++) {
        snprintf(loading->users[i].params[0], PARAM_BYTES, "group=%s", scopes[i % 4]);
        snprintf(loading->users[i].params[1], PARAM_BYTES, "width=%u",
                 DRAW(widths, state) << 2 * (i / 4));
    }
}

/* Kinds come round in fives, which is prime to both counts of shapes, so every shape is used. */
static struct bench_model model_at(const struct loading *loading, unsigned index, const char *id)
{
    enum bench_kind kind = bench_many_kind(index);
    const struct shape *shape = kind == BENCH_SEARCH ? &loading->indexes[index % BUILTIN_SHAPES]
                                : kind == BENCH_MLP  ? &loading->mlps[index % BUILTIN_SHAPES]
                                                     : &loading->users[index % USER_SHAPES];

    return (struct bench_model){
        id, kind, .params = {shape->params[0], *shape->params[1] ? shape->params[1] : NULL}};
}

static int load_model(struct bench_rig *rig, const struct bench_model *model, struct rd_error *err)
{
    char name[32], manifest[PATH_MAX];

    snprintf(name, sizeof name, "many_%s", bench_kernels[model->kind].name);
    if (bench_manifest_path(manifest, name, err) || bench_rig_load(rig, model, manifest, true, err))
        return rd_error_prefix(err, "loading %s, a %s with %s: ", model->name,
                               bench_kernels[model->kind].name, model->params[0]);
    return RINGD_OK;
}

/* One of several threads. The script makes one kernel's arrays while the others are loaded. */
static void *load_remaining(void *context)
{
    struct loading *loading = context;
    struct bench_rig *rig = loading->rig;

    pthread_mutex_lock(&loading->lock);
    while (!loading->failure.status && loading->next < kernel_count(&rig->daemon)) {
        char id[16];
        struct rd_error err;

        snprintf(id, sizeof id, BENCH_MANY_ID, loading->next);

        struct bench_model model = model_at(loading, loading->next++, id);

        if (bench_rig_ask(rig, "make", &model, NULL, &loading->failure))
            break;
        pthread_mutex_unlock(&loading->lock);

        int status = load_model(rig, &model, &err);

        pthread_mutex_lock(&loading->lock);
        if (status && !loading->failure.status)
            loading->failure = err;
    }
    pthread_mutex_unlock(&loading->lock);
    return NULL;
}

int bench_load_many(struct bench_rig *rig, struct rd_error *err)
{
    struct loading loading = {.rig = rig, .lock = PTHREAD_MUTEX_INITIALIZER};
    long wanted = sysconf(_SC_NPROCESSORS_ONLN), started = 0;
    pthread_t threads[MAX_LOADERS];

    draw_shapes(&loading, rig->seed);
    /* The script is started here, as it would end with a thread that had started it. */
    if (bench_rig_ask(rig, "start", NULL, NULL, err) || bench_device_mib(&rig->many.empty_mib, err))
        return err->status;

    uint64_t began_ns = rd_now_ns();

    while (started + 1 < wanted && started + 1 < MAX_LOADERS &&
           !pthread_create(&threads[started], NULL, load_remaining, &loading))
        started++;
    load_remaining(&loading);
    while (started)
        pthread_join(threads[--started], NULL);
    rig->many.loading_s = (double)(rd_now_ns() - began_ns) / RD_SECOND;
    if (loading.failure.status)
        *err = loading.failure;
    return loading.failure.status;
}

/* ---- Trials ---- */

static int call_all(struct bench_job job, const struct bench_daemon *daemon, unsigned run_ms,
                    struct bench_result *result, struct rd_error *err)
{
    struct bench_group group;

    job.queues = kernel_count(daemon);

    int status = bench_group_start(&group, &job, NULL, daemon->directory, run_ms, err);

    if (!status) {
        result->figures[BENCH_ANSWERED] = group.shared->stats[0].answered;
        result->figures[BENCH_OPENING] = (double)group.shared->stats[0].opening_ns / RD_MS;
    }
    return bench_group_finish(&group, result, err) ? err->status : status;
}

int bench_call_many(const struct bench_trial *trial, const struct bench_daemon *daemon,
                    const char *address, struct bench_result *result, struct rd_error *err)
{
    (void)address;
    return call_all(trial->timed, daemon, trial->run_ms ? trial->run_ms : BENCH_RUN_MS, result,
                    err);
}

int bench_many_loading(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    (void)err;
    result->figures[BENCH_SECONDS] = rig->many.loading_s;
    snprintf(result->note, sizeof result->note, "%u kernels in %.1f s", kernel_count(&rig->daemon),
             rig->many.loading_s);
    return RINGD_OK;
}

int bench_many_memory(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    double used_mib;

    if (bench_device_mib(&used_mib, err))
        return err->status;
    result->figures[BENCH_GPU_MEMORY] =
        (used_mib - rig->many.empty_mib - bench_arrays_mib(rig, BENCH_MANY_PATTERN)) /
        kernel_count(&rig->daemon);
    return RINGD_OK;
}

/* Only the start is timed. Every kernel must then answer as before. */
int bench_many_restart(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    const struct bench_job each_once = {BENCH_MANY_CALLS, .processes = 1};
    struct bench_result after = {0};

    if (bench_rig_unload_models(rig, err))
        return err->status;

    uint64_t began_ns = rd_now_ns();

    bench_daemon_stop(&rig->daemon, false);

    uint64_t stopped_ns = rd_now_ns();

    if (bench_daemon_restart(&rig->daemon, BENCH_MANY, err))
        return err->status;
    result->figures[BENCH_SECONDS] = (double)(rd_now_ns() - stopped_ns) / RD_SECOND;
    if (call_all(each_once, &rig->daemon, 1, &after, err))
        return rd_error_prefix(err, "after a restart of %.1f s: ", result->figures[BENCH_SECONDS]);
    snprintf(result->note, sizeof result->note, "%.1f s to stop, %.1f s to start; %.0f answered",
             (double)(stopped_ns - began_ns) / RD_SECOND, result->figures[BENCH_SECONDS],
             after.figures[BENCH_ANSWERED]);
    return RINGD_OK;
}
