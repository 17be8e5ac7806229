/* Keeps an engine running. The loop's thread only. */
#include "daemon/broker/supervision/supervisor.h"

#include <signal.h>
#include <string.h>

#include "daemon/broker/calls/lanes.h"
#include "daemon/broker/log.h"
#include "daemon/broker/monitor/health.h"
#include "daemon/broker/supervision/careful.h"
#include "daemon/broker/supervision/inquest.h"
#include "proto/base/json.h"
#include "proto/base/paths.h"

#define MAX_TRIES 5
#define RETRY_MS 100        /* times the tries that have failed */
#define EXIT_NO_LIBRARY 127 /* the dynamic loader's */

/*
 * One command that goes round, ahead of all others: each kernel, the blame, a pause if that
 * quarantines a kernel, each lane, and at last the start.
 */
struct restoring {
    struct rd_command command;
    bool submitted;
    enum rd_engine_op op;
    uint32_t kernel;
    uint32_t lane;
    bool trying_hook; /* of that kernel, which is then to blame for a fault */
};

static const struct rd_supervisor_events *owner;
static struct rd_target target;
static char program[PATH_MAX];
static bool may_fall_back, ready, halted, stopped;
static unsigned engines, failed_tries;
static bool after_fault; /* of the last engine that ran kernels */

/* Of the present engine. */
static struct restoring restoring;
static struct rd_error trouble;
static bool started, serving;

static uv_timer_t retry;

static void spawn(void);

/* ---- Restoring ---- */

static void write_kernel(const struct rd_kernel *kernel, struct rd_engine_command *message,
                         struct rd_fds *fds)
{
    message->op = RD_OP_LOAD;
    message->kernel = kernel->index;
    message->flags = RD_LOAD_KEPT | (kernel->paused ? RD_LOAD_PAUSED : 0);
    /* A hook runs at every launch, so one that faults would otherwise end every engine. */
    restoring.trying_hook = after_fault && !kernel->paused && kernel->version->plan.has_hook;
    message->flags |= restoring.trying_hook ? RD_LOAD_TRY_HOOK : 0;
    message->serial = engines - 1;
    message->origin = kernel->origin;
    message->plan = kernel->version->plan;
    fds->fd[fds->count++] = kernel->version->image;
    for (unsigned i = 0; i < kernel->memory.count; i++)
        fds->fd[fds->count++] = kernel->memory.fd[i];
}

static bool write_next_lane(const struct rd_kernel *kernel, struct rd_engine_command *message,
                            struct rd_fds *fds)
{
    for (; restoring.lane < RD_MAX_LANES; restoring.lane++)
        if (kernel->lanes[restoring.lane] &&
            rd_lane_restore(kernel->lanes[restoring.lane], message, fds))
            return true;
    restoring.lane = 0;
    return false;
}

/* The kernel that the step is about, or NULL once it has been through all. */
static struct rd_kernel *next_kernel(void)
{
    struct rd_kernel *kernel = rd_kernels_from(restoring.kernel);

    restoring.kernel = kernel ? kernel->index : 0;
    return kernel;
}

static bool write_step(struct rd_command *command, struct rd_engine_command *message,
                       struct rd_fds *fds, struct rd_error *err)
{
    const struct rd_kernel *kernel;

    (void)command;
    (void)err;
    if (restoring.op == RD_OP_LOAD && (kernel = next_kernel())) {
        write_kernel(kernel, message, fds);
    } else if (restoring.op == RD_OP_LOAD || restoring.op == RD_OP_BLAME) {
        rd_inquest_open(message);
    } else if (restoring.op == RD_OP_PAUSE) {
        message->op = RD_OP_PAUSE;
        message->kernel = restoring.kernel;
    } else {
        for (; restoring.op == RD_OP_ATTACH && (kernel = next_kernel()); restoring.kernel++)
            if (write_next_lane(kernel, message, fds))
                return true;
        rd_inquest_start(message);
        message->flags |= halted ? RD_START_HALTED : 0;
        message->serial = engines - 1;
        started = true;
    }
    restoring.op = message->op;
    return true;
}

static void submit_step(void)
{
    if (!restoring.submitted)
        rd_engine_submit_first(&restoring.command);
    restoring.submitted = true;
}

static void on_restored(void)
{
    struct rd_error ignored; /* until a spare is needed */

    rd_engine_prepare(program, false, &ignored);
    rd_health_engine_started();
    serving = true;
    if (ready) {
        rd_log("a new engine (pid %d) serves the same lanes and state", rd_engine_pid());
        return;
    }
    ready = true;
    rd_log("engine: %s (%s)", target.name, target.hello.device);
    owner->ready();
}

static void on_verdict(const struct rd_verdict *verdict)
{
    bool pause;

    if (stopped)
        return;
    if (rd_inquest_close(verdict, &trouble)) {
        owner->failed(&trouble);
        return;
    }
    pause = verdict->has_kernel && rd_kernels_from(verdict->kernel)->quarantined;
    restoring.op = pause ? RD_OP_PAUSE : RD_OP_ATTACH;
    restoring.kernel = pause ? verdict->kernel : 0;
    submit_step();
}

static void on_step(struct rd_command *command, const struct rd_engine_answer *answer,
                    struct rd_fds *fds)
{
    struct rd_kernel *kernel = rd_kernels_from(restoring.kernel);

    (void)command;
    restoring.submitted = false;
    if (answer->error.status && (stopped || !rd_engine_pid()))
        return;
    restoring.trying_hook = false;
    if (restoring.op == RD_OP_ATTACH) {
        if (answer->error.status) {
            rd_log_as(RD_LOG_WARNING, kernel->version->plan.id, "%s: a lane is lost: %s",
                      kernel->version->plan.id, answer->error.text);
            rd_lane_end(kernel->lanes[restoring.lane], RINGD_E_DISCONNECTED);
        }
        restoring.lane++;
        submit_step();
    } else if (answer->error.status) {
        trouble = answer->error;
        started = false;
        rd_engine_dismiss();
    } else if (restoring.op == RD_OP_LOAD) {
        if (fds->count)
            rd_kernels_keep_memory(kernel, fds);
        restoring.kernel++;
        submit_step();
    } else if (restoring.op == RD_OP_BLAME) {
        on_verdict(&answer->verdict);
    } else if (restoring.op == RD_OP_PAUSE) {
        restoring.op = RD_OP_ATTACH;
        restoring.kernel = 0;
        submit_step();
    } else if (!stopped) {
        on_restored();
    }
}

/* ---- Starting ---- */

static void on_greeted(const struct rd_engine_hello *hello)
{
    if (hello->error.status) {
        trouble = hello->error;
        return;
    }
    may_fall_back = false;
    target.hello = *hello;
    engines++;
    restoring.command.write = write_step;
    restoring.command.done = on_step;
    restoring.op = RD_OP_LOAD;
    restoring.kernel = restoring.lane = 0;
    submit_step();
}

static void choose(bool cuda)
{
    target.name = cuda ? "cuda" : "cpu";
    if (rd_installed_path(program, cuda ? RD_CUDA_ENGINE_PROGRAM : RD_CPU_ENGINE_PROGRAM, &trouble))
        *program = '\0';
}

static void on_retry(uv_timer_t *timer)
{
    (void)timer;
    spawn();
}

static void on_failed_try(void)
{
    if (may_fall_back && trouble.status == RINGD_E_UNSUPPORTED) {
        rd_log_warning("no GPU to use (%s); using the CPU engine", trouble.text);
        may_fall_back = false;
        choose(false);
        spawn();
    } else if (ready && ++failed_tries < MAX_TRIES) {
        rd_log_error("a new engine did not start (%s); trying again", trouble.text);
        uv_timer_start(&retry, on_retry, (uint64_t)RETRY_MS * failed_tries, 0);
    } else {
        rd_error_prefix(&trouble, "the %s engine will not start: ", target.name);
        owner->failed(&trouble);
    }
}

static bool is_fault(int exit_status, int signal)
{
    return exit_status == RD_ENGINE_EXIT_FAULT || signal == SIGSEGV || signal == SIGBUS ||
           signal == SIGILL || signal == SIGFPE || signal == SIGTRAP || signal == SIGABRT;
}

static void explain(int exit_status, int signal)
{
    if (signal)
        rd_fail(&trouble, RINGD_E_SYSTEM, "it died of signal %d, %s", signal, strsignal(signal));
    else if (exit_status == RD_ENGINE_EXIT_FAULT)
        rd_fail(&trouble, RINGD_E_FAULT, "a handler crashed or hung");
    else if (exit_status == EXIT_NO_LIBRARY)
        rd_fail(&trouble, RINGD_E_UNSUPPORTED, "a library is missing, such as NVIDIA's driver");
    else
        rd_fail(&trouble, RINGD_E_SYSTEM, "it exited with status %d", exit_status);
}

static void blame_hook(struct rd_kernel *kernel)
{
    kernel->paused = kernel->bad_hook = true;
    rd_log_as(RD_LOG_KERNEL_HELD, kernel->version->plan.id,
              "paused %s, as " RD_BAD_HOOK "; load it again, or resume it",
              kernel->version->plan.id);
}

/*
 * A killed engine's kernels serve on until the driver has torn its context down, which it does
 * before the process can be reaped. So only this starts the next, never the socket's closing.
 */
static void on_gone(int exit_status, int signal)
{
    rd_health_engine_died();
    serving = false;
    if (stopped)
        return;
    rd_inquest_note_death(started, is_fault(exit_status, signal));
    if (!trouble.status)
        explain(exit_status, signal);
    if (restoring.trying_hook && is_fault(exit_status, signal)) {
        blame_hook(rd_kernels_from(restoring.kernel));
        spawn();
        return;
    }
    /* One that got as far as running kernels did start: a caller's bad input must not end us. */
    if (!ready || !started) {
        on_failed_try();
        return;
    }
    rd_log_as(RD_LOG_ENGINE_LOST, NULL, "the engine is gone (%s); starting another", trouble.text);
    after_fault = is_fault(exit_status, signal);
    failed_tries = 0;
    spawn();
}

static void spawn(void)
{
    static const struct rd_engine_events events = {on_greeted, on_gone};

    started = restoring.trying_hook = false;
    if (!*program || rd_engine_prepare(program, may_fall_back, &trouble)) {
        on_failed_try();
        return;
    }
    trouble.status = 0;
    rd_engine_begin(&events);
}

void rd_supervisor_start(enum rd_backend backend, const struct rd_supervisor_events *events)
{
    owner = events;
    may_fall_back = backend == RD_BACKEND_AUTO;
    uv_timer_init(uv_default_loop(), &retry);
    rd_careful_open();
    choose(backend != RD_BACKEND_CPU);
    spawn();
}

void rd_supervisor_halt(void)
{
    halted = true;
}

void rd_supervisor_stop(void)
{
    if (owner && !stopped) {
        uv_close((uv_handle_t *)&retry, NULL);
        rd_careful_close();
    }
    stopped = true;
}

const struct rd_target *rd_supervisor_target(void)
{
    return &target;
}

bool rd_supervisor_is_serving(void)
{
    return serving;
}

unsigned rd_supervisor_restarts(void)
{
    return engines ? engines - 1 : 0;
}
