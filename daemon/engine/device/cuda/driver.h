/* What the CUDA device's files share. */
#ifndef RD_ENGINE_DRIVER_H
#define RD_ENGINE_DRIVER_H

#include <cuda.h>

#include "daemon/engine/device/device.h"

/* A GPU runs 128 at once, and the driver may need a few for copies. */
#define RD_MAX_LAUNCHES 120

struct rd_device_stream {
    struct rd_device *device;
    CUstream handle;
};

struct rd_device {
    CUdevice handle;
    CUstream stream;     /* for reads and writes, which the engine waits for */
    CUstream copying;    /* its own, so that a copy that waits for room holds up nothing else */
    CUstream collecting; /* likewise */
    void *bounce;        /* pinned, so that copies go straight to a copy engine */
    CUmemAllocationProp kind;
    struct rd_device_stream streams[RD_MAX_LAUNCHES],
        *idle[RD_MAX_LAUNCHES];      /* one for each launch */
    unsigned first_idle, idle_count; /* `idle` is a ring, the longest idle first */
    size_t grain;                    /* allocations are multiples of it */
};

/* RINGD_OK, or an error saying what could not be done. Ends the process if the GPU has faulted. */
int rd_cuda_try(struct rd_device *device, CUresult result, struct rd_error *err, const char *what);

/* For calls that only a faulted GPU refuses. */
void rd_cuda_must(CUresult result);

uint32_t rd_cuda_attribute(struct rd_device *device, CUdevice_attribute which);

int rd_cuda_open_memory(struct rd_device *device, struct rd_error *err);

#endif
