/*
 * From a request's input tensors to MessagePack payloads, which the codec then checks and packs as
 * it does any other. Tensors with one more axis than their fields, in front, are a batch: one
 * payload for each row. Any thread.
 */
#ifndef RD_BROKER_NET_API_INPUTS_H
#define RD_BROKER_NET_API_INPUTS_H

#include <msgpack/object.h>

#include "daemon/broker/net/api/signature.h"

struct rd_input {
    const char *name;
    const struct rd_datatype *datatype;
    size_t rank;
    const int64_t *shape;
    /* Row-major and little-endian. An element of BYTES is a u32 length, and that many bytes. */
    const uint8_t *data;
    size_t len;
};

struct rd_inputs {
    bool batched;
    uint64_t rows; /* 1 unless it is batched */

    struct rd_signature signature;
    struct rd_input_cursor *cursors; /* one for each tensor of the signature */
};

/* Checks `given` against the callee's request. It, the kernel and `scratch` must outlast `inputs`.
 */
int rd_inputs_open(struct rd_inputs *inputs, struct rd_callee callee, const struct rd_input *given,
                   size_t count, struct rd_scratch *scratch, struct rd_error *err);

/* Appends the payload of the next row. */
int rd_inputs_pack_row(struct rd_inputs *inputs, struct rd_buffer *out, struct rd_error *err);

/* Converts one of an input's numbers, and puts it in its place in `data`. */
int rd_input_store(const struct rd_type *element, size_t index, const msgpack_object *value,
                   uint8_t *data, struct rd_error *err);

/* Puts "input 'NAME': " in front of the error, and returns its status. */
int rd_input_blame(const struct rd_input *input, struct rd_error *err);

#endif
