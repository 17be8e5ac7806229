/* What the daemon tells a service manager, whose socket each test plays. */
#include "tests/system/harness.h"

#include <sys/socket.h>
#include <sys/un.h>

static int manager;

static void listen_as_manager(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s", temp_path("notify"));
    manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    ASSERT_EQ(bind(manager, (struct sockaddr *)&address, sizeof address), 0);
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
}

/* The first of the notifications that are waiting to mention `part`, or NULL. */
static const char *take(const char *part)
{
    char message[1024];

    for (ssize_t len; (len = recv(manager, message, sizeof message - 1, 0)) > 0;) {
        message[len] = '\0';
        if (strstr(message, part))
            return text("%s", message);
    }
    return NULL;
}

static const char *await(const char *part)
{
    const char *message;

    EVENTUALLY((message = take(part)), "the daemon never said %s", part);
    return message;
}

static pid_t start_without_waiting(const char *config)
{
    const char *log = temp_path("ringd.log");

    return spawn(LIST(build_path("bin/ringd"), "--backend", backend(), "--config",
                      write_text("ringd.yaml", config)),
                 log, log);
}

SYSTEM_TEST(service, the_service_manager_is_told_when_the_daemon_is_ready_and_when_it_stops)
{
    listen_as_manager();
    daemon_start("echo");
    ASSERT_MENTIONS(await("READY=1"), "Kernels: 1,");
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    await("STOPPING=1");
}

SYSTEM_TEST(service, a_start_that_fails_is_never_ready_and_says_why)
{
    listen_as_manager();
    ASSERT_EQ(reap(start_without_waiting("kernels: [missing.yaml]\n")), 1);
    ASSERT_MENTIONS(take(""), "STATUS=Starting");
    ASSERT_MENTIONS(take(""), "STATUS=Failed: ");
    cr_assert_null(take("READY=1"));
}

SYSTEM_TEST(service, the_service_managers_status_follows_the_kernels)
{
    listen_as_manager();
    daemon_start("echo");
    ringctl("pause", "echo");
    await("paused: 1");
}

SYSTEM_TEST(service, a_refused_reload_ends_in_ready_and_cannot_forge_a_notification)
{
    listen_as_manager();
    daemon_start_empty();
    await("READY=1");
    write_text("ringd.yaml", "\"x\\rMAINPID=1\\nSTOPPING=1\": 1\n");
    kill(daemon_pid(), SIGHUP);
    ASSERT_MENTIONS(await("RELOADING=1"), "MONOTONIC_USEC=");

    const char *status = strstr(await("READY=1"), "STATUS=");

    ASSERT_MENTIONS(status, "The last reload was refused: ");
    cr_assert_null(strpbrk(status, "\r\n"), "more than one line: %s", status);
}

SYSTEM_TEST(service, a_stop_asks_for_more_time_when_snapshots_have_been_written)
{
    size_t bytes = 2 << 20;
    void *weights = allocate(bytes);

    listen_as_manager();
    daemon_start(variant("echo", "state: {weights: {type: f32, shape: [524288]}}\n"));
    await("READY=1");
    memset(weights, 1, bytes);
    ringctl("state", "put", "echo", "weights",
            write_npy("weights.npy", "<f4", "524288,", weights, bytes));
    ringctl("snapshot", "echo");

    /* Held, so that the stop lasts until the daemon has looked at the engine's progress. */
    pid_t engine = engine_pid();

    kill(engine, SIGSTOP);
    kill(daemon_pid(), SIGTERM);
    await("STOPPING=1");
    await("EXTEND_TIMEOUT_USEC=");
    kill(engine, SIGCONT);
    ASSERT_EQ(daemon_stop(0), 0);
}

SYSTEM_TEST(service, the_service_managers_watchdog_is_fed_again_and_again)
{
    listen_as_manager();
    setenv("WATCHDOG_USEC", "20000", 1);
    pid_t daemon = start_without_waiting("kernels: []\n");

    await("READY=1");
    await("WATCHDOG=1");
    await("WATCHDOG=1");
    close(manager); /* a daemon that found it full would wait */
    kill(daemon, SIGTERM);
    ASSERT_EQ(reap(daemon), 0);
}

SYSTEM_TEST(service, the_configuration_overrides_the_backend_that_a_unit_asks_for)
{
    const char *ringd = build_path("bin/ringd"), *log = temp_path("ringd.log");

    listen_as_manager();
    setenv("RINGD_BACKEND", "cuda", 1);
    pid_t daemon = spawn(
        LIST(ringd, "--config", write_text("cpu.yaml", "{backend: cpu, kernels: []}")), log, log);

    ASSERT_MENTIONS(await("READY=1"), "Serving on cpu");
    kill(daemon, SIGTERM);
    ASSERT_EQ(reap(daemon), 0);
}

SYSTEM_TEST(service, an_unknown_backend_in_the_environment_is_refused_by_name)
{
    setenv("RINGD_BACKEND", "tpu", 1);
    ASSERT_MENTIONS(run_program(LIST(build_path("bin/ringd"), "--check")).err,
                    "RINGD_BACKEND: expected");
}
