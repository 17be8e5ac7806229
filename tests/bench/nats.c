/* The NATS trials. The baseline has nats.c's defaults, but does not delay what it sends. */
#include "tests/bench/nats.h"

#include <fcntl.h>
#include <json.h>
#include <nats/nats.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <ringd/ringd.h>

#include "proto/base/clock.h"
#include "tests/bench/plan.h"
#include "tests/bench/process.h"

#define SUBJECT "bare.echo"
#define START_NS (60 * RD_SECOND)
#define STOP_NS (5 * RD_SECOND)

struct stage {
    struct bench_worker *worker;
    char backend[16], directory[BENCH_ADDRESS_BYTES];
    int nowhere; /* for the children's logs */
    struct bench_process server, daemon;
    natsConnection *connection;
    natsSubscription *echo;
};

static int nats_failed(struct bench_worker *worker, natsStatus result)
{
    return rd_fail(worker->err, RINGD_E_SYSTEM, "NATS on %s: %s", worker->shared->address,
                   natsStatus_GetText(result));
}

static natsStatus connect_bare(struct stage *stage)
{
    natsOptions *options = NULL;
    natsStatus result;

    if (!(result = natsOptions_Create(&options)) &&
        !(result = natsOptions_SetURL(options, stage->worker->shared->address)) &&
        !(result = natsOptions_SetSendAsap(options, true)))
        result = natsConnection_Connect(&stage->connection, options);
    natsOptions_Destroy(options);
    return result;
}

/* Returns whether the server has said where it listens. */
static bool read_address(struct stage *stage)
{
    char path[PATH_MAX];
    json_object *ports, *url = NULL;

    snprintf(path, sizeof path, "%s/nats-server_%d.ports", stage->directory, stage->server.pid);
    ports = json_object_from_file(path);
    if (ports && json_pointer_get(ports, "/nats/0", &url) == 0)
        snprintf(stage->worker->shared->address, BENCH_ADDRESS_BYTES, "%s",
                 json_object_get_string(url));
    json_object_put(ports);
    return url;
}

static int start_server(struct stage *stage, struct rd_error *err)
{
    const char *argv[] = {"nats-server",    "-a", "127.0.0.1", "-p", "-1", "--ports_file_dir",
                          stage->directory, NULL};
    uint64_t deadline_ns = rd_now_ns() + START_NS;

    if (bench_spawn_tool(&stage->server, argv, stage->nowhere, stage->nowhere, -1, err))
        return err->status;
    while (!read_address(stage)) {
        if (!bench_running(&stage->server) || rd_now_ns() > deadline_ns)
            return rd_fail(err, BENCH_SKIP, "cannot run nats-server from $PATH");
        bench_sleep(10 * RD_MS);
    }
    return RINGD_OK;
}

static bool daemon_answers(const struct stage *stage)
{
    ringd_conn *conn;
    int status = ringd_connect(stage->worker->shared->address, NULL, &conn);

    ringd_disconnect(conn);
    return !status;
}

static int start_daemon(struct stage *stage, struct rd_error *err)
{
    char config[PATH_MAX];
    const char *argv[] = {"ringd",          "--backend", stage->backend, "--runtime-dir",
                          stage->directory, "--config",  config,         NULL};
    uint64_t deadline_ns = rd_now_ns() + START_NS;
    FILE *file;

    snprintf(config, sizeof config, "%s/nats.yaml", stage->directory);
    if (!(file = fopen(config, "we")))
        return rd_fail_errno(err, "%s", config);
    fprintf(file, "nats: {servers: \"%s\", name: bench, kernels: [echo]}\n",
            stage->worker->shared->address);
    fclose(file);
    if (bench_spawn(&stage->daemon, argv, stage->nowhere, stage->nowhere, -1, err))
        return err->status;
    while (!daemon_answers(stage)) {
        if (!bench_running(&stage->daemon) || rd_now_ns() > deadline_ns)
            return rd_fail(err, RINGD_E_UNAVAILABLE, "ringd did not come to NATS");
        bench_sleep(20 * RD_MS);
    }
    return RINGD_OK;
}

static void on_request(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                       void *arg)
{
    (void)subscription;
    (void)arg;
    natsConnection_Publish(connection, natsMsg_GetReply(message), natsMsg_GetData(message),
                           natsMsg_GetDataLength(message));
    natsMsg_Destroy(message);
}

static int start_echo(struct stage *stage)
{
    natsStatus result;

    if ((result = connect_bare(stage)) ||
        (result = natsConnection_Subscribe(&stage->echo, stage->connection, SUBJECT, on_request,
                                           NULL)) ||
        (result = natsConnection_Flush(stage->connection)))
        return nats_failed(stage->worker, result);
    return RINGD_OK;
}

static void stop(struct bench_process *process)
{
    struct rd_error ignored;

    if (!process->pid)
        return;
    if (bench_running(process))
        kill(process->pid, SIGINT);
    bench_finish(process, rd_now_ns() + STOP_NS, &ignored);
}

int bench_nats_serve(struct bench_worker *worker)
{
    struct stage stage = {worker, .nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC)};
    int status;

    sscanf(worker->shared->address, "%15s %255[^\n]", stage.backend, stage.directory);
    if (!(status = start_server(&stage, worker->err)))
        status = worker->job->fixed ? start_echo(&stage) : start_daemon(&stage, worker->err);
    if (!status) {
        bench_await_go(worker);
        bench_await_stop(worker);
    }
    natsSubscription_Destroy(stage.echo);
    natsConnection_Destroy(stage.connection);
    stop(&stage.daemon);
    stop(&stage.server);
    close(stage.nowhere);
    return status;
}

static int call(void *context, uint64_t n)
{
    struct stage *stage = context;
    struct bench_worker *worker = stage->worker;
    int bytes = (int)worker->job->bytes, status;
    natsMsg *reply;
    natsStatus result = natsConnection_Request(&reply, stage->connection, SUBJECT, bench_payload(n),
                                               bytes, BENCH_REPLY_WAIT_US / 1000);

    if (result)
        return nats_failed(worker, result);
    status = natsMsg_GetDataLength(reply) == bytes
                 ? bench_check(worker, n, natsMsg_GetData(reply), (size_t)bytes)
                 : rd_fail(worker->err, RINGD_E_BAD_PAYLOAD, "a reply has another length");
    natsMsg_Destroy(reply);
    return status;
}

int bench_nats_call(struct bench_worker *worker)
{
    struct stage stage = {.worker = worker};
    struct bench_calls calls = {&stage, NULL, call, .weight = 1};
    natsStatus result = connect_bare(&stage);
    int status;

    if (result)
        return nats_failed(worker, result);
    bench_await_go(worker);
    status = bench_time_calls(worker, &calls);
    natsConnection_Destroy(stage.connection);
    return status;
}
