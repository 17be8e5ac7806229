/*
 * A round of samples: one command that goes to each kernel that may have changed, and at last to
 * the device. The loop's thread only.
 */
#include "daemon/broker/registry/sampler.h"

#include <sys/mman.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/wire/lane_memory.h"

#define TIMEOUT_MS 250

static void release_waiting(uv_timer_t *timer)
{
    struct rd_sampler *sampler = RD_OWNER(timer, struct rd_sampler, timeout);
    struct rd_task *task;

    uv_timer_stop(timer);
    while ((task = STAILQ_FIRST(&sampler->waiting))) {
        STAILQ_REMOVE_HEAD(&sampler->waiting, link);
        rd_post(sampler->loop, task);
    }
}

void rd_sampler_collect(struct rd_sampler *sampler)
{
    struct rd_loaded_kernel *kernel;

    if (!RD_LOAD(sampler->stats->kernel.taken, ACQUIRE))
        return;
    kernel = &sampler->registry->table[sampler->stats->kernel.index % RD_MAX_KERNELS];
    if (kernel->version) {
        rd_counters_add_sample(kernel->counters, &sampler->stats->kernel);
        rd_registry_note_saved(kernel, sampler->stats->kernel.saved_ms,
                               sampler->stats->kernel.saved_writes);
    }
    sampler->stats->kernel.taken = false;
}

static bool write_sample(struct rd_command *command, struct rd_engine_command *message)
{
    struct rd_sampler *sampler = RD_OWNER(command, struct rd_sampler, round);

    if (sampler->next == 0)
        sampler->began_ns = rd_now_ns();
    message->op = RD_OP_SAMPLE;
    message->kernel = sampler->next;
    return true;
}

static void on_sample(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct rd_sampler *sampler = RD_OWNER(command, struct rd_sampler, round);
    bool of_kernel = sampler->stats->kernel.taken;

    rd_sampler_collect(sampler);
    if (!answer->error.status && of_kernel) {
        sampler->next = sampler->stats->kernel.index + 1;
        rd_engine_submit_again(sampler->engine, command);
        return;
    }
    if (!answer->error.status)
        sampler->fresh_ns = sampler->began_ns;
    release_waiting(&sampler->timeout);
}

void rd_sampler_refresh(struct rd_sampler *sampler, struct rd_task *task)
{
    if (STAILQ_EMPTY(&sampler->waiting))
        uv_timer_start(&sampler->timeout, release_waiting, TIMEOUT_MS, 0);
    STAILQ_INSERT_TAIL(&sampler->waiting, task, link);
    if (sampler->round.pending)
        return;
    sampler->next = 0;
    rd_engine_submit(sampler->engine, &sampler->round);
}

int rd_sampler_open(struct rd_sampler *sampler, struct rd_loop *loop,
                    struct rd_engine_proxy *engine, struct rd_registry *registry,
                    struct rd_error *err)
{
    void *memory = MAP_FAILED;

    sampler->loop = loop;
    sampler->engine = engine;
    sampler->registry = registry;
    STAILQ_INIT(&sampler->waiting);
    sampler->memfd = memfd_create("ringd-stats", MFD_CLOEXEC);
    if (sampler->memfd >= 0 && ftruncate(sampler->memfd, sizeof *sampler->stats) == 0)
        memory = mmap(NULL, sizeof *sampler->stats, PROT_READ | PROT_WRITE, MAP_SHARED,
                      sampler->memfd, 0);
    if (memory == MAP_FAILED)
        return rd_fail_errno(err, "cannot make memory for the engine's statistics");
    sampler->stats = memory;
    sampler->fresh_ns = rd_now_ns();
    rd_background_timer_init(loop, &sampler->timeout);
    sampler->round = (struct rd_command){.write = write_sample, .done = on_sample};
    return 0;
}
