/*
 * Where a kernel's states got their contents, and the parameters that they were kept under. A
 * snapshot carries both, so that a start can judge a manifest and its files as a load would.
 *
 * A state is *filled* when a file or a put gives it all of its contents. A *digest* is that of
 * its rows in use, as docs/state.md defines it; 0 stands for none.
 */
#ifndef RD_SOURCES_H
#define RD_SOURCES_H

#include <stdint.h>

#include "proto/schema/description.h"

/* A digest is a chain of rd_checksum() over blocks of this size, from this seed. */
#define RD_DIGEST_BLOCK_BYTES (4u << 20)
#define RD_DIGEST_SEED 1

/* Snapshots hold the structs below as they lie in memory, so they have no padding. */

struct rd_state_source {
    uint64_t file;   /* the digest of its file, when that was last taken or declined */
    uint64_t digest; /* of its contents, */
    uint64_t writes; /* when the kernel had had so many writes */
};

/* The masks have a bit for each state. */
struct rd_sources {
    uint32_t filled;
    uint32_t unknown; /* from a snapshot of version 1, and not since seen to match a file */
    struct rd_state_source of[RD_MAX_STATES];
};

struct rd_param_record {
    char name[64];
    uint64_t checksum; /* of all of its value's text */
    uint32_t given_by; /* an rd_given_by */
    char value[180];   /* as `--set` takes it, cut to fit */
};

struct rd_param_records {
    uint64_t count;
    struct rd_param_record of[RD_MAX_PARAMS];
};

/* With no digest, the state is zeros that were never filled. */
static inline void rd_note_source(struct rd_sources *sources, uint32_t state,
                                  struct rd_state_source source)
{
    sources->of[state] = source;
    sources->filled = (sources->filled & ~(1u << state)) | (uint32_t)(source.digest != 0) << state;
    sources->unknown &= ~(1u << state);
}

#endif
