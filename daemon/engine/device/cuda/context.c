/* A GPU as a device, through the Driver API: the context. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/engine/device/cuda/driver.h"

#define HOW_TO_FIND_LINE                                                                   \
    ". The driver tells no more. For the address and the line, give the kernel `compile: " \
    "{preset: "                                                                            \
    "debug}`, and repeat the call with `ringd --backend cpu`, or under `RINGD_MEMCHECK=1 " \
    "compute-sanitizer --target-processes all --launch-timeout 0 --report-api-errors no ringd`"

/* Every driver has this one. CUDA 13's cuCtxCreate() is a later one, and its header hides this. */
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);

static const char *text_of(CUresult result)
{
    const char *text;

    return cuGetErrorString(result, &text) ? "unknown error" : text;
}

static bool is_handlers_fault(CUresult result)
{
    return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_MISALIGNED_ADDRESS ||
           result == CUDA_ERROR_INVALID_ADDRESS_SPACE || result == CUDA_ERROR_INVALID_PC ||
           result == CUDA_ERROR_ILLEGAL_INSTRUCTION || result == CUDA_ERROR_HARDWARE_STACK_ERROR ||
           result == CUDA_ERROR_LAUNCH_FAILED;
}

void rd_cuda_must(CUresult result)
{
    if (result)
        rd_engine_fault("the GPU faulted: %s%s", text_of(result),
                        is_handlers_fault(result) ? HOW_TO_FIND_LINE : "");
}

int rd_cuda_try(struct rd_device *device, CUresult result, struct rd_error *err, const char *what)
{
    bool full = result == CUDA_ERROR_OUT_OF_MEMORY ||
                result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES ||
                result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;

    if (!result)
        return RINGD_OK;
    rd_device_check(device);
    return rd_fail(err, full ? RINGD_E_NO_ROOM : RINGD_E_SYSTEM, "cannot %s: %s", what,
                   text_of(result));
}

uint32_t rd_cuda_attribute(struct rd_device *device, CUdevice_attribute which)
{
    int value = 0;

    cuDeviceGetAttribute(&value, which, device->handle);
    return (uint32_t)value;
}

static void describe(struct rd_device *device, struct rd_device_info *info,
                     struct rd_engine_hello *hello)
{
    uint32_t mode = rd_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
    uint32_t *each = info->capacity.each;
    int driver = 0;
    size_t memory = 0;

    cuDeviceTotalMem(&memory, device->handle);
    cuDeviceGetName(hello->device, sizeof hello->device, device->handle);
    cuDriverGetVersion(&driver);
    hello->driver = (uint32_t)driver;
    hello->capability =
        10 * rd_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
        rd_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    snprintf(hello->compute_mode, sizeof hello->compute_mode, "%s",
             mode == CU_COMPUTEMODE_PROHIBITED          ? "prohibited"
             : mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS ? "exclusive_process"
                                                        : "default");

    info->watchdog = rd_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT);
    info->places_blocks = true;
    info->capacity.launches = RD_MAX_LAUNCHES;
    info->capacity.processors = rd_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    each[RD_BLOCKS] = rd_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
    each[RD_THREADS] =
        rd_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    each[RD_REGISTERS] =
        rd_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
    each[RD_SHARED_BYTES] =
        rd_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    hello->figures =
        (struct rd_device_figures){info->capacity.processors, each[RD_THREADS], each[RD_REGISTERS],
                                   each[RD_SHARED_BYTES], (uint32_t)(memory >> 20)};
}

void rd_device_prepare(void)
{
    /* A lazy load would come at a launch, and wait there for kernels that never end. */
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    /*
     * An engine may end with work outstanding, which can harm the other clients of an MPS server.
     * A process that finds no MPS daemon in this directory gets a context of its own.
     */
    setenv("CUDA_MPS_PIPE_DIRECTORY", "/dev/null", 1);
    cuInit(0);
}

static int open_gpu(struct rd_device *device, struct rd_device_info *info,
                    struct rd_engine_hello *hello)
{
    struct rd_error *err = &hello->error;
    CUresult result = cuInit(0);
    CUcontext context; /* current from here on, until the process ends */

    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return rd_fail(err, RINGD_E_UNSUPPORTED, "%s", text_of(result));
    if (rd_cuda_try(device, result, err, "start the GPU driver") ||
        rd_cuda_try(device, cuDeviceGet(&device->handle, 0), err, "find the GPU") ||
        rd_cuda_try(device, cuCtxCreate_v2(&context, 0, device->handle), err, "open the GPU"))
        return err->status;
    describe(device, info, hello);
    /* Now, because making a stream may wait for kernels that never end. */
    while (device->idle_count < RD_MAX_LAUNCHES) {
        struct rd_device_stream *stream = &device->streams[device->idle_count];

        if (rd_cuda_try(device, cuStreamCreate(&stream->handle, CU_STREAM_NON_BLOCKING), err,
                        "make a stream"))
            return err->status;
        stream->device = device;
        device->idle[device->idle_count++] = stream;
    }
    return rd_cuda_open_memory(device, err);
}

struct rd_device *rd_device_open(struct rd_device_info *info, struct rd_engine_hello *hello)
{
    struct rd_device *device = calloc(1, sizeof *device);

    if (!device)
        rd_fail_errno(&hello->error, "cannot start the engine");
    else if (!open_gpu(device, info, hello))
        return device;
    free(device);
    return NULL;
}

void rd_device_flush(void)
{
    rd_cuda_must(cuCtxSynchronize());
    fflush(stdout);
}
