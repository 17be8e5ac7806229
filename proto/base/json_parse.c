/*
 * Reads JSON text (RFC 8259, with NaN and Infinity) as MessagePack, in one pass.
 *
 * json-c's parser is not used. It clamps an integer that 64 bits cannot hold without a word, and
 * its tree can take 300 times the text's size, which a daemon cannot grant its callers. What is
 * written here is at most three times as long as the text.
 */
#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <msgpack.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/field_path.h"
#include "proto/base/json.h"
#include "proto/base/text.h"

#define NAME_TEXT 64

struct parser {
    const char *start, *at, *end;
    struct rd_buffer *out;
    msgpack_packer packer;
    bool allow_wide;
    struct rd_error *err;
};

/* A member's key as it was written, or else an element's index. */
struct place {
    const struct place *parent;
    const char *key;
    size_t key_len;
    uint32_t index;
    unsigned depth;
};

static int bad_syntax(const struct parser *p, const char *what)
{
    return rd_fail(p->err, RINGD_E_INVALID, "not valid JSON: %s at offset %zu",
                   p->at < p->end ? what : "it ends too early", (size_t)(p->at - p->start));
}

/* Puts the path of `place` in front of the error. `inner` is the part below it, or NULL. */
static int locate(const struct place *place, struct rd_field_path *inner,
                  const struct rd_field_path *innermost, struct rd_error *err)
{
    char name[NAME_TEXT];
    struct rd_field_path path;

    if (!place->parent)
        return rd_field_locate(innermost, err);
    path = (struct rd_field_path){
        .name = place->key ? rd_printable(name, sizeof name, place->key, place->key_len) : NULL,
        .index = place->index};
    if (inner)
        inner->parent = &path;
    return locate(place->parent, &path, innermost ? innermost : &path, err);
}

static bool take(struct parser *p, char wanted)
{
    bool found = p->at < p->end && *p->at == wanted;

    p->at += found;
    return found;
}

static bool take_word(struct parser *p, const char *word)
{
    size_t len = strlen(word);
    bool found = (size_t)(p->end - p->at) >= len && memcmp(p->at, word, len) == 0;

    p->at += found ? len : 0;
    return found;
}

static bool take_digits(struct parser *p)
{
    const char *first = p->at;

    while (p->at < p->end && *p->at >= '0' && *p->at <= '9')
        p->at++;
    return p->at > first;
}

static void skip_space(struct parser *p)
{
    while (p->at < p->end && (*p->at == ' ' || *p->at == '\n' || *p->at == '\r' || *p->at == '\t'))
        p->at++;
}

/* ---- Heads, whose counts are known only after their contents ---- */

/* Leaves one byte, which is enough for most. Returns where that is. */
static size_t begin_head(struct parser *p)
{
    rd_buffer_extend(p->out, 1);
    return p->out->len - 1;
}

static void end_head(struct parser *p, size_t at, int (*pack)(msgpack_packer *, size_t),
                     size_t count)
{
    size_t contents_end = p->out->len, len;
    uint8_t head[5];

    pack(&p->packer, count);
    if (p->out->failed)
        return;
    len = p->out->len-- - contents_end;
    if (len == 1) {
        p->out->data[at] = p->out->data[contents_end];
        return;
    }
    memcpy(head, p->out->data + contents_end, len);
    memmove(p->out->data + at + len, p->out->data + at + 1, contents_end - at - 1);
    memcpy(p->out->data + at, head, len);
}

/* ---- Strings ---- */

/* The four digits after a \u, or -1. */
static long take_code_unit(struct parser *p)
{
    char digits[5] = "";

    for (int i = 0; i < 4; i++) {
        if (p->at == p->end || !isxdigit((unsigned char)*p->at))
            return -1;
        digits[i] = *p->at++;
    }
    return strtol(digits, NULL, 16);
}

static int read_code_point(struct parser *p)
{
    long code = take_code_unit(p), low;
    uint8_t bytes[4];
    int len;

    if (code < 0)
        return bad_syntax(p, "expected four hexadecimal digits");
    if (code >= 0xd800 && code < 0xe000) {
        if (code >= 0xdc00 || !take_word(p, "\\u") || (low = take_code_unit(p)) < 0xdc00 ||
            low >= 0xe000)
            return bad_syntax(p, "half of a surrogate pair");
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
    }
    len = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (int i = len - 1; i > 0; i--, code >>= 6)
        bytes[i] = 0x80 | (code & 0x3f);
    bytes[0] = (uint8_t)(len > 1 ? 0xff00 >> len | code : code);
    rd_buffer_append(p->out, bytes, (size_t)len);
    return 0;
}

static int read_escape(struct parser *p)
{
    static const char written[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";

    for (size_t i = 0; written[i]; i++) {
        if (take(p, written[i])) {
            rd_buffer_append(p->out, &meant[i], 1);
            return 0;
        }
    }
    return take(p, 'u') ? read_code_point(p) : bad_syntax(p, "an unknown escape");
}

/* After its opening quote. One that is not UTF-8 becomes a bin. */
static int read_string(struct parser *p)
{
    size_t head = begin_head(p);
    bool is_text = true;

    for (;;) {
        const char *run = p->at;
        size_t len;

        while (p->at < p->end && *p->at != '"' && *p->at != '\\')
            p->at++;
        len = (size_t)(p->at - run);
        is_text = is_text && rd_utf8_prefix(run, len) == len;
        rd_buffer_append(p->out, run, len);
        if (take(p, '"'))
            break;
        if (!take(p, '\\'))
            return bad_syntax(p, "expected '\"'");
        if (read_escape(p))
            return p->err->status;
    }
    end_head(p, head, is_text ? msgpack_pack_str : msgpack_pack_bin, p->out->len - head - 1);
    return 0;
}

/* ---- Numbers ---- */

/* False if it needs more than 64 bits. */
static bool pack_integer(struct parser *p, const char *text)
{
    bool negative = *text == '-';
    uint64_t magnitude = 0;

    for (text += negative; text < p->at; text++)
        if (__builtin_mul_overflow(magnitude, 10, &magnitude) ||
            __builtin_add_overflow(magnitude, *text - '0', &magnitude))
            return false;
    if (!negative)
        msgpack_pack_uint64(&p->packer, magnitude);
    else if (magnitude <= (uint64_t)INT64_MAX + 1)
        msgpack_pack_int64(&p->packer, (int64_t)(0 - magnitude));
    else
        return false;
    return true;
}

/* Whatever the program's locale. The text is given its NUL in the output's spare room. */
static double to_double(struct parser *p, const char *text)
{
    size_t len = (size_t)(p->at - text);
    char *copy = rd_buffer_extend(p->out, len + 1);
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    double number = 0;

    p->out->failed |= !plain;
    if (copy && plain) {
        *(char *)mempcpy(copy, text, len) = '\0';
        number = strtod_l(copy, NULL, plain);
        p->out->len -= len + 1;
    }
    if (plain)
        freelocale(plain);
    return number;
}

static int read_number(struct parser *p, const struct place *place)
{
    const char *text = p->at, *integer_end;
    bool negative = take(p, '-');
    int shown;
    double number;

    if (!take(p, '0') && !take_digits(p)) {
        if (!take_word(p, "Infinity"))
            return bad_syntax(p, "expected a value");
        return msgpack_pack_double(&p->packer, negative ? -INFINITY : INFINITY);
    }
    integer_end = p->at;
    if (take(p, '.') && !take_digits(p))
        return bad_syntax(p, "expected a digit");
    if (take(p, 'e') || take(p, 'E')) {
        if (!take(p, '+'))
            take(p, '-');
        if (!take_digits(p))
            return bad_syntax(p, "expected a digit");
    }
    if (p->at == integer_end && pack_integer(p, text))
        return 0;

    number = to_double(p, text);
    shown = p->at - text < 40 ? (int)(p->at - text) : 40;
    if (isinf(number))
        rd_fail(p->err, RINGD_E_BAD_PAYLOAD, "%.*s is too large for any number type", shown, text);
    else if (p->at == integer_end && !p->allow_wide)
        rd_fail(p->err, RINGD_E_BAD_PAYLOAD, "the integer %.*s does not fit 64 bits", shown, text);
    else
        return msgpack_pack_double(&p->packer, number);
    return locate(place, NULL, NULL, p->err);
}

/* ---- Values ---- */

static int read_value(struct parser *p, const struct place *place);

static int read_key(struct parser *p, struct place *member)
{
    skip_space(p);
    if (!take(p, '"'))
        return bad_syntax(p, "expected a key in double quotes");
    member->key = p->at;
    if (read_string(p))
        return p->err->status;
    member->key_len = (size_t)(p->at - 1 - member->key);
    skip_space(p);
    return take(p, ':') ? 0 : bad_syntax(p, "expected ':'");
}

/* After its opening bracket. */
static int read_container(struct parser *p, const struct place *place, bool is_object)
{
    struct place item = {.parent = place, .depth = place->depth + 1};
    size_t head = begin_head(p);

    if (item.depth >= RD_JSON_MAX_DEPTH)
        return bad_syntax(p, "nesting too deep");
    skip_space(p);
    for (; !take(p, is_object ? '}' : ']'); item.index++) {
        if (item.index && !take(p, ','))
            return bad_syntax(p, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
        if ((is_object && read_key(p, &item)) || read_value(p, &item))
            return p->err->status;
        skip_space(p);
    }
    end_head(p, head, is_object ? msgpack_pack_map : msgpack_pack_array, item.index);
    return 0;
}

static int read_value(struct parser *p, const struct place *place)
{
    skip_space(p);
    if (take(p, '"'))
        return read_string(p);
    if (take(p, '{'))
        return read_container(p, place, true);
    if (take(p, '['))
        return read_container(p, place, false);
    if (take_word(p, "true"))
        return msgpack_pack_true(&p->packer);
    if (take_word(p, "false"))
        return msgpack_pack_false(&p->packer);
    if (take_word(p, "null"))
        return msgpack_pack_nil(&p->packer);
    if (take_word(p, "NaN"))
        return msgpack_pack_double(&p->packer, NAN);
    return read_number(p, place);
}

static int convert(const char *text, size_t len, bool allow_wide, struct rd_buffer *out,
                   struct rd_error *err)
{
    struct parser p = {text, text, text + len, out, rd_buffer_packer(out), allow_wide, err};

    if (len > INT32_MAX)
        return rd_fail(err, RINGD_E_INVALID, "the JSON is longer than 2 GiB");
    if (read_value(&p, &(struct place){0}))
        return err->status;
    skip_space(&p);
    return p.at < p.end ? bad_syntax(&p, "more follows the value") : rd_buffer_check(out, err);
}

int rd_json_to_msgpack(const char *text, size_t len, struct rd_buffer *out, struct rd_error *err)
{
    return convert(text, len, true, out, err);
}

static int parse(const char *text, size_t len, bool allow_wide, json_object **value,
                 struct rd_error *err)
{
    struct rd_buffer packed = {0};
    int status = convert(len ? text : "", len, allow_wide, &packed, err);

    *value = NULL;
    if (!status)
        status = rd_json_unpack(packed.data, packed.len, value, err);
    rd_buffer_free(&packed);
    return status;
}

int rd_json_parse(const char *text, size_t len, json_object **value, struct rd_error *err)
{
    return parse(text, len, true, value, err);
}

int rd_json_parse_untyped(const char *text, size_t len, json_object **value, struct rd_error *err)
{
    return parse(text, len, false, value, err);
}
