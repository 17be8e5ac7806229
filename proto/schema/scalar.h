/* One number, to and from its little-endian bytes, which need no alignment. */
#ifndef RD_SCALAR_H
#define RD_SCALAR_H

#include <math.h>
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

#define RD_HALF_OVERFLOW 65520.0 /* halfway from the largest f16 to the next power of two */

/* The nearest f16, for a magnitude below that. Going by way of a float would round twice. */
static inline uint16_t rd_half_from_double(double number)
{
    const int dropped = 52 - 10; /* of a double's fraction */
    bool subnormal = fabs(number) < 0x1p-14;
    union {
        double real;
        uint64_t bits;
    } raw = {fabs(number) + (subnormal ? 0x1p28 : 0)}; /* from 2^28, doubles are 2^-24 apart too */

    if (!subnormal) { /* ties go to even */
        raw.bits += (UINT64_C(1) << (dropped - 1)) - 1 + (raw.bits >> dropped & 1);
        raw.bits = (raw.bits >> dropped) - ((1023 - 15) << 10);
    }
    return (uint16_t)(raw.bits | (signbit(number) ? 0x8000 : 0));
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
