/* A CUDA context with the bare kernels loaded. It lasts as long as its process. */
#ifndef BENCH_DEVICE_H
#define BENCH_DEVICE_H

#include <cuda.h>

#include "proto/base/error.h"

/* Makes a call of the Driver API, and words its failure in `err`. */
#define DRIVER(call) bench_driver_status(call, #call, err)

int bench_driver_status(CUresult result, const char *call, struct rd_error *err);

struct bench_device {
    CUstream stream;
    CUfunction function;
    void *memory; /* zeroed host memory, mapped into the GPU at `address` */
    CUdeviceptr address;
};

/* Compiles kernels/bare.cu for the first GPU, finds `function` in it, and maps `bytes`. */
int bench_device_open(struct bench_device *device, const char *function, size_t bytes,
                      struct rd_error *err);

int bench_device_launch(const struct bench_device *device, unsigned blocks, unsigned threads,
                        void **arguments, struct rd_error *err);

/* Spins until what was launched has finished. */
int bench_device_wait(const struct bench_device *device, struct rd_error *err);

#endif
