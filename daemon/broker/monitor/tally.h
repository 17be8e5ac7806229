/*
 * What has been counted of each kernel, by its id, since the daemon started. The device counts the
 * requests that reach it and the broker those that it answers in its place, so each counts once.
 * An id's counts outlast its unloading, until RD_MAX_KERNELS others have been unloaded since.
 *
 * For the loop's thread, but where it says otherwise.
 */
#ifndef RD_TALLY_H
#define RD_TALLY_H

#include "daemon/abi/shared_stats.h"
#include "daemon/broker/kernels/kernels.h"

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

struct rd_lane_tally {
    struct rd_lane_sample last;
    uint64_t requests, errors;
};

struct rd_tally {
    uint64_t on_device[RD_OUTCOMES];
    _Atomic uint64_t on_host[RD_OUTCOMES];
    struct rd_histogram took;
    uint64_t letters, snapshot_failures;

    /* As of its last sample. */
    enum rd_kernel_state state;
    uint64_t depth, inbox_depth, writes, device_bytes, pinned_bytes;
    uint32_t lane_end;
    struct rd_lane_tally *lanes;
};

/* A kernel has come to an index, on a new board, or has left it. */
void rd_tally_open(uint32_t index, const char *id);
void rd_tally_close(uint32_t index);

void rd_tally_add_sample(const struct rd_kernel_sample *sample);

/* Any thread. A request to `id`, which may be anything, that no device will count. */
void rd_tally_answer(const char *id, int status);

/* Any thread. An NNG message is answered, so long after its receipt. */
void rd_tally_exchange(uint64_t took_ns);

/* Any thread. A caller has asked for a lane in vain. */
void rd_tally_lane_refusal(int status);

void rd_tally_snapshot_failure(const struct rd_kernel *kernel);

struct rd_reloads {
    uint64_t good, failed;
    bool last_failed;
};

void rd_tally_reload(bool failed);
struct rd_reloads rd_tally_of_reloads(void);

const struct rd_tally *rd_tally_of(const struct rd_kernel *kernel);

/* Of the broker's own messages, and of requests that named no loaded kernel. */
const struct rd_tally *rd_tally_of_broker(void);
const struct rd_tally *rd_tally_of_strays(void);

/* Only its outcomes count. */
const struct rd_tally *rd_tally_of_lane_refusals(void);

struct rd_histogram rd_tally_of_exchanges(void);

static inline uint64_t rd_tally_count(const struct rd_tally *tally, unsigned outcome)
{
    return tally->on_device[outcome] + tally->on_host[outcome];
}

/* "ok", "handler", or the name of a status. */
const char *rd_outcome_name(unsigned outcome);

#endif
