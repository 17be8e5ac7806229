/*
 * The device memory of a kernel's states.
 *
 * A GPU rounds each allocation that can outlive the engine up to 2 MiB. So a kernel's small states
 * share one allocation, its *pack*, and only a large state has one of its own. The layout follows
 * from the states' sizes alone, so it is the same in every engine, and for all code that may take
 * those states over. A small pack leaves most of its allocation unused, so other kernels' packs
 * follow it there, each by a mapping and a descriptor of its own. No place is used twice, and the
 * driver frees the allocation with its last pack.
 *
 * To replace a state is to swap its allocation for a second copy, which the broker learns of in one
 * answer. For a small state that is a whole new pack: rd_hold_for_put() copies its neighbours in.
 */
#include "daemon/engine/core/states.h"

#include <sys/param.h>

#define SHARES_BELOW_BYTES (1u << 20)
#define GAP_BYTES (16u << 10) /* so that a handler's small overrun reaches no other kernel */

uint64_t rd_data_bytes(const struct rd_state_plan *state)
{
    return state->per_key ? rd_key_table_bytes(state->per_key, state->bytes) : state->bytes;
}

static uint64_t units_in(const struct rd_state_plan *state, uint64_t bytes)
{
    return state->per_key ? state->per_key : rd_pages_in(bytes);
}

uint64_t rd_shadows_at(const struct rd_state_plan *state)
{
    return rd_flags_at(rd_data_bytes(state)) +
           roundup(units_in(state, state->bytes), sizeof(struct rd_shadow));
}

uint64_t rd_state_bytes(const struct rd_state_plan *state)
{
    return rd_shadows_at(state) + units_in(state, rd_saved_bytes(state)) * sizeof(struct rd_shadow);
}

struct rd_pack_layout rd_lay_out_pack(const struct rd_kernel_plan *plan)
{
    struct rd_pack_layout layout = {0};

    for (uint32_t i = 0; i < plan->state_count; i++) {
        uint64_t bytes = rd_state_bytes(&plan->states[i]);

        if (bytes >= RD_PACKED_BELOW_BYTES)
            continue;
        layout.members |= 1u << i;
        layout.offsets[i] = layout.bytes;
        layout.bytes += roundup(bytes, RD_PACK_ALIGNMENT);
    }
    return layout;
}

static int create_pack(struct rd_device *device, struct rd_pack_room *room, uint64_t bytes,
                       struct rd_states *states, struct rd_error *err)
{
    struct rd_memory *last = &room->memory;
    struct rd_error ignored; /* the next pack then gets an allocation of its own */

    if (last->address && room->next + bytes <= last->bytes) {
        states->pack_at = room->next;
        room->next += (uint32_t)bytes + GAP_BYTES;
        return rd_device_import(device, &states->pack, last->fd, last->bytes, err);
    }
    if (rd_device_create(device, &states->pack, bytes, false, err))
        return err->status;
    if (bytes < SHARES_BELOW_BYTES && bytes + GAP_BYTES < states->pack.bytes) {
        rd_device_free(last);
        rd_device_import(device, last, states->pack.fd, bytes, &ignored);
        room->next = (uint32_t)bytes + GAP_BYTES;
    }
    return RINGD_OK;
}

/* Maps the descriptors in turn; or, with `room` in their place, creates the memory. */
static int open_states(struct rd_device *device, const struct rd_kernel_plan *plan, uint32_t named,
                       const int *fds, struct rd_pack_room *room, struct rd_states *states,
                       struct rd_error *err)
{
    struct rd_pack_layout layout = rd_lay_out_pack(plan);
    char *pack = NULL;

    if (named & layout.members && layout.bytes) {
        if (!fds ? create_pack(device, room, layout.bytes, states, err)
                 : rd_device_import(device, &states->pack, *fds++, states->pack_at + layout.bytes,
                                    err))
            return rd_error_prefix(err, "the states under %u MiB: ", RD_PACKED_BELOW_BYTES >> 20);
        states->pack_bytes = layout.bytes < SHARES_BELOW_BYTES ? layout.bytes : states->pack.bytes;
        pack = (char *)states->pack.address + states->pack_at;
    }
    for (uint32_t i = 0; i < plan->state_count; i++) {
        const struct rd_state_plan *state = &plan->states[i];
        uint32_t bit = 1u << i;

        if (layout.members & bit) {
            states->at[i] = pack ? pack + layout.offsets[i] : NULL;
        } else if (named & bit) {
            struct rd_memory *own = &states->own[i];

            if (!fds ? rd_device_create(device, own, rd_state_bytes(state), false, err)
                     : rd_device_import(device, own, *fds++, rd_state_bytes(state), err)) {
                rd_free_states(states);
                return rd_error_prefix(err, "state %s: ", state->name);
            }
            states->at[i] = own->address;
        }
        states->named |= named & bit;
    }
    return RINGD_OK;
}

int rd_create_states(struct rd_device *device, struct rd_pack_room *room,
                     const struct rd_kernel_plan *plan, uint32_t named, struct rd_states *states,
                     struct rd_error *err)
{
    states->pack_at = 0;
    return open_states(device, plan, named, NULL, room, states, err);
}

int rd_import_states(struct rd_device *device, const struct rd_kernel_plan *plan, const int *fds,
                     uint32_t pack_at, struct rd_states *states, struct rd_error *err)
{
    states->pack_at = pack_at;
    return open_states(device, plan, RD_ALL_STATES, fds, NULL, states, err);
}

void rd_free_states(struct rd_states *states)
{
    rd_device_free(&states->pack);
    for (unsigned i = 0; i < RD_MAX_STATES; i++)
        rd_device_free(&states->own[i]);
    *states = (struct rd_states){0};
}

void rd_swap_states(struct rd_states *a, struct rd_states *b)
{
    const struct rd_states held = *a;

    *a = *b;
    *b = held;
}

void rd_swap_copies(struct rd_states *states, struct rd_states *copies)
{
    const struct rd_states old = *states;

    if (copies->pack.address) {
        states->pack = copies->pack;
        states->pack_at = copies->pack_at;
        copies->pack = old.pack;
        copies->pack_at = old.pack_at;
    }
    for (unsigned i = 0; i < RD_MAX_STATES; i++) {
        if (!copies->at[i])
            continue;
        states->at[i] = copies->at[i];
        states->own[i] = copies->own[i];
        copies->at[i] = old.at[i];
        copies->own[i] = old.own[i];
    }
}

uint64_t rd_allocated_bytes(const struct rd_states *states)
{
    uint64_t bytes = states->pack_bytes;

    for (unsigned i = 0; i < RD_MAX_STATES; i++)
        bytes += states->own[i].bytes;
    return bytes;
}

uint32_t rd_count_state_fds(const struct rd_kernel_plan *plan)
{
    uint32_t members = rd_lay_out_pack(plan).members;

    return plan->state_count - (uint32_t)__builtin_popcount(members) + (members != 0);
}

void rd_export_states(const struct rd_states *states, struct rd_fds *fds)
{
    if (states->pack.address)
        fds->fd[fds->count++] = states->pack.fd;
    for (unsigned i = 0; i < RD_MAX_STATES; i++)
        if (states->own[i].address)
            fds->fd[fds->count++] = states->own[i].fd;
}
