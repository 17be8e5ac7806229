/*
 * Payloads: MessagePack to a packed struct and back, and the checks on a packed one. Any thread.
 * Nothing is allocated, beyond the growth of a buffer that the caller can reuse. Packed payloads
 * need no alignment here. An error names its field by path: "field 'points[2].x': ...".
 */
#ifndef RD_CODEC_H
#define RD_CODEC_H

#include <stddef.h>

#include "proto/base/buffer.h"
#include "proto/base/error.h"
#include "proto/schema/types.h"

/*
 * Builds the packed form of `type` in `out`, its padding zeroed, and sets *len. No input at all is
 * an empty map. Fails with RINGD_E_BAD_PAYLOAD, or with RINGD_E_TOO_BIG, naming `limit`, if it
 * needs more than `limit` bytes.
 */
int rd_codec_to_struct(const struct rd_type *type, const void *msgpack, size_t msgpack_len,
                       void *out, size_t limit, size_t *len, struct rd_error *err);

/*
 * Checks that a packed payload holds its whole struct, and that each span that is not empty is
 * aligned, and lies after the struct and within `len`; and that each tensor's shape fits.
 * Fails with RINGD_E_BAD_PAYLOAD.
 */
int rd_codec_check(const struct rd_type *type, const void *packed, size_t len,
                   struct rd_error *err);

/*
 * Appends a packed payload to `out` as a MessagePack map, making the same checks as it goes, so
 * the payload need not be trusted. After a failure out->len is as it was.
 */
int rd_codec_to_msgpack(const struct rd_type *type, const void *packed, size_t len,
                        struct rd_buffer *out, struct rd_error *err);

#endif
