/* When snapshots are taken, and going back to one. The engine does the work. The loop's thread
 * only. */
#include "daemon/broker/state/snapshots.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/log.h"
#include "daemon/broker/monitor/tally.h"
#include "daemon/broker/state/epochs.h"
#include "daemon/broker/state/statedir.h"
#include "daemon/broker/supervision/engine.h"
#include "daemon/storage/snapshot_dir.h"
#include "proto/base/clock.h"
#include "proto/base/json.h"

/* A snapshot or a restore. They go one at a time, so the engine never waits for one to take
 * another. */
struct request {
    struct rd_asker *asker;
    struct rd_command command;
    uint32_t flags;
    int slot; /* negative: a restore's default */
    struct rd_kernel *kernel;
    struct rd_kernel *restoring; /* the same, once the engine may swap its state */
    STAILQ_ENTRY(request) link;
    char id[];
};

static STAILQ_HEAD(, request) requests = STAILQ_HEAD_INITIALIZER(requests);

static uv_timer_t timer;
static uint32_t interval_ms;
static unsigned unswept; /* requests of the timer's that have not ended */
static bool timer_open, stopped;

static void submit(const char *id, struct request terms)
{
    size_t size = strlen(id) + 1;
    struct request *request = malloc(sizeof *request + size);

    if (!request) {
        rd_refuse_no_memory(terms.asker);
        return;
    }
    *request = terms;
    memcpy(request->id, id, size);
    if (STAILQ_EMPTY(&requests))
        rd_engine_submit(&request->command);
    STAILQ_INSERT_TAIL(&requests, request, link);
}

static void end(struct request *request, const struct rd_error *err, json_object *result)
{
    STAILQ_REMOVE_HEAD(&requests, link);
    if (!STAILQ_EMPTY(&requests))
        rd_engine_submit(&STAILQ_FIRST(&requests)->command);
    request->asker->answer(request->asker, err->status, err->text, result);
    free(request);
}

static bool find_kernel(struct request *request, struct rd_error *err)
{
    struct rd_kernel *kernel = rd_kernels_find(request->id, err);

    request->kernel = kernel && kernel->version->plan.state_count ? kernel : NULL;
    if (kernel && !request->kernel)
        rd_fail(err, RINGD_E_INVALID, "'%s' has no state, and so no snapshots", request->id);
    return request->kernel;
}

/* ---- Taking one ---- */

static bool write_snapshot(struct rd_command *command, struct rd_engine_command *message,
                           struct rd_fds *fds, struct rd_error *err)
{
    struct request *request = RD_OWNER(command, struct request, command);

    (void)fds;
    if (!find_kernel(request, err))
        return false;
    message->op = RD_OP_SNAPSHOT;
    message->kernel = request->kernel->index;
    message->flags = request->flags;
    message->slot = (uint32_t)request->slot;
    return true;
}

static void note_failure(struct request *request, const struct rd_error *err)
{
    struct rd_error *last = &request->kernel->saved.error;

    if (strcmp(last->text, err->text) != 0)
        rd_log_as(RD_LOG_NOT_SAVED, request->id, "%s: no snapshot: %s", request->id, err->text);
    *last = *err;
    rd_tally_snapshot_failure(request->kernel);
}

static json_object *note_success(struct request *request, const struct rd_engine_answer *answer)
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

    rd_json_set_u64(result, "epoch", rd_present_epoch(&answer->origin.history));
    rd_json_set_u64(result, "writes", answer->saved_writes);
    rd_json_set_u64(result, "taken_ms", answer->saved_ms);
    rd_json_set_u64(result, "bytes", answer->saved_bytes);
    rd_json_set_u64(result, "wait_us", answer->wait_ns / RD_US);
    rd_json_set_bool(result, "in_place", answer->in_place);
    return result;
}

static void on_snapshot(struct rd_command *command, const struct rd_engine_answer *answer,
                        struct rd_fds *fds)
{
    struct request *request = RD_OWNER(command, struct request, command);
    int status = answer->error.status;

    (void)fds;
    if (status && request->kernel && !stopped && status != RINGD_E_CANCELLED)
        note_failure(request, &answer->error);
    end(request, &answer->error,
        !status && answer->saved_bytes ? note_success(request, answer) : NULL);
}

static void take(const char *id, enum rd_slot slot, uint32_t flags, struct rd_asker *asker)
{
    struct rd_command command = {write_snapshot, on_snapshot, .retries = RD_COMMAND_RETRIES};

    submit(id, (struct request){asker, command, flags, .slot = slot});
}

void rd_snapshot(const char *id, struct rd_asker *asker)
{
    take(id, RD_SLOT_CHECKPOINT, 0, asker);
}

void rd_snapshot_after_load(const char *id, bool changed, struct rd_asker *asker)
{
    take(id, RD_SLOT_LATEST, changed ? RD_SNAPSHOT_IF_CHANGED : RD_SNAPSHOT_IF_FIRST, asker);
}

/* ---- By the clock, which runs from the end of one sweep to the start of the next ---- */

static void sweep(uv_timer_t *handle);

static void wind_up(void)
{
    if (stopped || unswept)
        return;
    uv_timer_stop(&timer);
    if (interval_ms)
        uv_timer_start(&timer, sweep, interval_ms, 0);
}

static void on_swept(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    (void)asker;
    (void)status;
    (void)text;
    json_object_put(result);
    unswept--;
    wind_up();
}

static void sweep(uv_timer_t *handle)
{
    static struct rd_asker sweeper = {on_swept};

    (void)handle;
    RD_EACH_LOADED (each) {
        if (!each->version->plan.state_count)
            continue;
        unswept++;
        take(each->version->plan.id, RD_SLOT_LATEST, RD_SNAPSHOT_IF_CHANGED, &sweeper);
    }
    wind_up();
}

void rd_snapshots_set_interval(uint32_t ms)
{
    if (stopped || ms == interval_ms)
        return;
    if (!timer_open)
        uv_timer_init(uv_default_loop(), &timer);
    timer_open = true;
    interval_ms = ms;
    wind_up();
}

void rd_snapshots_stop(void)
{
    if (timer_open && !stopped)
        uv_close((uv_handle_t *)&timer, NULL);
    stopped = true;
}

/* ---- Restoring ---- */

static int choose_slot(struct request *request, struct rd_error *err)
{
    bool named = request->slot >= 0;
    struct rd_snapshot_dir snapshots;

    if (rd_snapshot_dir_find(&snapshots, rd_statedir(), request->id, err))
        return err->status;
    if (!named)
        request->slot = rd_snapshot_dir_has(&snapshots, RD_SLOT_CHECKPOINT) ? RD_SLOT_CHECKPOINT
                                                                            : RD_SLOT_PREVIOUS;
    if (!rd_snapshot_dir_has(&snapshots, request->slot))
        return rd_fail(
            err, RINGD_E_INVALID, "'%s' has no %s%s snapshot in %s%s", request->id,
            named ? "" : "checkpoint and no ", rd_slot_names[request->slot], snapshots.folder,
            rd_snapshot_dir_has(&snapshots, RD_SLOT_LATEST) ? "; there is --from latest" : "");
    if (request->slot != RD_SLOT_UNDO && !(request->flags & RD_DISCARD_STATE) &&
        rd_snapshot_dir_has(&snapshots, RD_SLOT_UNDO))
        return rd_fail(
            err, RINGD_E_HAS_STATE,
            "the state of '%s' that its last restore replaced is kept as `undo`; restore "
            "with --discard-state to give up both that and the present state",
            request->id);
    return 0;
}

static bool write_read(struct rd_command *command, struct rd_engine_command *message,
                       struct rd_fds *fds, struct rd_error *err)
{
    struct request *request = RD_OWNER(command, struct request, command);

    if (!find_kernel(request, err) || choose_slot(request, err) ||
        !write_snapshot(command, message, fds, err))
        return false;
    message->op = RD_OP_RESTORE;
    message->flags |= RD_RESTORE_READ;
    return true;
}

static bool write_swap(struct rd_command *command, struct rd_engine_command *message,
                       struct rd_fds *fds, struct rd_error *err)
{
    struct request *request = RD_OWNER(command, struct request, command);

    if (!write_snapshot(command, message, fds, err))
        return false;
    message->op = RD_OP_RESTORE;
    if (!request->restoring)
        rd_epochs_expect(request->restoring = request->kernel);
    return true;
}

/* The restored state has to become the latest snapshot, or the next start could undo the restore.
 */
struct settling {
    struct rd_asker saving, *asker;
    json_object *result;
};

static void on_settled(struct rd_asker *saving, int status, const char *text, json_object *saved)
{
    struct settling *settling = RD_OWNER(saving, struct settling, saving);
    struct rd_error err;

    json_object_put(saved);
    if (status) {
        json_object_put(settling->result);
        rd_fail(&err, status, "the state is restored, but has no snapshot of its own yet: %s",
                text);
        rd_refuse(settling->asker, &err);
    } else {
        rd_grant(settling->asker, settling->result);
    }
    free(settling);
}

static void take_restored(struct request *request, const struct rd_engine_answer *answer,
                          struct rd_fds *fds)
{
    struct settling *settling = RD_OWNER(request->asker, struct settling, saving);

    if (answer->error.status) {
        request->asker = settling->asker;
        free(settling);
        end(request, &answer->error, NULL);
        return;
    }
    rd_kernels_keep_memory(request->kernel, fds);
    request->kernel->origin = answer->origin;
    request->kernel->interrupted_write = false;
    rd_log_as(RD_LOG_INFO, request->id, "restored %s from its %s snapshot, of %" PRIu64 " writes",
              request->id, rd_slot_names[request->slot], answer->writes);
    settling->result = json_object_new_object();
    rd_json_set_string(settling->result, "from", rd_slot_names[request->slot]);
    rd_json_set_u64(settling->result, "epoch", rd_present_epoch(&answer->origin.history));
    rd_json_set_u64(settling->result, "writes", answer->writes);

    request->slot = RD_SLOT_LATEST;
    /* Not before: until then, the `undo` may be the only file that holds what was restored. */
    request->flags = request->flags & RD_DISCARD_STATE ? RD_SNAPSHOT_DROP_UNDO : 0;
    request->command =
        (struct rd_command){write_snapshot, on_snapshot, .retries = RD_COMMAND_RETRIES};
    rd_engine_submit_first(&request->command);
}

static void on_restored(struct rd_command *command, const struct rd_engine_answer *answer,
                        struct rd_fds *fds)
{
    struct request *request = RD_OWNER(command, struct request, command);
    struct rd_kernel *kernel = request->restoring;

    take_restored(request, answer, fds);
    if (kernel)
        rd_epochs_settle(kernel);
}

static void on_read(struct rd_command *command, const struct rd_engine_answer *answer,
                    struct rd_fds *fds)
{
    if (answer->error.status) {
        on_restored(command, answer, fds);
        return;
    }
    *command = (struct rd_command){.write = write_swap, .done = on_restored};
    rd_engine_submit_first(command);
}

static int find_slot(const char *name, struct rd_error *err)
{
    for (int slot = 0; rd_slot_names[slot]; slot++)
        if (strcmp(name, rd_slot_names[slot]) == 0)
            return slot;
    return rd_fail(err, RINGD_E_INVALID,
                   "--from: expected checkpoint, latest, previous or undo, not '%.40s'", name);
}

void rd_restore(const char *id, const char *from, bool discard_state, struct rd_asker *asker)
{
    struct rd_error err = {0};
    int slot = from ? find_slot(from, &err) : -1;
    struct settling *settling;

    if (err.status) {
        rd_refuse(asker, &err);
    } else if (!(settling = malloc(sizeof *settling))) {
        rd_refuse_no_memory(asker);
    } else {
        *settling = (struct settling){{on_settled}, asker, NULL};
        submit(id, (struct request){.asker = &settling->saving,
                                    .command = {.write = write_read, .done = on_read},
                                    .flags = discard_state ? RD_DISCARD_STATE : 0,
                                    .slot = slot});
    }
}

/* ---- What is known ---- */

void rd_snapshots_note_load(struct rd_kernel *kernel, const struct rd_engine_answer *answer)
{
    const char *id = kernel->version->plan.id;
    uint64_t epoch = rd_present_epoch(&kernel->origin.history);

    kernel->origin = answer->origin;
    if (epoch == rd_present_epoch(&answer->origin.history))
        return;
    kernel->saved =
        (struct rd_saved){answer->saved_ms, answer->saved_writes, answer->notice, false};
    if (answer->notice.status)
        rd_log_as(RD_LOG_NOT_SAVED, id, "%s: %s", id, answer->notice.text);
    if (answer->saved_ms)
        rd_log_as(answer->went_back ? RD_LOG_WARNING : RD_LOG_INFO, id,
                  "%s: starts from a snapshot of %" PRIu64 " writes%s", id, answer->writes,
                  answer->went_back ? "; any that followed it are lost, so the epoch is new" : "");
}

void rd_snapshots_report(json_object *entry, const struct rd_kernel *kernel,
                         const struct rd_engine_answer *stats)
{
    const struct rd_saved *saved = &kernel->saved;
    json_object *snapshot = saved->taken_ms ? json_object_new_object() : NULL;

    if (kernel->version->plan.state_count) {
        rd_json_set_u64(entry, "epoch", rd_present_epoch(&kernel->origin.history));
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
