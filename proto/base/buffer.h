/*
 * A growable byte buffer. All zeros is an empty one. Running out of memory sets `failed` and drops
 * every later write, so a writer checks once, at the end.
 */
#ifndef RD_BUFFER_H
#define RD_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/base/error.h"

struct msgpack_packer;

struct rd_buffer {
    uint8_t *data;
    size_t len; /* may be lowered, to take back what was written */
    size_t size;
    bool failed;
};

/* Adds `len` bytes for the caller to fill, or gives NULL. They may move with the next write. */
void *rd_buffer_extend(struct rd_buffer *buffer, size_t len);

void rd_buffer_append(struct rd_buffer *buffer, const void *data, size_t len);

/* A MessagePack writer that appends to `buffer`. It needs no freeing. */
struct msgpack_packer rd_buffer_packer(struct rd_buffer *buffer);

/* RINGD_OK, or RINGD_E_SYSTEM if a write was dropped. */
int rd_buffer_check(const struct rd_buffer *buffer, struct rd_error *err);

/* Empties the buffer and forgets a failure, keeping the memory for the next message. */
void rd_buffer_clear(struct rd_buffer *buffer);

/* Leaves an empty buffer. */
void rd_buffer_free(struct rd_buffer *buffer);

#endif
