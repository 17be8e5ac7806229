/* Loading and replacing kernels, and letting go of them. The loop's thread only. */
#include "daemon/broker/kernels/lifecycle.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/broker/calls/lanes.h"
#include "daemon/broker/calls/pool.h"
#include "daemon/broker/events/feeds.h"
#include "daemon/broker/events/uplink.h"
#include "daemon/broker/kernels/links.h"
#include "daemon/broker/log.h"
#include "daemon/broker/reload.h"
#include "daemon/broker/state/audit.h"
#include "daemon/broker/state/epochs.h"
#include "daemon/broker/state/snapshots.h"
#include "daemon/broker/state/stored.h"
#include "daemon/broker/supervision/careful.h"
#include "daemon/broker/supervision/quarantine.h"
#include "daemon/broker/supervision/supervisor.h"
#include "daemon/storage/fit.h"
#include "proto/base/json.h"

/* Callers see the next version, or none, before they hear that the lanes of this one are gone. */
static void retire(struct rd_kernel *kernel, struct rd_version *next, int status)
{
    struct rd_version *before;

    rd_event_ring_drain();
    before = rd_kernels_publish(kernel, next);
    rd_feeds_change(before, next);
    if (!before)
        return;
    if (!next || next->pool != before->pool) {
        rd_pool_close(before->pool);
        rd_lanes_end(kernel, status);
    }
    rd_version_drop(before);
}

void rd_forget_kernel(struct rd_kernel *kernel, int status)
{
    retire(kernel, NULL, status);
    rd_fds_close(&kernel->memory);
    kernel->origin = (struct rd_origin){0};
    kernel->saved = (struct rd_saved){0};
    rd_quarantine_lift(kernel);
    rd_careful_note_gone(kernel->index);
    kernel->paused = kernel->bad_hook = kernel->interrupted_write = false;
}

void rd_forget_kernels(int status)
{
    struct rd_kernel *kernel;

    rd_kernels_close();
    while ((kernel = rd_kernels_from(0)))
        rd_forget_kernel(kernel, status);
}

/* ---- Load ---- */

struct load {
    struct rd_asker *asker;
    enum rd_purpose purpose;
    int flags; /* those of the engine's that its asker and its purpose give */
    bool paused;
    bool needless;               /* so the engine never heard of it */
    struct rd_stored_path draft; /* empty if the kernel is not to be stored */
    struct rd_asker compiling, storing;
    json_object *compiled, *result;
    struct rd_version *version; /* ours until it is published */
    struct rd_kernel *kernel;
    struct rd_kernel *resetting; /* the same, once it is to have a new epoch */
    struct rd_command command;
    char manifest[];
};

static void end_load(struct load *load, int status, const char *text, json_object *result)
{
    if (load->version)
        rd_version_drop(load->version);
    if (*load->draft.text)
        unlink(load->draft.text);
    json_object_put(load->compiled);
    if (load->asker)
        load->asker->answer(load->asker, status, text, result);
    free(load);
}

/* Returns the flags with which `load` replaces `old`, or a status. */
static int plan_replacement(const struct load *load, const struct rd_version *old,
                            struct rd_error *err)
{
    const struct rd_kernel_plan *was = &old->plan, *now = &load->version->plan;
    int flags = load->flags | (rd_version_same_lanes(old, load->version) ? 0 : RD_LOAD_DROP_LANES);
    struct rd_error cause;

    if (flags & RD_LOAD_RESET_STATE || !was->state_count)
        return flags | (now->state_count ? RD_LOAD_RESET_STATE : 0);
    if (rd_check_no_omission(&was->params, &now->params, err))
        return rd_error_prefix(err, "'%s' has state: ", was->id);
    if (rd_check_same_states(was->states, now->states, &cause))
        return rd_fail(err, cause.status,
                       "%s does not fit the loaded '%s': %s; load with --reset-state to discard "
                       "all of the kernel's state",
                       load->manifest, was->id, cause.text);
    return flags;
}

/* Decided in the load's turn, as a `ringctl load` or an unload may have come before it. */
static bool is_needless(const struct load *load)
{
    const char *id = load->version->plan.id;

    if (load->purpose == RD_FOR_ADMIN)
        return false;
    if (load->purpose == RD_FOR_STORE)
        return load->kernel || !rd_is_stored(id);
    if (!rd_is_stored(id))
        return load->kernel && rd_version_same(load->kernel->version, load->version);
    if (load->purpose == RD_FOR_CONFIG)
        rd_log_as(RD_LOG_WARNING, id,
                  "%s stays as `ringctl load` left it; to follow the configuration again, run "
                  "`ringctl load %s`",
                  id, load->manifest);
    return true;
}

static bool write_load(struct rd_command *command, struct rd_engine_command *message,
                       struct rd_fds *fds, struct rd_error *err)
{
    struct load *load = RD_OWNER(command, struct load, command);
    struct rd_error absent;
    int flags = load->flags;

    load->kernel = rd_kernels_find(load->version->plan.id, &absent);
    if ((load->needless = is_needless(load)))
        return false;
    if (load->purpose == RD_FOR_ADMIN && rd_links_check_load(load->version, err))
        return false;
    if (load->kernel)
        flags = plan_replacement(load, load->kernel->version, err);
    else
        load->kernel = rd_kernels_vacancy(err);
    if (!load->kernel || flags < 0)
        return false;
    if ((load->needless = load->purpose == RD_FOR_TRIAL)) {
        if (!load->kernel->version)
            rd_audit_fit(&load->version->plan, err);
        return false;
    }
    if (load->purpose == RD_FOR_STORE && rd_is_stored_paused(load->version->plan.id))
        flags |= RD_LOAD_PAUSED;
    if (flags & RD_LOAD_RESET_STATE && !load->resetting)
        rd_epochs_expect(load->resetting = load->kernel);
    load->paused = flags & RD_LOAD_PAUSED;
    message->op = RD_OP_LOAD;
    message->kernel = load->kernel->index;
    message->flags = (uint32_t)flags;
    if (load->kernel->bad_hook || load->kernel->quarantined)
        message->flags |= RD_LOAD_RESUME;
    message->plan = load->version->plan;
    message->plan.mail.patient = load->purpose != RD_FOR_ADMIN;
    fds->fd[fds->count++] = load->version->image;
    return true;
}

static void on_stored(struct rd_asker *asker, int status, const char *text, json_object *saved)
{
    struct load *load = RD_OWNER(asker, struct load, storing);
    struct rd_error err;

    json_object_put(saved);
    if (!status) {
        rd_stored_sync(load->asker, load->result);
        load->asker = NULL;
    } else {
        json_object_put(load->result);
        rd_fail(&err, status, "the kernel is loaded, but may not come back after a restart: %s",
                text);
    }
    end_load(load, status, status ? err.text : NULL, NULL);
}

/* State that came from files needs a snapshot, as they may be gone by the next start. */
static void store(struct load *load, bool changed, json_object *result)
{
    const struct rd_kernel_plan *plan = &load->kernel->version->plan;
    bool keeps = *load->draft.text;
    struct rd_error err;

    load->result = result;
    load->storing.answer = on_stored;
    if (keeps ? rd_stored_commit(load->draft.text, plan->id, load->kernel->paused, &err)
              : rd_stored_remove(plan->id, &err))
        rd_refuse(&load->storing, &err);
    else if (plan->state_count && (changed || (keeps && plan->from_files)))
        rd_snapshot_after_load(plan->id, changed, &load->storing);
    else
        rd_grant(&load->storing, NULL);
}

/* Only `ringctl load` can settle a conflict, so the daemon must start without the kernel. */
static bool leaves_dormant(const struct load *load, const struct rd_engine_answer *answer)
{
    const char *id = load->version->plan.id;

    if (!answer->conflict || load->purpose != RD_FOR_CONFIG || load->kernel->version)
        return false;
    rd_stored_set_dormant(id, answer->error.text);
    rd_log_as(RD_LOG_KERNEL_HELD, id, "%s is not loaded: %s", id, answer->error.text);
    return true;
}

static void take_answer(struct load *load, const struct rd_engine_answer *answer,
                        struct rd_fds *fds)
{
    struct rd_version *version = load->version;
    const struct rd_version *old;
    json_object *result;

    if (answer->error.status && !leaves_dormant(load, answer)) {
        end_load(load, answer->error.status, answer->error.text, NULL);
        return;
    }
    result = json_object_new_object();
    json_object_object_add(result, "kernel", json_object_get(version->description.json));
    if (load->purpose == RD_FOR_TRIAL)
        rd_links_propose(version);
    if (load->needless || answer->error.status) {
        end_load(load, RINGD_OK, NULL, result);
        return;
    }
    old = load->kernel->version;
    if (old && rd_version_same_lanes(old, version)) {
        rd_pool_drop(version->pool);
        version->pool = rd_pool_hold(old->pool);
    }
    rd_json_set_bool(result, "cached", rd_json_bool(load->compiled, "cached", false));
    rd_json_set_bool(result, "replaced", old);
    rd_json_set_string(result, "warnings", rd_json_string(load->compiled, "warnings", ""));
    rd_log_as(RD_LOG_LOADED, version->plan.id, "%s %s from %s", old ? "replaced" : "loaded",
              version->plan.id, version->manifest);
    if (answer->warning.status)
        rd_log_as(RD_LOG_WARNING, version->plan.id, "%s: %s", version->plan.id,
                  answer->warning.text);

    rd_stored_set_dormant(version->plan.id, NULL);
    rd_kernels_keep_memory(load->kernel, fds);
    if (load->kernel->bad_hook)
        load->kernel->paused = load->kernel->bad_hook = false;
    rd_quarantine_lift(load->kernel);
    rd_careful_note_gone(load->kernel->index);
    load->kernel->paused |= load->paused;
    load->kernel->interrupted_write &= !(load->flags & RD_LOAD_RESET_STATE);
    retire(load->kernel, version,
           old && rd_version_same_messages(old, version) ? RINGD_E_UNAVAILABLE : RINGD_E_SCHEMA);
    rd_snapshots_note_load(load->kernel, answer);
    rd_pool_grow(version->pool);
    load->version = NULL;
    if (load->purpose == RD_FOR_ADMIN)
        store(load, answer->changed, result);
    else
        end_load(load, RINGD_OK, NULL, result);
}

static void on_loaded(struct rd_command *command, const struct rd_engine_answer *answer,
                      struct rd_fds *fds)
{
    struct load *load = RD_OWNER(command, struct load, command);
    struct rd_kernel *reset = load->resetting;

    take_answer(load, answer, fds);
    if (reset)
        rd_epochs_settle(reset);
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
    load->version =
        rd_version_new(rd_json_string(compiled, "manifest", load->manifest), compiled, &err);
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

/* Loading just what the configuration lists leaves the kernel to the configuration. */
static bool needs_storing(json_object *recipe)
{
    json_object *params = rd_json_member(recipe, "params", json_type_object);

    return rd_json_string(recipe, "id", NULL) || (params && json_object_object_length(params)) ||
           !rd_is_configured(rd_json_string(recipe, "path", ""));
}

static void begin_load(enum rd_purpose purpose, json_object *recipe, int flags,
                       struct rd_asker *asker)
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
    load->flags = flags;
    load->purpose = purpose;
    load->compiling.answer = on_compiled;
    if (purpose == RD_FOR_ADMIN && needs_storing(recipe)) {
        load->draft = rd_stored_draft();
        rd_json_set_string(recipe, "keep", load->draft.text);
    }
    rd_compile(recipe, rd_supervisor_target(), &load->compiling);
}

void rd_load(json_object *recipe, struct rd_asker *asker)
{
    int choice = (rd_json_bool(recipe, "reset_state", false) ? RD_LOAD_RESET_STATE : 0) |
                 (rd_json_bool(recipe, "keep_state", false) ? RD_LOAD_KEEP_STATE : 0) |
                 (rd_json_bool(recipe, "take_files", false) ? RD_LOAD_TAKE_FILES : 0);
    struct rd_error err;

    if (choice & (choice - 1)) {
        rd_fail(&err, RINGD_E_INVALID,
                "give only one of --keep-state, --take-files and --reset-state");
        rd_refuse(asker, &err);
        return;
    }
    begin_load(RD_FOR_ADMIN, recipe, choice | RD_LOAD_BY_ADMIN, asker);
}

void rd_load_for(enum rd_purpose purpose, json_object *recipe, struct rd_asker *asker)
{
    /* A stored kernel comes back whatever has become of its files. */
    begin_load(purpose, recipe, purpose == RD_FOR_STORE ? RD_LOAD_STORED : 0, asker);
}
