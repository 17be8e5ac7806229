/* What the CUDA device's files share. */
#ifndef RD_CUDA_H
#define RD_CUDA_H

#include <cuda.h>

#include "daemon/engine/device.h"

extern CUdevice rd_cuda_device;

/* RINGD_OK, or an error saying what could not be done. Ends the process if the GPU has faulted. */
int rd_cuda_try(CUresult result, struct rd_error *err, const char *what);

/* For calls that only a faulted GPU refuses. */
void rd_cuda_must(CUresult result);

uint32_t rd_cuda_attribute(CUdevice_attribute which);

int rd_cuda_open_memory(struct rd_error *err);

#endif
