/*
 * Values of one fixed-size type as values of another. Fields are matched by name, and the elements
 * of arrays and vectors by index. Any thread.
 */
#ifndef RD_CONVERT_H
#define RD_CONVERT_H

#include "proto/schema/types.h"

/*
 * Succeeds if `to` holds every value of `from` exactly; it may have more fields and longer arrays.
 * Otherwise fails with RINGD_E_HAS_STATE, and a text that follows "would": "lose field 'a.b'".
 */
int rd_check_widening(const struct rd_type *from, const struct rd_type *to, struct rd_error *err);

/* Only a float may be rounded: an integer, such as an id, is either kept or refused. */
bool rd_convert_number(const struct rd_type *from, const void *in, const struct rd_type *to,
                       void *out);

/*
 * Converts `count` consecutive values. What `from` lacks is left as it is in `out`, and `to` must
 * lack nothing. A number that does not fit is RINGD_E_BAD_PAYLOAD, with its field, and the index of
 * its value counted from `first`.
 */
int rd_convert_value(const struct rd_type *from, const void *in, const struct rd_type *to,
                     void *out, uint64_t first, size_t count, struct rd_error *err);

/* NULL if the struct has none of that name. */
const struct rd_field *rd_find_field(const struct rd_type *type, const char *name);

#endif
