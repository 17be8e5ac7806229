/* A manifest's `state` section. */
#include "daemon/manifest/internal.h"

#define MAX_STATE_BYTES (1ull << 40)

static bool has_keyed_message(const struct rd_manifest *m)
{
    for (unsigned i = 0; i < m->message_count; i++)
        if (m->messages[i].access == RD_ACCESS_KEYED)
            return true;
    return false;
}

static int measure(const struct rd_yaml *node, struct rd_manifest_state *state,
                   struct rd_error *err)
{
    state->rank = (unsigned)rd_yaml_length(state->given.shape);
    if (state->rank &&
        rd_read_extent(state->given.shape, RD_MAX_RANK, MAX_STATE_BYTES, state->shape, err))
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

static int read_file(struct rd_manifest_state *state, struct rd_error *err)
{
    const struct rd_yaml *node = state->given.file;
    if (!node)
        return 0;
    if (state->per_key)
        return rd_yaml_fail(node, err, "per-key state starts zeroed, and cannot have a file");
    if (state->type->nesting)
        return rd_yaml_fail(node, err,
                            "a .npy file holds plain numbers, not %s; use a scalar type, and put "
                            "its dimensions in `shape`",
                            state->type->name);
    return rd_yaml_path(node, &state->file, err);
}

static int read_state(struct rd_manifest *m, const struct rd_yaml *node,
                      struct rd_manifest_state *state, struct rd_error *err)
{
    state->name = node->key;
    if (rd_identifier_check(state->name, "state", err))
        return rd_yaml_locate(node, err);
    if (node->kind == RD_YAML_SCALAR)
        state->type_name = node->text;
    else if (rd_yaml_read(node, rd_state_keys, state, err))
        return err->status;

    state->type = rd_schema_type(m->schema, state->type_name, err);
    if (!state->type)
        return rd_yaml_locate(node, err);
    state->type_name = state->type->name;
    if (state->type->span_count)
        return rd_yaml_fail(node, err,
                            "%s holds a span, and state has a fixed size; use `shape` or T[N]",
                            state->type_name);
    if (state->idle_ms && !state->per_key)
        return rd_yaml_fail(rd_yaml_get(node, "idle_ms"), err, "only `per_key` state expires");
    if (state->per_key && !has_keyed_message(m))
        return rd_yaml_fail(node, err,
                            "only a message with `access: keyed` can reach per-key state, and "
                            "there is none");
    return measure(node, state, err) ? err->status : read_file(state, err);
}

int rd_read_states(struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_yaml *map = m->given.state;
    if (!map)
        return 0;
    if (rd_yaml_expect(map, RD_YAML_MAP, err))
        return err->status;
    if (map->count > RD_MAX_STATES)
        return rd_yaml_fail(map, err, "a kernel has at most %u states, not %zu", RD_MAX_STATES,
                            map->count);
    for (; m->state_count < map->count; m->state_count++)
        if (read_state(m, map->items[m->state_count], &m->states[m->state_count], err))
            return err->status;
    return 0;
}
