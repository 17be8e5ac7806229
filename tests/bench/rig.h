/* What trials run on: the daemon, the models that are loaded in it, and the script. */
#ifndef BENCH_RIG_H
#define BENCH_RIG_H

#include <string.h>

#include "tests/bench/daemon.h"
#include "tests/bench/many_kernels.h"
#include "tests/bench/models.h"
#include "tests/bench/script.h"

#define BENCH_MAX_SETTINGS 16

struct bench_model_state {
    bool wanted;
    bool made;
    struct rd_error failure; /* why it could not be made or loaded; it is not tried again */

    /* The most resident memory of each while its arrays were put, in bytes; 0 if unknown. */
    uint64_t ringctl_peak, broker_peak, engine_peak;
};

struct bench_rig {
    struct bench_daemon daemon;
    struct bench_script script;
    bool no_pytorch, no_compile;
    uint32_t seed; /* of the models' arrays, and of the thousand kernels' shapes */
    struct bench_many many;
    const char *settings[BENCH_MAX_SETTINGS]; /* KERNEL.name=value, or MODEL.name=value */
    unsigned setting_count;

    bool every_kind; /* is wanted, even if no trial names a model of it */
    struct bench_model_state states[BENCH_MODEL_COUNT];

    /* Of a daemon that was started for BENCH_MODELS or BENCH_MANY: one of a kind at a time. */
    const struct bench_model *loaded[BENCH_KINDS];
    const struct bench_model
        *lone_model; /* the last that had a daemon to itself, and its manifest */
    const char *lone_manifest;
    double empty_gpu_mib; /* in use before it had a kernel */
};

/* Fails if the setting is for no model, or one too many. It must outlast the rig. */
bool bench_rig_add_setting(struct bench_rig *rig, const char *setting);

/* Says, before any trial is run, that this one will be. */
void bench_rig_expect(struct bench_rig *rig, const struct bench_trial *trial);

/*
 * Starts, keeps or stops the daemon as the trial needs: two processes with kernels on one GPU take
 * turns, so nothing else is resident while it runs. With BENCH_MODELS, loads the trial's model
 * beside echo and one of each other kind that is wanted, and names them in the result's note.
 * With BENCH_MANY, loads it beside echo and the thousand kernels.
 * With another kernel and a model, that manifest is loaded as the model, and nothing else is.
 * BENCH_ALONE stands for the model's own.
 */
int bench_rig_arrange(struct bench_rig *rig, const struct bench_trial *trial,
                      struct bench_result *result, struct rd_error *err);

/* After a trial has failed: shows the log, and stops the daemon unless it is worth keeping. */
void bench_rig_recover(struct bench_rig *rig);

/* Any thread. Loads a model that has been made; an index stays empty unless `from_files`. */
int bench_rig_load(const struct bench_rig *rig, const struct bench_model *model,
                   const char *manifest, bool from_files, struct rd_error *err);

/* Unloads those in `loaded`, which spares the daemon saving them. */
int bench_rig_unload_models(struct bench_rig *rig, struct rd_error *err);

/* Has the script do `verb` with a model, or with echo for NULL; see bench_script_ask(). */
int bench_rig_ask(struct bench_rig *rig, const char *verb, const struct bench_model *model,
                  struct bench_result *result, struct rd_error *err);

static inline bool bench_on_cpu(const struct bench_rig *rig)
{
    return !strcmp(rig->daemon.engine, "cpu");
}

#endif
