/* Compares the states and parameters of two manifests, and words what differs. */
#include "daemon/storage/fit.h"

#include <inttypes.h>
#include <string.h>

#include "proto/base/text.h"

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

static const char *length_of(const struct rd_state_plan *table, const struct rd_state_plan *state)
{
    return state->growable ? table[state->length].name : "none";
}

static bool has_state(const struct rd_state_plan *table, const char *name)
{
    for (unsigned i = 0; i < RD_MAX_STATES; i++)
        if (strcmp(table[i].name, name) == 0)
            return true;
    return false;
}

/* States past a plan's count are zeros, so one that came or went differs in its name. */
static int check_names(const struct rd_state_plan *was, const struct rd_state_plan *now,
                       struct rd_error *err)
{
    for (unsigned i = 0; i < RD_MAX_STATES; i++) {
        if (*was[i].name && !has_state(now, was[i].name))
            return rd_fail(err, RINGD_E_HAS_STATE, "state '%s' would be dropped", was[i].name);
        if (*now[i].name && !has_state(was, now[i].name))
            return rd_fail(err, RINGD_E_HAS_STATE, "state '%s' would be added", now[i].name);
    }
    for (unsigned i = 0; i < RD_MAX_STATES; i++)
        if (strcmp(was[i].name, now[i].name) != 0)
            return rd_fail(err, RINGD_E_HAS_STATE, "state '%s' would come before '%s', not after",
                           now[i].name, was[i].name);
    return 0;
}

static int check_state(const struct rd_state_plan *old_table, const struct rd_state_plan *new_table,
                       unsigned index, struct rd_error *err)
{
    const struct rd_state_plan *was = &old_table[index], *now = &new_table[index];
    const int status = RINGD_E_HAS_STATE;

    /* A snapshot knows a type only by its layout. */
    if (was->layout != now->layout && *was->scalar && *now->scalar)
        return rd_fail(err, status, "its type from %s to %s", was->scalar, now->scalar);
    if (was->layout != now->layout)
        return rd_fail(err, status, "its type%s%s",
                       *now->scalar ? " to " : ", or a field of that type", now->scalar);
    if (memcmp(was->shape, now->shape, sizeof was->shape) != 0)
        return rd_fail(err, status, "its shape from [%s] to [%s]", shape_of(was).data,
                       shape_of(now).data);
    if (was->per_key != now->per_key)
        return rd_fail(err, status, "`per_key` from %u to %u", was->per_key, now->per_key);
    if (was->growable != now->growable || was->length != now->length)
        return rd_fail(err, status, "`length` from %s to %s", length_of(old_table, was),
                       length_of(new_table, now));
    if (was->unsaved_rows != now->unsaved_rows)
        return rd_fail(err, status, "`saved_rows` from %" PRIu64 " to %" PRIu64,
                       was->shape[0] - was->unsaved_rows, now->shape[0] - now->unsaved_rows);
    if (was->bytes != now->bytes)
        return rd_fail(err, status, "its size from %" PRIu64 " to %" PRIu64 " bytes", was->bytes,
                       now->bytes);
    return 0;
}

int rd_check_same_states(const struct rd_state_plan *was, const struct rd_state_plan *now,
                         struct rd_error *err)
{
    if (check_names(was, now, err))
        return err->status;
    for (unsigned i = 0; i < RD_MAX_STATES; i++)
        if (check_state(was, now, i, err))
            return rd_error_prefix(err, "state '%s' would change ", was[i].name);
    return 0;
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

int rd_snapshot_check_fit(const char *path, const struct rd_snapshot_head *head,
                          const struct rd_kernel_plan *plan, struct rd_error *err)
{
    struct rd_snapshot_head wanted;

    rd_snapshot_head_of(&wanted, plan);
    if (rd_check_same_states(head->states, wanted.states, err))
        return rd_error_prefix(err, "'%s' does not fit %s: ", plan->id, path);
    return 0;
}
