/*
 * Once the broker has gone, a fault would end the last process that holds the state, and a faulted
 * device cannot be read. So the engine lists that memory in a will. If it must die before its
 * kernels have stopped, it runs its own program again, as an heir that loads no code and only
 * saves.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/engine/keeping.h"
#include "daemon/storage/disk.h"

/* One kernel, as the broker would have given it to a new engine, but for its image. */
struct bequest {
    struct rd_engine_command load;
    struct rd_fds memory;
};

static char will_fd[16];
static char *heir[] = {"ringd-engine", NULL, will_fd, NULL};
static atomic_bool in_force;

static bool bequeath(int will, const struct rd_kernel *kernel, uint32_t index)
{
    static struct bequest bequest;

    bequest.load.kernel = index;
    bequest.load.flags = RD_LOAD_KEPT;
    bequest.load.origin = kernel->origin;
    bequest.load.plan = kernel->code->plan;
    bequest.memory = (struct rd_fds){1, {-1}};
    rd_lend_memory(kernel, &bequest.memory);
    for (unsigned i = 1; i < bequest.memory.count; i++)
        fcntl(bequest.memory.fd[i], F_SETFD, 0);
    return rd_disk_write(will, &bequest, sizeof bequest) == 0;
}

void rd_make_will(const struct rd_engine *engine)
{
    int will = memfd_create("ringd-will", 0);
    bool any = false;

    for (uint32_t i = 0; i < RD_MAX_KERNELS; i++) {
        const struct rd_kernel *kernel = engine->kernels[i];

        if (kernel && kernel->code->plan.state_count && !kernel->sealed)
            any |= bequeath(will, kernel, i);
    }
    snprintf(will_fd, sizeof will_fd, "%d", will);
    heir[1] = (char *)engine->state_dir;
    in_force = any;
}

void rd_revoke_will(void)
{
    in_force = false;
}

void rd_engine_die(void)
{
    if (in_force)
        execv("/proc/self/exe", heir);
    _exit(RD_ENGINE_EXIT_FAULT); /* exit() would have the driver wait for the kernels */
}

void rd_execute_will(struct rd_engine *engine, int will)
{
    static struct bequest bequest;

    for (off_t at = 0; pread(will, &bequest, sizeof bequest, at) == sizeof bequest;
         at += sizeof bequest) {
        struct rd_error err;

        if (rd_inherit(engine, &bequest.load, &bequest.memory, &err))
            fprintf(stderr, "ringd: engine: the state of '%s' is not saved: %s\n",
                    bequest.load.plan.id, err.text);
    }
}
