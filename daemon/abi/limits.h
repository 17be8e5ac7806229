/* The sizes of the tables that the broker, an engine and the dispatch loop all index. */
#ifndef RD_ABI_LIMITS_H
#define RD_ABI_LIMITS_H

#include "proto/schema/limits.h"

#define RD_MAX_KERNELS 4096u

/* Lanes are numbered from 1 to this, and then from 1 again. */
#define RD_MAX_SERIAL ((1u << 27) - 1)

/* For each kernel. */
#define RD_MAX_LANES 1024u
#define RD_MAX_BLOCKS 8192u

#endif
