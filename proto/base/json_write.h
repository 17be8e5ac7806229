/*
 * Appends JSON text to a buffer. Values come out as those of rd_json_unpack() print, in a program
 * whose locale has a decimal point. Any thread.
 */
#ifndef RD_JSON_WRITE_H
#define RD_JSON_WRITE_H

#include <msgpack/object.h>
#include <string.h>

#include "proto/base/buffer.h"

#define RD_JSON_FLOAT_TEXT 32

/* With the fewest digits that read back the same, so that an f32's 0.1 shows as 0.1. */
const char *rd_json_float_text(char text[RD_JSON_FLOAT_TEXT], double number, bool single);

/* Whether a bin is shown as a string, and not as an array of bytes. */
bool rd_json_bin_is_text(const char *data, size_t len);

/* Punctuation, or anything else that is JSON already. */
static inline void rd_json_write(struct rd_buffer *out, const char *json)
{
    rd_buffer_append(out, json, strlen(json));
}

void rd_json_write_unsigned(struct rd_buffer *out, uint64_t number);

/* In quotes, with '?' for each byte that is not UTF-8. */
void rd_json_write_string(struct rd_buffer *out, const char *data, size_t len);

/* Anything but an array or a map. */
void rd_json_write_scalar(struct rd_buffer *out, const msgpack_object *value);

/* One MessagePack value whose maps have strings for keys. No bytes at all are an empty map. */
int rd_json_from_msgpack(const void *data, size_t len, struct rd_buffer *out, struct rd_error *err);

#endif
