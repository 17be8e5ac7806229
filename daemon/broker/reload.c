/*
 * Reading the configuration again while the daemon serves. Nothing changes until the file has been
 * read, and all its kernels have compiled and suit their state. The loop's thread only.
 */
#include "daemon/broker/reload.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/broker/kernels/links.h"
#include "daemon/broker/kernels/roster.h"
#include "daemon/broker/log.h"
#include "daemon/broker/monitor/tally.h"
#include "daemon/broker/nats/nats.h"
#include "daemon/broker/net/server.h"
#include "daemon/broker/service.h"
#include "daemon/broker/state/snapshots.h"
#include "daemon/broker/state/transfer.h"
#include "daemon/broker/unmatched.h"
#include "proto/base/json.h"
#include "proto/base/paths.h"

enum step {
    TRYING,
    LOADING,
    PRUNING,
    REFILLING,
    REVIVING,
};

struct request {
    struct rd_asker *asker;
    STAILQ_ENTRY(request) link;
};

static const struct rd_flags *given;
static struct rd_config *first;   /* what the daemon started with */
static struct rd_config *applied; /* by the last good reload, or NULL */

/* One at a time, each with a reading of its own. The first is under way if there is a `next`. */
static STAILQ_HEAD(, request) requests = STAILQ_HEAD_INITIALIZER(requests);
static struct rd_config *next;
static enum step step;
static bool started, stopped;

/* ---- What can change, and what cannot. A new setting belongs in one of these two. ---- */

/* Setters that can fail come first. `config` lasts until the next call that succeeds. */
int rd_apply_settings(const struct rd_config *config, struct rd_error *err)
{
    if (rd_server_configure(config, err))
        return err->status;
    rd_transfers_set_patience(config->limits.stall_ms);
    rd_quarantine_set_rules(&config->quarantine);
    rd_snapshots_set_interval(config->snapshot_ms);
    rd_nats_set(config->nats);
    return 0;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_strings(const struct rd_strings *a, const struct rd_strings *b)
{
    for (size_t i = 0; i < a->count && i < b->count; i++)
        if (!same_text(a->item[i], b->item[i]))
            return false;
    return a->count == b->count;
}

static bool same_topics(const struct rd_buffer *a, const struct rd_buffer *b)
{
    return a->len == b->len && (!a->len || memcmp(a->data, b->data, a->len) == 0);
}

static bool same_outlets(const struct rd_events_config *a, const struct rd_events_config *b)
{
    for (size_t i = 0; i < a->outlet_count && i < b->outlet_count; i++)
        if (!same_text(a->outlet[i].url, b->outlet[i].url) ||
            !same_topics(&a->outlet[i].topics, &b->outlet[i].topics))
            return false;
    return a->outlet_count == b->outlet_count;
}

static json_object *list_fixed_changes(const struct rd_config *was, const struct rd_config *now)
{
    const struct {
        const char *key;
        bool same;
    } fixed[] = {
        {"backend", was->backend == now->backend},
        {"listen", same_strings(&was->listen, &now->listen)},
        {"events.listen", same_outlets(&was->events, &now->events)},
        {"events.local_topics", same_topics(&was->events.local_topics, &now->events.local_topics)},
        {"limits.message_bytes", was->limits.message_bytes == now->limits.message_bytes},
        {"runtime_dir", same_text(was->runtime_dir, now->runtime_dir)},
        {"socket_group", was->socket_group.kind == now->socket_group.kind &&
                             was->socket_group.gid == now->socket_group.gid},
        {"cache_dir", same_text(was->cache_dir, now->cache_dir)},
        {"state_dir", same_text(was->state_dir, now->state_dir)},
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

static void on_step(struct rd_asker *asker, int status, const char *text, json_object *result);
static void begin(void);

static struct rd_asker stepper = {on_step};

static void free_config(struct rd_config *config)
{
    if (config)
        rd_config_free(config);
    free(config);
}

static void end(int status, const char *text, json_object *result)
{
    struct request *request = STAILQ_FIRST(&requests);
    char line[sizeof(struct rd_error)];
    struct rd_error err;

    if (!stopped && rd_links_settle(&err))
        rd_log_error("%s", err.text);
    snprintf(line, sizeof line, "%.*s", (int)strcspn(text, "\n"), text);
    rd_tally_reload(status != RINGD_OK);
    if (!status)
        rd_log("reloaded");
    else if (!stopped)
        rd_log_as(RD_LOG_NOT_RELOADED, NULL, "not reloaded, and serving on: %s", line);
    if (!stopped)
        rd_service_ready(status ? line : NULL);
    if (next != applied)
        free_config(next);
    next = NULL;
    STAILQ_REMOVE_HEAD(&requests, link);
    request->asker->answer(request->asker, status, text, result);
    free(request);
    begin();
}

static void succeed(void)
{
    json_object *result = json_object_new_object();

    json_object_object_add(result, "needs_restart", list_fixed_changes(first, applied));
    rd_unmatched_log(applied, NULL);
    end(RINGD_OK, "", result);
}

static void apply(void)
{
    uint32_t message_bytes = first->limits.message_bytes; /* the sockets keep theirs */
    struct rd_error err;

    if (rd_apply_settings(next, &err)) {
        end(err.status, err.text, NULL);
        return;
    }
    first->limits = next->limits; /* for those who look there each time */
    first->limits.message_bytes = message_bytes;
    free_config(applied);
    applied = next;
    rd_roster_revive(&stepper);
}

static void on_step(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    enum step done = step++;
    struct rd_error err;

    if (stopped)
        end(rd_fail_stopping(&err), err.text, NULL);
    else if (status)
        end(status, text, NULL);
    else if (done == TRYING)
        rd_roster_load(&next->kernels, RD_FOR_CONFIG, asker);
    else if (done == LOADING)
        rd_roster_prune(result, asker);
    else if (done == PRUNING)
        rd_roster_refill(asker);
    else if (done == REFILLING)
        apply();
    else
        succeed();
    json_object_put(result);
}

static void begin(void)
{
    struct rd_error err;

    if (next || !(started || stopped) || STAILQ_EMPTY(&requests))
        return;
    if (stopped) {
        end(rd_fail_stopping(&err), err.text, NULL);
        return;
    }
    rd_service_reloading();
    step = TRYING;
    next = malloc(sizeof *next);
    if (next ? rd_config_load(next, given, &err) : rd_fail_errno(&err, "cannot reload"))
        end(err.status, err.text, NULL);
    else
        rd_roster_load(&next->kernels, RD_FOR_TRIAL, &stepper);
}

void rd_reload(struct rd_asker *asker)
{
    struct request *request = malloc(sizeof *request);

    if (!request) {
        rd_refuse_no_memory(asker);
        return;
    }
    request->asker = asker;
    STAILQ_INSERT_TAIL(&requests, request, link);
    begin();
}

void rd_reload_open(const struct rd_flags *flags, struct rd_config *config)
{
    given = flags;
    first = config;
}

const struct rd_config *rd_config_in_force(void)
{
    return applied ? applied : first;
}

void rd_reload_start(void)
{
    started = true;
    rd_unmatched_log(first, NULL);
    begin();
}

void rd_reload_stop(void)
{
    stopped = true;
    begin();
}

void rd_reload_close(void)
{
    free_config(applied);
    applied = NULL;
}

/* By its folder and its name, as the files that a manifest names lie beside it even if it is a
 * link. */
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

bool rd_is_configured(const char *manifest)
{
    const struct rd_strings *listed = &rd_config_in_force()->kernels;
    char wanted[PATH_MAX], each[PATH_MAX];

    if (!locate(manifest, wanted))
        return false;
    for (size_t i = 0; i < listed->count; i++)
        if (locate(listed->item[i], each) && strcmp(each, wanted) == 0)
            return true;
    return false;
}
