/*
 * ringd-bench-start: the least that a new process must do to have a kernel running. It links only
 * the driver. With `compile` it writes a cubin to its output; without, it reads that from
 * BENCH_SHARED_FD, launches it, and writes the time at which the kernel was seen.
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/paths.h"
#include "proto/wire/lane_memory.h"
#include "tests/bench/process.h"
#include "tests/bench/shared.h"

#define MUST(call) must((call) == 0, #call)

static void must(bool succeeded, const char *call)
{
    if (succeeded)
        return;
    fprintf(stderr, "ringd-bench-start: %s failed\n", call);
    exit(1);
}

static void put(const void *data, size_t bytes)
{
    must(write(STDOUT_FILENO, data, bytes) == (ssize_t)bytes, "write");
}

static void compile(void)
{
    char path[PATH_MAX];
    struct rd_error err;
    CUlinkState linker;
    void *cubin;
    size_t bytes;

    MUST(rd_installed_path(path, BENCH_KERNELS "/arrive.ptx", &err));
    MUST(cuLinkCreate(0, NULL, NULL, &linker));
    MUST(cuLinkAddFile(linker, CU_JIT_INPUT_PTX, path, 0, NULL, NULL));
    MUST(cuLinkComplete(linker, &cubin, &bytes));
    put(cubin, bytes);
}

static void launch(void)
{
    CUdeviceptr address;
    CUfunction function;
    CUmodule module;
    struct stat file;
    uint32_t *flag;
    uint64_t now;
    void *cubin;

    MUST(fstat(BENCH_SHARED_FD, &file));
    cubin = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, BENCH_SHARED_FD, 0);
    must(cubin != MAP_FAILED, "mmap");
    MUST(cuModuleLoadData(&module, cubin));
    MUST(cuModuleGetFunction(&function, module, "arrive"));
    MUST(cuMemHostAlloc((void **)&flag, sizeof *flag, CU_MEMHOSTALLOC_DEVICEMAP));
    MUST(cuMemHostGetDevicePointer(&address, flag, 0));
    *flag = 0;
    MUST(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&address}, NULL));
    while (!RD_LOAD(*flag, RELAXED))
        rd_relax();
    now = rd_now_ns();
    put(&now, sizeof now);
}

int main(int argc, char **argv)
{
    CUcontext context;
    CUdevice gpu;

    (void)argv;
    MUST(cuInit(0));
    MUST(cuDeviceGet(&gpu, 0));
    MUST(cuDevicePrimaryCtxRetain(&context, gpu));
    MUST(cuCtxSetCurrent(context));
    if (argc > 1)
        compile();
    else
        launch();
    return 0;
}
