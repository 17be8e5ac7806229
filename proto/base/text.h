/*
 * Small operations on strings, and packing that checks for UTF-8: most decoders throw on a
 * MessagePack str that is not.
 */
#ifndef RD_TEXT_H
#define RD_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct msgpack_packer;

static inline bool rd_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool rd_ends_with(const char *text, const char *suffix)
{
    size_t len = strlen(text), more = strlen(suffix);

    return len >= more && strcmp(text + len - more, suffix) == 0;
}

/* Moves `*at` past `prefix`, if it starts with that. */
bool rd_skip_prefix(const char **at, const char *prefix);

/* Appends an item to the string in `list`, after `separator` unless it is the first. May cut it. */
void rd_join(char *list, size_t size, const char *separator, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* How many of the first bytes are well-formed UTF-8. */
size_t rd_utf8_prefix(const char *data, size_t len);

/* Packs data without loss: as a str if it is UTF-8, else as a bin. */
void rd_pack_bytes_as_text(struct msgpack_packer *packer, const char *data, size_t len);

/* Packs a name or a sentence: always as a str, with '?' for each byte that is not UTF-8. */
void rd_pack_string(struct msgpack_packer *packer, const char *string);

/* Copies a caller's bytes into a C string fit for a log: printable ASCII, cut short with "...". */
const char *rd_printable(char *out, size_t size, const char *data, size_t len);

#endif
