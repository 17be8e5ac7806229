/* The test's own daemon, and ringctl pointed at it. */
#include "tests/system/harness.h"

#define MAX_ARGUMENTS 32

static pid_t running;

const char *runtime_path(const char *name)
{
    return temp_path(text("run/%s", name));
}

pid_t daemon_pid(void)
{
    return running;
}

const char *daemon_log(void)
{
    return read_text(temp_path("ringd.log"));
}

static const char *const *concatenate(const char *const *first, const char *const *second)
{
    const char **all = allocate(MAX_ARGUMENTS * sizeof *all), **end = all;

    while (*first)
        *end++ = *first++;
    while (*second)
        *end++ = *second++;
    return all;
}

static const char *const *ringd_command(const char *const *arguments)
{
    return concatenate(LIST(build_path("bin/ringd"), "--backend", backend()), arguments);
}

static bool serves(void)
{
    ringd_conn *conn = NULL;

    cr_assert(!has_ended(running), "the daemon ended as it started");
    int status = ringd_connect(NULL, NULL, &conn);
    ringd_disconnect(conn);
    return status == RINGD_OK;
}

static void launch(const char *const *arguments)
{
    const char *log = temp_path("ringd.log");

    cr_assert(!running, "the test has a daemon already");
    running = spawn(ringd_command(concatenate(LIST("--listen", "tcp://127.0.0.1:0"), arguments)),
                    log, log);
    /* With an empty cache this includes compiling, so only the test's own limit applies. */
    note("starting the daemon");
    while (!serves())
        usleep(2000);
    note("started");
}

void daemon_start_with(const char *const *kernels)
{
    const char *config = "";

    for (; *kernels; kernels++)
        config = text("%s\"%s\", ", config, manifest(*kernels));
    daemon_start_configured(text("kernels: [%s]\n", config));
}

void daemon_start_configured(const char *config)
{
    launch(LIST("--config", write_text("ringd.yaml", config)));
}

void daemon_start_flagged(const char *config, const char *const *flags)
{
    launch(concatenate(LIST("--config", write_text("ringd.yaml", config)), flags));
}

void daemon_start_unconfigured(void)
{
    launch(LIST(NULL));
}

struct outcome run_ringd_with(const char *const *arguments)
{
    return run_program(ringd_command(arguments));
}

int daemon_stop(int signal)
{
    pid_t stopping = running;

    cr_assert(stopping, "the test has no daemon");
    running = 0;
    kill(stopping, signal);
    return reap(stopping);
}

struct outcome run_ringctl_with(const char *const *arguments)
{
    return run_program(concatenate(LIST(build_path("bin/ringctl")), arguments));
}

json_object *ringctl_with(const char *const *arguments)
{
    struct outcome outcome = run_ringctl_with(concatenate(arguments, LIST("--json")));

    cr_assert(outcome.status == 0, "ringctl %s %s exited %d: %s", arguments[0],
              arguments[1] ? arguments[1] : "", outcome.status, outcome.all);
    return json_parse(outcome.out);
}

const char *ringctl_refused_with(const char *const *arguments)
{
    struct outcome outcome = run_ringctl_with(concatenate(arguments, LIST("--json")));

    cr_assert(outcome.status > 0 && outcome.status < 126, "ringctl %s %s exited %d: %s",
              arguments[0], arguments[1] ? arguments[1] : "", outcome.status, outcome.all);
    return outcome.all;
}

json_object *kernel_status(const char *kernel)
{
    json_object *status = ringctl("status");

    for (unsigned i = 0;; i++) {
        json_object *entry = json_at(status, text("/kernels/%u", i));

        if (strcmp(text_at(entry, "/id"), kernel) == 0)
            return entry;
    }
}

void await_kernel_state(const char *kernel, const char *state)
{
    json_object *entry;

    EVENTUALLY(strcmp(text_at(entry = kernel_status(kernel), "/state"), state) == 0,
               "never became %s: %s", state, json_text(entry));
}

pid_t engine_pid(void)
{
    pid_t engine = (pid_t)int_at(ringctl("status"), "/engine/pid");

    cr_assert_gt(engine, 0);
    return engine;
}

void kill_engine(void)
{
    pid_t engine = engine_pid();

    ASSERT_EQ(figure_of(engine, "PPid"), running);
    ASSERT_EQ(kill(engine, SIGKILL), 0);
    EVENTUALLY(has_ended(engine), "the engine survived SIGKILL");
}
