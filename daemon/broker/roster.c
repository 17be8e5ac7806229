/*
 * The kernels that the configuration names, loaded or checked side by side. The loop's
 * thread only.
 */
#include "daemon/broker/roster.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/broker/compile.h"
#include "daemon/broker/lifecycle.h"
#include "daemon/broker/log.h"
#include "daemon/broker/loop.h"
#include "proto/json.h"

struct entry {
    struct rd_asker asker;
    struct roster *roster;
    const char *manifest;
    char id[RD_KERNEL_NAME_MAX + 1];
};

struct roster {
    void (*done)(bool all_good);
    bool all_good;
    size_t count, unfinished;
    struct entry entries[];
};

static void finish_one(struct roster *roster)
{
    if (--roster->unfinished)
        return;
    roster->done(roster->all_good);
    free(roster);
}

static bool claim_id(struct entry *entry, const char *id)
{
    for (size_t i = 0; i < entry->roster->count; i++) {
        const struct entry *other = &entry->roster->entries[i];

        if (strcmp(other->id, id) == 0) {
            rd_log("%s and %s both have the id '%s'; list one", other->manifest, entry->manifest,
                   id);
            return false;
        }
    }
    snprintf(entry->id, sizeof entry->id, "%s", id);
    return true;
}

static void on_answer(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    struct entry *entry = RD_OWNER(asker, struct entry, asker);
    json_object *kernel = rd_json_member(result, "kernel", json_type_object);
    const char *warnings = rd_json_string(result, "warnings", "");

    if (status && strstr(text, entry->manifest))
        rd_log_report(RD_LOG_ERROR, NULL, text);
    else if (status && status != RINGD_E_UNAVAILABLE)
        rd_log("cannot load %s: %s", entry->manifest, text);
    if (*warnings)
        rd_log_report(RD_LOG_WARNING, NULL, warnings);
    if (status || !claim_id(entry, rd_json_string(kernel, "id", "")))
        entry->roster->all_good = false;
    json_object_put(result);
    finish_one(entry->roster);
}

static void begin(const struct rd_strings *manifests, bool load, void (*done)(bool all_good))
{
    struct roster *roster = calloc(1, sizeof *roster + manifests->count * sizeof(struct entry));

    if (!roster) {
        rd_log("out of memory");
        done(false);
        return;
    }
    roster->done = done;
    roster->all_good = true;
    roster->count = manifests->count;
    roster->unfinished =
        manifests->count + 1; /* one for this loop, as an answer can come at once */
    for (size_t i = 0; i < manifests->count; i++) {
        struct entry *entry = &roster->entries[i];
        json_object *recipe = json_object_new_object();

        *entry = (struct entry){{on_answer}, roster, .manifest = manifests->item[i]};
        rd_json_set_string(recipe, "path", entry->manifest);
        if (load)
            rd_load(recipe, false, &entry->asker);
        else
            rd_compile(recipe, NULL, &entry->asker);
        json_object_put(recipe);
    }
    finish_one(roster);
}

void rd_roster_load(const struct rd_strings *manifests, void (*done)(bool all_good))
{
    begin(manifests, true, done);
}

void rd_roster_check(const struct rd_strings *manifests, void (*done)(bool all_good))
{
    begin(manifests, false, done);
}
