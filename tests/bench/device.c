/* The Driver API and NVRTC calls behind the GPU baselines. */
#include "tests/bench/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <nvrtc.h>

#include "proto/base/paths.h"
#include "tests/bench/process.h"

int bench_driver_status(CUresult result, const char *call, struct rd_error *err)
{
    const char *name = NULL;

    if (result == CUDA_SUCCESS)
        return RINGD_OK;
    cuGetErrorName(result, &name);
    return rd_fail(err, RINGD_E_SYSTEM, "%s: %s", call, name ? name : "an unknown error");
}

static int compile_failed(nvrtcProgram program, nvrtcResult result, struct rd_error *err)
{
    size_t size;
    char *log = nvrtcGetProgramLogSize(program, &size) ? NULL : calloc(1, size + 1);

    if (log)
        nvrtcGetProgramLog(program, log);
    rd_fail(err, RINGD_E_COMPILE, "bare.cu: %s: %s", nvrtcGetErrorString(result), log ? log : "");
    free(log);
    return RINGD_E_COMPILE;
}

static int load_cubin(nvrtcProgram program, CUmodule *module, struct rd_error *err)
{
    size_t size;
    char *cubin = nvrtcGetCUBINSize(program, &size) ? NULL : malloc(size);
    int status = !cubin || nvrtcGetCUBIN(program, cubin)
                     ? rd_fail(err, RINGD_E_COMPILE, "bare.cu: NVRTC gave no cubin")
                     : DRIVER(cuModuleLoadData(module, cubin));

    free(cubin);
    return status;
}

static int load_module(CUdevice gpu, CUmodule *module, struct rd_error *err)
{
    char arch[32], include[2 + PATH_MAX] = "-I";
    const char *options[] = {arch, include, "--std=c++17"};
    int major, minor;
    nvrtcProgram program;

    if (rd_installed_path(include + 2, BENCH_KERNELS, err) ||
        DRIVER(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu)) ||
        DRIVER(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu)))
        return err->status;
    snprintf(arch, sizeof arch, "-arch=sm_%d%d", major, minor);

    nvrtcResult result =
        nvrtcCreateProgram(&program, "#include <bare.cu>\n", "main", 0, NULL, NULL);

    if (result)
        return rd_fail(err, RINGD_E_COMPILE, "NVRTC: %s", nvrtcGetErrorString(result));
    result = nvrtcCompileProgram(program, sizeof options / sizeof *options, options);

    int status = result ? compile_failed(program, result, err) : load_cubin(program, module, err);

    nvrtcDestroyProgram(&program);
    return status;
}

int bench_device_open(struct bench_device *device, const char *function, size_t bytes,
                      struct rd_error *err)
{
    CUdevice gpu;
    CUcontext context;
    CUmodule module = NULL;

    if (DRIVER(cuInit(0)) || DRIVER(cuDeviceGet(&gpu, 0)) ||
        DRIVER(cuDevicePrimaryCtxSetFlags(gpu, CU_CTX_SCHED_SPIN)) ||
        DRIVER(cuDevicePrimaryCtxRetain(&context, gpu)) || DRIVER(cuCtxSetCurrent(context)) ||
        load_module(gpu, &module, err) ||
        DRIVER(cuModuleGetFunction(&device->function, module, function)) ||
        DRIVER(cuStreamCreate(&device->stream, CU_STREAM_NON_BLOCKING)) ||
        DRIVER(cuMemHostAlloc(&device->memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP)) ||
        DRIVER(cuMemHostGetDevicePointer(&device->address, device->memory, 0)))
        return err->status;
    memset(device->memory, 0, bytes);
    return RINGD_OK;
}

int bench_device_launch(const struct bench_device *device, unsigned blocks, unsigned threads,
                        void **arguments, struct rd_error *err)
{
    CUresult result = cuLaunchKernel(device->function, blocks, 1, 1, threads, 1, 1, 0,
                                     device->stream, arguments, NULL);

    return bench_driver_status(result, "cuLaunchKernel", err);
}

int bench_device_wait(const struct bench_device *device, struct rd_error *err)
{
    return DRIVER(cuStreamSynchronize(device->stream));
}
