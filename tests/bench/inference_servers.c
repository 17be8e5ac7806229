/* Starts and stops what the `infer` trials call. */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/paths.h"
#include "tests/bench/daemon.h"
#include "tests/bench/inference.h"
#include "tests/bench/plan.h"

#define START_NS (50 * RD_SECOND)
#define STOP_NS (8 * RD_SECOND)
#define NUMBER_TEXT 16

struct stage {
    char backend[16], directory[BENCH_ADDRESS_BYTES];
    bool is_grpc;
    unsigned port, other_port;
    int nowhere; /* for its log */
    struct bench_process server;
};

static int listen_anywhere(unsigned *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (listener < 0 || setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ||
        bind(listener, (struct sockaddr *)&address, sizeof address) ||
        listen(listener, SOMAXCONN) ||
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}))
        return -1;
    *port = ntohs(address.sin_port);
    return listener;
}

static int start_ringd(struct stage *stage, struct rd_error *err)
{
    char config[PATH_MAX], manifest[PATH_MAX], url[64];
    const char *argv[] = {"ringd",
                          "--backend",
                          stage->backend,
                          "--runtime-dir",
                          stage->directory,
                          "--config",
                          config,
                          "--listen",
                          url,
                          NULL};
    FILE *file;

    snprintf(config, sizeof config, "%s/inference.yaml", stage->directory);
    snprintf(url, sizeof url, "%s://127.0.0.1:%u", stage->is_grpc ? "grpc" : "http", stage->port);
    if (bench_manifest_path(manifest, "fixed", err))
        return err->status;
    if (!(file = fopen(config, "we")))
        return rd_fail_errno(err, "%s", config);
    fprintf(file, "kernels: [\"%s\"]\nstate_dir: inference-state\n", manifest);
    fclose(file);
    unsetenv("RINGD_STATE_DIR");
    return bench_spawn(&stage->server, argv, stage->nowhere, stage->nowhere, -1, err);
}

static int start_triton(struct stage *stage, struct rd_error *err)
{
    char script[PATH_MAX], http[NUMBER_TEXT], grpc[NUMBER_TEXT];
    const char *argv[] = {
        getenv("RINGD_TRITON_PYTHON"), script, stage->directory, http, grpc, NULL};

    if (!argv[0])
        return rd_fail(err, BENCH_SKIP, "there is no Triton; `./dev triton` installs one");
    snprintf(http, sizeof http, "%u", stage->is_grpc ? stage->other_port : stage->port);
    snprintf(grpc, sizeof grpc, "%u", stage->is_grpc ? stage->port : stage->other_port);
    if (rd_installed_path(script, "share/ringd/bench-python/triton_server.py", err))
        return err->status;
    return bench_spawn_tool(&stage->server, argv, stage->nowhere, stage->nowhere, -1, err);
}

/* Triton listens once its models are loaded. ringd listens first, and holds ringctl until then. */
static int await_ready(struct stage *stage, bool is_ringd, struct rd_error *err)
{
    uint64_t deadline_ns = rd_now_ns() + START_NS;
    int probe;

    while ((probe = bench_dial(stage->port)) < 0) {
        if (!bench_running(&stage->server) || rd_now_ns() > deadline_ns)
            return rd_fail(err, RINGD_E_UNAVAILABLE, "the server did not start");
        bench_sleep(20 * RD_MS);
    }
    close(probe);
    return is_ringd ? bench_ringctl((const char *[]){"ringctl", "list", NULL}, NULL, err)
                    : RINGD_OK;
}

static int start(struct stage *stage, enum bench_server server, struct rd_error *err)
{
    int listener = listen_anywhere(&stage->port), other = listen_anywhere(&stage->other_port);

    if (listener < 0 || other < 0)
        return rd_fail_errno(err, "listening on loopback");
    close(other);
    if (server == BENCH_BARE)
        return (stage->is_grpc ? bench_echo_grpc : bench_echo_http)(listener, err);
    close(listener);
    if ((server == BENCH_RINGD ? start_ringd : start_triton)(stage, err))
        return err->status;
    return await_ready(stage, server == BENCH_RINGD, err);
}

int bench_inference_serve(struct bench_worker *worker)
{
    struct stage stage = {.is_grpc = worker->job->transport == BENCH_GRPC,
                          .nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC)};
    int status;

    sscanf(worker->shared->address, "%15s %255[^\n]", stage.backend, stage.directory);
    if (!(status = start(&stage, worker->job->server, worker->err))) {
        snprintf(worker->shared->address, BENCH_ADDRESS_BYTES, "%u", stage.port);
        bench_await_go(worker);
        bench_await_stop(worker);
    }
    if (stage.server.pid) {
        if (bench_running(&stage.server))
            kill(stage.server.pid, SIGINT);
        bench_finish(&stage.server, rd_now_ns() + STOP_NS, &(struct rd_error){0});
    }
    close(stage.nowhere);
    return status;
}
