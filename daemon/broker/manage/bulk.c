/* Operations on many kernels at once. The loop's thread only. */
#include "daemon/broker/manage/bulk.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/base/string_list.h"
#include "daemon/broker/manage/verify.h"

/* Operations that run side by side. */
struct bulk {
    struct rd_completion *completion;
    size_t unfinished;
    struct rd_loader *loader;
    json_object *ids;
    json_object *described; /* a check's answer, in place of `ids` */
    int status;             /* of the first failure, */
    char *text;             /* which may be a compiler's whole report */
    char scratch[32];
    const char *verb;        /* for the text of a failure */
    enum rd_purpose purpose; /* of its loads; a trial ends with a check of their routes */
};

struct entry {
    struct rd_completion completion;
    struct bulk *bulk;
    void (*succeeded)(struct entry *entry, json_object *result); /* may be NULL */
    char name[];                                                 /* a manifest, or an id */
};

/* Counts as unfinished itself until finish_one(), as an answer can come at once. */
static struct bulk *begin(struct rd_loader *loader, const char *verb,
                          struct rd_completion *completion)
{
    struct bulk *bulk = rd_operation_alloc(completion, sizeof *bulk);

    if (bulk)
        *bulk = (struct bulk){completion, 1, loader, .ids = json_object_new_object(), .verb = verb};
    return bulk;
}

static void note_failure(struct bulk *bulk, int status, const char *text)
{
    if (status != RINGD_E_UNAVAILABLE)
        rd_log_report(RD_LOG_ERROR, NULL, text);
    if (bulk->status)
        return;
    bulk->status = status;
    bulk->text = strdup(text);
}

static void finish_one(struct bulk *bulk)
{
    struct rd_error err;

    if (--bulk->unfinished)
        return;
    if (bulk->purpose == RD_FOR_TRIAL && bulk->status)
        rd_routes_withdraw(bulk->loader->checker);
    else if (bulk->purpose == RD_FOR_TRIAL && rd_routes_check_proposed(bulk->loader->checker, &err))
        note_failure(bulk, err.status, err.text);
    if (*bulk->scratch)
        rmdir(bulk->scratch);
    if (bulk->status)
        bulk->completion->done(bulk->completion, bulk->status, bulk->text ? bulk->text : "", NULL);
    else
        rd_complete(bulk->completion,
                    json_object_get(bulk->described ? bulk->described : bulk->ids));
    json_object_put(bulk->described);
    json_object_put(bulk->ids);
    free(bulk->text);
    free(bulk);
}

static void fail_entry(struct entry *entry, int status, const char *text)
{
    char *placed;

    if (strstr(text, entry->name) ||
        asprintf(&placed, "cannot %s %s: %s", entry->bulk->verb, entry->name, text) < 0)
        placed = NULL;
    note_failure(entry->bulk, status, placed ? placed : text);
    free(placed);
}

static void leave_dormant(struct entry *entry, int status, const char *text)
{
    struct rd_loader *loader = entry->bulk->loader;
    struct rd_error absent;

    if (!rd_is_stored(loader->store, entry->name) ||
        rd_registry_find(loader->registry, entry->name, &absent))
        return;
    rd_stored_set_dormant(loader->store, entry->name, text);
    if (status == RINGD_E_UNAVAILABLE)
        return;
    rd_log_as(RD_LOG_KERNEL_HELD, entry->name,
              "%s is stored, but does not load; its state is kept until it is loaded again or "
              "unloaded",
              entry->name);
    rd_log_report(RD_LOG_ERROR, entry->name, text);
}

static void on_entry_done(struct rd_completion *completion, int status, const char *text,
                          json_object *result)
{
    struct entry *entry = RD_OWNER(completion, struct entry, completion);

    if (status && entry->bulk->purpose == RD_FOR_STORE)
        leave_dormant(entry, status, text);
    else if (status)
        fail_entry(entry, status, text);
    else if (entry->succeeded)
        entry->succeeded(entry, result);
    json_object_put(result);
    finish_one(entry->bulk);
    free(entry);
}

static struct entry *add_entry(struct bulk *bulk, const char *name,
                               void (*succeeded)(struct entry *, json_object *))
{
    size_t size = strlen(name) + 1;
    struct entry *entry = malloc(sizeof *entry + size);

    if (!entry) {
        note_failure(bulk, RINGD_E_SYSTEM, "the daemon is out of memory");
        return NULL;
    }
    *entry = (struct entry){{on_entry_done}, bulk, succeeded};
    memcpy(entry->name, name, size);
    bulk->unfinished++;
    return entry;
}

/* Loads a kernel, or in a check only describes it. Takes the recipe. `id` is NULL if not known. */
static void add_load(struct bulk *bulk, const char *id, json_object *recipe,
                     void (*succeeded)(struct entry *, json_object *))
{
    struct entry *entry = add_entry(bulk, id ? id : rd_json_string(recipe, "path", ""), succeeded);

    if (entry && bulk->described)
        rd_compile(bulk->loader->compiler, recipe, NULL, &entry->completion);
    else if (entry)
        rd_load_for(bulk->loader, bulk->purpose, recipe, &entry->completion);
    json_object_put(recipe);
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

static void on_configured(struct entry *entry, json_object *result)
{
    const char *warnings = rd_json_string(result, "warnings", ""), *id = id_in(result);
    const char *other = rd_json_string(entry->bulk->ids, id, NULL);
    struct rd_error err;

    if (*warnings)
        rd_log_report(RD_LOG_WARNING, NULL, warnings);
    if (!other) {
        rd_json_set_string(entry->bulk->ids, id, entry->name);
        return;
    }
    rd_fail(&err, RINGD_E_BAD_MANIFEST, "%s and %s both have the id '%s'; list one", other,
            entry->name, id);
    note_failure(entry->bulk, err.status, err.text);
}

void rd_bulk_load(struct rd_loader *loader, const struct rd_buffer *manifests,
                  enum rd_purpose purpose, struct rd_completion *completion)
{
    struct bulk *bulk = begin(loader, "load", completion);

    if (!bulk)
        return;
    bulk->purpose = purpose;
    RD_EACH_STRING (manifest, manifests)
        add_load(bulk, NULL, recipe_of(manifest), on_configured);
    finish_one(bulk);
}

void rd_bulk_prune(struct rd_loader *loader, json_object *ids, struct rd_completion *completion)
{
    struct bulk *bulk = begin(loader, "unload", completion);

    if (!bulk)
        return;
    RD_EACH_LOADED (loader->registry, each) {
        const char *id = each->version->plan.id;
        struct entry *entry;

        if (!rd_json_string(ids, id, NULL) && (entry = add_entry(bulk, id, NULL)))
            rd_unload_keep_state(loader, id, &entry->completion);
    }
    /* A configured kernel can be dormant too, until it is no longer listed. */
    json_object_object_foreach (loader->store->dormant, id, why) {
        (void)why;
        if (!rd_json_string(ids, id, NULL) && !rd_is_stored(loader->store, id))
            rd_stored_set_dormant(loader->store, id, NULL);
    }
    finish_one(bulk);
}

void rd_bulk_refill(struct rd_loader *loader, struct rd_completion *completion)
{
    struct bulk *bulk = begin(loader, "refill", completion);

    if (!bulk)
        return;
    RD_EACH_LOADED (loader->registry, each) {
        const struct rd_kernel_plan *plan = &each->version->plan;
        struct entry *entry;

        if (plan->from_files && (entry = add_entry(bulk, plan->id, NULL)))
            rd_refill(loader, plan->id, &entry->completion);
    }
    finish_one(bulk);
}

/* ---- Stored kernels ---- */

void rd_bulk_load_stored(struct rd_loader *loader, struct rd_completion *completion)
{
    struct bulk *bulk = begin(loader, "load", completion);
    struct rd_error absent;
    struct rd_buffer ids;

    if (!bulk)
        return;
    bulk->purpose = RD_FOR_STORE;
    ids = rd_stored_ids(loader->store);
    RD_EACH_STRING (id, &ids)
        if (!rd_registry_find(loader->registry, id, &absent))
            add_load(bulk, id, rd_stored_recipe(loader->store, id, NULL), NULL);
    rd_buffer_free(&ids);
    finish_one(bulk);
}

/* ---- Checking ---- */

static void check_fit(struct entry *entry, json_object *described)
{
    struct rd_error err;
    struct rd_version *version =
        rd_version_new(entry->bulk->loader->registry, entry->name, described, &err);

    if (!version || rd_verify_snapshot_fit(entry->bulk->loader->store, &version->plan, &err))
        note_failure(entry->bulk, err.status, err.text);
    if (!version)
        return;
    json_object_array_add(entry->bulk->described, json_object_get(version->description.json));
    rd_routes_propose(entry->bulk->loader->checker, version);
    rd_version_unref(version);
}

static void on_described(struct entry *entry, json_object *result)
{
    if (!rd_is_stored(entry->bulk->loader->store, id_in(result)))
        check_fit(entry, result);
    on_configured(entry, result);
}

void rd_bulk_check(struct rd_loader *loader, const struct rd_buffer *manifests,
                   struct rd_completion *completion)
{
    struct bulk *bulk = begin(loader, "load", completion);
    struct rd_error err;
    struct rd_buffer ids;

    if (!bulk)
        return;
    bulk->purpose = RD_FOR_TRIAL;
    bulk->described = json_object_new_array();
    RD_EACH_STRING (manifest, manifests)
        add_load(bulk, NULL, recipe_of(manifest), on_described);
    ids = rd_stored_ids(loader->store);
    if (ids.len)
        snprintf(bulk->scratch, sizeof bulk->scratch, "/tmp/ringd-check-XXXXXX");
    if (ids.len && !mkdtemp(bulk->scratch))
        note_failure(bulk, rd_fail_errno(&err, "cannot make a folder in /tmp"), err.text);
    else
        RD_EACH_STRING (id, &ids)
            add_load(bulk, NULL, rd_stored_recipe(loader->store, id, bulk->scratch), check_fit);
    rd_buffer_free(&ids);
    finish_one(bulk);
}
