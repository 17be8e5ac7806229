/* /healthz and /readyz say why the daemon does not serve, for as long as it does not. */
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/system/harness/http.h"
#include "tests/system/harness/raw_socket.h"
#include "tests/system/harness/work.h"

/* Some troubles take seconds to show, so a wrong answer is followed by a rest. */
static bool says(struct page page, int status, const char *words)
{
    bool right = page.status == status && strstr(page.body, words);

    if (!right)
        usleep(20000);
    return right;
}

static void await_page(const char *path, int status, const char *words)
{
    struct page page;

    EVENTUALLY(says(page = http_get(path), status, words), "%s stays at %d: %s", path, page.status,
               page.body);
}

static pid_t engine_pid_by_top(void)
{
    return (pid_t)int_at(ringctl("top", "--interval", "10ms"), "/engine/pid");
}

SYSTEM_TEST(health, a_daemon_is_not_ready_while_it_drains)
{
    daemon_start_monitored("work", "limits: {drain_ms: 60000}");
    ringd_queue *socket = open_queue(IPC, "work"), *lane = open_queue(LANE, "work");

    await_page("/readyz", 200, "ok\n");
    submit_job(socket, "look", 1, (struct job){.until = 1});
    EVENTUALLY(look(lane).readers == 1, "the read never started");
    kill(daemon_pid(), SIGTERM);
    await_page("/readyz", 503, "stopping: ");
    run_job(lane, "look", (struct job){.open = 1});
    expect_reply(socket, 1, RINGD_OK);
    ringd_close(socket);
    ringd_close(lane);
}

SYSTEM_TEST(health, a_stuck_engine_makes_the_daemon_not_ready_until_it_moves_again)
{
    daemon_start_configured(METRICS_CONFIG "kernels: []");
    pid_t engine = engine_pid_by_top();

    suspend(engine);
    await_page("/readyz", 503, "engine_stuck: ");
    ASSERT_EQ(value_in(scrape(), "ringd_ready"), 0);
    ASSERT_MENTIONS(ringctl_refused("doctor"), "the engine has shown no life");
    ASSERT_EQ(kill(engine, SIGCONT), 0);
    await_page("/readyz", 200, "ok\n");
}

/*
 * A daemon whose engines, once they have their start signal, wait while a file called gate exists.
 */
static pid_t start_gated(void)
{
    const char *log = temp_path("ringd.log"), *engine = text("ringd-engine-%s", backend());
    const char *config = write_text("ringd.yaml", METRICS_CONFIG "kernels: []");
    const char *install =
        "cd \"$0\" && mkdir -p bin libexec/ringd && cp \"$1/bin/ringd\" bin && "
        "ln -s \"$1/lib\" . && ln -s \"$1/libexec/ringd/ringd-compile\" libexec/ringd";

    ASSERT_EQ(run_program(LIST("sh", "-c", install, temp_path(""), build_path(""))).status, 0);
    chmod(
        write_text(text("libexec/ringd/%s", engine),
                   text("#!/bin/bash\nuntil read -t 0 -u 3 && [ ! -e '%s' ]; do sleep 0.02; done\n"
                        "exec '%s/%s' \"$@\"\n",
                        temp_path("gate"), build_path("libexec/ringd"), engine)),
        0700);
    return spawn(LIST(temp_path("bin/ringd"), "--backend", backend(), "--config", config), log,
                 log);
}

SYSTEM_TEST(health, a_daemon_is_alive_but_not_ready_while_it_starts)
{
    const char *gate = write_text("gate", "");
    pid_t daemon = start_gated();

    await_page("/readyz", 503, "starting: ");
    await_page("/healthz", 200, "ok\nstarting: ");
    ASSERT_EQ(value_in(scrape(), "ringd_troubles{reason='starting'}"), 1);
    unlink(gate);
    await_page("/readyz", 200, "ok\n");
    kill(daemon, SIGTERM);
    ASSERT_EQ(reap(daemon), 0);
}

SYSTEM_TEST(health, a_daemon_is_alive_but_not_ready_between_two_engines)
{
    pid_t daemon = start_gated();

    await_page("/readyz", 200, "ok\n");
    const char *gate = write_text("gate", "");
    ASSERT_EQ(kill(engine_pid_by_top(), SIGKILL), 0);
    await_page("/readyz", 503, "no_engine: ");
    ASSERT_EQ(http_get("/healthz").status, 200);
    ASSERT_EQ(value_in(scrape(), "ringd_troubles{reason='no_engine'}"), 1);
    unlink(gate);
    await_page("/readyz", 200, "ok\n");
    kill(daemon, SIGTERM);
    ASSERT_EQ(reap(daemon), 0);
}

SYSTEM_TEST(health, five_deaths_of_engines_in_a_row_are_a_crash_loop)
{
    daemon_start_configured(METRICS_CONFIG "kernels: []");
    for (int deaths = 0; deaths < 5; deaths++) {
        AWAIT_METRIC("ringd_engine_restarts_total", deaths);
        await_page("/readyz", 200, "ok\n");
        kill_engine();
    }
    await_page("/readyz", 503, "crash_loop: ");
    ASSERT_MENTIONS(run_ringctl("status").out, "engines have died");
}

SYSTEM_TEST(health, a_quarantined_kernel_is_named_and_others_are_ready_by_name)
{
    const uint64_t nowhere = 0;
    const ringd_reply *reply;

    daemon_start_monitored("work", "quarantine: {kernel_faults: 1}");
    ringctl("load", manifest("echo"));
    ringd_queue *queue = open_queue(LANE, "work");

    cr_assert(ringd_call(queue, REQUEST(queue, "poke", .key = 0), &nowhere, sizeof nowhere, &reply,
                         PATIENCE_US) < 0);
    await_page("/readyz", 503, "quarantined: work does not serve");
    await_page("/readyz/work", 503, "quarantined: work");
    await_page("/readyz/echo", 200, "ok\n");
    await_page("/readyz/absent", 503, "unknown_kernel: ");
    AWAIT_METRIC("ringd_kernel_state{kernel='work',state='quarantined'}", 1);
    cr_assert(value_in(scrape(), "ringd_engine_faults_total") >= 1);

    ringctl("resume", "work");
    await_page("/readyz", 200, "ok\n");
    ringd_close(queue);
}

SYSTEM_TEST(health, a_paused_kernel_is_not_ready_by_name_but_its_daemon_is)
{
    daemon_start_monitored("echo", "");
    ringctl("pause", "echo");
    await_page("/readyz/echo?verbose", 503, "paused: echo");
    await_page("/readyz", 200, "ok\n");
}

/*
 * Stopped anywhere but in its poll, it might hold a lock that all threads need, such as malloc's.
 */
static bool stop_if_idle(void)
{
    long call;

    ASSERT_EQ(ptrace(PTRACE_INTERRUPT, daemon_pid(), NULL, NULL), 0);
    ASSERT_EQ(waitpid(daemon_pid(), NULL, 0), daemon_pid());
    call = strtol(read_text(text("/proc/%d/syscall", daemon_pid())), NULL, 10);
#ifdef SYS_epoll_wait
    if (call == SYS_epoll_wait)
        return true;
#endif
    if (call == SYS_epoll_pwait)
        return true;
    ASSERT_EQ(ptrace(PTRACE_CONT, daemon_pid(), NULL, NULL), 0);
    return false;
}

static void start_with_loop_stopped(void)
{
    daemon_start_configured(METRICS_CONFIG "kernels: []");

    /* As a debugger would: this stops the main thread, and leaves NNG's running. */
    if (ptrace(PTRACE_SEIZE, daemon_pid(), NULL, NULL) != 0) {
        daemon_stop(SIGTERM);
        skip_test("this process may not trace its children");
    }
    EVENTUALLY(stop_if_idle(), "the loop never rested");
}

SYSTEM_TEST(health, a_stuck_event_loop_fails_healthz_and_readyz_until_it_turns_again)
{
    start_with_loop_stopped();
    await_page("/healthz", 503, "loop_stuck: ");
    await_page("/readyz", 503, "loop_stuck: ");
    ASSERT_EQ(ptrace(PTRACE_DETACH, daemon_pid(), NULL, NULL), 0);
    await_page("/healthz", 200, "ok\n");
}

SYSTEM_TEST(health, a_probe_that_waits_through_a_suspension_does_not_find_the_loop_stuck)
{
    char answer[32] = "";

    start_with_loop_stopped();
    int probe = http_connect();

    dprintf(probe, "GET /healthz HTTP/1.0\r\n\r\n");
    usleep(100000); /* for its thread to begin waiting; nothing shows that */
    ASSERT_EQ(kill(daemon_pid(), SIGSTOP), 0);
    usleep(2100000);
    ASSERT_EQ(kill(daemon_pid(), SIGCONT), 0);
    usleep(100000);
    ASSERT_EQ(ptrace(PTRACE_DETACH, daemon_pid(), NULL, NULL), 0);
    cr_assert_gt(recv(probe, answer, sizeof answer - 1, 0), 0);
    ASSERT_MENTIONS(answer, " 200 ");
}

SYSTEM_TEST(health, silent_http_connections_give_way_to_a_probe)
{
    int silent[6];

    daemon_start_monitored("echo", "limits: {handshakes: 4}");
    for (size_t i = 0; i < COUNT(silent); i++)
        silent[i] = http_connect();
    ASSERT_EQ(http_get("/healthz").status, 200);
    EVENTUALLY(is_hung_up(silent[2]), "the oldest are still open");
    cr_assert_not(is_hung_up(silent[5]));
}

SYSTEM_TEST(health, an_http_request_that_never_ends_is_cut_off)
{
    daemon_start_monitored("echo", "limits: {handshake_ms: 30}");
    for (int round = 0; round < 2; round++) {
        int connection = http_connect();

        send(connection, "GET /hea", 8, MSG_NOSIGNAL);
        EVENTUALLY(is_hung_up(connection), "it is still open");
        close(connection);
    }
}

SYSTEM_TEST(health, the_status_tells_what_it_can_while_the_engine_does_not_answer)
{
    daemon_start("counter");
    pid_t engine = engine_pid();

    suspend(engine);
    struct outcome asked = run_ringctl("status", "--json");

    ASSERT_EQ(kill(engine, SIGCONT), 0);
    cr_assert(asked.status == 0, "%s", asked.all);
    json_object *status = json_parse(asked.out);

    ASSERT_JSON(json_at(status, "/kernels/0/id"), "'counter'");
    cr_assert_null(json_object_object_get(json_at(status, "/kernels/0"), "writes"));
    ASSERT_EQ(int_at(kernel_status("counter"), "/writes"), 0);
}
