/*
 * A per-key state as a put or a get moves it: for each key, the u64 key and then its value. The
 * engine's thread only.
 */
#ifndef RD_ENGINE_KEY_STREAM_H
#define RD_ENGINE_KEY_STREAM_H

#include "daemon/engine/core/engine.h"

struct rd_key_stream {
    struct rd_device *device;
    const struct rd_state_plan *state;
    struct rd_buffer keys; /* of struct rd_key_place, in the order of the stream */
    uint64_t count;        /* of those */
    uint64_t value_bytes;  /* from the start of the state to the end of the last of their values */
};

/* For a get: finds the live keys of the stopped kernel's state at `base`. */
int rd_list_keys(struct rd_engine *engine, struct rd_key_stream *stream, const char *base,
                 struct rd_error *err);

/* The bytes of the stream from `at`. `values` are the state's, or a copy of them. */
void rd_read_key_stream(const struct rd_key_stream *stream, const char *values, uint64_t at,
                        char *out, size_t len);

/* For a put of so many keys. */
int rd_expect_keys(struct rd_key_stream *stream, uint64_t count, struct rd_error *err);

/* Takes the bytes from `at` into the zeroed state at `base`. `in` is overwritten. */
void rd_write_key_stream(struct rd_key_stream *stream, char *base, uint64_t at, char *in,
                         size_t len);

#endif
