/* Starts python/serve.py, and speaks the protocol that is described there. */
#include "tests/bench/script.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/paths.h"
#include "tests/bench/group.h"

#define ANSWER_MS 600000 /* long enough for torch.compile */
#define STOP_NS (10 * RD_SECOND)

/* The checkout's copy if one is named, so that an edit needs no build. */
static int find_script(char path[PATH_MAX], struct rd_error *err)
{
    const char *checkout = getenv("RINGD_SOURCE_DIR");

    return checkout ? rd_path_join(path, checkout, "tests/bench/python/serve.py", err)
                    : rd_installed_path(path, "share/ringd/bench-python/serve.py", err);
}

static int start(struct bench_script *script, struct rd_error *err)
{
    char path[PATH_MAX], site[PATH_MAX];
    struct rd_error no_package;
    int ends[2];

    if (find_script(path, err))
        return err->status;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return rd_fail_errno(err, "socketpair");

    const char *package = rd_installed_path(site, "python", &no_package) ? NULL : site;
    const char *argv[] = {script->python, "-B", path, script->directory, package, NULL};
    int status = bench_spawn_tool(&script->process, argv, STDERR_FILENO, -1, ends[1], err);

    script->socket = ends[0];
    close(ends[1]);
    if (status)
        close(ends[0]);
    return status;
}

static int finish(struct bench_script *script, struct rd_error *err)
{
    if (!script->process.pid)
        return RINGD_OK;
    close(script->socket);
    return bench_finish(&script->process, rd_now_ns() + STOP_NS, err);
}

void bench_script_stop(struct bench_script *script)
{
    struct rd_error err;

    if (finish(script, &err) && !bench_interrupted())
        fprintf(stderr, "ringd-bench: %s\n", err.text);
}

static int explain_no_answer(struct bench_script *script, struct rd_error *err)
{
    if (!finish(script, err))
        return rd_fail(err, RINGD_E_TIMEOUT, "serve.py did not answer");
    if (WEXITSTATUS(script->process.wait_status) == BENCH_EXIT_NOT_RUN)
        return rd_fail(err, BENCH_SKIP, "cannot run %s; --python names another", script->python);
    return err->status;
}

static int read_samples(const struct bench_script *script, struct bench_result *result,
                        struct rd_error *err)
{
    static uint32_t samples[BENCH_MAX_SAMPLES];
    char path[PATH_MAX];
    uint64_t total_ns = 0;

    if (rd_path_join(path, script->directory, "samples", err))
        return err->status;

    FILE *file = fopen(path, "re");

    if (!file)
        return rd_fail_errno(err, "%s", path);
    result->samples = fread(samples, sizeof *samples, BENCH_MAX_SAMPLES, file);
    fclose(file);
    for (size_t i = 0; i < result->samples; i++)
        total_ns += samples[i];
    result->figures[BENCH_RATE] = (double)result->samples * 1e9 / (double)total_ns;
    bench_take_percentiles(samples, result);
    return RINGD_OK;
}

int bench_script_ask(struct bench_script *script, const char *request, struct bench_result *result,
                     struct rd_error *err)
{
    char answer[sizeof err->text] = "";

    if (!script->process.pid && start(script, err))
        return err->status;

    struct pollfd readable = {.fd = script->socket, .events = POLLIN};

    if (send(script->socket, request, strlen(request), MSG_NOSIGNAL) < 0 ||
        poll(&readable, 1, ANSWER_MS) != 1 ||
        recv(script->socket, answer, sizeof answer - 1, 0) <= 0)
        return explain_no_answer(script, err);

    char *text = answer;
    const char *outcome = strsep(&text, " ");

    if (!strcmp(outcome, "skipped"))
        return rd_fail(err, BENCH_SKIP, "%s", text);
    if (strcmp(outcome, "done")) {
        bench_script_stop(script); /* an error in CUDA would outlast the request */
        return rd_fail(err, RINGD_E_INVALID, "%s", text);
    }
    if (!result)
        return RINGD_OK;
    if (*text)
        snprintf(result->note, sizeof result->note, "%s", text);
    return read_samples(script, result, err);
}
