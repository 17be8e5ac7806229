/* The kernels that a daemon starts with: those configured, and those stored. The loop's thread
 * only. */
#include "daemon/broker/kernels/roster.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/broker/kernels/compile.h"
#include "daemon/broker/kernels/kernels.h"
#include "daemon/broker/kernels/links.h"
#include "daemon/broker/log.h"
#include "daemon/broker/state/audit.h"
#include "daemon/broker/state/refill.h"
#include "daemon/broker/state/statedir.h"
#include "daemon/broker/state/stored.h"
#include "proto/base/json.h"

/* Operations that run side by side. */
struct roster {
    struct rd_asker *asker;
    size_t unfinished;
    json_object *ids;
    json_object *described; /* a check's answer, in place of `ids` */
    int status;             /* of the first failure, */
    char *text;             /* which may be a compiler's whole report */
    char scratch[32];
    bool proposes; /* its kernels' routes are to be judged at the end */
};

struct entry {
    struct rd_asker asker;
    struct roster *roster;
    char name[]; /* a manifest, or an id */
};

/* Counts as unfinished itself until finish_one(), as an answer can come at once. */
static struct roster *begin(struct rd_asker *asker)
{
    struct roster *roster = malloc(sizeof *roster);

    if (roster)
        *roster = (struct roster){asker, 1, .ids = json_object_new_object()};
    else
        rd_refuse_no_memory(asker);
    return roster;
}

static void note_failure(struct roster *roster, int status, const char *text)
{
    if (status != RINGD_E_UNAVAILABLE)
        rd_log_report(RD_LOG_ERROR, NULL, text);
    if (roster->status)
        return;
    roster->status = status;
    roster->text = strdup(text);
}

static void finish_one(struct roster *roster)
{
    struct rd_error err;

    if (--roster->unfinished)
        return;
    if (roster->proposes && roster->status)
        rd_links_withdraw();
    else if (roster->proposes && rd_links_judge(&err))
        note_failure(roster, err.status, err.text);
    if (*roster->scratch)
        rmdir(roster->scratch);
    if (roster->status)
        roster->asker->answer(roster->asker, roster->status, roster->text ? roster->text : "",
                              NULL);
    else
        rd_grant(roster->asker,
                 json_object_get(roster->described ? roster->described : roster->ids));
    json_object_put(roster->described);
    json_object_put(roster->ids);
    free(roster->text);
    free(roster);
}

static struct entry *add_entry(struct roster *roster, const char *name, struct rd_asker asker)
{
    size_t size = strlen(name) + 1;
    struct entry *entry = malloc(sizeof *entry + size);

    if (!entry) {
        note_failure(roster, RINGD_E_SYSTEM, "the daemon is out of memory");
        return NULL;
    }
    *entry = (struct entry){asker, roster};
    memcpy(entry->name, name, size);
    roster->unfinished++;
    return entry;
}

static void end_entry(struct entry *entry, json_object *result)
{
    json_object_put(result);
    finish_one(entry->roster);
    free(entry);
}

static void fail_entry(struct entry *entry, const char *verb, int status, const char *text)
{
    char *placed;

    if (strstr(text, entry->name) ||
        asprintf(&placed, "cannot %s %s: %s", verb, entry->name, text) < 0)
        placed = NULL;
    note_failure(entry->roster, status, placed ? placed : text);
    free(placed);
}

static json_object *recipe_of(const char *manifest)
{
    json_object *recipe = json_object_new_object();

    rd_json_set_string(recipe, "path", manifest);
    return recipe;
}

static const char *id_in(json_object *result)
{
    return rd_json_string(rd_json_member(result, "kernel", json_type_object), "id", "");
}

/* ---- Configured kernels ---- */

static void claim_id(struct entry *entry, const char *id)
{
    const char *other = rd_json_string(entry->roster->ids, id, NULL);
    struct rd_error err;

    if (!other) {
        rd_json_set_string(entry->roster->ids, id, entry->name);
        return;
    }
    rd_fail(&err, RINGD_E_BAD_MANIFEST, "%s and %s both have the id '%s'; list one", other,
            entry->name, id);
    note_failure(entry->roster, err.status, err.text);
}

static void on_configured(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    struct entry *entry = RD_OWNER(asker, struct entry, asker);
    const char *warnings = rd_json_string(result, "warnings", "");

    if (*warnings)
        rd_log_report(RD_LOG_WARNING, NULL, warnings);
    if (status)
        fail_entry(entry, "load", status, text);
    else
        claim_id(entry, id_in(result));
    end_entry(entry, result);
}

void rd_roster_load(const struct rd_strings *manifests, enum rd_purpose purpose,
                    struct rd_asker *asker)
{
    struct roster *roster = begin(asker);

    if (!roster)
        return;
    roster->proposes = purpose == RD_FOR_TRIAL;
    for (size_t i = 0; i < manifests->count; i++) {
        struct entry *entry =
            add_entry(roster, manifests->item[i], (struct rd_asker){on_configured});
        json_object *recipe = recipe_of(manifests->item[i]);

        if (entry)
            rd_load_for(purpose, recipe, &entry->asker);
        json_object_put(recipe);
    }
    finish_one(roster);
}

static void on_pruned(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    struct entry *entry = RD_OWNER(asker, struct entry, asker);

    if (status)
        fail_entry(entry, "unload", status, text);
    end_entry(entry, result);
}

/* A configured kernel can be dormant too, until it is no longer listed. */
static void prune_dormant(json_object *ids)
{
    json_object *dormant = rd_stored_dormant();

    for (size_t i = 0; i < rd_json_length(dormant); i++) {
        const char *id = rd_json_string(json_object_array_get_idx(dormant, i), "id", "");

        if (!rd_json_string(ids, id, NULL) && !rd_is_stored(id))
            rd_stored_set_dormant(id, NULL);
    }
    json_object_put(dormant);
}

void rd_roster_prune(json_object *ids, struct rd_asker *asker)
{
    struct roster *roster = begin(asker);

    if (!roster)
        return;
    RD_EACH_LOADED (each) {
        const char *id = each->version->plan.id;
        struct entry *entry;

        if (!rd_json_string(ids, id, NULL) &&
            (entry = add_entry(roster, id, (struct rd_asker){on_pruned})))
            rd_shelve(id, &entry->asker);
    }
    prune_dormant(ids);
    finish_one(roster);
}

static void on_refilled(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    struct entry *entry = RD_OWNER(asker, struct entry, asker);

    if (status)
        fail_entry(entry, "refill", status, text);
    end_entry(entry, result);
}

void rd_roster_refill(struct rd_asker *asker)
{
    struct roster *roster = begin(asker);

    if (!roster)
        return;
    RD_EACH_LOADED (each) {
        const struct rd_kernel_plan *plan = &each->version->plan;
        struct entry *entry;

        if (plan->from_files &&
            (entry = add_entry(roster, plan->id, (struct rd_asker){on_refilled})))
            rd_refill(plan->id, &entry->asker);
    }
    finish_one(roster);
}

/* ---- Stored kernels ---- */

static void on_revived(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    struct entry *entry = RD_OWNER(asker, struct entry, asker);
    struct rd_error absent;
    bool dormant = status && rd_is_stored(entry->name) && !rd_kernels_find(entry->name, &absent);

    rd_stored_set_dormant(entry->name, dormant ? text : NULL);
    if (dormant && status != RINGD_E_UNAVAILABLE) {
        rd_log_as(RD_LOG_KERNEL_HELD, entry->name,
                  "%s is stored, but does not load; its state is kept until it is loaded again or "
                  "unloaded",
                  entry->name);
        rd_log_report(RD_LOG_ERROR, entry->name, text);
    }
    end_entry(entry, result);
}

void rd_roster_revive(struct rd_asker *asker)
{
    struct roster *roster = begin(asker);
    json_object *ids = roster ? rd_stored_ids() : NULL;

    for (size_t i = 0; i < rd_json_length(ids); i++) {
        const char *id = json_object_get_string(json_object_array_get_idx(ids, i));
        json_object *recipe = rd_stored_recipe(id, NULL);
        struct rd_error absent;
        struct entry *entry;

        if (!rd_kernels_find(id, &absent) &&
            (entry = add_entry(roster, id, (struct rd_asker){on_revived})))
            rd_load_for(RD_FOR_STORE, recipe, &entry->asker);
        json_object_put(recipe);
    }
    json_object_put(ids);
    if (roster)
        finish_one(roster);
}

/* ---- Checking ---- */

static void check_fit(struct entry *entry, json_object *described)
{
    struct rd_error err;
    struct rd_version *version = rd_version_new(entry->name, described, &err);

    if (!version || rd_audit_fit(&version->plan, &err))
        note_failure(entry->roster, err.status, err.text);
    if (!version)
        return;
    json_object_array_add(entry->roster->described, json_object_get(version->description.json));
    rd_links_propose(version);
    rd_version_drop(version);
}

static void on_described(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    if (!status && !rd_is_stored(id_in(result)))
        check_fit(RD_OWNER(asker, struct entry, asker), result);
    on_configured(asker, status, text, result);
}

static void on_stored_described(struct rd_asker *asker, int status, const char *text,
                                json_object *result)
{
    struct entry *entry = RD_OWNER(asker, struct entry, asker);

    if (status)
        fail_entry(entry, "load", status, text);
    else
        check_fit(entry, result);
    end_entry(entry, result);
}

/* Takes the recipe. */
static void describe(struct roster *roster, json_object *recipe, struct rd_asker asker)
{
    struct entry *entry = add_entry(roster, rd_json_string(recipe, "path", ""), asker);

    if (entry)
        rd_compile(recipe, NULL, &entry->asker);
    json_object_put(recipe);
}

static void describe_stored(struct roster *roster, json_object *ids)
{
    struct rd_error err;

    snprintf(roster->scratch, sizeof roster->scratch, "/tmp/ringd-check-XXXXXX");
    if (!mkdtemp(roster->scratch)) {
        note_failure(roster, rd_fail_errno(&err, "cannot make a folder in /tmp"), err.text);
        return;
    }
    for (size_t i = 0; i < rd_json_length(ids); i++) {
        const char *id = json_object_get_string(json_object_array_get_idx(ids, i));

        describe(roster, rd_stored_recipe(id, roster->scratch),
                 (struct rd_asker){on_stored_described});
    }
}

void rd_roster_check(const struct rd_strings *manifests, struct rd_asker *asker)
{
    struct roster *roster = begin(asker);
    json_object *ids;

    if (!roster)
        return;
    roster->proposes = true;
    roster->described = json_object_new_array();
    for (size_t i = 0; i < manifests->count; i++)
        describe(roster, recipe_of(manifests->item[i]), (struct rd_asker){on_described});
    ids = rd_stored_ids();
    if (rd_json_length(ids))
        describe_stored(roster, ids);
    json_object_put(ids);
    finish_one(roster);
}
