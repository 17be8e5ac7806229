/*
 * Decides what follows from an engine's death. The loop's thread only.
 *
 * An attribution is the next engine's report of which kernel and lane were running. Suspects are
 * reads that were running together, which the engine runs again one at a time: a trial. Probation
 * is a period in which the engine serves one lane at a time.
 *
 * Each fault turns on careful mode: the engine fences around every handler, so that the next fault
 * shows while its handler still runs. That costs each call a microsecond on a GPU, so it ends when
 * a suspected kernel's code goes, or when no fault has come for a while.
 *
 * A fault that an attribution pins on a kernel or a caller counts towards its quarantine
 * (registry/quarantine.h). Repeated faults that are pinned on no lane start a probation. Repeated
 * faults with nothing running mean a broken device, and end the daemon.
 */
#ifndef RD_BROKER_MANAGE_FAULT_POLICY_H
#define RD_BROKER_MANAGE_FAULT_POLICY_H

#include "daemon/abi/engine_protocol.h"
#include "daemon/broker/engine/proxy.h"
#include "daemon/broker/registry/registry.h"
#include "daemon/broker/registry/sampler.h"

struct rd_fault_policy {
    struct rd_engine_proxy *engine;
    struct rd_registry *registry;
    const struct rd_sampler *sampler; /* whose shared stats hold a part of each attribution */

    unsigned faults;      /* engines lost to a crash or a hang, as against killed */
    uint32_t blame_flags; /* for RD_OP_ATTRIBUTE_FAULT: of the death that awaits it */
    uint64_t started_ns, fault_ns;
    unsigned unsolved;    /* faults that were pinned on no lane, since one was last resolved */
    unsigned idle_faults; /* in a row, each soon after a start */
    bool probation_due, died_on_probation;
    uint64_t probation_end;
    struct {
        bool active; /* false from before the engine is told that it may stop being careful */
        bool wanted;
        struct rd_command relax_command;
        bool suspects[RD_MAX_KERNELS];
        uv_timer_t timer;
    } careful;
};

void rd_fault_policy_init(struct rd_fault_policy *policy, struct rd_engine_proxy *engine,
                          struct rd_registry *registry);

/* An engine is gone. If it had not `started`, it ran no message, but may have cleared the marks. */
void rd_fault_policy_note_death(struct rd_fault_policy *policy, bool started, bool fault);

/* The kernel at this index has been unloaded or replaced. */
void rd_fault_policy_note_gone(struct rd_fault_policy *policy, uint32_t kernel);

/* Fails if engines keep faulting with nothing to run, as on a broken GPU. */
int rd_fault_policy_take_attribution(struct rd_fault_policy *policy,
                                     const struct rd_attribution *attribution,
                                     struct rd_error *err);

/* Fills in RD_OP_START. */
void rd_fault_policy_write_start(struct rd_fault_policy *policy, struct rd_engine_command *message);

/* Whether lanes are being served one at a time. */
bool rd_fault_policy_on_probation(struct rd_fault_policy *policy);

#endif
