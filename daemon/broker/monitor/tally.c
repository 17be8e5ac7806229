/* The counts of each kernel, kept from samples of its board and from the broker's own answers. */
#include "daemon/broker/monitor/tally.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/wire/frame.h"

#define ACCOUNTS (2 * RD_MAX_KERNELS)

struct account {
    char id[RD_KERNEL_NAME_MAX + 1];
    uint64_t closed; /* its place in the order of unloadings; 0 while it is loaded */
    struct rd_tally tally;

    /* The most that its present board has shown. */
    uint64_t seen[RD_OUTCOMES], seen_letters;
    struct rd_histogram seen_took;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards `used`, and ids and `closed` */
static struct account accounts[ACCOUNTS], *by_index[RD_MAX_KERNELS];
static unsigned used;
static uint64_t closings;

static struct rd_tally broker, strays, lane_refusals;
static struct rd_reloads reloads;
static _Atomic uint64_t exchanges[RD_COUNTER_BUCKETS], exchanges_ns;

/* ---- Accounts ---- */

static struct account *find(const char *id)
{
    for (unsigned i = 0; i < used; i++)
        if (strcmp(accounts[i].id, id) == 0)
            return &accounts[i];
    return NULL;
}

/* Half of a full table is closed, so there always is one. */
static struct account *oldest_closed(void)
{
    struct account *oldest = accounts;

    for (struct account *each = accounts; each < accounts + used; each++)
        if (each->closed && (!oldest->closed || each->closed < oldest->closed))
            oldest = each;
    return oldest;
}

void rd_tally_open(uint32_t index, const char *id)
{
    struct account *account;

    pthread_mutex_lock(&lock);
    if (!(account = find(id))) {
        account = used < ACCOUNTS ? &accounts[used++] : oldest_closed();
        memset(account, 0, sizeof *account);
        snprintf(account->id, sizeof account->id, "%s", id);
    }
    account->closed = 0;
    pthread_mutex_unlock(&lock);
    by_index[index] = account;
}

void rd_tally_close(uint32_t index)
{
    struct account *account = by_index[index];
    struct rd_tally *tally = &account->tally;

    pthread_mutex_lock(&lock);
    account->closed = ++closings;
    pthread_mutex_unlock(&lock);
    by_index[index] = NULL;
    memset(account->seen, 0, sizeof account->seen);
    account->seen_letters = tally->inbox_depth = 0;
    account->seen_took = (struct rd_histogram){0};
    free(tally->lanes);
    tally->lanes = NULL;
    tally->lane_end = 0;
    tally->depth = tally->writes = tally->device_bytes = tally->pinned_bytes = 0;
    tally->state = RD_STATE_RUNNING;
}

/* ---- From the device ---- */

/* A board is read while it is being added to, so what is worked out from it can dip for a moment.
 */
static void advance(uint64_t *total, uint64_t *seen, uint64_t now)
{
    if (now <= *seen)
        return;
    *total += now - *seen;
    *seen = now;
}

static void add_counts(struct account *account, const struct rd_kernel_sample *sample)
{
    const struct rd_counters *counts = &sample->counters;
    struct rd_tally *tally = &account->tally;
    uint64_t errors = 0;

    for (unsigned i = 0; i < RD_COUNTER_STATUSES; i++) {
        advance(&tally->on_device[i], &account->seen[i], counts->errors[i]);
        errors += counts->errors[i];
    }
    if (sample->messages > errors)
        advance(&tally->on_device[RD_OUTCOME_OK], &account->seen[RD_OUTCOME_OK],
                sample->messages - errors);
    for (unsigned i = 0; i < RD_COUNTER_BUCKETS; i++)
        advance(&tally->took.bucket[i], &account->seen_took.bucket[i], counts->took[i]);
    advance(&tally->took.sum_ns, &account->seen_took.sum_ns, counts->took_ns);
    advance(&tally->letters, &account->seen_letters, counts->inbox_messages);
}

/* A new engine counts failures from 0, and may take up a lane a little way back. */
static void add_lane(struct rd_lane_tally *lane, const struct rd_lane_sample *now)
{
    if (lane->last.serial != now->serial) {
        *lane = (struct rd_lane_tally){.requests = now->finished, .errors = now->failed};
    } else {
        uint32_t finished = now->finished - lane->last.finished;

        lane->requests += (int32_t)finished > 0 ? finished : 0;
        lane->errors += now->failed - (now->failed < lane->last.failed ? 0 : lane->last.failed);
    }
    lane->last = *now;
}

static void add_lanes(struct rd_tally *tally, const struct rd_kernel_sample *sample)
{
    uint32_t end = sample->lane_end < RD_MAX_LANES ? sample->lane_end : RD_MAX_LANES;

    if (end > tally->lane_end) {
        struct rd_lane_tally *grown = reallocarray(tally->lanes, end, sizeof *grown);

        if (!grown)
            return;
        memset(grown + tally->lane_end, 0, (end - tally->lane_end) * sizeof *grown);
        tally->lanes = grown;
    }
    tally->lane_end = end;
    tally->depth = 0;
    for (uint32_t i = 0; i < end; i++) {
        add_lane(&tally->lanes[i], &sample->lanes[i]);
        tally->depth += sample->lanes[i].depth;
    }
}

void rd_tally_add_sample(const struct rd_kernel_sample *sample)
{
    struct account *account = by_index[sample->index % RD_MAX_KERNELS];

    if (!account)
        return;
    add_counts(account, sample);
    add_lanes(&account->tally, sample);
    account->tally.state = sample->state;
    account->tally.inbox_depth = sample->inbox_depth;
    account->tally.writes = sample->writes;
    account->tally.device_bytes = sample->device_bytes;
    account->tally.pinned_bytes = sample->pinned_bytes;
}

/* ---- From the host ---- */

static void count(struct rd_tally *tally, int status)
{
    unsigned outcome =
        -(unsigned)status < RD_COUNTER_STATUSES ? -(unsigned)status : RD_OUTCOME_HANDLER;

    tally->on_host[status ? outcome : RD_OUTCOME_OK]++;
}

void rd_tally_answer(const char *id, int status)
{
    struct account *account;

    if (strcmp(id, RD_BROKER_KERNEL) == 0) {
        count(&broker, status);
        return;
    }
    pthread_mutex_lock(&lock);
    account = find(id);
    count(account && !account->closed ? &account->tally : &strays, status);
    pthread_mutex_unlock(&lock);
}

void rd_tally_exchange(uint64_t took_ns)
{
    unsigned bucket = 0;

    while (bucket < RD_COUNTER_BUCKETS - 1 && took_ns >> (RD_COUNTER_SHIFT + bucket))
        bucket++;
    exchanges[bucket]++;
    exchanges_ns += took_ns;
}

void rd_tally_lane_refusal(int status)
{
    count(&lane_refusals, status);
}

void rd_tally_snapshot_failure(const struct rd_kernel *kernel)
{
    if (by_index[kernel->index])
        by_index[kernel->index]->tally.snapshot_failures++;
}

void rd_tally_reload(bool failed)
{
    reloads.good += !failed;
    reloads.failed += failed;
    reloads.last_failed = failed;
}

/* ---- Reading ---- */

struct rd_reloads rd_tally_of_reloads(void)
{
    return reloads;
}

const struct rd_tally *rd_tally_of(const struct rd_kernel *kernel)
{
    return &by_index[kernel->index]->tally;
}

const struct rd_tally *rd_tally_of_broker(void)
{
    return &broker;
}

const struct rd_tally *rd_tally_of_strays(void)
{
    return &strays;
}

const struct rd_tally *rd_tally_of_lane_refusals(void)
{
    return &lane_refusals;
}

struct rd_histogram rd_tally_of_exchanges(void)
{
    struct rd_histogram now = {.sum_ns = exchanges_ns};

    for (unsigned i = 0; i < RD_COUNTER_BUCKETS; i++)
        now.bucket[i] = exchanges[i];
    return now;
}

const char *rd_outcome_name(unsigned outcome)
{
    if (outcome == RD_OUTCOME_HANDLER)
        return "handler";
    return outcome == RD_OUTCOME_OK ? "ok" : rd_status_name(-(int)outcome);
}
