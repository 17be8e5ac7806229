/*
 * Reading the configuration again while the daemon serves. Nothing changes until the file has been
 * read, and all its kernels have compiled and suit their state. The loop's thread only.
 */
#include "daemon/broker/admin/reload.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/broker/admin/unmatched.h"
#include "daemon/broker/base/log.h"
#include "daemon/broker/base/string_list.h"
#include "daemon/broker/manage/bulk.h"

struct rd_reload_request {
    struct rd_completion *completion;
    STAILQ_ENTRY(rd_reload_request) link;
};

/* ---- What needs a restart. A new setting belongs here, or in broker.c's apply_settings(). ---- */

static bool same_listeners(const struct rd_events_config *a, const struct rd_events_config *b)
{
    for (size_t i = 0; i < a->listener_count && i < b->listener_count; i++)
        if (!rd_same_text(a->listener[i].url, b->listener[i].url) ||
            !rd_strings_equal(&a->listener[i].topics, &b->listener[i].topics))
            return false;
    return a->listener_count == b->listener_count;
}

static json_object *list_fixed_changes(const struct rd_config *was, const struct rd_config *now)
{
    const struct {
        const char *key;
        bool same;
    } fixed[] = {
        {"backend", was->backend == now->backend},
        {"listen", rd_strings_equal(&was->listen, &now->listen)},
        {"events.listen", same_listeners(&was->events, &now->events)},
        {"events.local_topics",
         rd_strings_equal(&was->events.local_topics, &now->events.local_topics)},
        {"limits.message_bytes", was->limits.message_bytes == now->limits.message_bytes},
        {"runtime_dir", rd_same_text(was->runtime_dir, now->runtime_dir)},
        {"socket_group", was->socket_group.kind == now->socket_group.kind &&
                             was->socket_group.gid == now->socket_group.gid},
        {"cache_dir", rd_same_text(was->cache_dir, now->cache_dir)},
        {"state_dir", rd_same_text(was->state_dir, now->state_dir)},
    };
    json_object *keys = json_object_new_array();

    for (size_t i = 0; i < sizeof fixed / sizeof *fixed; i++) {
        if (fixed[i].same)
            continue;
        rd_log_warning("%s has changed, and needs a restart", fixed[i].key);
        json_object_array_add(keys, json_object_new_string(fixed[i].key));
    }
    return keys;
}

/* ---- The steps ---- */

static void begin(struct rd_reloader *reloader);

static void free_config(struct rd_config *config)
{
    if (config)
        rd_config_free(config);
    free(config);
}

static void end(struct rd_reloader *reloader, int status, const char *text, json_object *result)
{
    struct rd_reload_request *request = STAILQ_FIRST(&reloader->requests);
    char line[sizeof(struct rd_error)];
    struct rd_error err;

    if (!reloader->stopped && rd_routes_settle(reloader->loader->checker, &err))
        rd_log_error("%s", err.text);
    snprintf(line, sizeof line, "%.*s", (int)strcspn(text, "\n"), text);
    reloader->last_failed = status != RINGD_OK;
    reloader->failed += reloader->last_failed;
    reloader->good += !status;
    if (!status)
        rd_log("reloaded");
    else if (!reloader->stopped)
        rd_log_as(RD_LOG_NOT_RELOADED, NULL, "not reloaded, and serving on: %s", line);
    if (!reloader->stopped)
        rd_systemd_ready(reloader->systemd, status ? line : NULL);
    if (reloader->next != reloader->applied)
        free_config(reloader->next);
    reloader->next = NULL;
    STAILQ_REMOVE_HEAD(&reloader->requests, link);
    if (request->completion)
        request->completion->done(request->completion, status, text, result);
    else
        json_object_put(result);
    free(request);
    begin(reloader);
}

static void succeed(struct rd_reloader *reloader)
{
    json_object *result = json_object_new_object();

    json_object_object_add(result, "needs_restart",
                           list_fixed_changes(reloader->first, reloader->applied));
    rd_unmatched_log(reloader->loader->registry, reloader->applied, NULL);
    end(reloader, RINGD_OK, "", result);
}

static void apply(struct rd_reloader *reloader)
{
    struct rd_error err;

    if (reloader->apply(reloader, reloader->next, &err)) {
        end(reloader, err.status, err.text, NULL);
        return;
    }
    free_config(reloader->applied);
    reloader->applied = reloader->next;
    reloader->loader->configured = &reloader->applied->kernels;
    rd_bulk_load_stored(reloader->loader, &reloader->stepper);
}

static void on_step(struct rd_completion *completion, int status, const char *text,
                    json_object *result)
{
    struct rd_reloader *reloader = RD_OWNER(completion, struct rd_reloader, stepper);
    enum rd_reload_step done = reloader->step++;
    struct rd_error err;

    if (reloader->stopped)
        end(reloader, rd_fail_stopping(&err), err.text, NULL);
    else if (status)
        end(reloader, status, text, NULL);
    else if (done == RD_RELOAD_TRYING)
        rd_bulk_load(reloader->loader, &reloader->next->kernels, RD_FOR_CONFIG, completion);
    else if (done == RD_RELOAD_LOADING)
        rd_bulk_prune(reloader->loader, result, completion);
    else if (done == RD_RELOAD_PRUNING)
        rd_bulk_refill(reloader->loader, completion);
    else if (done == RD_RELOAD_REFILLING)
        apply(reloader);
    else
        succeed(reloader);
    json_object_put(result);
}

static void begin(struct rd_reloader *reloader)
{
    struct rd_error err;

    if (reloader->next || !(reloader->started || reloader->stopped) ||
        STAILQ_EMPTY(&reloader->requests))
        return;
    if (reloader->stopped) {
        end(reloader, rd_fail_stopping(&err), err.text, NULL);
        return;
    }
    rd_systemd_reloading(reloader->systemd);
    reloader->step = RD_RELOAD_TRYING;
    reloader->next = malloc(sizeof *reloader->next);
    if (reloader->next ? rd_config_load(reloader->next, reloader->given, &err)
                       : rd_fail_errno(&err, "cannot reload"))
        end(reloader, err.status, err.text, NULL);
    else
        rd_bulk_load(reloader->loader, &reloader->next->kernels, RD_FOR_TRIAL, &reloader->stepper);
}

void rd_reload(struct rd_reloader *reloader, struct rd_completion *completion)
{
    struct rd_reload_request *request = rd_operation_alloc(completion, sizeof *request);

    if (!request)
        return;
    request->completion = completion;
    STAILQ_INSERT_TAIL(&reloader->requests, request, link);
    begin(reloader);
}

const struct rd_config *rd_config_in_force(struct rd_reloader *reloader)
{
    return reloader->applied ? reloader->applied : reloader->first;
}

void rd_reload_start(struct rd_reloader *reloader)
{
    reloader->started = true;
    rd_unmatched_log(reloader->loader->registry, reloader->first, NULL);
    begin(reloader);
}

void rd_reload_stop(struct rd_reloader *reloader)
{
    reloader->stopped = true;
    begin(reloader);
}

void rd_reload_close(struct rd_reloader *reloader)
{
    free_config(reloader->applied);
    reloader->applied = NULL;
}

void rd_reload_init(struct rd_reloader *reloader, struct rd_loader *loader,
                    struct rd_systemd *systemd)
{
    reloader->loader = loader;
    reloader->systemd = systemd;
    STAILQ_INIT(&reloader->requests);
    reloader->stepper.done = on_step;
}
