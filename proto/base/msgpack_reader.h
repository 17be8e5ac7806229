/*
 * Reads untrusted MessagePack one value at a time, allocating nothing.
 *
 * msgpack-c allocates whatever count an array or map declares (512 MiB for five bytes), and reports
 * deep nesting as lack of memory. So it is only ever shown scalars: containers are opened here,
 * and their counts checked against the bytes present. Nothing else calls its unpacker.
 */
#ifndef RD_MSGPACK_READER_H
#define RD_MSGPACK_READER_H

#include <msgpack/object.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/base/error.h"

struct rd_reader {
    const uint8_t *next;
    size_t left;
};

/* Reads a payload, where no bytes at all stand for an empty map. */
struct rd_reader rd_reader_of_payload(const void *data, size_t len);

/* Fails if anything is left after a payload's one value. */
int rd_reader_end(const struct rd_reader *reader, struct rd_error *err);

/*
 * The next value. An array or map has only its size, and its contents come from the following
 * calls. A bin is given as it is; rd_value_bytes() treats it and str alike. Errors are
 * RINGD_E_BAD_PAYLOAD.
 */
int rd_reader_next(struct rd_reader *reader, msgpack_object *value, struct rd_error *err);

/* Passes over the contents of `value`, just read, if it has any. */
int rd_reader_skip(struct rd_reader *reader, const msgpack_object *value, struct rd_error *err);

/* Each is false if the value is of another kind or out of range. 1 and 1.0 are the same. */
bool rd_value_unsigned(const msgpack_object *value, uint64_t max, uint64_t *number);
bool rd_value_signed(const msgpack_object *value, int64_t min, int64_t max, int64_t *number);
bool rd_value_double(const msgpack_object *value, double *number);
bool rd_value_bool(const msgpack_object *value, bool *truth); /* also 0 and 1 */
bool rd_value_bytes(const msgpack_object *value, const char **data, size_t *len);

/* Whether it is a float so large that several integers round to it, so that it can name none. */
bool rd_value_is_inexact(const msgpack_object *value);

/* Whether it is a str or bin that holds exactly `word`. */
bool rd_value_is_word(const msgpack_object *value, const char *word);

#define RD_VALUE_TEXT 80

/* The value in a few printable words, for an error: `300`, `"abc"`, `an array of 3`. */
const char *rd_value_describe(const msgpack_object *value, char text[RD_VALUE_TEXT]);

#endif
