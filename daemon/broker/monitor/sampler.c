/* A round of samples: one command that goes to each kernel, and at last to the device. */
#include "daemon/broker/monitor/sampler.h"

#include <sys/mman.h>
#include <unistd.h>

#include "daemon/broker/monitor/tally.h"
#include "daemon/broker/supervision/engine.h"
#include "proto/base/clock.h"
#include "proto/wire/lane_memory.h"

#define PATIENCE_MS 250

static struct rd_shared_stats *stats;
static int memfd = -1;
static bool is_open;

static STAILQ_HEAD(, rd_task) waiting = STAILQ_HEAD_INITIALIZER(waiting);
static uv_timer_t patience;

static bool in_round;
static uint32_t next; /* a kernel's index, or RD_MAX_KERNELS for the device */
static uint64_t began_ns, fresh_ns;

static void release_waiting(void)
{
    struct rd_task *task;

    if (is_open)
        uv_timer_stop(&patience);
    while ((task = STAILQ_FIRST(&waiting))) {
        STAILQ_REMOVE_HEAD(&waiting, link);
        rd_post(task);
    }
}

static void on_patience(uv_timer_t *timer)
{
    (void)timer;
    release_waiting();
}

void rd_sampler_collect(void)
{
    if (!stats || !RD_LOAD(stats->kernel.taken, ACQUIRE))
        return;
    rd_tally_add_sample(&stats->kernel);
    stats->kernel.taken = false;
}

static bool write_sample(struct rd_command *command, struct rd_engine_command *message,
                         struct rd_fds *fds, struct rd_error *err)
{
    const struct rd_kernel *kernel = rd_kernels_from(next);

    (void)command;
    (void)fds;
    (void)err;
    if (next == 0)
        began_ns = rd_now_ns();
    message->op = RD_OP_SAMPLE;
    message->kernel = next = kernel ? kernel->index : RD_MAX_KERNELS;
    return true;
}

static void on_sample(struct rd_command *command, const struct rd_engine_answer *answer,
                      struct rd_fds *fds)
{
    (void)fds;
    rd_sampler_collect();
    if (!answer->error.status && next++ < RD_MAX_KERNELS) {
        rd_engine_submit_first(command);
        return;
    }
    if (!answer->error.status)
        fresh_ns = began_ns;
    in_round = false;
    release_waiting();
}

void rd_sampler_refresh(struct rd_task *task)
{
    static struct rd_command round = {.write = write_sample, .done = on_sample};

    if (!is_open) {
        rd_post(task);
        return;
    }
    if (STAILQ_EMPTY(&waiting))
        uv_timer_start(&patience, on_patience, PATIENCE_MS, 0);
    STAILQ_INSERT_TAIL(&waiting, task, link);
    if (in_round)
        return;
    in_round = true;
    next = 0;
    rd_engine_submit(&round);
}

uint64_t rd_sampler_fresh_ns(void)
{
    return fresh_ns;
}

int rd_sampler_fd(void)
{
    return memfd;
}

const struct rd_shared_stats *rd_sampler_stats(void)
{
    return stats;
}

int rd_sampler_open(struct rd_error *err)
{
    void *memory = MAP_FAILED;

    memfd = memfd_create("ringd-gauges", MFD_CLOEXEC);
    if (memfd >= 0 && ftruncate(memfd, sizeof *stats) == 0)
        memory = mmap(NULL, sizeof *stats, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (memory == MAP_FAILED)
        return rd_fail_errno(err, "cannot make memory for the engine's gauges");
    stats = memory;
    fresh_ns = rd_now_ns();
    uv_timer_init(uv_default_loop(), &patience);
    is_open = true;
    return 0;
}

void rd_sampler_close(void)
{
    release_waiting();
    if (is_open)
        uv_close((uv_handle_t *)&patience, NULL);
    is_open = false;
}
