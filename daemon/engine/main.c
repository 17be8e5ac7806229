/* An engine's process: takes the broker's commands, and between them does its rounds. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <unistd.h>

#include "daemon/engine/files.h"
#include "daemon/engine/keeping.h"

#define WATCHDOG_RELAUNCH_MS 1000 /* well within the two seconds of the strictest watchdog */

/* Leaves `value` as it is if the variable is not set, or empty. */
static int read_variable(const char *name, uint64_t *value, struct rd_error *err)
{
    const char *text = getenv(name);

    if (!text || !*text)
        return RINGD_OK;
    if (text[strspn(text, "0123456789")] || strlen(text) > 9)
        return rd_fail(err, RINGD_E_INVALID, "%s: expected a number of up to nine digits, not '%s'",
                       name, text);
    *value = strtoull(text, NULL, 10);
    return RINGD_OK;
}

static int open_engine(struct rd_engine *engine, struct rd_engine_hello *hello)
{
    size_t bytes = sizeof(struct rd_signals) * RD_MAX_KERNELS;
    struct rd_error *err = &hello->error;
    uint64_t relaunch_ms;

    if (rd_open_shared_stats(err) || rd_device_open(&engine->device, hello) ||
        rd_open_events(engine, err))
        return err->status;
    relaunch_ms = engine->device.watchdog ? WATCHDOG_RELAUNCH_MS : 0;
    if (read_variable("RINGD_RELAUNCH_MS", &relaunch_ms, err))
        return err->status;
    engine->relaunch_ns = relaunch_ms * RD_MS;
    engine->memcheck = getenv("RINGD_MEMCHECK");

    engine->signals = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (engine->signals == MAP_FAILED ||
        getrandom(&engine->key_seed, sizeof engine->key_seed, 0) < 0)
        return rd_fail_errno(err, "cannot start the engine");
    engine->device_signals = rd_device_pin(engine->signals, bytes, err);
    return engine->device_signals ? RINGD_OK : err->status;
}

static void start(struct rd_engine *engine, const struct rd_engine_command *command)
{
    engine->generation = command->serial;
    engine->careful = command->flags & RD_START_CAREFUL;
    rd_plan_turns(engine, command->probation_ms);
    RD_EACH_KERNEL (engine, kernel)
        RD_EACH_LANE (kernel, lane)
            if (!lane->detached)
                rd_publish_lane(engine, lane);
    engine->serving = true;
    rd_go_on(engine);
}

static void stop(struct rd_engine *engine)
{
    rd_drain_post(engine);
    engine->serving = false;
    rd_stop_all(engine);
    RD_EACH_KERNEL (engine, kernel)
        rd_empty_mailbox(engine, kernel, true, RINGD_E_UNAVAILABLE);
    rd_device_flush();
    rd_go_on(engine);
}

static void report_stats(const struct rd_kernel *kernel, struct rd_engine_answer *answer)
{
    answer->state = rd_state_of(kernel);
    answer->launches = kernel->launches;
    rd_describe_state(kernel, answer);
    rd_device_read(&answer->messages, &rd_control_of(kernel)->head.messages,
                   sizeof answer->messages);
}

static void obey(struct rd_engine *engine, const struct rd_engine_command *command,
                 const struct rd_fds *fds)
{
    struct rd_kernel *kernel = engine->kernels[command->kernel % RD_MAX_KERNELS];
    struct rd_lane *lane = kernel ? kernel->lanes[command->lane % RD_MAX_LANES] : NULL;
    struct rd_engine_answer answer = {.tag = command->tag};

    if (command->op == RD_OP_START) {
        if (!(command->flags & RD_START_HALTED))
            start(engine, command);
    } else if (command->op == RD_OP_BLAME) {
        rd_blame(engine, command->flags, &answer.verdict);
    } else if (command->op == RD_OP_STOP) {
        stop(engine);
        rd_save_all(engine, &answer.error);
    } else if (command->op == RD_OP_SETTLE) {
        rd_settle_links(engine);
    } else if (command->op == RD_OP_RELAX) {
        engine->careful = false;
        rd_stop_all(engine);
        rd_go_on(engine);
    } else if (command->op == RD_OP_LOAD) {
        rd_load(engine, command, fds);
        return;
    } else if (command->op == RD_OP_SAMPLE) {
        rd_sample(engine, command->kernel);
    } else if (!kernel) {
        rd_fail(&answer.error, RINGD_E_UNKNOWN_KERNEL, "the kernel is not loaded");
    } else if (command->op == RD_OP_UNLOAD) {
        rd_unload(engine, command, &answer.error);
    } else if (command->op == RD_OP_SNAPSHOT) {
        rd_obey_snapshot(engine, kernel, command);
        return;
    } else if (command->op == RD_OP_RESTORE) {
        rd_obey_restore(engine, kernel, command);
        return;
    } else if (command->op == RD_OP_REFILL) {
        rd_obey_refill(engine, kernel, command);
        return;
    } else if (command->op == RD_OP_ATTACH) {
        rd_attach(engine, kernel, command, fds, &answer.error);
    } else if (command->op == RD_OP_DETACH && lane && !lane->detached) {
        rd_detach(engine, lane, command->tag);
        return;
    } else if (command->op >= RD_OP_PUT) {
        rd_obey_transfer(engine, kernel, command);
        return;
    } else if (command->op == RD_OP_PAUSE) {
        rd_pause(engine, kernel);
    } else if (command->op == RD_OP_RESUME) {
        rd_answer(&answer, NULL); /* first, so that it stands even if the hook faults */
        kernel->paused = false;
        rd_lift_bars(engine, kernel);
        rd_unpark(engine, kernel);
        return;
    } else if (command->op == RD_OP_STATS) {
        report_stats(kernel, &answer);
    }
    rd_answer(&answer, NULL);
}

/* False once the broker has gone. */
static bool take_command(struct rd_engine *engine)
{
    static struct rd_engine_command command;
    struct rd_fds fds;

    if (rd_packet_receive(RD_ENGINE_FD, &command, sizeof command, &fds) <= 0)
        return false;
    rd_wait_beside_caller(engine, false); /* or threads that it starts would keep to that core */
    obey(engine, &command, &fds);
    rd_fds_close(&fds);
    rd_expect_command(engine);
    return true;
}

static void run(struct rd_engine *engine)
{
    uint64_t tick_at = 0;
    bool stirred = false;

    for (rd_expect_command(engine);;) {
        uint64_t wake_at = rd_serve_wakes(engine);
        uint64_t now = rd_now_ns();

        if (engine->commanded && !take_command(engine))
            return;
        engine->errand_ended = false;
        rd_tend_save(engine);
        rd_tend_restore(engine);
        if (stirred) {
            uint64_t look_at = now + rd_first_look_ns(engine);

            tick_at = look_at < tick_at ? look_at : tick_at;
        }
        if (now >= tick_at)
            tick_at = rd_tick(engine);
        if (engine->sleepers && wake_at == UINT64_MAX)
            wake_at = now; /* one fell asleep meanwhile */
        if (tick_at < wake_at)
            wake_at = tick_at;

        now = rd_now_ns();
        stirred = engine->commanded || engine->errand_ended; /* noted during a wait above */
        stirred |= rd_await_events(engine, !stirred && wake_at > now ? wake_at - now : 0);
    }
}

/* Callers learn first that the broker has gone, as saving can take long. */
static int leave(struct rd_engine *engine)
{
    struct rd_error err = {0};

    rd_make_will(engine);
    stop(engine);
    rd_revoke_will();
    RD_EACH_KERNEL (engine, kernel)
        RD_EACH_LANE (kernel, lane)
            rd_forget_lane(engine, lane);
    return rd_save_all(engine, &err) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int be_heir(struct rd_engine *engine, const char *will, const struct rd_error *opening)
{
    struct rd_error err = {0};

    if (opening->status) {
        fprintf(stderr, "ringd: engine: no state is saved: %s\n", opening->text);
        return EXIT_FAILURE;
    }
    rd_execute_will(engine, (int)strtol(will, NULL, 10));
    return rd_save_all(engine, &err) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static bool await_start_signal(void)
{
    rd_start_signal start_signal;
    ssize_t len = rd_packet_receive(RD_ENGINE_FD, &start_signal, sizeof start_signal, NULL);

    if (len < 0)
        fprintf(stderr, "ringd: this program is a part of ringd, which starts it\n");
    return len > 0;
}

int main(int argc, char **argv)
{
    static struct rd_engine engine = {.caller_core = -1};
    struct rd_engine_hello hello = {.version = RD_ENGINE_PROTOCOL_VERSION};
    int status;

    /* A terminal signals the whole process group, and the broker decides when we stop. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGQUIT, SIG_IGN); /* systemd's watchdog ends the broker with it */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    dup2(STDOUT_FILENO, STDERR_FILENO); /* the log, which only the loader may have been denied */
    prctl(PR_SET_TIMERSLACK, 1000);

    rd_fds_make_room();
    rd_device_prepare();
    if (argc != 3 && !await_start_signal())
        return 2;
    status = open_engine(&engine, &hello);
    engine.state_dir = argv[1];
    if (argc == 3)
        return be_heir(&engine, argv[2], &hello.error);
    if (rd_packet_send(RD_ENGINE_FD, &hello, sizeof hello, NULL) < 0 || status)
        return 1;
    run(&engine);
    return leave(&engine);
}
