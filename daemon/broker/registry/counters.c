/*
 * The counts of each kernel, kept from samples of its control block and from the broker's own
 * answers. The loop's thread only.
 */
#include "daemon/broker/registry/counters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/base/lock.h"
#include "daemon/broker/base/loop.h"
#include "proto/wire/frame.h"

/* ---- By kernel ---- */

static struct rd_kernel_counters *find(struct rd_counter_table *counter_table, const char *id)
{
    struct rd_name_entry *entry = rd_name_index_find(&counter_table->by_id, id);

    return entry ? RD_OWNER(entry, struct rd_kernel_counters, by_id) : NULL;
}

/* Half of a full table is closed, so there always is one. */
static struct rd_kernel_counters *oldest_closed(struct rd_counter_table *counter_table)
{
    struct rd_kernel_counters *oldest = counter_table->kernels;

    for (struct rd_kernel_counters *each = counter_table->kernels;
         each < counter_table->kernels + counter_table->used; each++)
        if (each->closed && (!oldest->closed || each->closed < oldest->closed))
            oldest = each;
    return oldest;
}

struct rd_kernel_counters *rd_counters_open(struct rd_counter_table *counter_table, const char *id)
{
    struct rd_kernel_counters *counters;

    RD_LOCK_SCOPE(&counter_table->lock);
    if (!(counters = find(counter_table, id))) {
        counters = counter_table->used < 2 * RD_MAX_KERNELS
                       ? &counter_table->kernels[counter_table->used++]
                       : oldest_closed(counter_table);
        if (counters->closed)
            rd_name_index_remove(&counter_table->by_id, &counters->by_id);
        memset(counters, 0, sizeof *counters);
        snprintf(counters->id, sizeof counters->id, "%s", id);
        rd_name_index_add(&counter_table->by_id, &counters->by_id, counters->id);
    }
    counters->closed = 0;
    return counters;
}

void rd_counters_close(struct rd_counter_table *counter_table, struct rd_kernel_counters *counters)
{
    pthread_mutex_lock(&counter_table->lock);
    counters->closed = ++counter_table->closings;
    pthread_mutex_unlock(&counter_table->lock);
    memset(counters->seen, 0, sizeof counters->seen);
    memset(counters->in_use, 0, sizeof counters->in_use);
    counters->seen_inbox_messages = counters->inbox_depth = 0;
    counters->seen_took = (struct rd_histogram){0};
    free(counters->lanes);
    counters->lanes = NULL;
    counters->lane_end = 0;
    counters->depth = counters->writes = counters->device_bytes = counters->pinned_bytes = 0;
    counters->state = RD_STATE_RUNNING;
    rd_counters_note_new_engine(counters);
}

/* ---- From the device ---- */

/*
 * A control block is read while it is being added to, so what is worked out from it can dip for a
 * moment.
 */
static void advance(uint64_t *total, uint64_t *seen, uint64_t now)
{
    if (now <= *seen)
        return;
    *total += now - *seen;
    *seen = now;
}

static void add_counts(struct rd_kernel_counters *counters, const struct rd_kernel_sample *sample)
{
    const struct rd_counters *counts = &sample->counters;
    uint64_t errors = 0;

    for (unsigned i = 0; i < RD_COUNTER_STATUSES; i++) {
        advance(&counters->on_device[i], &counters->seen[i], counts->errors[i]);
        errors += counts->errors[i];
    }
    if (sample->messages > errors)
        advance(&counters->on_device[RD_OUTCOME_OK], &counters->seen[RD_OUTCOME_OK],
                sample->messages - errors);
    for (unsigned i = 0; i < RD_COUNTER_BUCKETS; i++)
        advance(&counters->took.bucket[i], &counters->seen_took.bucket[i], counts->took[i]);
    advance(&counters->took.sum_ns, &counters->seen_took.sum_ns, counts->took_ns);
    advance(&counters->inbox_messages, &counters->seen_inbox_messages, counts->inbox_messages);
}

/* A new engine counts failures from 0, and may take up a lane a little way back. */
static void add_lane(struct rd_lane_counters *lane, const struct rd_lane_sample *now)
{
    if (lane->last.serial != now->serial) {
        *lane = (struct rd_lane_counters){.requests = now->finished, .errors = now->failed};
    } else {
        uint32_t finished = now->finished - lane->last.finished;

        lane->requests += (int32_t)finished > 0 ? finished : 0;
        lane->errors += now->failed - (now->failed < lane->last.failed ? 0 : lane->last.failed);
    }
    lane->last = *now;
}

static void add_lanes(struct rd_kernel_counters *counters, const struct rd_kernel_sample *sample)
{
    uint32_t end = sample->lane_end < RD_MAX_LANES ? sample->lane_end : RD_MAX_LANES;

    if (end > counters->lane_end) {
        struct rd_lane_counters *grown = reallocarray(counters->lanes, end, sizeof *grown);

        if (!grown)
            return;
        memset(grown + counters->lane_end, 0, (end - counters->lane_end) * sizeof *grown);
        counters->lanes = grown;
    }
    counters->lane_end = end;
    counters->depth = 0;
    for (uint32_t i = 0; i < end; i++) {
        add_lane(&counters->lanes[i], &sample->lanes[i]);
        counters->depth += sample->lanes[i].depth;
    }
}

void rd_counters_add_scheduling(struct rd_kernel_counters *counters, struct rd_scheduling now)
{
    advance(&counters->evictions, &counters->scheduling.evictions, now.evictions);
    advance(&counters->waited_ns, &counters->scheduling.waited_ns, now.waited_ns);
    counters->scheduling.placement = now.placement;
}

void rd_counters_note_new_engine(struct rd_kernel_counters *counters)
{
    counters->scheduling = (struct rd_scheduling){0};
}

void rd_counters_add_sample(struct rd_kernel_counters *counters,
                            const struct rd_kernel_sample *sample)
{
    add_counts(counters, sample);
    add_lanes(counters, sample);
    rd_counters_add_scheduling(counters, sample->scheduling);
    counters->state = sample->state;
    counters->inbox_depth = sample->inbox_depth;
    counters->writes = sample->writes;
    counters->device_bytes = sample->device_bytes;
    counters->pinned_bytes = sample->pinned_bytes;
    memcpy(counters->in_use, sample->in_use, sizeof counters->in_use);
}

/* ---- From the host ---- */

static void count(struct rd_kernel_counters *counters, int status)
{
    unsigned outcome =
        -(unsigned)status < RD_COUNTER_STATUSES ? -(unsigned)status : RD_OUTCOME_HANDLER;

    counters->on_host[status ? outcome : RD_OUTCOME_OK]++;
}

void rd_counters_add_answer(struct rd_counter_table *counter_table, const char *id, int status)
{
    struct rd_kernel_counters *counters;

    if (strcmp(id, RD_BROKER_KERNEL) == 0) {
        count(&counter_table->broker, status);
        return;
    }
    RD_LOCK_SCOPE(&counter_table->lock);
    counters = find(counter_table, id);
    count(counters && !counters->closed ? counters : &counter_table->unknown_kernel, status);
}

void rd_counters_add_batch(struct rd_counter_table *counter_table, uint64_t took_ns)
{
    unsigned bucket = 0;

    while (bucket < RD_COUNTER_BUCKETS - 1 && took_ns >> (RD_COUNTER_SHIFT + bucket))
        bucket++;
    counter_table->batches[bucket]++;
    counter_table->batches_ns += took_ns;
}

void rd_counters_add_lane_refusal(struct rd_counter_table *counter_table, int status)
{
    count(&counter_table->lane_refusals, status);
}

/* ---- Reading ---- */

struct rd_histogram rd_counters_batch_times(struct rd_counter_table *counter_table)
{
    struct rd_histogram now = {.sum_ns = counter_table->batches_ns};

    for (unsigned i = 0; i < RD_COUNTER_BUCKETS; i++)
        now.bucket[i] = counter_table->batches[i];
    return now;
}

const char *rd_outcome_name(unsigned outcome)
{
    if (outcome == RD_OUTCOME_HANDLER)
        return "handler";
    return outcome == RD_OUTCOME_OK ? "ok" : rd_status_name(-(int)outcome);
}
