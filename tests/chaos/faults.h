/* The faults and reloads that are injected while callers work. Each is a process's whole job. */
#ifndef CHAOS_FAULTS_H
#define CHAOS_FAULTS_H

#include "tests/chaos/ledger.h"

/* `count` events, spread evenly over the time that the callers take for `messages`. */
struct chaos_pace {
    struct chaos_ledger *ledger;
    uint64_t messages, count;
};

bool chaos_is_due(const struct chaos_pace *pace, uint64_t event);

/* Bad addresses, traps and hangs, in reads and in writes, and kills of the engine. */
int chaos_cause_faults(const struct chaos_pace *pace, struct rd_error *err);

int chaos_reload(const struct chaos_pace *pace, struct rd_error *err);

#endif
