/* How long a writer is kept waiting by what an operator does. */
#include "tests/bench/stalls.h"

#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include <ringd/ringd.h>

#include "proto/base/clock.h"
#include "tests/bench/group.h"
#include "tests/bench/rig.h"
#include "tests/bench/worker.h"

#define MAX_SAMPLES 15
#define PATIENCE_NS (300 * RD_SECOND)

enum message {
    BUMP,
    FILL,
};

struct stall {
    uint64_t longest_ns; /* of one write */
    uint64_t whole_ns;   /* of the command */
};

static int write_once(ringd_queue *queue, enum message type, struct stall *stall,
                      struct rd_error *err)
{
    const ringd_request request = {.size = sizeof request, .type = type};
    const uint64_t by = 1, began = rd_now_ns();
    const ringd_reply *reply;
    int status =
        ringd_call(queue, &request, &by, sizeof by, &reply, (int64_t)(PATIENCE_NS / RD_US));
    uint64_t took = rd_now_ns() - began;

    stall->longest_ns = MAX(stall->longest_ns, took);
    return status ? bench_library_failed(err, status, "a write") : 0;
}

static int write_during(const char *const *command, ringd_queue *queue, struct stall *stall,
                        struct rd_error *err)
{
    int quiet = open("/dev/null", O_WRONLY | O_CLOEXEC);
    uint64_t began = rd_now_ns();
    struct bench_process ringctl;
    int status = bench_spawn(&ringctl, command, quiet, -1, -1, err);

    close(quiet);
    if (status)
        return status;
    while (!status && bench_running(&ringctl) && rd_now_ns() < began + PATIENCE_NS)
        status = write_once(queue, BUMP, stall, err);
    stall->whole_ns = rd_now_ns() - began;
    return bench_finish(&ringctl, began + PATIENCE_NS, err) ? err->status : status;
}

/* In microseconds, as a snapshot takes more nanoseconds than a sample holds. */
static int measure(struct bench_rig *rig, const char *kernel, const char *const *command,
                   bool whole, struct bench_result *result, struct rd_error *err)
{
    uint32_t samples[MAX_SAMPLES];
    ringd_queue *queue = NULL;
    ringd_conn *conn = NULL;
    int status;

    if ((status = ringd_connect(rig->daemon.directory, NULL, &conn)) ||
        (status = ringd_open(conn, kernel, NULL, &queue)))
        bench_library_failed(err, status, "opening the queue");
    else
        status = write_once(queue, FILL, &(struct stall){0}, err);
    for (size_t i = 0; i < result->samples && !status; i++) {
        struct stall stall = {0};

        status = write_during(command, queue, &stall, err);
        samples[i] = (uint32_t)((whole ? stall.whole_ns : stall.longest_ns) / RD_US);
    }
    ringd_close(queue);
    ringd_disconnect(conn);
    if (status)
        return status;
    bench_take_percentiles(samples, result);
    for (enum bench_figure figure = BENCH_P50; figure <= BENCH_P999; figure++)
        result->figures[figure] *= RD_US;
    result->figures[BENCH_WORST] *= RD_US;
    return 0;
}

int bench_snapshot_wait(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    result->samples = 3;
    return measure(rig, rig->daemon.kernel,
                   (const char *[]){"ringctl", "snapshot", rig->daemon.kernel, NULL}, false, result,
                   err);
}

int bench_snapshot_time(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    result->samples = 1;
    return measure(rig, rig->daemon.kernel,
                   (const char *[]){"ringctl", "snapshot", rig->daemon.kernel, NULL}, true, result,
                   err);
}

int bench_reload_wait(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    const char *const command[] = {"ringctl", "load", "echo", NULL};
    char manifest[PATH_MAX];
    const char *const load_bystander[] = {"ringctl", "load", manifest, "--set", "length=1", NULL};

    result->samples = MAX_SAMPLES;
    if (bench_manifest_path(manifest, "big_state", err) ||
        bench_ringctl(load_bystander, NULL, err) || bench_ringctl(command, NULL, err) ||
        measure(rig, "big_state", command, false, result, err))
        return err->status;
    return bench_daemon_status(&rig->daemon, err);
}
