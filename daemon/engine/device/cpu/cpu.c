/* The CPU as a device: memory is memfds, a program is a shared object, and a block is a thread. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "daemon/engine/device/cpu/crash.h"
#include "daemon/engine/device/cpu/host_memory.h"
#include "daemon/engine/device/cpu/thread_pool.h"
#include "daemon/engine/device/device.h"
#include "proto/base/clock.h"

#define MIN_THREADS 2 /* so that messages overlap, as they do on a GPU */
#define MAX_THREADS 4 /* idle ones spin, for short_park_ns */

/* The pool has threads for this many kernels. It is more than the cores, so that long handlers
 * leave some. */
#define MIN_LAUNCHES 16

#define BRIEF_COLLECTION_BYTES (4u << 20) /* read on the engine's own thread */

struct rd_program {
    struct rd_device *device;
    void *library;
    struct rd_pool_code code;
    void (*collect)(const struct rd_collection *collection);
};

struct rd_device {
    uint32_t threads;      /* for each kernel */
    uint64_t mapped_bytes; /* touched or not, as all of it may come to be */
    struct rd_thread_pool *pool;

    /* A long collection, which has a thread of its own. */
    struct rd_program *collecting; /* NULL: none */
    const struct rd_collection *collection;
    pthread_t collector;
};

void rd_device_prepare(void)
{
    rd_catch_crashes();
}

struct rd_device *rd_device_open(struct rd_device_info *info, struct rd_engine_hello *hello)
{
    struct rd_device *device = calloc(1, sizeof *device);
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) ? MAX_THREADS : CPU_COUNT(&cores);

    if (!device) {
        rd_fail_errno(&hello->error, "cannot start the engine");
        return NULL;
    }
    device->threads = MIN(MAX(count, MIN_THREADS), MAX_THREADS);

    uint32_t size = MAX(MIN_LAUNCHES * device->threads, (uint32_t)count);

    if (!(device->pool = rd_start_pool(size, &hello->error))) {
        free(device);
        return NULL;
    }
    *info = (struct rd_device_info){.capacity = {1, {[RD_BLOCKS] = size}, .launches = size},
                                    .short_park_ns = 2 * RD_MS};
    hello->figures = rd_nominal_device(device->threads);
    hello->figures.gpu_mib = 0;
    snprintf(hello->device, sizeof hello->device, "CPU, %u threads, up to %u for each kernel", size,
             device->threads);
    return device;
}

void rd_device_check(struct rd_device *device)
{
    (void)device; /* a fault is a signal, which crash.c handles at once */
}

int rd_device_import(struct rd_device *device, struct rd_memory *memory, int fd, uint64_t bytes,
                     struct rd_error *err)
{
    void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    int own = address == MAP_FAILED ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (own < 0) {
        rd_fail_errno(err, "cannot map %llu bytes", (unsigned long long)bytes);
        if (address != MAP_FAILED)
            munmap(address, bytes);
        return err->status;
    }
    device->mapped_bytes += bytes;
    *memory = (struct rd_memory){address, bytes, own, device};
    return RINGD_OK;
}

static uint64_t machine_bytes(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

void rd_device_room(struct rd_device *device, uint64_t *free_bytes, uint64_t *total_bytes)
{
    *total_bytes = machine_bytes();
    *free_bytes = *total_bytes > device->mapped_bytes ? *total_bytes - device->mapped_bytes : 0;
}

/* Pages come only as they are touched, and one too many gets a process killed. */
bool rd_device_can_spare(uint64_t bytes)
{
    return bytes + bytes / 8 <= rd_host_memory_left("");
}

int rd_device_create(struct rd_device *device, struct rd_memory *memory, uint64_t bytes,
                     bool zeroed, struct rd_error *err)
{
    uint64_t total = machine_bytes();
    int fd, status;

    (void)zeroed; /* it always is */
    if (bytes + device->mapped_bytes > total)
        return rd_fail(
            err, RINGD_E_NO_ROOM, "needs %llu MiB; kernels have %llu of this machine's %llu",
            (unsigned long long)(bytes >> 20), (unsigned long long)(device->mapped_bytes >> 20),
            (unsigned long long)(total >> 20));
    fd = memfd_create("ringd-memory", MFD_CLOEXEC);
    if (fd < 0)
        return rd_fail_errno(err, "cannot make memory");
    status = ftruncate(fd, (off_t)bytes) < 0 ? rd_fail_errno(err, "cannot make memory")
                                             : rd_device_import(device, memory, fd, bytes, err);
    close(fd);
    return status;
}

/* Whole pages are given back, as a memfd's holes read as zeros and take no memory. */
void rd_device_zero(struct rd_device *device, void *address, size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t head = MIN(-(uintptr_t)address % page, bytes), whole = (bytes - head) / page * page;
    char *pages = (char *)address + head;

    (void)device;
    memset(address, 0, head);
    if (whole && madvise(pages, whole, MADV_REMOVE) < 0)
        memset(pages, 0, whole);
    memset(pages + whole, 0, bytes - head - whole);
}

void rd_device_populate(void *unwritten, size_t bytes)
{
    if (madvise(unwritten, bytes, MADV_POPULATE_WRITE) < 0 && errno == EINVAL)
        memset(unwritten, 0, bytes); /* before Linux 5.14 */
}

void rd_device_free(struct rd_memory *memory)
{
    if (!memory->address)
        return;
    munmap(memory->address, memory->bytes);
    memory->device->mapped_bytes -= memory->bytes;
    close(memory->fd);
    memory->address = NULL;
}

#define COPY_WORDS(type, to, from, bytes)                                         \
    for (size_t i = 0; i < (bytes) / sizeof(type); i++)                           \
    __atomic_store_n((type *)(to) + i,                                            \
                     __atomic_load_n((const type *)(from) + i, __ATOMIC_ACQUIRE), \
                     __ATOMIC_RELEASE)

/*
 * What running kernels share is never larger than a control block's lanes, and is copied a whole
 * word at a time. Pairs with load() and store() in the dispatch loop's memory_ops.h.
 */
void rd_device_write(struct rd_device *device, void *to, const void *from, size_t bytes)
{
    uintptr_t bits = (uintptr_t)to | (uintptr_t)from | bytes;

    (void)device;
    if (bytes > RD_MAX_LANES * sizeof(struct rd_lane_entry) || bits % sizeof(uint32_t))
        memcpy(to, from, bytes);
    else if (bits % sizeof(uint64_t))
        COPY_WORDS(uint32_t, to, from, bytes);
    else
        COPY_WORDS(uint64_t, to, from, bytes);
}

void rd_device_read(struct rd_device *device, void *to, const void *from, size_t bytes)
{
    rd_device_write(device, to, from, bytes);
}

void rd_device_start_copy(struct rd_device *device, void *to, const void *from, size_t bytes)
{
    (void)device;
    memcpy(to, from, bytes);
}

bool rd_device_has_copied(struct rd_device *device)
{
    (void)device;
    return true;
}

void *rd_device_pin(struct rd_device *device, void *host, size_t bytes, struct rd_error *err)
{
    (void)device, (void)bytes, (void)err;
    return host;
}

void rd_device_unpin(void *host)
{
    (void)host;
}

struct rd_device_stream *rd_device_launch(struct rd_program *program,
                                          const struct rd_launch *launch, const char *id,
                                          struct rd_error *err)
{
    return rd_run_on_pool(program->device->pool, &program->code, launch, id, err);
}

void rd_device_finish(struct rd_device_stream *stream)
{
    free(stream); /* each of its threads has its own copy */
}

static uint64_t bytes_to_read(const struct rd_collection *collection)
{
    uint64_t total = 0;

    for (uint32_t i = 0; i < collection->state_count; i++) {
        const struct rd_collected_state *state = &collection->states[i];

        if (rd_goes_by_flags(collection, state))
            total += state->per_key ? state->per_key : rd_pages_in(state->bytes);
        else
            total += MAX(state->per_key, 1) * state->bytes;
    }
    return total;
}

static void *collect(void *argument)
{
    const struct rd_device *device = argument;

    device->collecting->collect(device->collection);
    return NULL;
}

void rd_device_start_collection(struct rd_program *program, struct rd_collection *collection)
{
    struct rd_device *device = program->device;

    rd_device_finish_collection(device);
    collection->blocks = 1;
    device->collecting = program;
    device->collection = collection;
    if (bytes_to_read(collection) > BRIEF_COLLECTION_BYTES &&
        pthread_create(&device->collector, NULL, collect, device) == 0)
        return;
    collect(device);
    device->collecting = NULL;
}

void rd_device_finish_collection(struct rd_device *device)
{
    if (device->collecting)
        pthread_join(device->collector, NULL);
    device->collecting = NULL;
}

/*
 * Opens a copy, as the cache may be on a noexec mount. The copy stays open, since dlopen() would
 * take a later file with the same descriptor number for this one.
 */
static int open_library(struct rd_program *program, int image, struct rd_error *err)
{
    char path[32];
    off_t offset = 0;
    ssize_t sent = -1;

    program->code.crash.image = memfd_create("ringd-kernel", MFD_CLOEXEC);
    while (program->code.crash.image >= 0 &&
           (sent = sendfile(program->code.crash.image, image, &offset, 1 << 30)) > 0)
        continue;
    if (sent < 0)
        return rd_fail_errno(err, "cannot read the compiled kernel");
    snprintf(path, sizeof path, "/proc/self/fd/%d", program->code.crash.image);
    program->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!program->library)
        return rd_fail(err, RINGD_E_COMPILE, "cannot load the compiled kernel: %s", dlerror());
    return RINGD_OK;
}

struct rd_program *rd_device_load(struct rd_device *device, int image,
                                  const struct rd_kernel_plan *plan, struct rd_program_info *info,
                                  struct rd_error *err)
{
    uint64_t grid = (uint64_t)plan->grid[0] * plan->grid[1] * plan->grid[2];
    struct rd_program *program = calloc(1, sizeof *program);
    const struct rd_needs *needs;

    if (!program) {
        rd_fail_errno(err, "cannot load the kernel");
        return NULL;
    }
    program->device = device;
    if (open_library(program, image, err))
        goto fail;
    needs = dlsym(program->library, "ringd_needs");
    *(void **)&program->code.dispatch = dlsym(program->library, "ringd_dispatch");
    *(void **)&program->collect = dlsym(program->library, "ringd_collect");
    if (!needs || !program->code.dispatch || !program->collect) {
        rd_fail(err, RINGD_E_COMPILE, "the compiled kernel has no dispatch loop");
        goto fail;
    }
    *info = (struct rd_program_info){*needs,
                                     {.blocks = (uint32_t)MIN(grid, device->threads),
                                      .per_processor = device->threads,
                                      .each[RD_BLOCKS] = 1}};
    program->code.crash.has_lines = plan->prints;
    program->code.crash.entry = needs;
    return program;
fail:
    rd_device_unload(program);
    return NULL;
}

void rd_device_unload(struct rd_program *program)
{
    rd_await_pool(program->device->pool, &program->code);
    if (program->library)
        dlclose(program->library);
    if (program->code.crash.image >= 0)
        close(program->code.crash.image);
    free(program);
}

void rd_device_flush(void)
{
    fflush(stdout);
}
