/* A manifest's `state` section. */
#include "daemon/compiler/manifest/internal.h"

#include <inttypes.h>
#include <string.h>

#include "proto/base/suggest.h"
#include "proto/base/text.h"
#include "proto/npy/safetensors.h"

#define MAX_STATE_BYTES (1ull << 40)

static bool has_keyed_message(const struct rd_manifest *m)
{
    for (unsigned i = 0; i < m->kernel.message_count; i++)
        if (m->kernel.messages[i].access == RD_ACCESS_KEYED)
            return true;
    return false;
}

static int measure(const struct rd_yaml *node, struct rd_state_description *state,
                   struct rd_error *err)
{
    const struct rd_yaml *shape = rd_yaml_get(node, "shape");
    state->rank = (unsigned)rd_yaml_length(shape);
    if (state->rank && rd_read_extent(shape, RD_MAX_RANK, MAX_STATE_BYTES, state->shape, err))
        return err->status;
    uint64_t limit = MAX_STATE_BYTES / (state->per_key ? state->per_key : 1);
    state->bytes = state->type->size;
    bool overflows = false;
    for (unsigned i = 0; i < state->rank; i++)
        overflows |= __builtin_mul_overflow(state->bytes, state->shape[i], &state->bytes);
    if (overflows || state->bytes > limit)
        return rd_yaml_fail(node, err, "takes more than the limit of 1 TiB");
    return 0;
}

static int read_file(const struct rd_yaml *node, struct rd_state_description *state,
                     struct rd_error *err)
{
    if (!node)
        return 0;
    if (state->per_key)
        return rd_yaml_fail(node, err, "per-key state starts zeroed, and cannot have a file");
    if (state->type->nesting)
        return rd_yaml_fail(node, err,
                            "a .npy file holds plain numbers, not %s; use a scalar type, and put "
                            "its dimensions in `shape`",
                            state->type->name);
    if (rd_yaml_path(node, &state->file, err))
        return err->status;
    if (rd_ends_with(state->file, RD_SAFETENSORS_SUFFIX))
        state->file = rd_format(node->arena, "%s/%s", state->file, state->name);
    return 0;
}

static int read_saved_rows(const struct rd_yaml *map, struct rd_state_description *state,
                           struct rd_error *err)
{
    const struct rd_yaml *node = rd_yaml_given(map, "saved_rows");
    state->has_saved_rows = node;
    if (!node)
        return 0;
    if (!state->rank || state->per_key || state->length || rd_yaml_given(map, "file"))
        return rd_yaml_fail(node, err, "needs a `shape`, and no `per_key`, `length` or `file`");
    return rd_yaml_integer(node, 0, (int64_t)state->shape[0], (int64_t *)&state->saved_rows, err);
}

static int read_row_range(const struct rd_yaml *map, struct rd_state_description *state,
                          struct rd_error *err)
{
    const struct rd_yaml *node = rd_yaml_given(map, "row_range");
    state->has_row_range = node;
    double *range = state->row_range;
    if (!node)
        return 0;
    if (!state->rank || state->per_key || state->type->nesting)
        return rd_yaml_fail(node, err, "needs a `shape`, a scalar type, and no `per_key`");
    if (rd_yaml_length(node) == 2 && (rd_read_real(rd_yaml_item(node, 0), &range[0], err) ||
                                      rd_read_real(rd_yaml_item(node, 1), &range[1], err)))
        return err->status;
    if (range[0] < 0 || range[0] >= range[1])
        return rd_yaml_fail(node, err, "expected two magnitudes, the lesser first: [1e-4, 1e4]");
    return 0;
}

static int read_state(struct rd_manifest *m, const struct rd_yaml *node,
                      struct rd_state_description *state, struct rd_error *err)
{
    state->name = node->key;
    if (rd_identifier_check(state->name, "state", err))
        return rd_yaml_locate(node, err);
    const struct rd_yaml *first = rd_yaml_get(rd_manifest_key(m, "state"), state->name);
    if (first != node)
        return rd_yaml_fail(node, err, "the state on line %u has that name too", first->line);
    if (node->kind == RD_YAML_SCALAR)
        state->type_name = node->text;
    else if (rd_yaml_read(node, rd_state_keys, state, err))
        return err->status;

    state->type = rd_schema_type(m->kernel.schema, state->type_name, err);
    if (!state->type)
        return rd_yaml_locate(node, err);
    state->type_name = state->type->name;
    if (state->type->span_count)
        return rd_yaml_fail(node, err,
                            "%s holds a span, and state has a fixed size; use `shape` or T[N]",
                            state->type_name);
    if (state->idle_ms && !state->per_key)
        return rd_yaml_fail(rd_yaml_get(node, "idle_ms"), err, "only `per_key` state expires");
    if (state->per_key && rd_yaml_given(node, "count"))
        return rd_yaml_fail(rd_yaml_given(node, "count"), err,
                            "per-key state cannot be counted; give it one more dimension");
    if (state->per_key && !has_keyed_message(m))
        return rd_yaml_fail(node, err,
                            "only a message with `access: keyed` can reach per-key state, and "
                            "there is none");
    if (state->required &&
        (state->per_key || state->type->nesting || rd_yaml_given(node, "saved_rows")))
        return rd_yaml_fail(rd_yaml_get(node, "required"), err,
                            "needs a state that can be put and is saved whole: a scalar type, and "
                            "no `per_key` or `saved_rows`");
    if (measure(node, state, err) || read_saved_rows(node, state, err) ||
        read_row_range(node, state, err))
        return err->status;
    return read_file(rd_yaml_given(node, "file"), state, err);
}

static int check_counter(const struct rd_manifest *m, const struct rd_yaml *length,
                         struct rd_error *err)
{
    struct rd_suggestion suggestion = {.word = length->text};
    for (const struct rd_state_description *s = m->kernel.states;
         s < m->kernel.states + m->kernel.state_count; s++) {
        rd_suggest(&suggestion, s->name);
        if (strcmp(s->name, length->text) != 0)
            continue;
        if (strcmp(s->type_name, "u64") == 0 && !s->rank && !s->per_key && !s->file && !s->required)
            return 0;
        return rd_yaml_fail(length, err,
                            "%s must be a u64 with no `shape`, `per_key`, `file` or `required`",
                            s->name);
    }
    return rd_yaml_fail(length, err, "there is no state '%.80s'%s", length->text, suggestion.hint);
}

static int check_length(const struct rd_manifest *m, unsigned index, struct rd_error *err)
{
    const struct rd_state_description *state = &m->kernel.states[index];
    const struct rd_yaml *length = rd_yaml_get(rd_manifest_key(m, "state")->items[index], "length");
    if (state->per_key)
        return rd_yaml_fail(length, err, "per-key state cannot grow by rows");
    if (!state->rank)
        return rd_yaml_fail(length, err, "needs a `shape`, whose first dimension is the most rows");
    for (const struct rd_state_description *s = m->kernel.states; s < state; s++)
        if (s->length && strcmp(s->length, state->length) == 0 && s->shape[0] != state->shape[0])
            return rd_yaml_fail(
                length, err, "%s has the same length, but room for %" PRIu64 " rows, not %" PRIu64,
                s->name, s->shape[0], state->shape[0]);
    return check_counter(m, length, err);
}

int rd_read_states(struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_yaml *map = rd_manifest_key(m, "state");
    if (!map)
        return 0;
    if (rd_yaml_expect(map, RD_YAML_MAP, err))
        return err->status;
    /* Expanding them has checked their number. */
    for (; m->kernel.state_count < map->count; m->kernel.state_count++)
        if (read_state(m, map->items[m->kernel.state_count],
                       &m->kernel.states[m->kernel.state_count], err))
            return err->status;
    for (unsigned i = 0; i < m->kernel.state_count; i++)
        if (m->kernel.states[i].length && check_length(m, i, err))
            return err->status;
    return 0;
}
