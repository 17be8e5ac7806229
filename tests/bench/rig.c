/* Gives each trial the daemon and the models that it needs, with as few changes as will do. */
#include "tests/bench/rig.h"

#include <stdarg.h>
#include <stdio.h>

#include "proto/base/paths.h"
#include "tests/bench/memory.h"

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
        ARRAYS = 3,
        FIRST = 4
    };
    static const char *const arrays[ARRAYS] = {"vectors", "ids", "tags"};
    const struct bench_daemon *daemon = &rig->daemon;
    struct bench_model_state *state = state_of(rig, model);
    const char *argv[FIRST + 2 * ARRAYS + 1] = {"ringctl", "state", "put", model->name};
    char files[ARRAYS][PATH_MAX];

    for (size_t i = 0; i < ARRAYS; i++) {
        snprintf(files[i], PATH_MAX, "%s/%s/%s.npy", daemon->directory, model->name, arrays[i]);
        argv[FIRST + 2 * i] = arrays[i];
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

static int load(struct bench_rig *rig, const struct bench_model *model, const char *manifest,
                struct rd_error *err)
{
    enum {
        FIRST = 5,
        MAX_PARAMS = BENCH_MODEL_PARAMS + 1 + BENCH_MAX_SETTINGS
    };
    const char *argv[FIRST + 2 * MAX_PARAMS + 1] = {"ringctl", "load", manifest, "--id",
                                                    model->name};
    const char **end = argv + FIRST;
    char weights[PATH_MAX];

    snprintf(weights, sizeof weights, "weights=%s/%s", rig->daemon.directory, model->name);
    if (model->kind != BENCH_SEARCH)
        end = add_param(end, weights);
    for (size_t i = 0; params_of(rig, model)[i]; i++)
        end = add_param(end, params_of(rig, model)[i]);
    for (size_t i = 0; i < rig->setting_count; i++)
        end = add_param(end, param_for(rig->settings[i], model));

    if (bench_ringctl(argv, NULL, err) ||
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

/* ---- The daemon ---- */

static int arrange_daemon(struct bench_rig *rig, const char *kernel, struct rd_error *err)
{
    struct bench_daemon *daemon = &rig->daemon;

    if (kernel && daemon->kernel && !strcmp(kernel, daemon->kernel))
        return RINGD_OK;
    bench_daemon_stop(daemon, false);
    memset(rig->loaded, 0, sizeof rig->loaded);
    if (!kernel)
        return RINGD_OK;
    if (bench_daemon_start(daemon, kernel, err))
        return err->status;
    if (strcmp(kernel, BENCH_MODELS))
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
    for (enum bench_kind kind = 0; kind < BENCH_KINDS; kind++) {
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

static int arrange_lone_model(struct bench_rig *rig, const struct bench_model *model,
                              const char *manifest, struct rd_error *err)
{
    struct bench_daemon *daemon = &rig->daemon;
    char path[PATH_MAX];

    if (daemon->kernel == model->name && !strcmp(rig->lone_manifest, manifest))
        return RINGD_OK;
    bench_daemon_stop(daemon, false);
    if (bench_manifest_path(path, manifest, err) || bench_daemon_start(daemon, BENCH_MODELS, err))
        return err->status;
    daemon->kernel = model->name;
    rig->lone_manifest = manifest;
    return load(rig, model, path, err);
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
    if (own && trial->kernel && strcmp(trial->kernel, BENCH_MODELS) != 0)
        return arrange_lone_model(rig, own, trial->kernel, err);
    if (!trial->kernel || strcmp(trial->kernel, BENCH_MODELS))
        return arrange_daemon(rig, trial->kernel, err);
    if (arrange_models(rig, own, err))
        return err->status;
    append(result->note, sizeof result->note, "resident: echo");
    for (size_t i = 0; i < BENCH_KINDS; i++)
        if (rig->loaded[i])
            append(result->note, sizeof result->note, ", %s", rig->loaded[i]->name);
    return RINGD_OK;
}
