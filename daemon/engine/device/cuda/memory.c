/*
 * A GPU as a device: its memory. Only calls that do not wait for resident kernels are used here,
 * but for unpinning. Memory from cuMemCreate outlives a faulted context while its descriptor does.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/engine/device/cuda/driver.h"

#define BOUNCE_BYTES (2u << 20)

int rd_cuda_open_memory(struct rd_device *device, struct rd_error *err)
{
    device->kind = (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->handle},
    };
    if (rd_cuda_try(device,
                    cuMemGetAllocationGranularity(&device->grain, &device->kind,
                                                  CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                    err, "share this GPU's memory between processes") ||
        rd_cuda_try(device, cuMemHostAlloc(&device->bounce, BOUNCE_BYTES, 0), err, "pin memory") ||
        rd_cuda_try(device, cuStreamCreate(&device->copying, CU_STREAM_NON_BLOCKING), err,
                    "make a stream") ||
        rd_cuda_try(device, cuStreamCreate(&device->collecting, CU_STREAM_NON_BLOCKING), err,
                    "make a stream") ||
        rd_cuda_try(device, cuStreamCreate(&device->stream, CU_STREAM_NON_BLOCKING), err,
                    "make a stream"))
        return err->status;
    return RINGD_OK;
}

void rd_device_check(struct rd_device *device)
{
    CUresult result = device->stream ? cuStreamQuery(device->stream) : CUDA_SUCCESS;

    if (result != CUDA_ERROR_NOT_READY)
        rd_cuda_must(result);
}

void rd_device_write(struct rd_device *device, void *to, const void *from, size_t bytes)
{
    for (size_t done = 0, len; (len = MIN(bytes - done, BOUNCE_BYTES)); done += len) {
        memcpy(device->bounce, (const char *)from + done, len);
        rd_cuda_must(
            cuMemcpyHtoDAsync((CUdeviceptr)to + done, device->bounce, len, device->stream));
        rd_cuda_must(cuStreamSynchronize(device->stream));
    }
}

void rd_device_read(struct rd_device *device, void *to, const void *from, size_t bytes)
{
    for (size_t done = 0, len; (len = MIN(bytes - done, BOUNCE_BYTES)); done += len) {
        rd_cuda_must(
            cuMemcpyDtoHAsync(device->bounce, (CUdeviceptr)from + done, len, device->stream));
        rd_cuda_must(cuStreamSynchronize(device->stream));
        memcpy((char *)to + done, device->bounce, len);
    }
}

void rd_device_start_copy(struct rd_device *device, void *to, const void *from, size_t bytes)
{
    rd_cuda_must(cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, device->copying));
}

bool rd_device_has_copied(struct rd_device *device)
{
    CUresult result = cuStreamQuery(device->copying);

    if (result != CUDA_ERROR_NOT_READY)
        rd_cuda_must(result);
    return result == CUDA_SUCCESS;
}

/* By copying: a memset is a kernel, and would wait for ever on a GPU that has no room for it. */
void rd_device_zero(struct rd_device *device, void *address, size_t bytes)
{
    memset(device->bounce, 0, MIN(bytes, BOUNCE_BYTES));
    for (size_t done = 0, len; (len = MIN(bytes - done, BOUNCE_BYTES)); done += len)
        rd_cuda_must(
            cuMemcpyHtoDAsync((CUdeviceptr)address + done, device->bounce, len, device->stream));
    rd_cuda_must(cuStreamSynchronize(device->stream));
}

void rd_device_populate(void *unwritten, size_t bytes)
{
    (void)unwritten, (void)bytes; /* cuMemCreate has done so */
}

/* Releases `handle`, which the mapping replaces, and takes ownership of `fd`. */
static int map(struct rd_device *device, struct rd_memory *memory,
               CUmemGenericAllocationHandle handle, int fd, uint64_t bytes, struct rd_error *err)
{
    CUmemAccessDesc access = {device->kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address = 0;
    CUresult result = cuMemAddressReserve(&address, bytes, 0, 0, 0);

    if (!result && !(result = cuMemMap(address, bytes, 0, handle, 0)) &&
        (result = cuMemSetAccess(address, bytes, &access, 1)))
        cuMemUnmap(address, bytes);
    cuMemRelease(handle);
    if (result) {
        if (address)
            cuMemAddressFree(address, bytes);
        close(fd);
        return rd_cuda_try(device, result, err, "map GPU memory");
    }
    *memory = (struct rd_memory){(void *)address, bytes, fd, device};
    return RINGD_OK;
}

void rd_device_room(struct rd_device *device, uint64_t *free_bytes, uint64_t *total_bytes)
{
    size_t unused = 0, all = 0;

    (void)device;
    cuMemGetInfo(&unused, &all); /* a fault is for rd_device_check() to find */
    *free_bytes = unused;
    *total_bytes = all;
}

bool rd_device_can_spare(uint64_t bytes)
{
    (void)bytes;
    return true; /* what cuMemCreate grants is there */
}

int rd_device_create(struct rd_device *device, struct rd_memory *memory, uint64_t bytes,
                     bool zeroed, struct rd_error *err)
{
    CUmemGenericAllocationHandle handle;
    size_t free_bytes, total_bytes;
    int fd;

    rd_cuda_must(cuMemGetInfo(&free_bytes, &total_bytes));
    if (bytes > free_bytes)
        return rd_fail(err, RINGD_E_NO_ROOM, "needs %llu MiB of GPU memory; %zu of %zu are free",
                       (unsigned long long)(bytes >> 20), free_bytes >> 20, total_bytes >> 20);
    if (rd_cuda_try(device, cuMemCreate(&handle, roundup(bytes, device->grain), &device->kind, 0),
                    err, "get GPU memory"))
        return err->status;
    if (rd_cuda_try(device,
                    cuMemExportToShareableHandle(&fd, handle, device->kind.requestedHandleTypes, 0),
                    err, "export GPU memory")) {
        cuMemRelease(handle);
        return err->status;
    }
    if (map(device, memory, handle, fd, roundup(bytes, device->grain), err))
        return err->status;
    if (zeroed)
        rd_device_zero(device, memory->address, bytes);
    return RINGD_OK;
}

int rd_device_import(struct rd_device *device, struct rd_memory *memory, int fd, uint64_t bytes,
                     struct rd_error *err)
{
    CUmemGenericAllocationHandle handle;
    int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (own < 0)
        return rd_fail_errno(err, "cannot take over GPU memory");
    if (rd_cuda_try(device,
                    cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd,
                                                   device->kind.requestedHandleTypes),
                    err, "take over GPU memory")) {
        close(own);
        return err->status;
    }
    return map(device, memory, handle, own, roundup(bytes, device->grain), err);
}

void rd_device_free(struct rd_memory *memory)
{
    if (!memory->address)
        return;
    cuMemUnmap((CUdeviceptr)memory->address, memory->bytes);
    cuMemAddressFree((CUdeviceptr)memory->address, memory->bytes);
    close(memory->fd);
    memory->address = NULL;
}

void *rd_device_pin(struct rd_device *device, void *host, size_t bytes, struct rd_error *err)
{
    CUdeviceptr address;

    if (rd_cuda_try(device, cuMemHostRegister(host, bytes, CU_MEMHOSTREGISTER_DEVICEMAP), err,
                    "pin memory for the GPU"))
        return NULL;
    rd_cuda_must(cuMemHostGetDevicePointer(&address, host, 0));
    return (void *)address;
}

void rd_device_unpin(void *host)
{
    rd_cuda_must(cuMemHostUnregister(host));
}
