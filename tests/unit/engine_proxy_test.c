/* The broker's end of the engine's protocol, with a shell script in the engine's place. */
#include "tests/unit/support.h"

#include <stdio.h>
#include <unistd.h>

#include "daemon/broker/engine/proxy.h"

TestSuite(engine_proxy, .fini = remove_scratch_dir);

static void keep_error(void *error, const struct rd_engine_hello *hello)
{
    *(struct rd_error *)error = hello->error;
}

static void on_exited(void *error)
{
    (void)error;
}

static void on_gone(void *error, int exit_status, int signal)
{
    (void)error;
    cr_expect(exit_status == 0 && signal == 0, "it leaves by itself once it is dismissed");
}

Test(engine_proxy, an_engine_of_another_protocol_version_is_dismissed_and_both_versions_are_named)
{
    static const struct rd_engine_events events = {keep_error, on_exited, on_gone};
    struct rd_engine_proxy engine = {.stats_fd = STDERR_FILENO,
                                     .event_ring_fd = STDERR_FILENO,
                                     .event_ring_bell_fd = STDERR_FILENO};
    struct rd_state_dir script = {.lock = STDERR_FILENO}; /* an engine's one argument */
    struct rd_loop loop = {0};
    struct rd_error err = {0};
    char expected[64];
    FILE *file;

    /* Says a hello that is only the number 200, and reads until the hang-up. */
    snprintf(script.path, sizeof script.path, "%s/engine.sh", scratch_dir());
    cr_assert((file = fopen(script.path, "w")));
    fputs("printf '\\310\\0\\0\\0' >&3; cat <&3 >/dev/null\n", file);
    cr_assert_eq(fclose(file), 0);

    cr_assert_eq(rd_loop_open(&loop, &err), 0, "%s", err.text);
    rd_engine_init(&engine, &loop, &script);
    cr_assert_eq(rd_engine_prepare(&engine, "/bin/sh", false, &err), 0, "%s", err.text);
    rd_engine_begin(&engine, &events, &err);
    rd_loop_run(&loop);

    snprintf(expected, sizeof expected, "version 200, and this daemon version %d;",
             RD_ENGINE_PROTOCOL_VERSION);
    cr_expect_eq(err.status, RINGD_E_SYSTEM);
    expect_contains(err.text, expected);
}
