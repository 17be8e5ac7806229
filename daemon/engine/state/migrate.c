/*
 * Migration: making states in a new manifest's layout from those in an old one. daemon/storage's
 * fit.c says which changes are allowed.
 *
 * States are matched by name. A large one that has not changed keeps its allocation. Each other
 * gets new memory, zeroed while the kernel still serves. Then the kernel is stopped, and what is in
 * use is copied: within the device if the type is the same, and through the host if it is not. The
 * old memory is never written, so a failure or a death before the commit changes nothing.
 */
#include "daemon/engine/state/migrate.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/state/snapshot_write.h"
#include "daemon/storage/fit.h"
#include "daemon/storage/state_types.h"
#include "proto/schema/convert.h"

#define CONVERTED_BYTES (1u << 20) /* at once */
#define ZEROED_BYTES (16u << 20)

struct copier {
    struct rd_engine *engine;
    const struct rd_kernel_plan *was, *now;
    const struct rd_states *old;
    struct rd_migration *migration;
    struct rd_state_types old_types, new_types;
    bool crowded;
};

static int make_memory(const struct copier *c, struct rd_error *err)
{
    struct rd_migration *m = c->migration;
    const uint32_t packed = rd_lay_out_pack(c->now).members;

    for (uint32_t i = 0; i < c->now->state_count; i++) {
        int from = m->from[i] = rd_find_state(c->was, c->now->states[i].name);

        if (from >= 0 && !(packed >> i & 1) &&
            rd_same_state(&c->was->states[from], &c->now->states[i]))
            m->moved |= 1u << i;
    }
    if (rd_create_states(c->engine->device, &c->engine->pack_room, c->now, ~m->moved, &m->states,
                         err))
        return rd_error_prefix(err, "states that change need room for both layouts at once; ");
    for (uint32_t i = 0; i < c->now->state_count; i++) {
        uint64_t bytes = m->moved >> i & 1 ? 0 : rd_state_bytes(&c->now->states[i]);

        for (uint64_t at = 0; at < bytes; at += ZEROED_BYTES) {
            rd_device_zero(c->engine->device, (char *)m->states.at[i] + at,
                           MIN(bytes - at, ZEROED_BYTES));
            rd_service_events(c->engine);
        }
    }
    return RINGD_OK;
}

static int convert(const struct copier *c, uint32_t index, uint64_t old_bytes, struct rd_error *err)
{
    const int old_index = c->migration->from[index];
    const struct rd_type *from = c->old_types.of[old_index], *to = c->new_types.of[index];
    const size_t step = MAX(1, CONVERTED_BYTES / MAX(from->size, to->size));
    char *in = malloc(step * from->size), *out = calloc(step, to->size);
    int status = in && out ? RINGD_OK : rd_fail_errno(err, "cannot convert the state");

    for (uint64_t at = 0, count; !status && (count = MIN(old_bytes / from->size - at, step));
         at += count) {
        rd_device_read(c->engine->device, in, (char *)c->old->at[old_index] + at * from->size,
                       count * from->size);
        status = rd_convert_value(from, in, to, out, at, count, err);
        rd_device_write(c->engine->device, (char *)c->migration->states.at[index] + at * to->size,
                        out, count * to->size);
        rd_service_events(c->engine);
    }
    free(in);
    free(out);
    return status;
}

/* Each key keeps its place and its clock. Returns the bytes of the values that go with them. */
static uint64_t copy_keys(struct copier *c, uint32_t index)
{
    const int from = c->migration->from[index];
    const struct rd_state_plan *was = &c->was->states[from], *now = &c->now->states[index];
    char *old = c->old->at[from], *new = c->migration->states.at[index];
    struct rd_key_table table;

    rd_device_read(c->engine->device, &table, old + rd_key_table_at(was->per_key, was->bytes),
                   sizeof table);
    table = (struct rd_key_table){.clock = table.clock, .fresh = MIN(table.fresh, was->per_key)};
    rd_device_write(c->engine->device, new + rd_key_table_at(now->per_key, now->bytes), &table,
                    sizeof table);
    rd_copy(c->engine, new + rd_key_entries_at(now->per_key, now->bytes),
            old + rd_key_entries_at(was->per_key, was->bytes),
            table.fresh * sizeof(struct rd_key_entry), &c->crowded);
    return table.fresh * was->bytes;
}

static int copy_state(struct copier *c, uint32_t index, struct rd_error *err)
{
    const int from = c->migration->from[index];
    const struct rd_state_plan *was = &c->was->states[from], *now = &c->now->states[index];
    uint64_t bytes;

    if (was->per_key)
        bytes = copy_keys(c, index);
    else if (was->growable)
        bytes = rd_bytes_of_rows(was, rd_rows_in(c->engine->device, c->old, was));
    else
        bytes = rd_same_state(was, now) ? was->bytes : rd_saved_bytes(was);
    if (was->layout != now->layout)
        return convert(c, index, bytes, err);
    rd_copy(c->engine, c->migration->states.at[index], c->old->at[from], bytes, &c->crowded);
    return RINGD_OK;
}

/* Whether the state starts from the old one of its name, rather than from zeros. */
static bool is_kept(const struct copier *c, uint32_t index)
{
    const int from = c->migration->from[index];
    const struct rd_state_plan *now = &c->now->states[index];

    return from >= 0 && (rd_same_state(&c->was->states[from], now) ||
                         (rd_saved_bytes(&c->was->states[from]) && rd_saved_bytes(now)));
}

static int copy_states(struct copier *c, const struct rd_sources *sources, struct rd_error *err)
{
    struct rd_migration *m = c->migration;
    int status = RINGD_OK;

    rd_read_state_types(&c->old_types, c->was);
    rd_read_state_types(&c->new_types, c->now);
    for (uint32_t i = 0; !status && i < c->now->state_count; i++) {
        const int from = m->from[i];

        if (!is_kept(c, i))
            continue;
        m->sources.of[i] = sources->of[from];
        m->sources.filled |= (sources->filled >> from & 1) << i;
        m->sources.unknown |= (sources->unknown >> from & 1) << i;
        if (m->moved >> i & 1)
            m->states.at[i] = c->old->at[from];
        else
            status = copy_state(c, i, err);
    }
    rd_release_state_types(&c->old_types);
    rd_release_state_types(&c->new_types);
    if (status)
        rd_free_states(&m->states);
    m->pending = !status;
    return status;
}

static void swap(struct rd_migration *m, struct rd_states *states, struct rd_sources *sources)
{
    for (uint32_t i = 0; i < RD_MAX_STATES; i++) {
        if (m->moved >> i & 1) {
            m->states.own[i] = states->own[m->from[i]];
            states->own[m->from[i]] = (struct rd_memory){0};
        }
    }
    rd_swap_states(states, &m->states);
    *sources = m->sources;
    m->pending = false;
}

int rd_prepare_migration(struct rd_engine *engine, struct rd_kernel *kernel,
                         const struct rd_kernel_plan *plan, struct rd_migration *migration,
                         struct rd_error *err)
{
    struct copier c = {engine, &kernel->code->plan, plan, &kernel->states, .migration = migration};

    if (rd_same_states(c.was, plan))
        return RINGD_OK;
    if (make_memory(&c, err))
        return err->status;
    rd_hold_for_swap(engine, kernel, RD_HOLD_LOAD);
    return copy_states(&c, &kernel->lineage.sources, err);
}

bool rd_commit_migration(struct rd_kernel *kernel, struct rd_migration *migration)
{
    if (!migration->pending)
        return false;
    swap(migration, &kernel->states, &kernel->lineage.sources);
    kernel->next_flags |= RD_LAUNCH_FRESH | RD_LAUNCH_REBUILD;
    kernel->unsaved = true;
    return true;
}

int rd_migrate(struct rd_engine *engine, const struct rd_kernel_plan *was,
               const struct rd_kernel_plan *now, struct rd_states *states,
               struct rd_sources *sources, struct rd_error *err)
{
    struct rd_migration migration = {0};
    struct copier c = {engine, was, now, states, .migration = &migration};

    if (make_memory(&c, err) || copy_states(&c, sources, err))
        return err->status;
    swap(&migration, states, sources);
    rd_free_states(&migration.states);
    return RINGD_OK;
}
