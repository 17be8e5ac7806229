/* What follows from an engine's death. The loop's thread only. */
#include "daemon/broker/supervision/inquest.h"

#include "daemon/broker/calls/lanes.h"
#include "daemon/broker/log.h"
#include "daemon/broker/supervision/careful.h"
#include "daemon/broker/supervision/quarantine.h"
#include "proto/base/clock.h"

#define UNSOLVED_FOR_PROBATION 2 /* one may be the first, which never has an exact scene */
#define MAX_IDLE_FAULTS 5
#define SHORT_LIFE_NS (10 * RD_SECOND)

static unsigned faults;
static uint32_t blame_flags; /* of the death that has had no verdict yet */
static uint64_t started_ns, fault_ns;
static unsigned unsolved;    /* faults that were pinned on no lane, since a case was last closed */
static unsigned idle_faults; /* in a row, each soon after a start */

static bool probation_due, died_on_probation;
static uint64_t probation_end;

bool rd_inquest_on_probation(void)
{
    return rd_now_ns() < probation_end;
}

unsigned rd_inquest_faults(void)
{
    return faults;
}

void rd_inquest_note_death(bool started, bool fault)
{
    if (!started) {
        blame_flags &= ~RD_BLAME_EXACT;
        return;
    }
    blame_flags = !fault ? 0 : RD_BLAME_FAULT | (rd_is_careful() ? RD_BLAME_EXACT : 0);
    died_on_probation = rd_inquest_on_probation();
    probation_end = 0;
    faults += fault;
}

void rd_inquest_open(struct rd_engine_command *message)
{
    message->op = RD_OP_BLAME;
    message->flags = blame_flags;
}

static void flag_interrupted_writes(const struct rd_verdict *verdict)
{
    for (struct rd_kernel *each = rd_kernels_from(0); each;
         each = rd_kernels_from(each->index + 1)) {
        const char *id = each->version->plan.id;

        if (!verdict->interrupted[each->index] || !each->version->plan.state_count)
            continue;
        each->interrupted_write = true;
        rd_log_as(RD_LOG_WARNING, id,
                  "%s: a write was interrupted, and the state is kept as it left it; "
                  "`ringctl resume %s` accepts that",
                  id, id);
    }
}

/* Returns whether somebody is quarantined for it. */
static bool charge(const struct rd_verdict *verdict)
{
    struct rd_kernel *kernel = rd_kernels_from(verdict->kernel);
    const struct rd_lane *lane = verdict->has_lane ? kernel->lanes[verdict->lane] : NULL;
    struct rd_identity caller;
    bool known = lane && rd_lane_user(lane, verdict->serial, &caller);

    return rd_quarantine_strike(kernel, known ? &caller : NULL);
}

static void judge_fault(const struct rd_verdict *verdict)
{
    uint64_t now = rd_now_ns();
    bool closed = verdict->proven;

    if (now - fault_ns > rd_quarantine_rules()->forget_ms * RD_MS)
        unsolved = 0;
    fault_ns = now;
    rd_careful_begin(verdict->suspected, rd_quarantine_rules()->forget_ms);
    /* A trial charges the kernel if it finds a culprit, unless trials have been finding none. */
    if (verdict->has_kernel && (!verdict->suspects || died_on_probation))
        closed |= charge(verdict);
    if (verdict->suspects)
        rd_log("%u %s running, and will be tried alone", verdict->suspects,
               verdict->suspects == 1 ? "read was" : "reads were");
    unsolved = closed ? 0 : unsolved + !verdict->has_lane;
    probation_due = unsolved >= UNSOLVED_FOR_PROBATION && (!verdict->has_lane || died_on_probation);
    idle_faults = verdict->idle && now - started_ns < SHORT_LIFE_NS ? idle_faults + 1 : 0;
}

int rd_inquest_close(const struct rd_verdict *verdict, struct rd_error *err)
{
    flag_interrupted_writes(verdict);
    if (blame_flags & RD_BLAME_FAULT)
        judge_fault(verdict);
    blame_flags = 0;
    if (idle_faults < MAX_IDLE_FAULTS)
        return 0;
    return rd_fail(err, RINGD_E_SYSTEM,
                   "%u engines in a row have faulted with no handler running; check the device",
                   idle_faults);
}

void rd_inquest_start(struct rd_engine_command *message)
{
    message->op = RD_OP_START;
    message->flags = rd_is_careful() ? RD_START_CAREFUL : 0;
    message->probation_ms = probation_due ? rd_quarantine_rules()->probation_ms : 0;
    probation_due = false;
    started_ns = rd_now_ns();
    probation_end = started_ns + message->probation_ms * RD_MS;
    if (message->probation_ms)
        rd_log_warning("faults keep coming among several requests; serving one lane at a time for "
                       "up to %u ms (quarantine.probation_ms), to find whose they are",
                       message->probation_ms);
}
