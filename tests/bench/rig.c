/* Gives each trial the daemon and the models that it needs, with as few changes as will do. */
#include "tests/bench/rig.h"

#include <stdarg.h>
#include <stdio.h>

#include "proto/base/clock.h"
#include "proto/base/paths.h"
#include "tests/bench/memory.h"

#define INDEX_ARRAYS 3
#define CLOSING_NS (30 * RD_SECOND)

static const char *const index_arrays[INDEX_ARRAYS] = {"vectors", "ids", "tags"};

static struct bench_model_state *state_of(struct bench_rig *rig, const struct bench_model *model)
{
    return &rig->states[model - bench_models];
}

static const char *const *params_of(const struct bench_rig *rig, const struct bench_model *model)
{
    return bench_on_cpu(rig) && model->small_params[0] ? model->small_params : model->params;
}

static const char *after_name(const char *setting, const char *name)
{
    size_t len = strlen(name);

    return !strncmp(setting, name, len) && setting[len] == '.' ? setting + len + 1 : NULL;
}

/* The setting's name=value, or NULL if it is for another model. */
static const char *param_for(const char *setting, const struct bench_model *model)
{
    const char *param = after_name(setting, model->name);

    return param ? param : after_name(setting, bench_kernels[model->kind].name);
}

bool bench_rig_add_setting(struct bench_rig *rig, const char *setting)
{
    if (rig->setting_count == BENCH_MAX_SETTINGS || !strchr(setting, '='))
        return false;
    rig->settings[rig->setting_count++] = setting;
    for (size_t i = 0; i < BENCH_MODEL_COUNT; i++)
        if (param_for(setting, &bench_models[i]))
            return true;
    return false;
}

void bench_rig_expect(struct bench_rig *rig, const struct bench_trial *trial)
{
    rig->every_kind |= trial->every_kind;
    if (trial->model)
        state_of(rig, bench_model_named(trial->model))->wanted = true;
    if (trial->beside_model)
        state_of(rig, bench_model_named(trial->beside_model))->wanted = true;
}

__attribute__((format(printf, 3, 4))) static void append(char *text, size_t size,
                                                         const char *format, ...)
{
    size_t len = strlen(text);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text + len, size - len, format, arguments);
    va_end(arguments);
}

int bench_rig_ask(struct bench_rig *rig, const char *verb, const struct bench_model *model,
                  struct bench_result *result, struct rd_error *err)
{
    char request[256];

    snprintf(request, sizeof request, "%s %s %s", verb, model ? model->name : "echo",
             model ? bench_kernels[model->kind].name : "echo");
    for (size_t i = 0; model && params_of(rig, model)[i]; i++)
        append(request, sizeof request, " %s", params_of(rig, model)[i]);
    if (!strcmp(verb, "make"))
        append(request, sizeof request, " seed=%u", rig->seed);
    if (rig->no_compile)
        append(request, sizeof request, " compile=no");
    return bench_script_ask(&rig->script, request, result, err);
}

/* ---- One model ---- */

static int make(struct bench_rig *rig, const struct bench_model *model)
{
    struct bench_model_state *state = state_of(rig, model);

    if (!state->made && !state->failure.status)
        state->made = !bench_rig_ask(rig, "make", model, NULL, &state->failure);
    return state->made ? RINGD_OK : state->failure.status;
}

static int put_index(struct bench_rig *rig, const struct bench_model *model, struct rd_error *err)
{
    enum {
        FIRST = 4
    };
    const struct bench_daemon *daemon = &rig->daemon;
    struct bench_model_state *state = state_of(rig, model);
    const char *argv[FIRST + 2 * INDEX_ARRAYS + 1] = {"ringctl", "state", "put", model->name};
    char files[INDEX_ARRAYS][PATH_MAX];

    for (size_t i = 0; i < INDEX_ARRAYS; i++) {
        snprintf(files[i], PATH_MAX, "%s/%s/%s.npy", daemon->directory, model->name,
                 index_arrays[i]);
        argv[FIRST + 2 * i] = index_arrays[i];
        argv[FIRST + 2 * i + 1] = files[i];
    }
    bench_forget_peak(daemon->broker.pid);
    bench_forget_peak(daemon->engine_pid);

    int status = bench_ringctl(argv, &state->ringctl_peak, err);

    state->broker_peak = bench_memory(daemon->broker.pid, "VmHWM");
    state->engine_peak = bench_memory(daemon->engine_pid, "VmHWM");
    return status;
}

static const char **add_param(const char **argv, const char *param)
{
    if (param) {
        *argv++ = "--set";
        *argv++ = param;
    }
    return argv;
}

int bench_rig_load(const struct bench_rig *rig, const struct bench_model *model,
                   const char *manifest, bool from_files, struct rd_error *err)
{
    enum {
        FIRST = 5,
        MAX_PARAMS = BENCH_MODEL_PARAMS + INDEX_ARRAYS + BENCH_MAX_SETTINGS
    };
    const char *argv[FIRST + 2 * MAX_PARAMS + 1] = {"ringctl", "load", manifest, "--id",
                                                    model->name};
    const char **end = argv + FIRST;
    char weights[PATH_MAX], files[INDEX_ARRAYS][PATH_MAX];

    snprintf(weights, sizeof weights, "weights=%s/%s", rig->daemon.directory, model->name);
    if (model->kind != BENCH_SEARCH && model->kind != BENCH_ONNX)
        end = add_param(end, weights);
    for (size_t i = 0; model->kind == BENCH_SEARCH && from_files && i < INDEX_ARRAYS; i++) {
        snprintf(files[i], PATH_MAX, "%s=%s/%s/%s.npy", index_arrays[i], rig->daemon.directory,
                 model->name, index_arrays[i]);
        end = add_param(end, files[i]);
    }
    for (size_t i = 0; model->kind != BENCH_ONNX && params_of(rig, model)[i]; i++)
        end = add_param(end, params_of(rig, model)[i]);
    for (size_t i = 0; i < rig->setting_count; i++)
        end = add_param(end, param_for(rig->settings[i], model));
    return bench_ringctl(argv, NULL, err);
}

static int load(struct bench_rig *rig, const struct bench_model *model, const char *manifest,
                struct rd_error *err)
{
    if (bench_rig_load(rig, model, manifest, false, err) ||
        (model->kind == BENCH_SEARCH && put_index(rig, model, err)))
        return err->status;
    return bench_daemon_status(&rig->daemon, err);
}

/* Loads the model in place of the other of its kind. A failure is left in its state. */
static int swap_in(struct bench_rig *rig, const struct bench_model *model)
{
    const struct bench_model *old = rig->loaded[model->kind];
    struct rd_error *err = &state_of(rig, model)->failure;

    if (old == model)
        return RINGD_OK;
    if (make(rig, model) || (old && bench_unload(old->name, err)) ||
        load(rig, model, bench_kernels[model->kind].name, err))
        return rd_error_prefix(err, "%s: ", model->name);
    rig->loaded[model->kind] = model;
    return RINGD_OK;
}

int bench_rig_unload_models(struct bench_rig *rig, struct rd_error *err)
{
    for (size_t kind = 0; kind < BENCH_KINDS; kind++) {
        if (rig->loaded[kind] && bench_unload(rig->loaded[kind]->name, err))
            return err->status;
        rig->loaded[kind] = NULL;
    }
    return RINGD_OK;
}

/* ---- The daemon ---- */

static bool started_for(const struct bench_daemon *daemon, const char *kernel)
{
    return kernel && daemon->kernel && !strcmp(kernel, daemon->kernel);
}

static int arrange_daemon(struct bench_rig *rig, const char *kernel, struct rd_error *err)
{
    struct bench_daemon *daemon = &rig->daemon;

    if (started_for(daemon, kernel))
        return RINGD_OK;
    if (bench_takes_models(daemon->kernel))
        bench_rig_unload_models(rig, &(struct rd_error){0});
    bench_daemon_stop(daemon, false);
    memset(rig->loaded, 0, sizeof rig->loaded);
    if (!kernel)
        return RINGD_OK;
    if (bench_daemon_start(daemon, kernel, err))
        return err->status;
    if (!bench_takes_models(kernel))
        return RINGD_OK;
    if (rig->every_kind && !bench_on_cpu(rig))
        rig->empty_gpu_mib = bench_gpu_mib();
    return bench_ringctl((const char *[]){"ringctl", "load", "echo", NULL}, NULL, err);
}

/* What is to be resident of a kind that the trial does not call; may be NULL. */
static const struct bench_model *neighbour(struct bench_rig *rig, enum bench_kind kind)
{
    const struct bench_model *spare = NULL;

    if (rig->loaded[kind])
        return rig->loaded[kind];
    for (size_t i = 0; i < BENCH_MODEL_COUNT; i++) {
        if (bench_models[i].kind != kind || rig->states[i].failure.status)
            continue;
        if (rig->states[i].wanted)
            return &bench_models[i];
        if (rig->every_kind && !spare)
            spare = &bench_models[i];
    }
    return spare;
}

/* Returns the first model that could not be loaded, or NULL. */
static const struct bench_model *load_all(struct bench_rig *rig, const struct bench_model *own)
{
    for (enum bench_kind kind = 0; kind < BENCH_ONNX; kind++) {
        const struct bench_model *model = own && own->kind == kind ? own : neighbour(rig, kind);

        if (model && swap_in(rig, model))
            return model;
    }
    return NULL;
}

/* A neighbour that fails is done without, on a new daemon in case it did harm. */
static int arrange_models(struct bench_rig *rig, const struct bench_model *own,
                          struct rd_error *err)
{
    while (!own || !state_of(rig, own)->failure.status) {
        if (arrange_daemon(rig, BENCH_MODELS, err))
            return err->status;

        const struct bench_model *failed = load_all(rig, own);

        if (!failed)
            return RINGD_OK;
        if (state_of(rig, failed)->failure.status == BENCH_SKIP)
            continue;
        if (failed != own)
            fprintf(stderr, "ringd-bench: going on without %s\n",
                    state_of(rig, failed)->failure.text);
        bench_daemon_stop(&rig->daemon, !bench_interrupted());
    }
    *err = state_of(rig, own)->failure;
    return err->status;
}

static int find_manifest(char path[PATH_MAX], const struct bench_rig *rig,
                         const struct bench_model *model, const char *manifest,
                         struct rd_error *err)
{
    if (strcmp(manifest, BENCH_ALONE) != 0)
        return bench_manifest_path(path, manifest, err);
    if (model->kind == BENCH_ONNX)
        snprintf(path, PATH_MAX, "%s/%s/model.onnx", rig->daemon.directory, model->name);
    else
        snprintf(path, PATH_MAX, "%s", bench_kernels[model->kind].name);
    return RINGD_OK;
}

static int arrange_lone_model(struct bench_rig *rig, const struct bench_model *model,
                              const char *manifest, struct rd_error *err)
{
    struct bench_daemon *daemon = &rig->daemon;
    char path[PATH_MAX];

    bool same_way = rig->lone_model && daemon->kernel == rig->lone_model->name &&
                    !strcmp(rig->lone_manifest, manifest);

    if (same_way && rig->lone_model == model)
        return RINGD_OK;
    if (!same_way)
        bench_daemon_stop(daemon, false);
    if (find_manifest(path, rig, model, manifest, err) ||
        (same_way ? bench_unload(daemon->kernel, err)
                  : bench_daemon_start(daemon, BENCH_MODELS, err)))
        return err->status;
    daemon->kernel = model->name;
    rig->lone_model = model;
    rig->lone_manifest = manifest;
    return load(rig, model, path, err);
}

/* Thousands of lanes take a while to close, which must not fall into the next trial. */
static int await_no_lanes(struct bench_daemon *daemon, struct rd_error *err)
{
    uint64_t deadline_ns = rd_now_ns() + CLOSING_NS;

    while (!bench_daemon_status(daemon, err)) {
        if (!daemon->lanes)
            return RINGD_OK;
        if (rd_now_ns() > deadline_ns || bench_interrupted())
            return rd_fail(err, RINGD_E_TIMEOUT, "%u lanes of the last trial are still open",
                           (unsigned)daemon->lanes);
        bench_sleep(50 * RD_MS);
    }
    return err->status;
}

static int arrange_many(struct bench_rig *rig, struct rd_error *err)
{
    struct rd_error *failure = &rig->many.failure;

    if (!failure->status && !started_for(&rig->daemon, BENCH_MANY) &&
        (arrange_daemon(rig, BENCH_MANY, err) || bench_load_many(rig, err)))
        *failure = *err;
    if (!failure->status)
        return await_no_lanes(&rig->daemon, err);
    *err = *failure;
    return err->status;
}

/* For a model that the trial cannot do without; may be NULL. */
static int require(struct bench_rig *rig, const char *name, struct rd_error *err)
{
    const struct bench_model *model = name ? bench_model_named(name) : NULL;

    if (!model || (!state_of(rig, model)->failure.status && !swap_in(rig, model)))
        return RINGD_OK;
    *err = state_of(rig, model)->failure;
    return err->status;
}

void bench_rig_recover(struct bench_rig *rig)
{
    struct bench_daemon *daemon = &rig->daemon;
    struct rd_error *failure = &rig->many.failure;

    if (started_for(daemon, BENCH_MANY) && !failure->status) {
        if (!bench_interrupted() && !bench_daemon_status(daemon, failure)) {
            bench_daemon_show_log(daemon);
            return;
        }
        rd_error_prefix(failure, "in an earlier trial: ");
    }
    bench_daemon_stop(daemon, !bench_interrupted());
}

int bench_rig_arrange(struct bench_rig *rig, const struct bench_trial *trial,
                      struct bench_result *result, struct rd_error *err)
{
    const struct bench_model *own = trial->model ? bench_model_named(trial->model) : NULL;

    if (own && make(rig, own)) {
        *err = state_of(rig, own)->failure;
        return err->status;
    }
    if (trial->fresh)
        bench_daemon_stop(&rig->daemon, false);
    if (trial->kernel && !strcmp(trial->kernel, BENCH_MANY))
        return arrange_many(rig, err) ? err->status : require(rig, trial->model, err);
    if (own && trial->kernel && strcmp(trial->kernel, BENCH_MODELS) != 0)
        return arrange_lone_model(rig, own, trial->kernel, err);
    if (!trial->kernel || strcmp(trial->kernel, BENCH_MODELS))
        return arrange_daemon(rig, trial->kernel, err);
    if (arrange_models(rig, own, err) || require(rig, trial->beside_model, err))
        return err->status;
    append(result->note, sizeof result->note, "resident: echo");
    for (size_t i = 0; i < BENCH_KINDS; i++)
        if (rig->loaded[i])
            append(result->note, sizeof result->note, ", %s", rig->loaded[i]->name);
    return RINGD_OK;
}
