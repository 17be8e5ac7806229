/* Compares the states and parameters of two manifests, and words what differs. */
#include "daemon/storage/fit.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/storage/state_types.h"
#include "proto/base/text.h"
#include "proto/schema/convert.h"

struct text {
    char data[200];
};

static struct text shape_of(const struct rd_state_plan *state)
{
    struct text text = {""};

    for (unsigned i = 0; i < sizeof state->shape / sizeof *state->shape; i++)
        if (state->shape[i])
            rd_join(text.data, sizeof text.data, ", ", "%" PRIu64, state->shape[i]);
    return text;
}

static const char *length_of(const struct rd_kernel_plan *plan, const struct rd_state_plan *state)
{
    return state->growable ? plan->states[state->length].name : "none";
}

int rd_find_state(const struct rd_kernel_plan *plan, const char *name)
{
    for (uint32_t i = 0; i < plan->state_count; i++)
        if (strcmp(plan->states[i].name, name) == 0)
            return (int)i;
    return -1;
}

bool rd_same_state(const struct rd_state_plan *a, const struct rd_state_plan *b)
{
    return a->layout == b->layout && a->bytes == b->bytes && a->per_key == b->per_key &&
           a->growable == b->growable && a->unsaved_rows == b->unsaved_rows &&
           memcmp(a->shape, b->shape, sizeof a->shape) == 0;
}

bool rd_same_states(const struct rd_kernel_plan *a, const struct rd_kernel_plan *b)
{
    for (uint32_t i = 0; i < a->state_count; i++)
        if (strcmp(a->states[i].name, b->states[i].name) != 0 ||
            !rd_same_state(&a->states[i], &b->states[i]))
            return false;
    return a->state_count == b->state_count;
}

/* Either type is NULL if it is not known. */
static int check_type(const struct rd_state_plan *was, const struct rd_type *from,
                      const struct rd_state_plan *now, const struct rd_type *to,
                      struct rd_error *err)
{
    bool converts = was->layout != now->layout;

    if (converts && (!from || !to))
        return rd_fail(err, RINGD_E_HAS_STATE,
                       "change its type, whose fields are not on record to be matched");
    if (converts && rd_check_widening(from, to, err))
        return err->status;
    if (rd_saved_bytes(was) / (converts ? from->size : 1) >
        rd_saved_bytes(now) / (converts ? to->size : 1))
        return rd_fail(err, RINGD_E_HAS_STATE, "shrink from %" PRIu64 " to %" PRIu64 " bytes",
                       rd_saved_bytes(was), rd_saved_bytes(now));
    return 0;
}

static int check_extent(const struct rd_state_plan *was, const struct rd_state_plan *now,
                        struct rd_error *err)
{
    const int status = RINGD_E_HAS_STATE;
    uint64_t had = was->shape[0] - was->unsaved_rows, has = now->shape[0] - now->unsaved_rows;
    /* Rows of zeros would pass for what a file or a put gave, or for part of a key's value. */
    bool fixed = !had || now->per_key || (!now->growable && (*now->file || now->required));

    if (!was->per_key != !now->per_key || now->per_key < was->per_key)
        return rd_fail(err, status, "change `per_key` from %u to %u", was->per_key, now->per_key);
    if (has < had && now->unsaved_rows)
        return rd_fail(err, status, "change `saved_rows` from %" PRIu64 " to %" PRIu64, had, has);
    if (has < had || (fixed && has != had) ||
        memcmp(was->shape + 1, now->shape + 1, sizeof was->shape - sizeof *was->shape) != 0)
        return rd_fail(err, status, "change its shape from [%s] to [%s]", shape_of(was).data,
                       shape_of(now).data);
    return 0;
}

struct side {
    const struct rd_kernel_plan *plan;
    struct rd_state_types types;
};

static int check_state(const struct side *old, uint32_t index, const struct side *new,
                       struct rd_error *err)
{
    const struct rd_state_plan *was = &old->plan->states[index], *now;
    int found = rd_find_state(new->plan, was->name);

    if (found < 0)
        return rd_fail(err, RINGD_E_HAS_STATE, "be dropped");
    now = &new->plan->states[found];
    if (!rd_saved_bytes(now))
        return 0;
    if (was->growable != now->growable ||
        strcmp(length_of(old->plan, was), length_of(new->plan, now)) != 0)
        return rd_fail(err, RINGD_E_HAS_STATE, "change `length` from %s to %s",
                       length_of(old->plan, was), length_of(new->plan, now));
    if (check_extent(was, now, err))
        return err->status;
    return check_type(was, old->types.of[index], now, new->types.of[found], err);
}

int rd_check_fit(const struct rd_kernel_plan *was, const struct rd_kernel_plan *now,
                 struct rd_error *err)
{
    struct side old = {.plan = was}, new = {.plan = now};
    int status = 0;

    rd_read_state_types(&old.types, was);
    rd_read_state_types(&new.types, now);
    for (uint32_t i = 0; !status && i < was->state_count; i++)
        if (rd_saved_bytes(&was->states[i]) && check_state(&old, i, &new, err))
            status = rd_error_prefix(err, "state '%s' would ", was->states[i].name);
    rd_release_state_types(&old.types);
    rd_release_state_types(&new.types);
    return status;
}

static int refuse_omission(const struct rd_param_record *was, const struct rd_param_record *now,
                           struct rd_error *err)
{
    if (was->given_by == RD_GIVEN_BY_SET)
        return rd_fail(err, RINGD_E_HAS_STATE,
                       "parameter '%s' is left out, and would change; give `--set %s=%s` to keep "
                       "it, or `--set %s=%s` to change it",
                       was->name, was->name, was->value, now->name, now->value);
    return rd_fail(err, RINGD_E_HAS_STATE,
                   "parameter '%s' is left out, and would change from '%s' to '%s'; give the one "
                   "that you mean under `params`",
                   was->name, was->value, now->value);
}

int rd_check_no_omission(const struct rd_param_records *was, const struct rd_param_records *now,
                         struct rd_error *err)
{
    for (const struct rd_param_record *old = was->of; old < was->of + was->count; old++)
        for (const struct rd_param_record *next = now->of; next < now->of + now->count; next++)
            if (strcmp(old->name, next->name) == 0 && next->given_by < old->given_by &&
                next->checksum != old->checksum)
                return refuse_omission(old, next, err);
    return 0;
}

bool rd_same_params(const struct rd_param_records *a, const struct rd_param_records *b)
{
    return a->count == b->count && memcmp(a->of, b->of, a->count * sizeof *a->of) == 0;
}

void rd_plan_of_snapshot(struct rd_kernel_plan *stored, const struct rd_snapshot_head *head,
                         const struct rd_kernel_plan *plan)
{
    struct rd_snapshot_head wanted;

    rd_snapshot_head_of(&wanted, plan);
    *stored = *plan;
    stored->state_count = head->state_count;
    memcpy(stored->types, head->types, sizeof stored->types);
    for (uint32_t i = 0; i < head->state_count; i++) {
        const struct rd_state_plan *saved = &head->states[i];
        int found = rd_find_state(plan, saved->name);
        bool alike = found >= 0 && (rd_same_state(saved, &wanted.states[found]) ||
                                    (!saved->bytes && !wanted.states[found].bytes));

        stored->states[i] = alike ? plan->states[found] : *saved;
        stored->states[i].length = saved->length;
    }
}

int rd_snapshot_check_fit(const char *path, const struct rd_snapshot_head *head,
                          const struct rd_kernel_plan *plan, struct rd_error *err)
{
    struct rd_kernel_plan stored;

    rd_plan_of_snapshot(&stored, head, plan);
    if (rd_check_fit(&stored, plan, err))
        return rd_error_prefix(err, "'%s' does not fit %s: ", plan->id, path);
    return 0;
}
