/* Schedules snapshots and restores. The loop's thread only. */
#include "daemon/broker/manage/snapshots.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/registry/epochs.h"
#include "daemon/storage/snapshot_dir.h"
#include "proto/base/clock.h"

/*
 * A snapshot or a restore. They go one at a time, so the engine never waits for one to take
 * another.
 */
struct rd_snapshot_request {
    struct rd_completion *completion;
    struct rd_command command;
    uint32_t flags;
    struct rd_snapshotter *snapshotter;
    int kind; /* negative: a restore's default */
    struct rd_loaded_kernel *kernel;
    struct rd_loaded_kernel *restoring; /* the same, once the engine may swap its state */
    json_object *restored;              /* a restore's answer, while its snapshot is taken */
    STAILQ_ENTRY(rd_snapshot_request) link;
    char id[];
};

static void submit(struct rd_snapshotter *snapshotter, const char *id,
                   struct rd_snapshot_request terms)
{
    size_t size = strlen(id) + 1;
    struct rd_snapshot_request *request =
        rd_operation_alloc(terms.completion, sizeof *request + size);

    if (!request)
        return;
    *request = terms;
    request->snapshotter = snapshotter;
    memcpy(request->id, id, size);
    if (STAILQ_EMPTY(&snapshotter->requests))
        rd_engine_submit(snapshotter->engine, &request->command);
    STAILQ_INSERT_TAIL(&snapshotter->requests, request, link);
}

static void end(struct rd_snapshot_request *request, struct rd_error err, json_object *result)
{
    STAILQ_REMOVE_HEAD(&request->snapshotter->requests, link);
    if (!STAILQ_EMPTY(&request->snapshotter->requests))
        rd_engine_submit(request->snapshotter->engine,
                         &STAILQ_FIRST(&request->snapshotter->requests)->command);
    if (request->restored && err.status) {
        rd_error_prefix(&err, "the state is restored, but has no snapshot of its own yet: ");
    } else if (request->restored) {
        if (request->kernel && request->kernel->version)
            rd_registry_flag_interrupted(request->kernel,
                                         request->snapshotter->engine->state_dir->path, false);
        json_object_put(result);
        result = json_object_get(request->restored);
    }
    json_object_put(request->restored);
    request->completion->done(request->completion, err.status, err.text, result);
    free(request);
}

static bool find_kernel(struct rd_snapshot_request *request, struct rd_error *err)
{
    struct rd_loaded_kernel *kernel =
        rd_registry_find(request->snapshotter->registry, request->id, err);

    request->kernel = kernel && kernel->version->plan.state_count ? kernel : NULL;
    if (kernel && !request->kernel)
        rd_fail(err, RINGD_E_INVALID, "'%s' has no state, and so no snapshots", request->id);
    return request->kernel;
}

/* ---- Taking one ---- */

static bool write_snapshot(struct rd_command *command, struct rd_engine_command *message)
{
    struct rd_snapshot_request *request = RD_OWNER(command, struct rd_snapshot_request, command);

    if (!find_kernel(request, command->err))
        return false;
    message->kernel = request->kernel->index;
    message->flags = request->flags;
    message->snapshot_kind = (uint32_t)request->kind;
    return true;
}

static void note_failure(struct rd_snapshot_request *request, const struct rd_error *err)
{
    struct rd_error *last = &request->kernel->saved.error;

    if (strcmp(last->text, err->text) != 0)
        rd_log_as(RD_LOG_NOT_SAVED, request->id, "%s: no snapshot: %s", request->id, err->text);
    *last = *err;
    if (request->kernel->version)
        request->kernel->counters->snapshot_failures++;
}

static json_object *note_success(struct rd_snapshot_request *request,
                                 const struct rd_engine_answer *answer)
{
    struct rd_saved *saved = &request->kernel->saved;
    json_object *result = json_object_new_object();

    if (answer->in_place && !saved->in_place)
        rd_log_as(RD_LOG_WARNING, request->id,
                  "%s: there is no room for a copy of its state, so its calls waited %" PRIu64
                  " ms for a snapshot",
                  request->id, answer->wait_ns / RD_MS);
    if (saved->error.status)
        rd_log_as(RD_LOG_INFO, request->id, "%s: its snapshot is good again", request->id);
    *saved =
        (struct rd_saved){answer->saved_ms, answer->saved_writes, .in_place = answer->in_place};

    rd_json_set_u64(result, "epoch", rd_present_epoch(&answer->lineage.history));
    rd_json_set_u64(result, "writes", answer->saved_writes);
    rd_json_set_u64(result, "taken_ms", answer->saved_ms);
    rd_json_set_u64(result, "bytes", answer->saved_bytes);
    rd_json_set_u64(result, "wait_us", answer->wait_ns / RD_US);
    rd_json_set_bool(result, "in_place", answer->in_place);
    return result;
}

static void on_snapshot(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct rd_snapshot_request *request = RD_OWNER(command, struct rd_snapshot_request, command);
    int status = answer->error.status;

    if (status && request->kernel && !request->snapshotter->stopped && status != RINGD_E_CANCELLED)
        note_failure(request, &answer->error);
    end(request, answer->error,
        !status && answer->saved_bytes ? note_success(request, answer) : NULL);
}

static const struct rd_command snapshot_command = {write_snapshot, on_snapshot, RD_OP_SNAPSHOT,
                                                   .retries = RD_COMMAND_RETRIES};

static void take(struct rd_snapshotter *snapshotter, const char *id, enum rd_snapshot_kind kind,
                 uint32_t flags, struct rd_completion *completion)
{
    submit(snapshotter, id,
           (struct rd_snapshot_request){completion, snapshot_command, flags, .kind = kind});
}

void rd_snapshot(struct rd_snapshotter *snapshotter, const char *id,
                 struct rd_completion *completion)
{
    take(snapshotter, id, RD_SNAPSHOT_CHECKPOINT, 0, completion);
}

void rd_snapshot_after_load(struct rd_snapshotter *snapshotter, const char *id, bool changed,
                            struct rd_completion *completion)
{
    take(snapshotter, id, RD_SNAPSHOT_LATEST,
         changed ? RD_SNAPSHOT_IF_CHANGED : RD_SNAPSHOT_IF_FIRST, completion);
}

/* ---- Sweeps ---- */

static void sweep(uv_timer_t *handle);

static void arm_timer(struct rd_snapshotter *snapshotter)
{
    if (snapshotter->stopped || snapshotter->unswept)
        return;
    uv_timer_stop(&snapshotter->timer);
    if (snapshotter->interval_ms)
        uv_timer_start(&snapshotter->timer, sweep, snapshotter->interval_ms, 0);
}

static void on_swept(struct rd_completion *completion, int status, const char *text,
                     json_object *result)
{
    struct rd_snapshotter *snapshotter = RD_OWNER(completion, struct rd_snapshotter, sweeper);

    (void)status;
    (void)text;
    json_object_put(result);
    snapshotter->unswept--;
    arm_timer(snapshotter);
}

static void sweep(uv_timer_t *handle)
{
    struct rd_snapshotter *snapshotter = RD_OWNER(handle, struct rd_snapshotter, timer);

    RD_EACH_LOADED (snapshotter->registry, each) {
        if (!each->version->plan.state_count)
            continue;
        snapshotter->unswept++;
        take(snapshotter, each->version->plan.id, RD_SNAPSHOT_LATEST, RD_SNAPSHOT_IF_CHANGED,
             &snapshotter->sweeper);
    }
    arm_timer(snapshotter);
}

void rd_snapshots_set_interval(struct rd_snapshotter *snapshotter, uint32_t ms)
{
    if (snapshotter->stopped || ms == snapshotter->interval_ms)
        return;
    snapshotter->interval_ms = ms;
    arm_timer(snapshotter);
}

void rd_snapshots_stop(struct rd_snapshotter *snapshotter)
{
    uv_timer_stop(&snapshotter->timer);
    snapshotter->stopped = true;
}

/* ---- Restoring ---- */

static int choose_slot(struct rd_snapshot_request *request, struct rd_error *err)
{
    bool named = request->kind >= 0;
    struct rd_snapshot_dir snapshots;

    if (rd_snapshot_dir_find(&snapshots, request->snapshotter->engine->state_dir->path, request->id,
                             err))
        return err->status;
    if (!named)
        request->kind = rd_snapshot_dir_has(&snapshots, RD_SNAPSHOT_CHECKPOINT)
                            ? RD_SNAPSHOT_CHECKPOINT
                            : RD_SNAPSHOT_PREVIOUS;
    if (!rd_snapshot_dir_has(&snapshots, request->kind))
        return rd_fail(
            err, RINGD_E_INVALID, "'%s' has no %s%s snapshot in %s%s", request->id,
            named ? "" : "checkpoint and no ", rd_snapshot_names[request->kind], snapshots.folder,
            rd_snapshot_dir_has(&snapshots, RD_SNAPSHOT_LATEST) ? "; there is --from latest" : "");
    if (request->kind != RD_SNAPSHOT_UNDO && !(request->flags & RD_DISCARD_STATE) &&
        rd_snapshot_dir_has(&snapshots, RD_SNAPSHOT_UNDO))
        return rd_fail(
            err, RINGD_E_HAS_STATE,
            "the state of '%s' that its last restore replaced is kept as `undo`; restore "
            "with --discard-state to give up both that and the present state",
            request->id);
    return 0;
}

static bool write_read(struct rd_command *command, struct rd_engine_command *message)
{
    struct rd_snapshot_request *request = RD_OWNER(command, struct rd_snapshot_request, command);

    if (!find_kernel(request, command->err) || choose_slot(request, command->err) ||
        !write_snapshot(command, message))
        return false;
    message->flags |= RD_RESTORE_READ;
    return true;
}

static bool write_swap(struct rd_command *command, struct rd_engine_command *message)
{
    struct rd_snapshot_request *request = RD_OWNER(command, struct rd_snapshot_request, command);

    if (!write_snapshot(command, message))
        return false;
    if (!request->restoring)
        rd_epochs_expect(request->restoring = request->kernel);
    return true;
}

/* The restored state has to become the latest snapshot, or the next start could undo that. */
static void take_restored(struct rd_snapshot_request *request,
                          const struct rd_engine_answer *answer)
{
    rd_registry_keep_memory(request->kernel, answer, request->command.fds);
    request->kernel->lineage = answer->lineage;
    rd_log_as(RD_LOG_INFO, request->id, "restored %s from its %s snapshot, of %" PRIu64 " writes",
              request->id, rd_snapshot_names[request->kind], answer->writes);
    request->restored = json_object_new_object();
    rd_json_set_string(request->restored, "from", rd_snapshot_names[request->kind]);
    rd_json_set_u64(request->restored, "epoch", rd_present_epoch(&answer->lineage.history));
    rd_json_set_u64(request->restored, "writes", answer->writes);

    request->kind = RD_SNAPSHOT_LATEST;
    /* Not before: until then, the `undo` may be the only file that holds what was restored. */
    request->flags = request->flags & RD_DISCARD_STATE ? RD_SNAPSHOT_DROP_UNDO : 0;
    request->command = snapshot_command;
    rd_engine_submit_first(request->snapshotter->engine, &request->command);
}

static void on_restored(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct rd_snapshot_request *request = RD_OWNER(command, struct rd_snapshot_request, command);

    if (!answer->error.status)
        take_restored(request, answer);
    if (request->restoring)
        rd_epochs_settle(request->snapshotter->registry, request->restoring);
    if (answer->error.status)
        end(request, answer->error, NULL);
}

static void on_read(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct rd_snapshot_request *request = RD_OWNER(command, struct rd_snapshot_request, command);

    *command = (struct rd_command){write_swap, on_restored, .op = RD_OP_RESTORE};
    if (answer->error.status)
        end(request, answer->error, NULL);
    else
        rd_engine_submit_first(request->snapshotter->engine, command);
}

static int find_slot(const char *name, struct rd_error *err)
{
    for (int kind = 0; rd_snapshot_names[kind]; kind++)
        if (strcmp(name, rd_snapshot_names[kind]) == 0)
            return kind;
    return rd_fail(err, RINGD_E_INVALID,
                   "--from: expected checkpoint, latest, previous or undo, not '%.40s'", name);
}

void rd_restore(struct rd_snapshotter *snapshotter, const char *id, const char *from,
                bool discard_state, struct rd_completion *completion)
{
    struct rd_error err = {0};
    int kind = from ? find_slot(from, &err) : -1;

    if (err.status)
        rd_complete_error(completion, &err);
    else
        submit(snapshotter, id,
               (struct rd_snapshot_request){.completion = completion,
                                            .command = {write_read, on_read, .op = RD_OP_RESTORE},
                                            .flags = discard_state ? RD_DISCARD_STATE : 0,
                                            .kind = kind});
}

/* ---- What is known ---- */

void rd_snapshots_note_load(struct rd_loaded_kernel *kernel, const struct rd_engine_answer *answer)
{
    const char *id = kernel->version->plan.id;
    uint64_t epoch = rd_present_epoch(&kernel->lineage.history);
    char journal[120];

    snprintf(journal, sizeof journal,
             ", and %" PRIu64 " from the journal; it was not stopped cleanly, so the epoch is new",
             answer->writes - answer->saved_writes);
    kernel->lineage = answer->lineage;
    kernel->interrupted_write = answer->interrupted_write;
    if (epoch == rd_present_epoch(&answer->lineage.history))
        return;
    kernel->saved =
        (struct rd_saved){answer->saved_ms, answer->saved_writes, answer->notice, false};
    if (answer->notice.status)
        rd_log_as(RD_LOG_NOT_SAVED, id, "%s: %s", id, answer->notice.text);
    if (answer->saved_ms)
        rd_log_as(answer->went_back ? RD_LOG_WARNING : RD_LOG_INFO, id,
                  "%s: starts from a snapshot of %" PRIu64 " writes%s", id, answer->saved_writes,
                  answer->went_back ? journal : "");
}

void rd_snapshots_report(json_object *entry, const struct rd_loaded_kernel *kernel,
                         const struct rd_engine_answer *stats)
{
    const struct rd_saved *saved = &kernel->saved;
    json_object *snapshot = saved->taken_ms ? json_object_new_object() : NULL;

    if (kernel->version->plan.state_count) {
        rd_json_set_u64(entry, "epoch", rd_present_epoch(&kernel->lineage.history));
        rd_json_set_u64(entry, "writes", stats->writes);
    } else {
        json_object_object_add(entry, "epoch", NULL);
        json_object_object_add(entry, "writes", NULL);
    }
    rd_epochs_report(entry, kernel);
    if (snapshot) {
        rd_json_set_u64(snapshot, "taken_ms", saved->taken_ms);
        rd_json_set_u64(snapshot, "writes", saved->writes);
    }
    json_object_object_add(entry, "snapshot", snapshot);
    rd_json_set_string(entry, "snapshot_error", saved->error.status ? saved->error.text : NULL);
}

void rd_snapshots_init(struct rd_snapshotter *snapshotter, struct rd_engine_proxy *engine,
                       struct rd_registry *registry)
{
    snapshotter->engine = engine;
    snapshotter->registry = registry;
    STAILQ_INIT(&snapshotter->requests);
    snapshotter->sweeper.done = on_swept;
    rd_background_timer_init(engine->loop, &snapshotter->timer);
}
