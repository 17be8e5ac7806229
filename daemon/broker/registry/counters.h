/*
 * What has been counted of each kernel, by its id, since the daemon started. The device counts the
 * requests that reach it and the broker those that it answers in its place, so each counts once.
 * An id's counts outlast its unloading, until RD_MAX_KERNELS others have been unloaded since.
 *
 * For the loop's thread, but where it says otherwise.
 */
#ifndef RD_BROKER_REGISTRY_COUNTERS_H
#define RD_BROKER_REGISTRY_COUNTERS_H

#include <pthread.h>

#include "daemon/abi/shared_stats.h"
#include "daemon/broker/base/name_index.h"

/* Ringd's own statuses are at -status, which leaves room for these two. */
enum {
    RD_OUTCOME_HANDLER = 0,
    RD_OUTCOME_OK = RD_COUNTER_STATUSES,
    RD_OUTCOMES,
};

struct rd_histogram {
    uint64_t bucket[RD_COUNTER_BUCKETS]; /* as rd_counters.took */
    uint64_t sum_ns;
};

struct rd_lane_counters {
    struct rd_lane_sample last;
    uint64_t requests, errors;
};

struct rd_kernel_counters {
    char id[RD_KERNEL_NAME_MAX + 1];
    struct rd_name_entry by_id;
    uint64_t closed; /* its place in the order of unloadings; 0 while it is loaded */
    uint64_t on_device[RD_OUTCOMES];
    _Atomic uint64_t on_host[RD_OUTCOMES];
    struct rd_histogram took;
    uint64_t inbox_messages, snapshot_failures;
    uint64_t evictions, waited_ns;

    /* As of its last sample. */
    enum rd_kernel_state state;
    struct rd_scheduling scheduling;
    uint64_t depth, inbox_depth, writes, device_bytes, pinned_bytes;
    uint64_t in_use[RD_MAX_STATES];
    uint32_t lane_end;
    struct rd_lane_counters *lanes;

    /* The most that its present control block has shown. */
    uint64_t seen[RD_OUTCOMES], seen_inbox_messages;
    struct rd_histogram seen_took;
};

struct rd_counter_table {
    pthread_mutex_t lock; /* guards `used`, `by_id`, and ids and `closed` */
    struct rd_kernel_counters kernels[2 * RD_MAX_KERNELS];
    struct rd_name_index by_id;
    unsigned used;
    uint64_t closings;
    /* Of control messages, of requests to no loaded kernel, and of refused requests for a lane. */
    struct rd_kernel_counters broker, unknown_kernel, lane_refusals;
    _Atomic uint64_t batches[RD_COUNTER_BUCKETS], batches_ns;
};

/* A kernel has been loaded, with a new control block, or unloaded. */
struct rd_kernel_counters *rd_counters_open(struct rd_counter_table *counter_table, const char *id);
void rd_counters_close(struct rd_counter_table *counter_table, struct rd_kernel_counters *counters);

void rd_counters_add_sample(struct rd_kernel_counters *counters,
                            const struct rd_kernel_sample *sample);

/* From a sample or from stats. An engine counts from 0, so each new one is announced. */
void rd_counters_add_scheduling(struct rd_kernel_counters *counters, struct rd_scheduling now);
void rd_counters_note_new_engine(struct rd_kernel_counters *counters);

/* Any thread. A request to `id`, which may be anything, that no device will count. */
void rd_counters_add_answer(struct rd_counter_table *counter_table, const char *id, int status);

/* Any thread. An NNG message is answered, so long after its receipt. */
void rd_counters_add_batch(struct rd_counter_table *counter_table, uint64_t took_ns);

/* Any thread. A caller has asked for a lane in vain. */
void rd_counters_add_lane_refusal(struct rd_counter_table *counter_table, int status);

struct rd_histogram rd_counters_batch_times(struct rd_counter_table *counter_table);

static inline uint64_t rd_counters_total(const struct rd_kernel_counters *counters,
                                         unsigned outcome)
{
    return counters->on_device[outcome] + counters->on_host[outcome];
}

/* "ok", "handler", or the name of a status. */
const char *rd_outcome_name(unsigned outcome);

#endif
