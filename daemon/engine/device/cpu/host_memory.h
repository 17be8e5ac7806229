/* How much more of the host's memory this process may use, without being killed for it. */
#ifndef RD_ENGINE_HOST_MEMORY_H
#define RD_ENGINE_HOST_MEMORY_H

#include <stdint.h>

/*
 * The least that the machine, its control group and those above it have left, counting cached files
 * as free. `root` is where /proc and /sys are: "" but in tests.
 */
uint64_t rd_host_memory_left(const char *root);

#endif
