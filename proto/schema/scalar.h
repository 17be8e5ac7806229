/* One number, to and from its little-endian bytes, which need no alignment. */
#ifndef RD_SCALAR_H
#define RD_SCALAR_H

#include <msgpack/object.h>
#include <stdbool.h>

#include "proto/schema/types.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "payloads are little-endian, and are used in place"
#endif

static inline bool rd_type_is_scalar(const struct rd_type *type)
{
    return type->kind <= RD_KIND_FLOAT;
}

/*
 * False if `type` cannot hold the value. Floats round to the nearest, but never to infinity. An
 * integer type takes a whole float only below 2^53.
 */
bool rd_scalar_store(const struct rd_type *type, const msgpack_object *value, void *out);

/* What to add to the refusal of a value that seems to fit: "; a float of ...", or "". */
const char *rd_scalar_hint(const struct rd_type *type, const msgpack_object *value);

/* An f16 is widened to a 32-bit float. */
msgpack_object rd_scalar_load(const struct rd_type *type, const void *in);

#endif
