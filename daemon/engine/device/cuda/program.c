/* A GPU as a device: its programs. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/engine/device/cuda/driver.h"

struct rd_program {
    struct rd_device *device;
    CUmodule module;
    CUfunction function, collector;
    uint32_t grid[3], block[3], scratch_bytes;
    bool cooperative;
};

static int load_module(struct rd_program *program, int image, struct rd_error *err)
{
    struct stat file;
    char *code = fstat(image, &file) ? NULL : calloc(1, (size_t)file.st_size + 1); /* PTX is text */
    int status;

    if (!code || pread(image, code, (size_t)file.st_size, 0) != file.st_size)
        status = rd_fail_errno(err, "cannot read the compiled kernel");
    else
        status = rd_cuda_try(program->device, cuModuleLoadData(&program->module, code), err,
                             "load the compiled kernel");
    free(code);
    return status;
}

static uint32_t function_attribute(const struct rd_program *program, CUfunction_attribute which)
{
    int value = 0;

    cuFuncGetAttribute(&value, which, program->function);
    return (uint32_t)value;
}

/* Kernels that split a processor's cache and shared memory differently cannot share it. */
static int share_processors(struct rd_program *program, CUfunction function, struct rd_error *err)
{
    return rd_cuda_try(
        program->device,
        cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100), err,
        "set the kernel's shared memory");
}

static int measure(struct rd_program *program, struct rd_footprint *footprint, struct rd_error *err)
{
    uint32_t threads = program->block[0] * program->block[1] * program->block[2];
    uint32_t own = function_attribute(program, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    uint32_t most =
        rd_cuda_attribute(program->device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    uint32_t reserved =
        rd_cuda_attribute(program->device, CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
    uint64_t blocks = (uint64_t)program->grid[0] * program->grid[1] * program->grid[2];
    int fit = 0;

    if (program->scratch_bytes > most - own)
        return rd_fail(err, RINGD_E_NO_ROOM,
                       "shared_memory_bytes: needs %u; a block of this GPU has %u, of which the "
                       "kernel's code takes %u and %u are free",
                       program->scratch_bytes, most, own, most - own);
    if (share_processors(program, program->function, err) ||
        rd_cuda_try(program->device,
                    cuFuncSetAttribute(program->function,
                                       CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       (int)program->scratch_bytes),
                    err, "set the kernel's shared memory") ||
        rd_cuda_try(program->device,
                    cuOccupancyMaxActiveBlocksPerMultiprocessor(
                        &fit, program->function, (int)threads, program->scratch_bytes),
                    err, "size the kernel"))
        return err->status;

    footprint->blocks = blocks < UINT32_MAX ? (uint32_t)blocks : UINT32_MAX;
    footprint->per_processor = (uint32_t)fit;
    rd_size_block(footprint, threads, function_attribute(program, CU_FUNC_ATTRIBUTE_NUM_REGS),
                  own + program->scratch_bytes + reserved);
    return RINGD_OK;
}

static int prepare(struct rd_program *program, struct rd_program_info *info, struct rd_error *err)
{
    CUdeviceptr needs;

    if (rd_cuda_try(program->device,
                    cuModuleGetFunction(&program->function, program->module, "ringd_dispatch"), err,
                    "find the dispatch loop") ||
        rd_cuda_try(program->device,
                    cuModuleGetGlobal(&needs, NULL, program->module, "ringd_needs"), err,
                    "find the dispatch loop") ||
        rd_cuda_try(program->device,
                    cuModuleGetFunction(&program->collector, program->module, "ringd_collect"), err,
                    "find the collector") ||
        share_processors(program, program->collector, err) ||
        measure(program, &info->footprint, err))
        return err->status;
    rd_device_read(program->device, &info->needs, (const void *)needs, sizeof info->needs);
    return RINGD_OK;
}

struct rd_program *rd_device_load(struct rd_device *device, int image,
                                  const struct rd_kernel_plan *plan, struct rd_program_info *info,
                                  struct rd_error *err)
{
    struct rd_program *program = calloc(1, sizeof *program);

    if (!program) {
        rd_fail_errno(err, "cannot load the kernel");
        return NULL;
    }
    program->device = device;
    memcpy(program->grid, plan->grid, sizeof program->grid);
    memcpy(program->block, plan->block, sizeof program->block);
    program->scratch_bytes = plan->scratch_bytes;
    program->cooperative = plan->cooperative;
    if (load_module(program, image, err) || prepare(program, info, err)) {
        rd_device_unload(program);
        return NULL;
    }
    return program;
}

/* A launch queued behind one that has not quite ended would hold up a hardware queue. */
void rd_device_start_collection(struct rd_program *program, struct rd_collection *collection)
{
    CUstream stream = program->device->collecting;
    void *parameters[] = {collection};

    rd_cuda_must(cuStreamSynchronize(stream));
    rd_cuda_must(cuLaunchKernel(program->collector, collection->blocks, collection->state_count, 1,
                                RD_COLLECTOR_THREADS, 1, 1, 0, stream, parameters, NULL));
}

void rd_device_finish_collection(struct rd_device *device)
{
    (void)device; /* its last block has nothing left to do */
}

void rd_device_unload(struct rd_program *program)
{
    if (program->module)
        cuModuleUnload(program->module);
    free(program);
}

/*
 * A launch queued behind one that has not quite ended would hold up a hardware queue. The stream
 * that has been idle longest seldom has to be waited for.
 */
static struct rd_device_stream *take_stream(struct rd_device *device)
{
    struct rd_device_stream *stream = device->idle[device->first_idle];

    assert(device->idle_count);
    device->first_idle = (device->first_idle + 1) % RD_MAX_LAUNCHES;
    device->idle_count--;
    rd_cuda_must(cuStreamSynchronize(stream->handle));
    return stream;
}

struct rd_device_stream *rd_device_launch(struct rd_program *program,
                                          const struct rd_launch *launch, const char *id,
                                          struct rd_error *err)
{
    const uint32_t *grid = program->grid, *block = program->block;
    void *parameters[] = {(void *)launch};
    struct rd_device *device = program->device;

    (void)id;

    struct rd_device_stream *stream = take_stream(device);
    CUresult result =
        program->cooperative
            ? cuLaunchCooperativeKernel(program->function, grid[0], grid[1], grid[2], block[0],
                                        block[1], block[2], program->scratch_bytes, stream->handle,
                                        parameters)
            : cuLaunchKernel(program->function, grid[0], grid[1], grid[2], block[0], block[1],
                             block[2], program->scratch_bytes, stream->handle, parameters, NULL);

    if (!rd_cuda_try(device, result, err, "launch the kernel"))
        return stream;
    rd_device_finish(stream);
    return NULL;
}

void rd_device_finish(struct rd_device_stream *stream)
{
    struct rd_device *device = stream->device;

    device->idle[(device->first_idle + device->idle_count++) % RD_MAX_LAUNCHES] = stream;
}
