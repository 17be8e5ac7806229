/*
 * Loading and replacing kernels, and removing them from the registry. The loop's thread only.
 *
 * A load compiles the manifest, makes a version of the result, and queues RD_OP_LOAD. When its turn
 * comes, it is checked against the kernels that are loaded by then. The engine's answer publishes
 * the version. A load by `ringctl` is then stored for the next start.
 */
#include "daemon/broker/manage/load.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/base/string_list.h"
#include "daemon/broker/calls/pool.h"
#include "daemon/broker/manage/verify.h"
#include "daemon/broker/registry/epochs.h"
#include "daemon/storage/fit.h"

/* Descriptors that a load leaves free, for callers and for the next engine, at most. */
#define SPARE_FILES 512

/* Kernels beyond these get a lane for socket callers only once one calls. */
#define KERNELS_WITH_A_LANE 32

/* Callers see the next version, or none, before they learn that the lanes of this one are gone. */
static void retire(struct rd_loader *loader, struct rd_loaded_kernel *kernel,
                   struct rd_version *next, int status)
{
    struct rd_version *before;

    rd_event_ring_reader_drain(loader->reader);
    rd_sampler_collect(loader->sampler);
    before = rd_registry_publish(loader->registry, kernel, next);
    rd_subscriptions_update(loader->subscriptions, before, next);
    if (!before)
        return;
    if (!next || next->pool != before->pool) {
        rd_pool_close(before->pool);
        rd_lanes_end(kernel, status);
    }
    rd_version_unref(before);
}

void rd_forget_kernel(struct rd_loader *loader, struct rd_loaded_kernel *kernel, int status)
{
    retire(loader, kernel, NULL, status);
    rd_fds_close(&kernel->memory);
    kernel->lineage = (struct rd_lineage){0};
    kernel->saved = (struct rd_saved){0};
    rd_quarantine_lift(&loader->registry->quarantine, kernel);
    rd_fault_policy_note_gone(&loader->supervisor->policy, kernel->index);
    kernel->holds = 0;
    kernel->interrupted_write = false;
}

void rd_forget_kernels(struct rd_loader *loader, int status)
{
    struct rd_loaded_kernel *kernel;

    rd_registry_close(loader->registry);
    while ((kernel = rd_registry_from(loader->registry, 0)))
        rd_forget_kernel(loader, kernel, status);
}

/* ---- Load ---- */

struct load {
    struct rd_loader *loader;
    struct rd_completion *completion;
    enum rd_purpose purpose;
    int flags; /* RD_LOAD_ flags, from the request and its purpose */
    bool paused;
    bool needless;                   /* so the engine is never sent it */
    struct rd_stored_path draft;     /* empty if the kernel is not to be stored */
    char id[RD_KERNEL_NAME_MAX + 1]; /* this and the next two are set for storing it */
    bool changed, needs_snapshot;
    struct rd_completion compiling, storing;
    json_object *compiled, *result;
    struct rd_version *version; /* ours until it is published */
    struct rd_loaded_kernel *kernel;
    struct rd_loaded_kernel *resetting; /* the same, once it is to have a new epoch */
    struct rd_command command;
    char manifest[];
};

static void end_load(struct load *load, int status, const char *text, json_object *result)
{
    if (load->version)
        rd_version_unref(load->version);
    if (*load->draft.text)
        unlink(load->draft.text);
    json_object_put(load->compiled);
    if (load->completion)
        load->completion->done(load->completion, status, text, result);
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
    if (rd_check_fit(was, now, &cause))
        return rd_fail(err, cause.status,
                       "%s does not fit the loaded '%s': %s; load with --reset-state to discard "
                       "all of the kernel's state",
                       load->manifest, was->id, cause.text);
    return flags | (now->state_count ? 0 : RD_LOAD_RESET_STATE);
}

/* Decided in the load's turn, as a `ringctl load` or an unload may have come before it. */
static bool is_needless(const struct load *load)
{
    const char *id = load->version->plan.id;

    if (load->purpose == RD_FOR_ADMIN)
        return false;
    if (load->purpose == RD_FOR_STORE)
        return load->kernel || !rd_is_stored(load->loader->store, id);
    if (!rd_is_stored(load->loader->store, id))
        return load->kernel && rd_version_same(load->kernel->version, load->version);
    if (load->purpose == RD_FOR_CONFIG)
        rd_log_as(RD_LOG_WARNING, id,
                  "%s stays as `ringctl load` left it; to follow the configuration again, run "
                  "`ringctl load %s`",
                  id, load->manifest);
    return true;
}

/* An answer whose descriptors found no room would cost the engine. So they are tried first. */
static int check_free_files(const struct load *load, struct rd_error *err)
{
    int taken[SPARE_FILES + RD_PACKET_MAX_FDS];
    struct rlimit limit = {0};
    unsigned needed = load->version->plan.state_count + 2, spare, count = 0;

    getrlimit(RLIMIT_NOFILE, &limit);
    spare = load->kernel->version ? 0 : (unsigned)MIN(SPARE_FILES, limit.rlim_cur / 8);
    while (count < needed + spare &&
           (taken[count] = fcntl(load->version->image, F_DUPFD_CLOEXEC, 0)) >= 0)
        count++;
    for (unsigned i = 0; i < count; i++)
        close(taken[i]);
    if (count == needed + spare)
        return RINGD_OK;
    return rd_fail(err, RINGD_E_LIMIT,
                   "'%s' needs %u open files and %u are kept for callers, but only %u of the "
                   "daemon's %" PRIu64 " are free; unload a kernel, or raise LimitNOFILE= in the "
                   "unit or `nofile` in limits.conf",
                   load->version->plan.id, needed, spare, count, (uint64_t)limit.rlim_cur);
}

static bool write_load(struct rd_command *command, struct rd_engine_command *message)
{
    struct load *load = RD_OWNER(command, struct load, command);
    struct rd_error absent;
    int flags = load->flags;

    load->kernel = rd_registry_find(load->loader->registry, load->version->plan.id, &absent);
    if ((load->needless = is_needless(load)))
        return false;
    if (load->purpose == RD_FOR_ADMIN &&
        rd_routes_check_load(load->loader->checker, load->version, command->err))
        return false;
    if (load->kernel)
        flags = plan_replacement(load, load->kernel->version, command->err);
    else
        load->kernel = rd_registry_free_slot(load->loader->registry, command->err);
    if (!load->kernel || flags < 0 || check_free_files(load, command->err))
        return false;
    if ((load->needless = load->purpose == RD_FOR_TRIAL)) {
        if (!load->kernel->version)
            rd_verify_snapshot_fit(load->loader->store, &load->version->plan, command->err);
        return false;
    }
    if (load->purpose == RD_FOR_STORE &&
        rd_is_stored_paused(load->loader->store, load->version->plan.id))
        flags |= RD_LOAD_PAUSED;
    if (flags & RD_LOAD_RESET_STATE && !load->resetting)
        rd_epochs_expect(load->resetting = load->kernel);
    load->paused = flags & RD_LOAD_PAUSED;
    message->op = RD_OP_LOAD;
    message->kernel = load->kernel->index;
    message->flags = (uint32_t)flags;
    if (load->kernel->holds & RD_FAULT_HOLDS)
        message->flags |= RD_LOAD_RESUME;
    rd_registry_tag(load->loader->registry, load->kernel, load->version);
    message->plan = load->version->plan;
    message->plan.messaging.awaits_targets = load->purpose != RD_FOR_ADMIN;
    rd_version_add_fds(load->version, NULL, command->fds);
    return true;
}

static void on_stored(struct rd_completion *completion, int status, const char *text,
                      json_object *saved)
{
    struct load *load = RD_OWNER(completion, struct load, storing);
    struct rd_error err;

    json_object_put(saved);
    if (status) {
        json_object_put(load->result);
        rd_fail(&err, status, "the kernel is loaded, but may not come back after a restart: %s",
                text);
    }
    end_load(load, status, status ? err.text : NULL, status ? NULL : load->result);
}

/* Only now, as a snapshot of migrated states does not fit the manifest that was stored before. */
static void on_manifest_stored(struct rd_completion *completion, int status, const char *text,
                               json_object *none)
{
    struct load *load = RD_OWNER(completion, struct load, storing);

    load->storing.done = on_stored;
    if (!status && load->needs_snapshot)
        rd_snapshot_after_load(load->loader->snapshotter, load->id, load->changed, &load->storing);
    else
        on_stored(completion, status, text, none);
}

/* State that came from files needs a snapshot, as they may be gone by the next start. */
static void store(struct load *load, bool changed, json_object *result)
{
    const struct rd_kernel_plan *plan = &load->kernel->version->plan;
    bool keeps = *load->draft.text;
    struct rd_error err;

    load->result = result;
    load->changed = changed;
    load->needs_snapshot = plan->state_count && (changed || (keeps && plan->from_files));
    memcpy(load->id, plan->id, sizeof load->id);
    load->storing.done = on_manifest_stored;
    if (keeps ? rd_stored_commit(load->loader->store, load->draft.text, plan->id,
                                 load->kernel->holds, &err)
              : rd_stored_remove(load->loader->store, plan->id, &err))
        rd_complete_error(&load->storing, &err);
    else
        rd_stored_sync(load->loader->store, &load->storing, NULL);
}

/* Only `ringctl load` can settle a conflict, so the daemon must start without the kernel. */
static bool leaves_dormant(const struct load *load, const struct rd_engine_answer *answer)
{
    const char *id = load->version->plan.id;

    if (!answer->conflict || load->purpose != RD_FOR_CONFIG || load->kernel->version)
        return false;
    rd_stored_set_dormant(load->loader->store, id, answer->error.text);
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
        rd_routes_propose(load->loader->checker, version);
    if (load->needless || answer->error.status) {
        end_load(load, RINGD_OK, NULL, result);
        return;
    }
    old = load->kernel->version;
    if (old && rd_version_same_lanes(old, version)) {
        rd_pool_unref(version->pool);
        version->pool = rd_pool_ref(old->pool);
    }
    rd_json_set_bool(result, "cached", rd_json_bool(load->compiled, "cached", false));
    rd_json_set_bool(result, "replaced", old);
    rd_json_set_string(result, "warnings", rd_json_string(load->compiled, "warnings", ""));
    rd_log_as(RD_LOG_LOADED, version->plan.id, "%s %s from %s", old ? "replaced" : "loaded",
              version->plan.id, version->manifest);
    if (answer->warning.status)
        rd_log_as(RD_LOG_WARNING, version->plan.id, "%s: %s", version->plan.id,
                  answer->warning.text);

    rd_stored_set_dormant(load->loader->store, version->plan.id, NULL);
    rd_registry_keep_memory(load->kernel, answer, fds);
    if (load->kernel->holds & RD_FAULT_HOLDS)
        load->kernel->holds = 0;
    rd_quarantine_lift(&load->loader->registry->quarantine, load->kernel);
    rd_fault_policy_note_gone(&load->loader->supervisor->policy, load->kernel->index);
    load->kernel->holds |= load->paused ? RD_HOLD_OPERATOR : 0;
    retire(load->loader, load->kernel, version,
           old && rd_version_same_messages(old, version) ? RINGD_E_UNAVAILABLE : RINGD_E_SCHEMA);
    rd_snapshots_note_load(load->kernel, answer);
    if (load->kernel->index < KERNELS_WITH_A_LANE)
        rd_pool_grow(version->pool);
    load->version = NULL;
    if (load->purpose == RD_FOR_ADMIN)
        store(load, answer->changed, result);
    else
        end_load(load, RINGD_OK, NULL, result);
}

static void on_loaded(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct load *load = RD_OWNER(command, struct load, command);
    struct rd_loaded_kernel *reset = load->resetting;
    struct rd_registry *registry = load->loader->registry;

    take_answer(load, answer, command->fds);
    if (reset)
        rd_epochs_settle(registry, reset);
}

static void on_compiled(struct rd_completion *completion, int status, const char *text,
                        json_object *compiled)
{
    struct load *load = RD_OWNER(completion, struct load, compiling);
    struct rd_error err;

    if (status) {
        end_load(load, status, text, NULL);
        return;
    }
    load->compiled = compiled;
    load->version =
        rd_version_new(load->loader->registry, rd_json_string(compiled, "manifest", load->manifest),
                       compiled, &err);
    /* Made now, needed or not, so that nothing can fail once the engine has the kernel. */
    if (load->version &&
        !(load->version->pool = rd_pool_new(load->loader->lane_table, load->version->plan.id)))
        rd_fail_errno(&err, "cannot load %s", load->manifest);
    if (!load->version || !load->version->pool) {
        end_load(load, err.status, err.text, NULL);
        return;
    }
    load->version->release_pool = rd_pool_unref;
    load->command = (struct rd_command){write_load, on_loaded, .retries = RD_COMMAND_RETRIES};
    rd_engine_submit(load->loader->engine, &load->command);
}

/*
 * By its folder and its name, as the files that a manifest names lie beside it even if it is a
 * link.
 */
static bool locate(const char *manifest, char place[PATH_MAX])
{
    char spelled[PATH_MAX], folder[PATH_MAX], built_in[PATH_MAX];
    struct rd_error err;
    char *slash;

    snprintf(spelled, sizeof spelled, "%s", manifest);
    snprintf(built_in, sizeof built_in, RD_KERNELS_DIR "/%s.yaml", manifest);
    if (*manifest != '/' && rd_installed_path(spelled, built_in, &err))
        return false;
    slash = strrchr(spelled, '/');
    *slash = '\0';
    return realpath(*spelled ? spelled : "/", folder) &&
           rd_path_join(place, folder, slash + 1, &err) == 0;
}

/* Whether the configuration lists this manifest, or built-in. */
static bool is_configured(struct rd_loader *loader, const char *manifest)
{
    char wanted[PATH_MAX], each[PATH_MAX];

    if (!locate(manifest, wanted))
        return false;
    RD_EACH_STRING (listed, loader->configured)
        if (locate(listed, each) && strcmp(each, wanted) == 0)
            return true;
    return false;
}

/* Loading just what the configuration lists leaves the kernel to the configuration. */
static bool needs_storing(struct rd_loader *loader, json_object *recipe)
{
    json_object *params = rd_json_member(recipe, "params", json_type_object);

    return rd_json_string(recipe, "id", NULL) || (params && json_object_object_length(params)) ||
           !is_configured(loader, rd_json_string(recipe, "path", ""));
}

static void begin_load(struct rd_loader *loader, enum rd_purpose purpose, json_object *recipe,
                       int flags, struct rd_completion *completion)
{
    const char *manifest = rd_json_string(recipe, "path", "");
    size_t size = strlen(manifest) + 1;
    struct load *load = rd_operation_alloc(completion, sizeof *load + size);

    if (!load)
        return;
    memcpy(load->manifest, manifest, size);
    load->loader = loader;
    load->completion = completion;
    load->flags = flags;
    load->purpose = purpose;
    load->compiling.done = on_compiled;
    if (purpose == RD_FOR_ADMIN && needs_storing(loader, recipe)) {
        load->draft = rd_stored_draft(loader->store);
        rd_json_set_string(recipe, "keep", load->draft.text);
    }
    rd_compile(loader->compiler, recipe, &loader->supervisor->target, &load->compiling);
}

void rd_load(struct rd_loader *loader, json_object *recipe, struct rd_completion *completion)
{
    int choice = (rd_json_bool(recipe, "reset_state", false) ? RD_LOAD_RESET_STATE : 0) |
                 (rd_json_bool(recipe, "keep_state", false) ? RD_LOAD_KEEP_STATE : 0) |
                 (rd_json_bool(recipe, "take_files", false) ? RD_LOAD_TAKE_FILES : 0);
    struct rd_error err;

    if (choice & (choice - 1)) {
        rd_fail(&err, RINGD_E_INVALID,
                "give only one of --keep-state, --take-files and --reset-state");
        rd_complete_error(completion, &err);
        return;
    }
    begin_load(loader, RD_FOR_ADMIN, recipe, choice | RD_LOAD_BY_ADMIN, completion);
}

void rd_load_for(struct rd_loader *loader, enum rd_purpose purpose, json_object *recipe,
                 struct rd_completion *completion)
{
    /* A stored kernel comes back whatever has become of its files. */
    begin_load(loader, purpose, recipe, purpose == RD_FOR_STORE ? RD_LOAD_STORED : 0, completion);
}
