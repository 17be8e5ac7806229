/* A kernel's state at one moment, read out as a snapshot's streams. */
#ifndef RD_ENGINE_SNAPSHOT_CAPTURE_H
#define RD_ENGINE_SNAPSHOT_CAPTURE_H

#include "daemon/engine/core/engine.h"

struct rd_capture {
    struct rd_device *device;
    struct rd_snapshot_head head;
    struct rd_extent {
        const char *data;    /* on the device: rows in use, or the values of keys */
        const char *entries; /* of those keys */
        uint64_t bytes;      /* of the data */
        uint64_t taken_ns;   /* on those keys' clock */
    } extents[RD_MAX_STATES];
    struct rd_memory copy; /* none: the extents are the kernel's own, which must stay held */
    uint64_t began_ns;     /* when the kernel was asked to stop */

    struct rd_buffer messages;

    /* How far the streams have been read. */
    uint32_t state;
    uint64_t at;
};

/* Leaves the kernel with RD_HOLD_SNAPSHOT. Makes a copy if asked to, and if there is room. */
void rd_capture(struct rd_engine *engine, struct rd_kernel *kernel, bool copy,
                struct rd_capture *capture);

/* Some bytes, perhaps none, of the present state. Returns whether they are its last. */
bool rd_read_capture(struct rd_capture *capture, char block[RD_SNAPSHOT_BLOCK_BYTES], size_t *len);

#endif
