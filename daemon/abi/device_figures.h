/* What a device reports of its size. A manifest's expressions know each figure by its name here. */
#ifndef RD_DEVICE_FIGURES_H
#define RD_DEVICE_FIGURES_H

#include <stdint.h>

struct rd_device_figures {
    uint32_t processors; /* multiprocessors, or the CPU engine's threads for one kernel */
    uint32_t processor_threads;
    uint32_t processor_registers;
    uint32_t processor_shared_bytes;
    uint32_t gpu_mib; /* all of its memory; 0 for the CPU engine */
};

/* For the CPU engine, which has no such limits, and where there is no engine to ask. */
static inline struct rd_device_figures rd_nominal_device(uint32_t processors)
{
    return (struct rd_device_figures){processors, 1536, 65536, 100 * 1024, 16384};
}

#endif
