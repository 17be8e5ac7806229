/* A GPU as a device, through the Driver API: the context, and programs. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/engine/cuda_driver.h"
#include "daemon/engine/engine.h"

#define REGISTER_GRAIN 256 /* a warp's registers are allotted in these */

struct rd_program {
    CUmodule module;
    CUfunction function;
    CUstream stream;
    uint32_t grid[3], block[3], scratch_bytes;
    bool cooperative;
};

CUdevice rd_cuda_device;

static const char *text_of(CUresult result)
{
    const char *text;

    return cuGetErrorString(result, &text) ? "unknown error" : text;
}

void rd_cuda_must(CUresult result)
{
    if (result)
        rd_engine_fault("the GPU faulted: %s", text_of(result));
}

int rd_cuda_try(CUresult result, struct rd_error *err, const char *what)
{
    bool full = result == CUDA_ERROR_OUT_OF_MEMORY ||
                result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES ||
                result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;

    if (!result)
        return RINGD_OK;
    rd_device_check();
    return rd_fail(err, full ? RINGD_E_NO_ROOM : RINGD_E_SYSTEM, "cannot %s: %s", what,
                   text_of(result));
}

static uint32_t attribute(CUdevice_attribute which)
{
    int value = 0;

    cuDeviceGetAttribute(&value, which, rd_cuda_device);
    return (uint32_t)value;
}

static void describe(struct rd_device *device, struct rd_engine_hello *hello)
{
    uint32_t mode = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
    uint32_t *each = device->capacity.each;
    int driver = 0;

    cuDeviceGetName(hello->device, sizeof hello->device, rd_cuda_device);
    cuDriverGetVersion(&driver);
    hello->driver = (uint32_t)driver;
    hello->processors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    hello->capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                        attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    snprintf(hello->compute_mode, sizeof hello->compute_mode, "%s",
             mode == CU_COMPUTEMODE_PROHIBITED          ? "prohibited"
             : mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS ? "exclusive_process"
                                                        : "default");

    device->watchdog = attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT);
    device->capacity.processors = hello->processors;
    each[RD_BLOCKS] = attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
    each[RD_THREADS] = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    each[RD_REGISTERS] = attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
    each[RD_SHARED_BYTES] = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
}

void rd_device_prepare(void)
{
    /* A lazy load would come at a launch, and wait there for kernels that never end. */
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    cuInit(0);
}

int rd_device_open(struct rd_device *device, struct rd_engine_hello *hello)
{
    struct rd_error *err = &hello->error;
    CUcontext context;
    CUresult result;

    result = cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return rd_fail(err, RINGD_E_UNSUPPORTED, "%s", text_of(result));
    if (rd_cuda_try(result, err, "start the GPU driver") ||
        rd_cuda_try(cuDeviceGet(&rd_cuda_device, 0), err, "find the GPU") ||
        rd_cuda_try(cuDevicePrimaryCtxRetain(&context, rd_cuda_device), err, "open the GPU") ||
        rd_cuda_try(cuCtxSetCurrent(context), err, "open the GPU"))
        return err->status;
    describe(device, hello);
    return rd_cuda_open_memory(err);
}

static int load_module(struct rd_program *program, int image, struct rd_error *err)
{
    struct stat file;
    char *bytes =
        fstat(image, &file) ? NULL : calloc(1, (size_t)file.st_size + 1); /* PTX is text */
    int status;

    if (!bytes || pread(image, bytes, (size_t)file.st_size, 0) != file.st_size)
        status = rd_fail_errno(err, "cannot read the compiled kernel");
    else
        status =
            rd_cuda_try(cuModuleLoadData(&program->module, bytes), err, "load the compiled kernel");
    free(bytes);
    return status;
}

static uint32_t function_attribute(const struct rd_program *program, CUfunction_attribute which)
{
    int value = 0;

    cuFuncGetAttribute(&value, which, program->function);
    return (uint32_t)value;
}

static int measure(struct rd_program *program, struct rd_footprint *footprint, struct rd_error *err)
{
    uint32_t threads = program->block[0] * program->block[1] * program->block[2];
    uint32_t own = function_attribute(program, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    uint32_t most = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    uint32_t registers = 32 * function_attribute(program, CU_FUNC_ATTRIBUTE_NUM_REGS);
    uint64_t blocks = (uint64_t)program->grid[0] * program->grid[1] * program->grid[2];
    uint32_t warps = (threads + 31) / 32;
    int fit = 0;

    if (program->scratch_bytes > most - own)
        return rd_fail(err, RINGD_E_NO_ROOM,
                       "shared_memory_bytes: needs %u; a block of this GPU has %u, of which the "
                       "kernel's code takes %u and %u are free",
                       program->scratch_bytes, most, own, most - own);
    /* Kernels that split a processor's cache and shared memory differently cannot share it. */
    if (rd_cuda_try(cuFuncSetAttribute(program->function,
                                       CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100),
                    err, "set the kernel's shared memory") ||
        rd_cuda_try(cuFuncSetAttribute(program->function,
                                       CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       (int)program->scratch_bytes),
                    err, "set the kernel's shared memory") ||
        rd_cuda_try(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                        &fit, program->function, (int)threads, program->scratch_bytes),
                    err, "size the kernel"))
        return err->status;

    footprint->blocks = blocks < UINT32_MAX ? (uint32_t)blocks : UINT32_MAX;
    footprint->per_processor = (uint32_t)fit;
    footprint->each[RD_BLOCKS] = 1;
    footprint->each[RD_THREADS] = 32 * warps;
    footprint->each[RD_REGISTERS] =
        warps * ((registers + REGISTER_GRAIN - 1) / REGISTER_GRAIN * REGISTER_GRAIN);
    footprint->each[RD_SHARED_BYTES] =
        own + program->scratch_bytes +
        attribute(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
    return RINGD_OK;
}

struct rd_program *rd_device_load(int image, const struct rd_kernel_plan *plan,
                                  struct rd_program_info *info, struct rd_error *err)
{
    struct rd_program *program = calloc(1, sizeof *program);
    CUdeviceptr needs;

    if (!program) {
        rd_fail_errno(err, "cannot load the kernel");
        return NULL;
    }
    for (int i = 0; i < 3; i++) {
        program->grid[i] = plan->grid[i];
        program->block[i] = plan->block[i];
    }
    program->scratch_bytes = plan->scratch_bytes;
    program->cooperative = plan->cooperative;
    if (load_module(program, image, err) ||
        rd_cuda_try(cuModuleGetFunction(&program->function, program->module, "ringd_dispatch"), err,
                    "find the dispatch loop") ||
        rd_cuda_try(cuModuleGetGlobal(&needs, NULL, program->module, "ringd_needs"), err,
                    "find the dispatch loop") ||
        rd_cuda_try(cuStreamCreate(&program->stream, CU_STREAM_NON_BLOCKING), err,
                    "make a stream") ||
        measure(program, &info->footprint, err)) {
        rd_device_unload(program);
        return NULL;
    }
    rd_device_read(&info->needs, (const void *)needs, sizeof info->needs);
    return program;
}

void rd_device_unload(struct rd_program *program)
{
    if (program->stream)
        cuStreamDestroy(program->stream);
    if (program->module)
        cuModuleUnload(program->module);
    free(program);
}

int rd_device_launch(struct rd_program *program, const struct rd_launch *launch,
                     struct rd_error *err)
{
    const uint32_t *grid = program->grid, *block = program->block;
    void *parameters[] = {(void *)launch};

    return rd_cuda_try(
        program->cooperative
            ? cuLaunchCooperativeKernel(program->function, grid[0], grid[1], grid[2], block[0],
                                        block[1], block[2], program->scratch_bytes, program->stream,
                                        parameters)
            : cuLaunchKernel(program->function, grid[0], grid[1], grid[2], block[0], block[1],
                             block[2], program->scratch_bytes, program->stream, parameters, NULL),
        err, "launch the kernel");
}

/* A launch queued behind one that has not quite ended would hold up a hardware queue. */
void rd_device_finish(struct rd_program *program)
{
    rd_cuda_must(cuStreamSynchronize(program->stream));
}

void rd_device_flush(void)
{
    rd_cuda_must(cuCtxSynchronize());
    fflush(stdout);
}
