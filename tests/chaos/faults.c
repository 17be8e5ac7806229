/* Faults, kills of the engine, and reloads. */
#include "tests/chaos/faults.h"

#include <signal.h>

#include "proto/base/clock.h"
#include "tests/chaos/daemon.h"

#define KILL (-1)

struct fault_request {
    uint32_t kind;
    uint64_t address;
};

/* They come in this order, over and over. Two writes in a row can bring on a probation. */
static const struct fault {
    int kind;
    enum chaos_type type;
} faults[] = {
    {.kind = STORE_BAD_ADDRESS, CHAOS_FAULT_READING},
    {.kind = KILL},
    {.kind = STORE_TRAP, CHAOS_FAULT_WRITING},
    {.kind = STORE_BAD_ADDRESS, CHAOS_FAULT_WRITING},
    {.kind = STORE_TRAP, CHAOS_FAULT_READING},
    {.kind = STORE_HANG, CHAOS_FAULT_READING},
    {.kind = KILL},
    {.kind = STORE_BAD_ADDRESS, CHAOS_FAULT_READING},
    {.kind = KILL},
    {.kind = STORE_HANG, CHAOS_FAULT_WRITING},
    {.kind = STORE_TRAP, CHAOS_FAULT_READING},
};

bool chaos_is_due(const struct chaos_pace *pace, uint64_t event)
{
    return (double)pace->ledger->messages / (double)pace->messages >=
           (double)(event + 1) / (double)(pace->count + 1);
}

static void begin_event(const struct chaos_pace *pace, uint64_t event)
{
    while (!chaos_is_due(pace, event))
        bench_sleep(RD_MS);
    pthread_rwlock_rdlock(&pace->ledger->outage_lock);
}

static int end_event(const struct chaos_pace *pace, int status)
{
    pthread_rwlock_unlock(&pace->ledger->outage_lock);
    return status;
}

static int call_once(const char *kernel, enum chaos_type type, const void *payload, size_t len,
                     struct rd_error *err)
{
    const ringd_request request = {.size = sizeof request, .type = type};
    ringd_queue *queue = chaos_open(NULL, kernel, err);
    const ringd_reply *reply;
    int status;

    if (!queue)
        return err->status;
    status = ringd_call(queue, &request, payload, len, &reply, CHAOS_PATIENCE_US);
    if (status)
        rd_fail(err, status, "%s", ringd_last_error());
    ringd_close(queue);
    return status;
}

/* Every other event is for a store that is busy, and the rest go round all of them. */
static uint32_t store_for(const struct chaos_ledger *ledger, uint64_t event)
{
    return event % 2 ? ledger->busy_store : (uint32_t)(event / 2 % ledger->stores);
}

/* While a write to that kernel is running, unless its callers have just moved on. */
static int kill_engine(const char *kernel, struct rd_error *err)
{
    struct chaos_status before, after;

    if (chaos_status(&before, err) || call_once(kernel, CHAOS_STALL, NULL, 0, err))
        return err->status;
    bench_sleep(50 * RD_MS);
    if (kill(before.engine, SIGKILL) < 0)
        return rd_fail_errno(err, "cannot kill the engine");
    do
        if (chaos_status(&after, err))
            return err->status;
    while (after.restarts == before.restarts);
    return 0;
}

static int send_fault(const struct fault *fault, const char *kernel, struct rd_error *err)
{
    int expected = fault->type == CHAOS_FAULT_READING ? RINGD_E_FAULT : RINGD_E_UNDONE;
    const struct fault_request payload = {.kind = (uint32_t)fault->kind};
    int status = call_once(kernel, fault->type, &payload, sizeof payload, err);

    if (status == expected)
        return 0;
    return rd_fail(err, RINGD_E_INVALID, "a fault of kind %d was answered %s, not %s", fault->kind,
                   ringd_status_name(status), ringd_status_name(expected));
}

int chaos_cause_faults(const struct chaos_pace *pace, struct rd_error *err)
{
    for (uint64_t i = 0; i < pace->count; i++) {
        const struct fault *fault = &faults[i % (sizeof faults / sizeof *faults)];

        begin_event(pace, i);
        if (end_event(
                pace,
                fault->kind == KILL
                    ? kill_engine(chaos_id(pace->ledger->busy_store, false).text, err)
                    : send_fault(fault, chaos_id(store_for(pace->ledger, i), false).text, err)))
            return err->status;
    }
    return 0;
}

int chaos_reload(const struct chaos_pace *pace, struct rd_error *err)
{
    for (uint64_t i = 0; i < pace->count; i++) {
        bool forwarder = i % 3 == 2;

        begin_event(pace, i);
        if (end_event(pace, chaos_load(forwarder ? (uint32_t)(i / 3 % pace->ledger->forwarders)
                                                 : store_for(pace->ledger, i - i / 3),
                                       forwarder, err)))
            return err->status;
    }
    return 0;
}
