/* What the tests of proto/ share: schemas and MessagePack written as text, and scratch folders. */
#ifndef RD_UNIT_SUPPORT_H
#define RD_UNIT_SUPPORT_H

#include <criterion/criterion.h>
#include <string.h>

#include "proto/schema/types.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define expect_contains(text, part) \
    cr_expect(strstr(text, part), "\"%s\" is not in \"%s\"", part, text)

/*
 * Builds a schema from statements separated by semicolons, whose places are "t:1", "t:2"...:
 *   type NAME | message NAME | reply | FIELD: TYPE [@OFFSET] [=JSON]
 * Fields go to the latest type, request or reply. Gives NULL if the schema is refused.
 */
struct rd_schema *try_schema(const char *text, struct rd_error *err);

/* The same, for a schema that must be accepted. */
struct rd_schema *schema_of(const char *text);

/* JSON, in which strings may have single quotes. */
json_object *json_of(const char *text);

/* Appends MessagePack, written as JSON, or as hexadecimal after "0x", with any separators. */
void append_msgpack(struct rd_buffer *out, const char *text);

/* A folder for this test, which it must name remove_scratch_dir as its .fini to be rid of. */
const char *scratch_dir(void);
void remove_scratch_dir(void);

#endif
