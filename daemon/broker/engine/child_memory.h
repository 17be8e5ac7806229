/* How much memory a child and its own children hold. Any thread. */
#ifndef RD_BROKER_ENGINE_CHILD_MEMORY_H
#define RD_BROKER_ENGINE_CHILD_MEMORY_H

#include <stdint.h>
#include <sys/types.h>

/* The resident bytes of all processes in the group. Reads through /proc, so not for a hot path. */
uint64_t rd_group_resident_bytes(pid_t group);

#endif
