/* An engine's process: its start, its event loop and its end. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <unistd.h>

#include "daemon/engine/commands.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/core/shared_stats.h"
#include "daemon/engine/core/wakeup.h"
#include "daemon/engine/emergency_save.h"
#include "daemon/engine/journal/commit.h"
#include "daemon/engine/journal/quiesce.h"
#include "daemon/engine/state/restore.h"
#include "daemon/engine/state/snapshot_write.h"
#include "daemon/engine/state/undo.h"
#include "daemon/engine/tick.h"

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
    uint64_t relaunch_ms, journal_bytes = 0;

    if (rd_open_shared_stats(engine, err) ||
        !(engine->device = rd_device_open(&engine->device_info, hello)) ||
        rd_open_events(engine, err))
        return err->status;
    relaunch_ms = engine->device_info.watchdog ? WATCHDOG_RELAUNCH_MS : 0;
    if (read_variable("RINGD_RELAUNCH_MS", &relaunch_ms, err) ||
        read_variable("RINGD_JOURNAL_BYTES", &journal_bytes, err) ||
        rd_open_journal(engine, journal_bytes, err))
        return err->status;
    engine->relaunch_ns = relaunch_ms * RD_MS;
    engine->memcheck = getenv("RINGD_MEMCHECK");

    engine->signals = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (engine->signals == MAP_FAILED ||
        getrandom(&engine->key_seed, sizeof engine->key_seed, 0) < 0)
        return rd_fail_errno(err, "cannot start the engine");
    engine->device_signals = rd_device_pin(engine->device, engine->signals, bytes, err);
    return engine->device_signals ? RINGD_OK : err->status;
}

/* Returns when it or the scheduler next needs attention. */
static uint64_t schedule_and_commit(struct rd_engine *engine)
{
    uint64_t schedule_at = rd_schedule(engine), rescheduled_at = engine->rescheduled_at;
    uint64_t commit_at = rd_poll_commits(engine), save_at;

    rd_undo_failed_commits(engine, NULL);
    save_at = rd_save_for_journal(engine);
    if (engine->rescheduled_at != rescheduled_at)
        return 0;
    return MIN(schedule_at, MIN(commit_at, save_at));
}

static void run(struct rd_engine *engine)
{
    uint64_t tick_at = 0;
    bool had_event = false;

    for (rd_expect_command(engine);;) {
        uint64_t wake_at = rd_serve_wakes(engine);
        uint64_t now = rd_now_ns();

        if (engine->commanded) {
            if (!rd_take_command(engine))
                return;
            rd_review_soon(engine);
        }
        engine->job_ended = false;
        rd_poll_save(engine);
        rd_poll_restore(engine);
        rd_end_quiescing(engine);
        if (had_event) {
            uint64_t look_at = now + rd_first_look_ns(engine);

            tick_at = MIN(look_at, tick_at);
        }
        if (now >= MIN(tick_at, engine->sweep_at))
            tick_at = rd_tick(engine);
        if (engine->sleepers && wake_at == UINT64_MAX)
            wake_at = now; /* one fell asleep meanwhile */

        uint64_t schedule_at = schedule_and_commit(engine);

        now = rd_now_ns();
        if (tick_at > now + RD_WATCH_NS && !TAILQ_EMPTY(&engine->launched))
            tick_at = now + rd_first_look_ns(engine); /* that pass launched the first */
        wake_at = MIN(MIN(wake_at, schedule_at), MIN(tick_at, engine->sweep_at));

        had_event = engine->commanded || engine->job_ended; /* noted during a wait above */
        had_event |= rd_await_events(engine, !had_event && wake_at > now ? wake_at - now : 0);
    }
}

/* Callers learn first that the broker has gone, as saving can take long. */
static int leave(struct rd_engine *engine)
{
    struct rd_error err = {0};

    rd_run_with_emergency_save(engine, rd_stop_serving);
    RD_EACH_KERNEL (engine, kernel)
        RD_EACH_LANE (kernel, lane)
            rd_forget_lane(engine, lane);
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
    static struct rd_engine engine = {.caller_core = -1}; /* too large for a stack */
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

    engine.state_dir = argv[1];
    rd_fds_make_room();
    rd_device_prepare();
    if (argc != 3 && !await_start_signal())
        return 2;
    rd_init_engine(&engine);
    status = open_engine(&engine, &hello);
    if (argc == 3)
        exit(rd_emergency_save(&engine, argv[2], &hello.error) ? EXIT_FAILURE : EXIT_SUCCESS);
    if (rd_packet_send(RD_ENGINE_FD, &hello, sizeof hello, NULL) < 0 || status)
        exit(EXIT_FAILURE);
    run(&engine);
    return leave(&engine);
}
