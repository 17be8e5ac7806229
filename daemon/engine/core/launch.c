/* Starts and ends one launch. scheduler.c decides when. */
#include "daemon/engine/core/launch.h"

#include "daemon/engine/core/staging.h"

void rd_set_run_state(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_run_state state)
{
    uint64_t now = rd_now_ns();

    if (kernel->run_state == RD_WAITING) {
        TAILQ_REMOVE(&engine->waiting, kernel, link);
        kernel->waited_ns += now - kernel->state_since;
    } else if (rd_is_launched(kernel) && state < RD_LAUNCHED) {
        TAILQ_REMOVE(&engine->launched, kernel, link);
    }
    if (state == RD_WAITING)
        TAILQ_INSERT_TAIL(&engine->waiting, kernel, link);
    else if (state >= RD_LAUNCHED && !rd_is_launched(kernel))
        TAILQ_INSERT_TAIL(&engine->launched, kernel, link);
    kernel->run_state = state;
    kernel->state_since = engine->rescheduled_at = now;
}

int rd_launch_kernel(struct rd_engine *engine, struct rd_kernel *kernel, uint32_t flags,
                     struct rd_error *err)
{
    const struct rd_code *code = kernel->code;
    struct rd_launch launch = {
        .control = rd_control_of(kernel),
        .signals = kernel->device_signals,
        .constants = code->constants.address,
        .wrote = &engine->device_wrote[kernel->index],
        .host_ns = rd_now_ns(),
        .key_seed = engine->key_seed,
        .epoch = rd_present_epoch(&kernel->lineage.history),
        .writes_offset = kernel->lineage.writes_offset,
        .serial = ++kernel->serial,
        .generation = engine->generation,
        .blocks = code->info.footprint.blocks,
        .flags = flags,
        .opening = kernel->opening,
        .first_lane = kernel->first_lane,
    };

    for (unsigned i = 0; i < RD_MAX_STATES; i++)
        launch.states[i] = kernel->states.at[i];
    rd_locate_staging(engine, kernel, &launch);
    RD_STORE(kernel->signals->host.stop, 0, RELEASE);
    kernel->stream = rd_device_launch(code->program, &launch, code->plan.id, err);
    if (!kernel->stream)
        return err->status;
    rd_set_run_state(engine, kernel, RD_LAUNCHED);
    if (code->plan.messaging.route_count && !kernel->watched && !(flags & RD_LAUNCH_PROBE)) {
        TAILQ_INSERT_TAIL(&engine->router.senders, kernel, sender_link);
        kernel->watched = true;
    }
    kernel->launch_flags = flags;
    kernel->launched_at = launch.host_ns;
    kernel->ready_at = 0;
    return RINGD_OK;
}

bool rd_is_resident(const struct rd_kernel *kernel)
{
    /* The dispatch loop's arrive() stores it with no fence, as it publishes nothing else. */
    return RD_LOAD(kernel->signals->resident, ACQUIRE) == kernel->serial;
}

bool rd_is_ready(const struct rd_kernel *kernel)
{
    return RD_LOAD(kernel->signals->ready, RELAXED) == kernel->serial && rd_is_resident(kernel);
}

bool rd_owes_hook(const struct rd_kernel *kernel)
{
    return kernel->code->plan.has_hook && kernel->next_flags & RD_LAUNCH_FRESH &&
           !(rd_is_launched(kernel) && rd_is_resident(kernel));
}

static void signal_stop(struct rd_engine *engine, struct rd_kernel *kernel)
{
    rd_set_run_state(engine, kernel, RD_STOPPING);
    RD_STORE(kernel->signals->host.stop, 1, RELEASE);
}

void rd_ask_to_stop(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (kernel->run_state != RD_LAUNCHED)
        return;
    signal_stop(engine, kernel);
    /* Under compute-sanitizer, the wait for one launch to end is a wait for all. */
    if (engine->memcheck)
        RD_EACH_LAUNCHED (engine, other)
            if (other->run_state == RD_LAUNCHED)
                signal_stop(engine, other);
}

bool rd_finish_launch(struct rd_engine *engine, struct rd_kernel *kernel)
{
    /* acquire: pairs with release_to_host() in the dispatch loop's depart() */
    if (!rd_is_launched(kernel) || RD_LOAD(kernel->signals->left, ACQUIRE) != kernel->serial)
        return false;
    rd_device_finish(kernel->stream);
    rd_set_run_state(engine, kernel, RD_STOPPED);
    /* A launch that was called off for want of room has prepared nothing. */
    if (kernel->launch_flags & RD_LAUNCH_FRESH && rd_is_resident(kernel))
        kernel->next_flags &= ~(RD_LAUNCH_FRESH | RD_LAUNCH_REBUILD);
    return true;
}
