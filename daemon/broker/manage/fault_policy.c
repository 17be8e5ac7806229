/* What follows from an engine's death. The loop's thread only. */
#include "daemon/broker/manage/fault_policy.h"

#include <string.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/calls/lanes.h"
#include "proto/base/clock.h"

/* The first, outside careful mode, never has an exact attribution. */
#define UNSOLVED_FOR_PROBATION 2
#define MAX_IDLE_FAULTS 5
#define SHORT_LIFE_NS (10 * RD_SECOND)

bool rd_fault_policy_on_probation(struct rd_fault_policy *policy)
{
    return rd_now_ns() < policy->probation_end;
}

void rd_fault_policy_note_death(struct rd_fault_policy *policy, bool started, bool fault)
{
    if (!started) {
        policy->blame_flags &= ~RD_DEATH_CAREFUL;
        return;
    }
    policy->blame_flags =
        !fault ? 0 : RD_DEATH_FAULT | (policy->careful.active ? RD_DEATH_CAREFUL : 0);
    policy->died_on_probation = rd_fault_policy_on_probation(policy);
    policy->probation_end = 0;
    policy->faults += fault;
}

/* Another fault may have come while the command waited. */
static bool write_relax(struct rd_command *command, struct rd_engine_command *message)
{
    struct rd_fault_policy *policy =
        RD_OWNER(command, struct rd_fault_policy, careful.relax_command);

    message->op = RD_OP_END_CAREFUL;
    policy->careful.active = policy->careful.wanted;
    return !policy->careful.wanted;
}

static void relax(uv_timer_t *timer)
{
    struct rd_fault_policy *policy = RD_OWNER(timer, struct rd_fault_policy, careful.timer);

    if (policy->careful.wanted && !policy->careful.relax_command.pending)
        rd_engine_submit(policy->engine, &policy->careful.relax_command);
    policy->careful.wanted = false;
}

void rd_fault_policy_note_gone(struct rd_fault_policy *policy, uint32_t kernel)
{
    if (policy->careful.suspects[kernel])
        relax(&policy->careful.timer);
}

static void flag_interrupted_writes(struct rd_fault_policy *policy)
{
    RD_EACH_LOADED (policy->registry, each) {
        const char *id = each->version->plan.id;

        if (!policy->sampler->stats->findings.interrupted[each->index] ||
            !each->version->plan.state_count)
            continue;
        rd_registry_flag_interrupted(each, policy->engine->state_dir->path, true);
        rd_log_as(RD_LOG_WARNING, id,
                  "%s: a write was interrupted, and the state is kept as it left it; "
                  "`ringctl resume %s` accepts that",
                  id, id);
    }
}

/* Returns whether somebody is quarantined for it. */
static bool blame(struct rd_fault_policy *policy, const struct rd_attribution *attribution)
{
    struct rd_loaded_kernel *kernel = rd_registry_from(policy->registry, attribution->kernel);
    const struct rd_broker_lane *lane =
        attribution->has_lane ? kernel->lanes[attribution->lane] : NULL;
    struct rd_identity caller;
    bool known = lane && rd_lane_user(lane, attribution->serial, &caller);

    return rd_quarantine_add_fault(&policy->registry->quarantine, kernel, known ? &caller : NULL);
}

static void judge_fault(struct rd_fault_policy *policy, const struct rd_attribution *attribution)
{
    uint64_t now = rd_now_ns();
    bool closed = attribution->proven;

    if (now - policy->fault_ns > policy->registry->quarantine.rules.forget_ms * RD_MS)
        policy->unsolved = 0;
    policy->fault_ns = now;
    policy->careful.active = policy->careful.wanted = true;
    memcpy(policy->careful.suspects, policy->sampler->stats->findings.suspected,
           sizeof policy->careful.suspects);
    uv_timer_start(&policy->careful.timer, relax, policy->registry->quarantine.rules.forget_ms, 0);
    /* With suspects, their trial decides whom to blame, unless trials have been finding nobody. */
    if (attribution->has_kernel && (!attribution->suspects || policy->died_on_probation))
        closed |= blame(policy, attribution);
    if (attribution->suspects)
        rd_log("%u %s running, and will be tried alone", attribution->suspects,
               attribution->suspects == 1 ? "read was" : "reads were");
    policy->unsolved = closed ? 0 : policy->unsolved + !attribution->has_lane;
    policy->probation_due = policy->unsolved >= UNSOLVED_FOR_PROBATION &&
                            (!attribution->has_lane || policy->died_on_probation);
    policy->idle_faults =
        attribution->idle && now - policy->started_ns < SHORT_LIFE_NS ? policy->idle_faults + 1 : 0;
}

int rd_fault_policy_take_attribution(struct rd_fault_policy *policy,
                                     const struct rd_attribution *attribution, struct rd_error *err)
{
    flag_interrupted_writes(policy);
    if (policy->blame_flags & RD_DEATH_FAULT)
        judge_fault(policy, attribution);
    policy->blame_flags = 0;
    if (policy->idle_faults < MAX_IDLE_FAULTS)
        return 0;
    return rd_fail(err, RINGD_E_SYSTEM,
                   "%u engines in a row have faulted with no handler running; check the device",
                   policy->idle_faults);
}

void rd_fault_policy_write_start(struct rd_fault_policy *policy, struct rd_engine_command *message)
{
    message->op = RD_OP_START;
    message->flags = policy->careful.active ? RD_START_CAREFUL : 0;
    message->probation_ms =
        policy->probation_due ? policy->registry->quarantine.rules.probation_ms : 0;
    policy->probation_due = false;
    policy->started_ns = rd_now_ns();
    policy->probation_end = policy->started_ns + message->probation_ms * RD_MS;
    if (message->probation_ms)
        rd_log_warning("faults keep coming among several requests; serving one lane at a time for "
                       "up to %u ms (quarantine.probation_ms), to find whose they are",
                       message->probation_ms);
}

void rd_fault_policy_init(struct rd_fault_policy *policy, struct rd_engine_proxy *engine,
                          struct rd_registry *registry)
{
    policy->engine = engine;
    policy->registry = registry;
    policy->careful.relax_command.write = write_relax;
    rd_background_timer_init(engine->loop, &policy->careful.timer);
}
