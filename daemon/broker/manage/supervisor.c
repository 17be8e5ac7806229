/* Keeps an engine running. The loop's thread only. */
#include "daemon/broker/manage/supervisor.h"

#include <signal.h>
#include <string.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/calls/lanes.h"
#include "proto/base/clock.h"

#define MAX_TRIES 5
#define RETRY_MS 100        /* times the tries that have failed */
#define EXIT_NO_LIBRARY 127 /* the dynamic loader's */

static void spawn(struct rd_supervisor *supervisor);

/* ---- Restoring ---- */

static void write_kernel(struct rd_supervisor *supervisor, const struct rd_loaded_kernel *kernel,
                         struct rd_engine_command *message, struct rd_fds *fds)
{
    message->op = RD_OP_LOAD;
    message->kernel = kernel->index;
    message->flags = RD_LOAD_KEPT | (kernel->holds ? RD_LOAD_PAUSED : 0);
    /* A hook runs at every launch, so one that faults would otherwise end every engine. */
    supervisor->recovery.trying_hook =
        supervisor->after_fault && !kernel->holds && kernel->version->plan.has_hook;
    message->flags |= supervisor->recovery.trying_hook ? RD_LOAD_TRY_HOOK : 0;
    message->serial = supervisor->engines - 1;
    message->lineage = kernel->lineage;
    message->pack_at = kernel->pack_at;
    message->plan = kernel->version->plan;
    rd_version_add_fds(kernel->version, &kernel->memory, fds);
}

static bool write_next_lane(struct rd_supervisor *supervisor, const struct rd_loaded_kernel *kernel,
                            struct rd_engine_command *message, struct rd_fds *fds)
{
    for (; supervisor->recovery.lane < RD_MAX_LANES; supervisor->recovery.lane++)
        if (kernel->lanes[supervisor->recovery.lane] &&
            rd_lane_restore(kernel->lanes[supervisor->recovery.lane], message, fds))
            return true;
    supervisor->recovery.lane = 0;
    return false;
}

/* The kernel that the step is about, or NULL once it has been through all. */
static struct rd_loaded_kernel *next_kernel(struct rd_supervisor *supervisor)
{
    struct rd_loaded_kernel *kernel =
        rd_registry_from(supervisor->registry, supervisor->recovery.kernel);

    supervisor->recovery.kernel = kernel ? kernel->index : 0;
    return kernel;
}

static bool write_step(struct rd_command *command, struct rd_engine_command *message)
{
    struct rd_supervisor *supervisor = RD_OWNER(command, struct rd_supervisor, recovery.command);
    const struct rd_loaded_kernel *kernel;

    if (supervisor->recovery.op == RD_OP_LOAD && (kernel = next_kernel(supervisor))) {
        write_kernel(supervisor, kernel, message, command->fds);
    } else if (supervisor->recovery.op == RD_OP_LOAD ||
               supervisor->recovery.op == RD_OP_ATTRIBUTE_FAULT) {
        message->op = RD_OP_ATTRIBUTE_FAULT;
        message->flags = supervisor->policy.blame_flags;
    } else if (supervisor->recovery.op == RD_OP_PAUSE) {
        message->op = RD_OP_PAUSE;
        message->kernel = supervisor->recovery.kernel;
    } else {
        for (; supervisor->recovery.op == RD_OP_ATTACH && (kernel = next_kernel(supervisor));
             supervisor->recovery.kernel++)
            if (write_next_lane(supervisor, kernel, message, command->fds))
                return true;
        rd_fault_policy_write_start(&supervisor->policy, message);
        message->flags |= supervisor->halted ? RD_START_HALTED : 0;
        message->serial = supervisor->engines - 1;
        supervisor->started = true;
    }
    supervisor->recovery.op = message->op;
    return true;
}

static void submit_step(struct rd_supervisor *supervisor)
{
    if (!supervisor->recovery.command.pending)
        rd_engine_submit_first(supervisor->engine, &supervisor->recovery.command);
}

static void on_restored(struct rd_supervisor *supervisor)
{
    struct rd_error ignored; /* until a spare is needed */

    rd_engine_prepare(supervisor->engine, supervisor->program, false, &ignored);
    supervisor->serving = true;
    if (supervisor->ready) {
        rd_log("a new engine (pid %d) serves the same lanes and state",
               rd_engine_pid(supervisor->engine));
        return;
    }
    supervisor->ready = true;
    rd_log("engine: %s (%s)", supervisor->target.name, supervisor->target.hello.device);
    supervisor->observer->ready(supervisor);
}

static void on_attribution(struct rd_supervisor *supervisor,
                           const struct rd_attribution *attribution)
{
    bool pause;

    if (supervisor->stopped)
        return;
    if (rd_fault_policy_take_attribution(&supervisor->policy, attribution, &supervisor->trouble)) {
        supervisor->observer->failed(supervisor, &supervisor->trouble);
        return;
    }
    pause = attribution->has_kernel &&
            rd_registry_from(supervisor->registry, attribution->kernel)->holds & RD_HOLD_QUARANTINE;
    supervisor->recovery.op = pause ? RD_OP_PAUSE : RD_OP_ATTACH;
    supervisor->recovery.kernel = pause ? attribution->kernel : 0;
    submit_step(supervisor);
}

static void on_step(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct rd_supervisor *supervisor = RD_OWNER(command, struct rd_supervisor, recovery.command);
    struct rd_loaded_kernel *kernel =
        rd_registry_from(supervisor->registry, supervisor->recovery.kernel);

    if (answer->error.status && (supervisor->stopped || !rd_engine_pid(supervisor->engine)))
        return;
    supervisor->recovery.trying_hook = false;
    if (supervisor->recovery.op == RD_OP_ATTACH) {
        if (answer->error.status) {
            rd_log_as(RD_LOG_WARNING, kernel->version->plan.id, "%s: a lane is lost: %s",
                      kernel->version->plan.id, answer->error.text);
            rd_lane_end(kernel->lanes[supervisor->recovery.lane], RINGD_E_DISCONNECTED);
        }
        supervisor->recovery.lane++;
        submit_step(supervisor);
    } else if (answer->error.status) {
        supervisor->trouble = answer->error;
        supervisor->started = false;
        rd_engine_dismiss(supervisor->engine);
    } else if (supervisor->recovery.op == RD_OP_LOAD) {
        if (command->fds->count)
            rd_registry_keep_memory(kernel, answer, command->fds);
        rd_counters_note_new_engine(kernel->counters);
        supervisor->recovery.kernel++;
        submit_step(supervisor);
    } else if (supervisor->recovery.op == RD_OP_ATTRIBUTE_FAULT) {
        on_attribution(supervisor, &answer->attribution);
    } else if (supervisor->recovery.op == RD_OP_PAUSE) {
        supervisor->recovery.op = RD_OP_ATTACH;
        supervisor->recovery.kernel = 0;
        submit_step(supervisor);
    } else if (!supervisor->stopped) {
        on_restored(supervisor);
    }
}

/* ---- Starting ---- */

static void on_greeted(void *owner, const struct rd_engine_hello *hello)
{
    struct rd_supervisor *supervisor = owner;

    if (hello->error.status) {
        supervisor->trouble = hello->error;
        return;
    }
    supervisor->may_fall_back = false;
    supervisor->target.hello = *hello;
    supervisor->engines++;
    supervisor->recovery.command.write = write_step;
    supervisor->recovery.command.done = on_step;
    supervisor->recovery.op = RD_OP_LOAD;
    supervisor->recovery.kernel = supervisor->recovery.lane = 0;
    submit_step(supervisor);
}

static void choose(struct rd_supervisor *supervisor, bool cuda)
{
    supervisor->target.name = cuda ? "cuda" : "cpu";
    supervisor->registry->engine_is_cpu = !cuda;
    if (rd_installed_path(supervisor->program,
                          cuda ? RD_CUDA_ENGINE_PROGRAM : RD_CPU_ENGINE_PROGRAM,
                          &supervisor->trouble))
        *supervisor->program = '\0';
}

static void on_retry(uv_timer_t *timer)
{
    spawn(RD_OWNER(timer, struct rd_supervisor, retry));
}

static void on_failed_try(struct rd_supervisor *supervisor)
{
    if (supervisor->may_fall_back && supervisor->trouble.status == RINGD_E_UNSUPPORTED) {
        rd_log_warning("no GPU to use (%s); using the CPU engine", supervisor->trouble.text);
        supervisor->may_fall_back = false;
        choose(supervisor, false);
        spawn(supervisor);
    } else if (supervisor->ready && ++supervisor->failed_tries < MAX_TRIES) {
        rd_log_error("a new engine did not start (%s); trying again", supervisor->trouble.text);
        uv_timer_start(&supervisor->retry, on_retry, (uint64_t)RETRY_MS * supervisor->failed_tries,
                       0);
    } else {
        rd_error_prefix(&supervisor->trouble,
                        "the %s engine will not start: ", supervisor->target.name);
        supervisor->observer->failed(supervisor, &supervisor->trouble);
    }
}

static bool is_fault(int exit_status, int signal)
{
    return exit_status == RD_ENGINE_EXIT_FAULT || signal == SIGSEGV || signal == SIGBUS ||
           signal == SIGILL || signal == SIGFPE || signal == SIGTRAP || signal == SIGABRT;
}

static void explain(struct rd_supervisor *supervisor, int exit_status, int signal)
{
    if (signal)
        rd_fail(&supervisor->trouble, RINGD_E_SYSTEM, "it died of signal %d, %s", signal,
                strsignal(signal));
    else if (exit_status == RD_ENGINE_EXIT_FAULT)
        rd_fail(&supervisor->trouble, RINGD_E_FAULT, "a handler crashed or hung");
    else if (exit_status == EXIT_NO_LIBRARY)
        rd_fail(&supervisor->trouble, RINGD_E_UNSUPPORTED,
                "a library is missing, such as NVIDIA's driver");
    else
        rd_fail(&supervisor->trouble, RINGD_E_SYSTEM, "it exited with status %d", exit_status);
}

static void blame_hook(struct rd_loaded_kernel *kernel)
{
    kernel->holds |= RD_HOLD_BAD_HOOK;
    rd_log_as(RD_LOG_KERNEL_HELD, kernel->version->plan.id,
              "paused %s, as " RD_BAD_HOOK "; load it again, or resume it",
              kernel->version->plan.id);
}

/*
 * A killed engine's kernels serve on until the driver has torn its context down, which it does
 * before the process can be reaped. So only this starts the next, never the socket's closing.
 */
static void on_gone(void *owner, int exit_status, int signal)
{
    struct rd_supervisor *supervisor = owner;

    supervisor->died_ns[supervisor->deaths++ % RD_REMEMBERED_DEATHS] = rd_now_ns();
    supervisor->serving = false;
    if (supervisor->stopped)
        return;
    rd_fault_policy_note_death(&supervisor->policy, supervisor->started,
                               is_fault(exit_status, signal));
    if (!supervisor->trouble.status)
        explain(supervisor, exit_status, signal);
    if (supervisor->recovery.trying_hook && is_fault(exit_status, signal)) {
        blame_hook(rd_registry_from(supervisor->registry, supervisor->recovery.kernel));
        spawn(supervisor);
        return;
    }
    /* One that got as far as running kernels did start: a caller's bad input must not end us. */
    if (!supervisor->ready || !supervisor->started) {
        on_failed_try(supervisor);
        return;
    }
    rd_log_as(RD_LOG_ENGINE_LOST, NULL, "the engine is gone (%s); starting another",
              supervisor->trouble.text);
    supervisor->after_fault = is_fault(exit_status, signal);
    supervisor->failed_tries = 0;
    spawn(supervisor);
}

static void on_exited(void *owner)
{
    struct rd_supervisor *supervisor = owner;

    rd_event_ring_reader_reset(supervisor->reader);
}

static void spawn(struct rd_supervisor *supervisor)
{
    static const struct rd_engine_events events = {on_greeted, on_exited, on_gone};

    supervisor->started = supervisor->recovery.trying_hook = false;
    if (!*supervisor->program ||
        rd_engine_prepare(supervisor->engine, supervisor->program, supervisor->may_fall_back,
                          &supervisor->trouble)) {
        on_failed_try(supervisor);
        return;
    }
    supervisor->trouble.status = 0;
    rd_engine_begin(supervisor->engine, &events, supervisor);
}

void rd_supervisor_start(struct rd_supervisor *supervisor, enum rd_backend backend,
                         const struct rd_supervisor_events *events)
{
    supervisor->observer = events;
    supervisor->may_fall_back = backend == RD_BACKEND_AUTO;
    choose(supervisor, backend != RD_BACKEND_CPU);
    spawn(supervisor);
}

void rd_supervisor_stop(struct rd_supervisor *supervisor)
{
    uv_timer_stop(&supervisor->retry);
    supervisor->stopped = true;
}

unsigned rd_supervisor_restarts(struct rd_supervisor *supervisor)
{
    return supervisor->engines ? supervisor->engines - 1 : 0;
}

void rd_supervisor_init(struct rd_supervisor *supervisor, struct rd_engine_proxy *engine,
                        struct rd_registry *registry, struct rd_event_ring_reader *reader)
{
    supervisor->engine = engine;
    supervisor->registry = registry;
    supervisor->reader = reader;
    rd_fault_policy_init(&supervisor->policy, engine, registry);
    rd_background_timer_init(engine->loop, &supervisor->retry);
}
