/* The engine's side of the clocks by which keys go idle. See struct rd_key_clock. */
#include "daemon/engine/state/key_clock.h"

#include <sys/param.h>

/* A lease is the most that an outage adds to a key's idle time. */
#define LEASES_PER_IDLE 16
#define MIN_LEASE_NS (100 * RD_MS)
#define MAX_LEASE_NS (4 * RD_SECOND)
#define RENEWALS_PER_LEASE 4

/* UINT64_MAX if none of its keys go idle. */
static uint64_t lease_of(const struct rd_kernel_plan *plan)
{
    uint64_t lease = UINT64_MAX;

    for (uint32_t i = 0; i < plan->state_count; i++)
        if (plan->states[i].idle_ms)
            lease =
                MIN(lease, MIN(plan->states[i].idle_ms * RD_MS / LEASES_PER_IDLE, MAX_LEASE_NS));
    return MAX(lease, MIN_LEASE_NS);
}

/* A clock that has reached its limit goes on from there. */
static void renew(struct rd_device *device, struct rd_key_clock *on_device, uint64_t lease)
{
    struct rd_key_clock clock;
    uint64_t now, shown;

    rd_device_read(device, &clock, on_device, sizeof clock);
    now = rd_now_ns();
    shown = MIN(now + clock.offset_ns, clock.limit_ns);
    clock = (struct rd_key_clock){.offset_ns = shown - now, .limit_ns = shown + lease};
    rd_device_write(device, on_device, &clock, sizeof clock);
}

uint64_t rd_key_clocks_renew(struct rd_kernel *kernel, uint64_t now)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;
    uint64_t lease = lease_of(plan), period = lease / RENEWALS_PER_LEASE;

    if (lease == UINT64_MAX ||
        rd_is_held(kernel, RD_HOLD_PAUSED | RD_HOLDS_ON_STATE | RD_HOLD_STOP) ||
        now < kernel->keys_renewed_at + period)
        return period;
    kernel->keys_renewed_at = now;
    for (uint32_t i = 0; i < plan->state_count; i++) {
        const struct rd_state_plan *state = &plan->states[i];
        char *base = kernel->states.at[i];

        if (state->idle_ms) {
            struct rd_key_table *table =
                (void *)(base + rd_key_table_at(state->per_key, state->bytes));

            renew(kernel->device, &table->clock, lease);
        }
    }
    return period;
}
