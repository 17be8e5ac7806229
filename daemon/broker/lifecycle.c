/* Loading, replacing, unloading and pausing kernels. The loop's thread only. */
#include "daemon/broker/lifecycle.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/broker/lanes.h"
#include "daemon/broker/log.h"
#include "daemon/broker/pool.h"
#include "daemon/broker/quarantine.h"
#include "daemon/broker/supervisor.h"
#include "proto/json.h"

/* Callers see the next version, or none, before they hear that the lanes of this one are gone. */
static void retire(struct rd_kernel *kernel, struct rd_version *next, int status)
{
    struct rd_version *before = rd_kernels_publish(kernel, next);

    if (!before)
        return;
    if (!next || next->pool != before->pool) {
        rd_pool_close(before->pool);
        rd_lanes_end(kernel, status);
    }
    rd_version_drop(before);
}

static void forget(struct rd_kernel *kernel, int status)
{
    retire(kernel, NULL, status);
    rd_fds_close(&kernel->memory);
    rd_quarantine_lift(kernel);
    kernel->paused = kernel->bad_hook = kernel->interrupted_write = false;
}

void rd_forget_kernels(int status)
{
    struct rd_kernel *kernel;

    rd_kernels_close();
    while ((kernel = rd_kernels_from(0)))
        forget(kernel, status);
}

/* ---- Load ---- */

struct load {
    struct rd_asker *asker;
    bool reset_state;
    struct rd_asker compiling;
    json_object *compiled;
    struct rd_version *version; /* ours until it is published */
    struct rd_kernel *kernel;
    struct rd_command command;
    char manifest[];
};

static void end_load(struct load *load, int status, const char *text, json_object *result)
{
    if (load->version)
        rd_version_drop(load->version);
    json_object_put(load->compiled);
    load->asker->answer(load->asker, status, text, result);
    free(load);
}

/* Returns the flags with which `load` replaces `old`, or a status. */
static int plan_replacement(const struct load *load, const struct rd_version *old,
                            struct rd_error *err)
{
    const char *changed = rd_version_changed_state(old, load->version);
    int flags = rd_version_same_lanes(old, load->version) ? 0 : RD_LOAD_DROP_LANES;

    if (changed && old->plan.state_count && !load->reset_state)
        return rd_fail(err, RINGD_E_HAS_STATE,
                       "%s: state '%s' is not as the loaded '%s' has it; load with --reset-state "
                       "to discard all of the kernel's state",
                       load->manifest, changed, old->plan.id);
    return flags | (changed || load->reset_state ? RD_LOAD_RESET_STATE : 0);
}

static bool write_load(struct rd_command *command, struct rd_engine_command *message,
                       struct rd_fds *fds, struct rd_error *err)
{
    struct load *load = RD_OWNER(command, struct load, command);
    struct rd_error absent;
    int flags = 0;

    load->kernel = rd_kernels_find(load->version->plan.id, &absent);
    if (load->kernel)
        flags = plan_replacement(load, load->kernel->version, err);
    else
        load->kernel = rd_kernels_vacancy(err);
    if (!load->kernel || flags < 0)
        return false;
    message->op = RD_OP_LOAD;
    message->kernel = load->kernel->index;
    message->flags = (uint32_t)flags;
    if (load->kernel->bad_hook || load->kernel->quarantined)
        message->flags |= RD_LOAD_RESUME;
    message->plan = load->version->plan;
    fds->fd[fds->count++] = load->version->image;
    return true;
}

/* The compiler's warnings, and one for a file that is newly named but that kept state outranks. */
static json_object *warnings_of(const struct load *load, const struct rd_version *old)
{
    const char *compiler = rd_json_string(load->compiled, "warnings", "");
    const struct rd_kernel_plan *plan = &load->version->plan;
    bool kept = old && !load->reset_state && old->plan.state_count;

    for (uint32_t i = 0; kept && i < plan->state_count; i++) {
        const struct rd_state_plan *state = &plan->states[i];
        json_object *warnings;
        char *text;

        if (!*state->file || strcmp(state->file, old->plan.states[i].file) == 0 ||
            asprintf(&text,
                     "warning: state '%s' is kept, so %s was not read; load with --reset-state, or "
                     "use `ringctl state put`\n%s",
                     state->name, state->file, compiler) < 0)
            continue;
        warnings = json_object_new_string(text);
        free(text);
        return warnings;
    }
    return json_object_new_string(compiler);
}

static void on_loaded(struct rd_command *command, const struct rd_engine_answer *answer,
                      struct rd_fds *fds)
{
    struct load *load = RD_OWNER(command, struct load, command);
    struct rd_version *version = load->version;
    const struct rd_version *old;
    json_object *result;

    if (answer->error.status) {
        end_load(load, answer->error.status, answer->error.text, NULL);
        return;
    }
    old = load->kernel->version;
    if (old && rd_version_same_lanes(old, version)) {
        rd_pool_drop(version->pool);
        version->pool = rd_pool_hold(old->pool);
    }
    result = json_object_new_object();
    json_object_object_add(result, "kernel", json_object_get(version->description));
    rd_json_set_bool(result, "cached", rd_json_bool(load->compiled, "cached", false));
    rd_json_set_bool(result, "replaced", old);
    json_object_object_add(result, "warnings", warnings_of(load, old));
    rd_log("%s %s from %s", old ? "replaced" : "loaded", version->plan.id, load->manifest);

    rd_kernels_keep_memory(load->kernel, fds);
    if (load->kernel->bad_hook)
        load->kernel->paused = load->kernel->bad_hook = false;
    rd_quarantine_lift(load->kernel);
    load->kernel->interrupted_write &= !load->reset_state;
    retire(load->kernel, version,
           old && old->schema->hash == version->schema->hash ? RINGD_E_UNAVAILABLE
                                                             : RINGD_E_SCHEMA);
    rd_pool_grow(version->pool);
    load->version = NULL;
    end_load(load, RINGD_OK, NULL, result);
}

static void on_compiled(struct rd_asker *asker, int status, const char *text, json_object *compiled)
{
    struct load *load = RD_OWNER(asker, struct load, compiling);
    struct rd_error err;

    if (status) {
        end_load(load, status, text, NULL);
        return;
    }
    load->compiled = compiled;
    load->version = rd_version_new(load->manifest, compiled, &err);
    /* Made now, needed or not, so that nothing can fail once the engine has the kernel. */
    if (load->version && !(load->version->pool = rd_pool_new(load->version->plan.id)))
        rd_fail_errno(&err, "cannot load %s", load->manifest);
    if (!load->version || !load->version->pool) {
        end_load(load, err.status, err.text, NULL);
        return;
    }
    load->command = (struct rd_command){write_load, on_loaded, .retries = RD_COMMAND_RETRIES};
    rd_engine_submit(&load->command);
}

void rd_load(json_object *recipe, bool reset_state, struct rd_asker *asker)
{
    const char *manifest = rd_json_string(recipe, "path", "");
    size_t size = strlen(manifest) + 1;
    struct load *load = calloc(1, sizeof *load + size);

    if (!load) {
        rd_refuse_no_memory(asker);
        return;
    }
    memcpy(load->manifest, manifest, size);
    load->asker = asker;
    load->reset_state = reset_state;
    load->compiling.answer = on_compiled;
    rd_compile(recipe, rd_supervisor_target(), &load->compiling);
}

/* ---- Unload, pause and resume ---- */

struct change {
    struct rd_asker *asker;
    enum rd_engine_op op;
    bool discard_state;
    struct rd_kernel *kernel;
    struct rd_command command;
    char id[];
};

static bool write_change(struct rd_command *command, struct rd_engine_command *message,
                         struct rd_fds *fds, struct rd_error *err)
{
    struct change *change = RD_OWNER(command, struct change, command);

    (void)fds;
    change->kernel = rd_kernels_find(change->id, err);
    if (!change->kernel)
        return false;
    if (change->op == RD_OP_UNLOAD && change->kernel->version->plan.state_count &&
        !change->discard_state) {
        rd_fail(err, RINGD_E_HAS_STATE, "'%s' has state; unload it with --discard-state",
                change->id);
        return false;
    }
    message->op = change->op;
    message->kernel = change->kernel->index;
    return true;
}

static void on_changed(struct rd_command *command, const struct rd_engine_answer *answer,
                       struct rd_fds *fds)
{
    struct change *change = RD_OWNER(command, struct change, command);
    int status = answer->error.status;

    (void)fds;
    if (change->op == RD_OP_UNLOAD && (!status || status == RINGD_E_INTERRUPTED)) {
        /*
         * If every engine died over it, the next just never gets the kernel, so even one that kills
         * them all can be unloaded. But nobody knows then which of its requests ran.
         */
        forget(change->kernel, status ? RINGD_E_DISCONNECTED : RINGD_E_UNKNOWN_KERNEL);
        rd_log("unloaded %s", change->id);
        rd_grant(change->asker, NULL);
    } else if (status) {
        rd_refuse(change->asker, &answer->error);
    } else {
        change->kernel->paused = change->op == RD_OP_PAUSE;
        change->kernel->bad_hook &= change->kernel->paused;
        change->kernel->interrupted_write &= change->kernel->paused;
        if (!change->kernel->paused)
            rd_quarantine_lift(change->kernel);
        rd_log("%s %s", change->kernel->paused ? "paused" : "resumed", change->id);
        rd_grant(change->asker, NULL);
    }
    free(change);
}

static void submit_change(const char *id, enum rd_engine_op op, bool discard_state,
                          struct rd_asker *asker)
{
    size_t size = strlen(id) + 1;
    struct change *change = calloc(1, sizeof *change + size);

    if (!change) {
        rd_refuse_no_memory(asker);
        return;
    }
    memcpy(change->id, id, size);
    change->asker = asker;
    change->op = op;
    change->discard_state = discard_state;
    change->command = (struct rd_command){write_change, on_changed, .retries = RD_COMMAND_RETRIES};
    rd_engine_submit(&change->command);
}

void rd_unload(const char *id, bool discard_state, struct rd_asker *asker)
{
    submit_change(id, RD_OP_UNLOAD, discard_state, asker);
}

void rd_set_paused(const char *id, bool paused, struct rd_asker *asker)
{
    submit_change(id, paused ? RD_OP_PAUSE : RD_OP_RESUME, false, asker);
}
