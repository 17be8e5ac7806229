/* Small operations on strings, and the checking and repair of UTF-8. */
#include "proto/base/text.h"

#include <msgpack.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

bool rd_skip_prefix(const char **at, const char *prefix)
{
    bool found = rd_starts_with(*at, prefix);

    *at += found ? strlen(prefix) : 0;
    return found;
}

void rd_join(char *list, size_t size, const char *separator, const char *format, ...)
{
    va_list args;

    if (*list)
        strncat(list, separator, size - strlen(list) - 1);
    va_start(args, format);
    vsnprintf(list + strlen(list), size - strlen(list), format, args);
    va_end(args);
}

/* The length of the character of several bytes at `data`, or 0 if there is none. */
static size_t sequence_length(const uint8_t *data, size_t left)
{
    static const uint32_t min_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t len = data[0] >= 0xf0 ? 4 : data[0] >= 0xe0 ? 3 : 2;
    uint32_t code = data[0] & (0x7fu >> len);

    if (data[0] < 0xc0 || data[0] >= 0xf8 || len > left)
        return 0;
    for (size_t i = 1; i < len; i++) {
        if ((data[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (data[i] & 0x3f);
    }
    if (code < min_code[len] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return 0;
    return len;
}

size_t rd_utf8_prefix(const char *data, size_t len)
{
    const uint8_t *bytes = (const uint8_t *)data;
    size_t at = 0;

    while (at < len) {
        size_t step = bytes[at] < 0x80 ? 1 : sequence_length(bytes + at, len - at);

        if (step == 0)
            break;
        at += step;
    }
    return at;
}

void rd_pack_bytes_as_text(msgpack_packer *packer, const char *data, size_t len)
{
    if (rd_utf8_prefix(data, len) == len)
        msgpack_pack_str_with_body(packer, data, len);
    else
        msgpack_pack_bin_with_body(packer, data, len);
}

void rd_pack_string(msgpack_packer *packer, const char *string)
{
    size_t len = strlen(string);

    msgpack_pack_str(packer, len);
    for (size_t at = 0; at < len; at++) {
        size_t good = rd_utf8_prefix(string + at, len - at);

        msgpack_pack_str_body(packer, string + at, good);
        at += good;
        if (at < len)
            msgpack_pack_str_body(packer, "?", 1);
    }
}

const char *rd_printable(char *out, size_t size, const char *data, size_t len)
{
    size_t kept = len < size ? len : size - sizeof "...";

    for (size_t i = 0; i < kept; i++)
        out[i] = (char)(data[i] >= ' ' && data[i] <= '~' ? data[i] : '?');
    out[kept] = '\0';
    if (kept < len)
        memcpy(out + kept, "...", sizeof "...");
    return out;
}
