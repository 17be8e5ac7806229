/* Seeded random schemas and values, for property tests. The same seed gives the same results. */
#ifndef RD_RANDOM_SCHEMA_H
#define RD_RANDOM_SCHEMA_H

#include <stdint.h>

#include "proto/schema/types.h"

/*
 * A finished schema that draws on the whole type table, with nested structs, explicit offsets in
 * and out of order, defaults and empty messages. Its structs are s0, s1.., and its messages m0,
 * m1... Aborts if the schema is refused.
 */
struct rd_schema *random_schema(uint64_t seed);

/* Appends a random value of `type` as MessagePack, exactly as the codec would write it. */
void random_value(const struct rd_type *type, uint64_t seed, struct rd_buffer *out);

#endif
