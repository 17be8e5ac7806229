/* Where a kernel's states lie, on a device that has a GPU's grain and no real memory. */
#include "tests/unit/support.h"

#include <sys/param.h>

#include "daemon/engine/core/states.h"

#define MIB (UINT64_C(1) << 20)
#define GRAIN (2 * MIB)

struct rd_device {
    int created;
    uint64_t used, size;
};

int rd_device_import(struct rd_device *device, struct rd_memory *memory, int fd, uint64_t bytes,
                     struct rd_error *err)
{
    bytes = roundup(bytes, GRAIN);
    if (device->used + bytes > device->size)
        return rd_fail(err, RINGD_E_NO_ROOM, "no room");
    device->used += bytes;
    *memory = (struct rd_memory){(void *)((uintptr_t)fd << 32), bytes, fd, device};
    return RINGD_OK;
}

int rd_device_create(struct rd_device *device, struct rd_memory *memory, uint64_t bytes,
                     bool zeroed, struct rd_error *err)
{
    (void)zeroed;
    return rd_device_import(device, memory, ++device->created, bytes, err);
}

void rd_device_free(struct rd_memory *memory)
{
    if (memory->address)
        memory->device->used -= memory->bytes;
    memory->address = NULL;
}

static struct rd_device device = {.size = 1024 * MIB};
static struct rd_pack_room room;

/* States 1 and 3 are large. */
static const struct rd_kernel_plan mixed = {
    .state_count = 5,
    .states = {{.bytes = 3},
               {.bytes = 40 * MIB},
               {.bytes = 8, .per_key = 100},
               {.name = "last_large", .bytes = 32 * MIB},
               {.bytes = MIB}},
};

static struct rd_states create(const struct rd_kernel_plan *plan, uint32_t named)
{
    struct rd_states states = {0};
    struct rd_error err;

    cr_assert_eq(rd_create_states(&device, &room, plan, named, &states, &err), 0, "%s", err.text);
    return states;
}

Test(states, the_most_small_states_are_aligned_apart_and_rounded_up_only_once)
{
    static struct rd_kernel_plan plan = {.state_count = RD_MAX_STATES};
    struct rd_states states;
    uint64_t total = 0;

    for (uint32_t i = 0; i < RD_MAX_STATES; i++) {
        plan.states[i].bytes = 1 + 9973 * i * i;
        total += rd_state_bytes(&plan.states[i]);
    }
    states = create(&plan, RD_ALL_STATES);
    cr_assert_eq(rd_allocated_bytes(&states), roundup(total, GRAIN));
    for (uint32_t i = 0; i < RD_MAX_STATES; i++) {
        uintptr_t at = (uintptr_t)states.at[i];
        uintptr_t next = i + 1 < RD_MAX_STATES ? (uintptr_t)states.at[i + 1]
                                               : (uintptr_t)states.pack.address + states.pack.bytes;

        cr_assert(at % 256 == 0 && at + rd_state_bytes(&plan.states[i]) <= next, "state %u", i);
    }
}

Test(states, a_copy_of_a_large_state_replaces_that_state_alone)
{
    struct rd_states states = create(&mixed, RD_ALL_STATES), before = states;
    struct rd_states copies = create(&mixed, 1 << 3);

    cr_assert_eq(rd_allocated_bytes(&copies), 32 * MIB + GRAIN); /* for its tail */
    rd_swap_copies(&states, &copies);
    for (uint32_t i = 0; i < mixed.state_count; i++)
        cr_assert_eq(states.at[i] != before.at[i], i == 3, "state %u", i);
}

Test(states, the_next_engine_finds_every_state_where_a_swap_left_it)
{
    struct rd_states states = create(&mixed, RD_ALL_STATES), found = {0};
    struct rd_states copies = create(&mixed, 1 << 1 | 1 << 2);
    struct rd_fds fds = {0};
    struct rd_error err;

    rd_swap_copies(&states, &copies);
    rd_export_states(&states, &fds);
    cr_assert_eq(fds.count, 3);
    cr_assert_eq(rd_count_state_fds(&mixed), 3);
    cr_assert_eq(rd_import_states(&device, &mixed, fds.fd, 0, &found, &err), 0);
    cr_assert_arr_eq(found.at, states.at, sizeof states.at);
}

Test(states, a_state_that_finds_no_room_is_named_and_the_others_are_freed)
{
    struct rd_states states = {0};
    struct rd_error err;

    device.size = 64 * MIB;
    cr_assert_eq(rd_create_states(&device, &room, &mixed, RD_ALL_STATES, &states, &err),
                 RINGD_E_NO_ROOM);
    cr_assert_str_eq(err.text, "state last_large: no room");
    cr_assert_eq(device.used, 0);
}

static const struct rd_kernel_plan tiny = {.state_count = 1, .states = {{.bytes = 100000}}};

Test(states, small_packs_lie_apart_in_one_allocation_until_it_is_full)
{
    struct rd_states last = create(&tiny, RD_ALL_STATES);
    int sharing = 1;

    for (struct rd_states next; (next = create(&tiny, RD_ALL_STATES)).pack_at; last = next) {
        cr_assert_eq(next.pack.fd, last.pack.fd);
        cr_assert_gt((uintptr_t)next.at[0], (uintptr_t)last.at[0] + rd_allocated_bytes(&last));
        cr_assert_leq(next.pack_at + rd_allocated_bytes(&next), GRAIN);
        sharing++;
    }
    cr_assert_eq(sharing, 17);
    cr_assert_eq(device.created, 2);
}

Test(states, another_engine_finds_a_swapped_in_pack_at_its_place_in_a_shared_allocation)
{
    struct rd_states states = create(&tiny, RD_ALL_STATES), copies = create(&tiny, RD_ALL_STATES);
    struct rd_states found = {0};
    void *copy = copies.at[0];
    struct rd_fds fds = {0};
    struct rd_error err;

    rd_swap_copies(&states, &copies);
    rd_export_states(&states, &fds);
    cr_assert_eq(rd_import_states(&device, &tiny, fds.fd, states.pack_at, &found, &err), 0);
    cr_assert_eq(found.at[0], copy);
}
