/* Starting and stopping ringd, and what its callers see of that. */
#include "tests/system/harness/wire_client.h"
#include "tests/system/harness/work.h"

#include <sys/stat.h>

static void assert_refuses_to_start(struct outcome outcome, const char *cause)
{
    cr_assert(outcome.status > 0 && outcome.status < 126, "exited %d: %s", outcome.status,
              outcome.all);
    ASSERT_MENTIONS(outcome.err, cause);
}

static void assert_serves(void)
{
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "echo");

        assert_echoes(queue, 64);
        ringd_close(queue);
    }
}

SYSTEM_TEST(daemon, a_second_daemon_leaves_the_first_unharmed)
{
    daemon_start("echo");
    assert_refuses_to_start(run_ringd("--config", temp_path("ringd.yaml")), temp_path("run"));
    assert_serves();
}

SYSTEM_TEST(daemon, a_killed_daemon_is_missed_by_its_callers_and_can_start_again)
{
    ringd_queue *queues[TCP + 1];

    daemon_start("echo");
    pid_t engine = engine_pid();
    ringctl("pause", "echo");
    EACH_TRANSPORT (via) {
        queues[via] = open_queue(via, "echo");
        submit_echo(queues[via], 64, 1);
    }
    ASSERT_EQ(daemon_stop(SIGKILL), 128 + SIGKILL);
    EACH_TRANSPORT (via) {
        int status = next_reply(queues[via])->status;

        /* A socket may know that it had yet to send the request. */
        if (via == LANE || status != RINGD_E_UNAVAILABLE)
            ASSERT_STATUS(status, RINGD_E_DISCONNECTED);
        ringd_close(queues[via]);
    }
    EVENTUALLY(has_ended(engine), "the engine outlived the daemon");

    daemon_start("echo");
    assert_serves();
}

SYSTEM_TEST(daemon, a_file_at_a_socket_path_is_kept_and_named)
{
    const char *config = write_text("ringd.yaml", "kernels: []\n");

    ASSERT_EQ(mkdir(temp_path("run"), 0755), 0);
    ASSERT_EQ(mkdir(temp_path("run/public"), 0755), 0);
    for (const char *const *name = LIST("public/ringd.sock", "public/attach.sock", "admin.sock");
         *name; name++) {
        const char *path = write_text(text("run/%s", *name), "precious");

        assert_refuses_to_start(run_ringd("--config", config), path);
        cr_assert_str_eq(read_text(path), "precious");
        ASSERT_EQ(unlink(path), 0);
    }
}

static unsigned mode_of(const char *name)
{
    struct stat status;

    ASSERT_EQ(stat(runtime_path(name), &status), 0);
    return status.st_mode & 0777;
}

static const char *modes_under_umask(mode_t mask)
{
    mode_t usual = umask(mask);

    daemon_start("echo");
    umask(usual);
    ASSERT_EQ(mode_of("admin.sock") & 077, 0);
    const char *modes =
        text("%o %o %o %o %o", mode_of("."), mode_of("public"), mode_of("public/ringd.sock"),
             mode_of("public/attach.sock"), mode_of("admin.sock"));
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    ASSERT_EQ(rename(temp_path("run"), temp_path(text("run-%o", mask))), 0);
    return modes;
}

SYSTEM_TEST(daemon, the_permissions_of_the_sockets_do_not_depend_on_the_umask)
{
    const char *open = modes_under_umask(0), *closed = modes_under_umask(077);

    cr_assert_str_eq(open, closed, "%s under 000, %s under 077", open, closed);
}

SYSTEM_TEST(daemon, plain_tcp_off_loopback_is_refused_unless_insecure_is_set)
{
    /* --check binds nothing. */
    assert_refuses_to_start(run_ringd("--check", "--listen", "tcp://0.0.0.0:0"), "insecure");
    ASSERT_EQ(run_ringd("--check", "--insecure", "--listen", "tcp://0.0.0.0:0").status, 0);

    struct outcome allowed = run_ringd(
        "--check", "--config",
        write_text("ringd.yaml", "insecure: true\nlisten: [\"tcp://0.0.0.0:0\"]\nkernels: []\n"));
    cr_assert(allowed.status == 0, "%s", allowed.all);
}

SYSTEM_TEST(daemon, a_bad_configuration_is_named_with_its_line)
{
    const struct {
        const char *content, *place, *cause;
    } cases[] = {
        {"kernels: []\nlisten: a: b\n", "ringd.yaml:2", ""},
        {"kernels: []\n\nlistne: []\n", "ringd.yaml:3", "listen"},
        {"kernels: [absent.yaml]\n", "absent.yaml", "No such file"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        struct outcome outcome = run_ringd("--config", write_text("ringd.yaml", cases[i].content));

        assert_refuses_to_start(outcome, cases[i].place);
        ASSERT_MENTIONS(outcome.err, cases[i].cause);
    }
}

SYSTEM_TEST(daemon, a_clean_stop_gives_each_request_in_flight_one_outcome)
{
    enum {
        REQUESTS = 200
    };
    ringd_queue *busy[TCP + 1], *waiting[TCP + 1];
    const int64_t by = 1;

    daemon_start("echo", "counter");
    ringctl("pause", "counter");
    EACH_TRANSPORT (via) {
        waiting[via] = open_queue(via, "counter");
        submit(waiting[via], NULL, &by, sizeof by);
        busy[via] = open_queue(via, "echo");
    }
    EVENTUALLY(socket_messages_running() == 2, "the requests never arrived");
    EACH_TRANSPORT (via) {
        for (uint64_t id = 0; id < REQUESTS; id++)
            submit_echo(busy[via], 1000, id);
    }
    ASSERT_EQ(daemon_stop(SIGTERM), 0);

    EACH_TRANSPORT (via) {
        note("transport %d", via);
        expect_reply(waiting[via], 0, RINGD_E_UNAVAILABLE);
        for (uint64_t id = 0; id < REQUESTS; id++) {
            const ringd_reply *reply = next_reply(busy[via]);

            /* What was still in a socket's buffer never reached the daemon. */
            ASSERT_EQ(reply->id, id);
            cr_assert(echo_matches(reply, 1000, id) || reply->status == RINGD_E_UNAVAILABLE ||
                          (via != LANE && reply->status == RINGD_E_DISCONNECTED),
                      "request %" PRIu64 ": %s", id, ringd_status_name(reply->status));
        }
        ringd_close(busy[via]);
        ringd_close(waiting[via]);
    }
    ASSERT_EQ(access(runtime_path("public/ringd.sock"), F_OK), -1);
}

SYSTEM_TEST(daemon, callers_are_told_where_no_daemon_was_found)
{
    ringd_conn *conn;

    ASSERT_STATUS(ringd_connect(NULL, NULL, &conn), RINGD_E_UNAVAILABLE);
    ASSERT_MENTIONS(ringd_last_error(), temp_path("run"));
    ASSERT_MENTIONS(ringctl_refused("status"), temp_path("run"));
}

SYSTEM_TEST(daemon, a_daemon_that_chooses_its_own_backend_logs_the_choice_in_its_own_words)
{
    const char *log = temp_path("ringd.log"), *config = write_text("ringd.yaml", "kernels: []\n");
    pid_t ringd = spawn(LIST(build_path("bin/ringd"), "--config", config), log, log);

    EVENTUALLY(strstr(daemon_log(), "ready"), "never ready");
    for (char *rest = read_text(log); *rest; rest = strchr(rest, '\n') + 1)
        cr_assert(strncmp(rest, "ringd: ", 7) == 0, "not the daemon's words: %s", rest);
    cr_assert(strstr(daemon_log(), "engine: cuda") || strstr(daemon_log(), "no GPU to use"));
    kill(ringd, SIGTERM);
    ASSERT_EQ(reap(ringd), 0);
}

SYSTEM_TEST(daemon, a_stop_just_after_an_engine_died_does_not_deny_that_a_write_ran)
{
    const struct job quick = {0};
    const ringd_reply *reply;

    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work"), *watcher = open_queue(LANE, "work");
    pid_t engine = engine_pid();

    submit_job(queue, "change", 1, (struct job){.until = 1});
    EVENTUALLY(ringd_call(watcher, NULL, &quick, sizeof quick, &reply, 200000) == RINGD_E_TIMEOUT,
               "the write never shut reads out");
    ASSERT_EQ(kill(engine, SIGKILL), 0);
    EVENTUALLY(strstr(daemon_log(), "the engine is gone"), "the death went unnoticed");
    ASSERT_EQ(daemon_stop(SIGTERM), 0);

    reply = next_reply(queue);
    if (reply->status != RINGD_E_INTERRUPTED)
        ASSERT_STATUS(reply->status, RINGD_E_DISCONNECTED);
    ringd_close(queue);
    ringd_close(watcher);
}

SYSTEM_TEST(daemon, the_state_directory_holds_the_compile_cache_if_none_is_set)
{
    /* The kernel after the first makes it exit, once both have been to the compiler. */
    const char *config = text("kernels: [\"%s\", \"%s\"]\n", manifest("scale"),
                              variant("scale", "id: broken\nmessages: [{name: absent}]"));

    unsetenv("RINGD_CACHE_DIR");
    ASSERT_EQ(
        run_ringd("--config", write_text("ringd.yaml", config), "--state-dir", temp_path("state"))
            .status,
        1);
    ASSERT_EQ(access(temp_path("state/cache"), F_OK), 0);
}
