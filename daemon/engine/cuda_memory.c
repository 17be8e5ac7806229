/*
 * A GPU as a device: its memory. Only calls that do not wait for resident kernels are used here,
 * but for unpinning. Memory from cuMemCreate outlives a faulted context while its descriptor does.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "daemon/engine/cuda_driver.h"
#include "daemon/engine/engine.h"

#define BOUNCE_BYTES (2u << 20)

static CUstream stream;
static CUstream copying; /* its own, so that a copy that waits for room holds up nothing else */
static void *bounce;     /* pinned, so that copies go straight to a copy engine */
static CUmemAllocationProp kind = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED,
    .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
};
static size_t grain;

int rd_cuda_open_memory(struct rd_error *err)
{
    kind.location.id = rd_cuda_device;
    if (rd_cuda_try(cuMemGetAllocationGranularity(&grain, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                    err, "share this GPU's memory between processes") ||
        rd_cuda_try(cuMemHostAlloc(&bounce, BOUNCE_BYTES, 0), err, "pin memory") ||
        rd_cuda_try(cuStreamCreate(&copying, CU_STREAM_NON_BLOCKING), err, "make a stream") ||
        rd_cuda_try(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), err, "make a stream"))
        return err->status;
    return RINGD_OK;
}

void rd_device_check(void)
{
    CUresult result = stream ? cuStreamQuery(stream) : CUDA_SUCCESS;

    if (result != CUDA_ERROR_NOT_READY)
        rd_cuda_must(result);
}

static size_t chunk(size_t bytes)
{
    return bytes < BOUNCE_BYTES ? bytes : BOUNCE_BYTES;
}

void rd_device_write(void *to, const void *from, size_t bytes)
{
    for (size_t done = 0, len; (len = chunk(bytes - done)); done += len) {
        memcpy(bounce, (const char *)from + done, len);
        rd_cuda_must(cuMemcpyHtoDAsync((CUdeviceptr)to + done, bounce, len, stream));
        rd_cuda_must(cuStreamSynchronize(stream));
    }
}

void rd_device_read(void *to, const void *from, size_t bytes)
{
    for (size_t done = 0, len; (len = chunk(bytes - done)); done += len) {
        rd_cuda_must(cuMemcpyDtoHAsync(bounce, (CUdeviceptr)from + done, len, stream));
        rd_cuda_must(cuStreamSynchronize(stream));
        memcpy((char *)to + done, bounce, len);
    }
}

void rd_device_start_copy(void *to, const void *from, size_t bytes)
{
    rd_cuda_must(cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, copying));
}

bool rd_device_has_copied(void)
{
    CUresult result = cuStreamQuery(copying);

    if (result != CUDA_ERROR_NOT_READY)
        rd_cuda_must(result);
    return result == CUDA_SUCCESS;
}

/* By copying: a memset is a kernel, and would wait for ever on a GPU that has no room for it. */
void rd_device_zero(void *unwritten, size_t bytes)
{
    memset(bounce, 0, chunk(bytes));
    for (size_t done = 0, len; (len = chunk(bytes - done)); done += len)
        rd_cuda_must(cuMemcpyHtoDAsync((CUdeviceptr)unwritten + done, bounce, len, stream));
    rd_cuda_must(cuStreamSynchronize(stream));
}

void rd_device_back(void *unwritten, size_t bytes)
{
    /* cuMemCreate has done so. */
    (void)unwritten;
    (void)bytes;
}

static uint64_t whole_grains(uint64_t bytes)
{
    return (bytes + grain - 1) / grain * grain;
}

/* Takes both the handle, which the mapping makes needless, and the descriptor. */
static int map(struct rd_memory *memory, CUmemGenericAllocationHandle handle, int fd,
               uint64_t bytes, struct rd_error *err)
{
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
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
        return rd_cuda_try(result, err, "map GPU memory");
    }
    *memory = (struct rd_memory){(void *)address, bytes, fd};
    return RINGD_OK;
}

void rd_device_room(uint64_t *free_bytes, uint64_t *total_bytes)
{
    size_t unused = 0, all = 0;

    cuMemGetInfo(&unused, &all); /* a fault is for rd_device_check() to find */
    *free_bytes = unused;
    *total_bytes = all;
}

bool rd_device_can_spare(uint64_t bytes)
{
    (void)bytes;
    return true; /* what cuMemCreate grants is there */
}

int rd_device_create(struct rd_memory *memory, uint64_t bytes, bool zeroed, struct rd_error *err)
{
    CUmemGenericAllocationHandle handle;
    size_t free_bytes, total_bytes;
    int fd;

    rd_cuda_must(cuMemGetInfo(&free_bytes, &total_bytes));
    if (bytes > free_bytes)
        return rd_fail(err, RINGD_E_NO_ROOM, "needs %llu MiB of GPU memory; %zu of %zu are free",
                       (unsigned long long)(bytes >> 20), free_bytes >> 20, total_bytes >> 20);
    if (rd_cuda_try(cuMemCreate(&handle, whole_grains(bytes), &kind, 0), err, "get GPU memory"))
        return err->status;
    if (rd_cuda_try(cuMemExportToShareableHandle(&fd, handle, kind.requestedHandleTypes, 0), err,
                    "export GPU memory")) {
        cuMemRelease(handle);
        return err->status;
    }
    if (map(memory, handle, fd, whole_grains(bytes), err))
        return err->status;
    if (zeroed)
        rd_device_zero(memory->address, bytes);
    return RINGD_OK;
}

int rd_device_import(struct rd_memory *memory, int fd, uint64_t bytes, struct rd_error *err)
{
    CUmemGenericAllocationHandle handle;
    int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (own < 0)
        return rd_fail_errno(err, "cannot take over GPU memory");
    if (rd_cuda_try(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd,
                                                   kind.requestedHandleTypes),
                    err, "take over GPU memory")) {
        close(own);
        return err->status;
    }
    return map(memory, handle, own, whole_grains(bytes), err);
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

void *rd_device_pin(void *host, size_t bytes, struct rd_error *err)
{
    CUdeviceptr address;

    if (rd_cuda_try(cuMemHostRegister(host, bytes, CU_MEMHOSTREGISTER_DEVICEMAP), err,
                    "pin memory for the GPU"))
        return NULL;
    rd_cuda_must(cuMemHostGetDevicePointer(&address, host, 0));
    return (void *)address;
}

void rd_device_unpin(void *host)
{
    rd_cuda_must(cuMemHostUnregister(host));
}
