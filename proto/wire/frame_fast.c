/*
 * The fixed-layout header: valid MessagePack, with keys in a fixed order and numbers of a fixed
 * width. Whatever varies in size comes last, so everything else has a constant offset, and the
 * compiler turns each put and take below into a store or a comparison of a few words. The largest
 * request header, with a key and the longest names, takes 252 bytes.
 */
#include "proto/wire/frame_fast.h"

#include <endian.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum {
    FIXMAP = 0x80,
    FIXSTR = 0xa0,
    FALSE = 0xc2,
    TRUE = 0xc3,
    U32 = 0xce,
    U64 = 0xcf,
    I8 = 0xd0,
    I32 = 0xd2,
    STR8 = 0xd9,
};

#define REQUEST_KEYS 14 /* and `key` */
#define REPLY_KEYS 6    /* and two for a profile, and two for state */
#define EVENT_KEYS 5

INLINE size_t width_of(uint8_t tag)
{
    return tag == U64 ? 8 : tag == U32 || tag == I32 ? 4 : 1;
}

/* mempcpy(), which in strict C11 stays a call even for a constant length. */
INLINE uint8_t *put_bytes(uint8_t *at, const void *bytes, size_t len)
{
    return (uint8_t *)memcpy(at, bytes, len) + len;
}

/* Writes a key and the first byte of its value. */
INLINE uint8_t *put(uint8_t *at, const char *key, uint8_t tag)
{
    *at++ = (uint8_t)(FIXSTR | strlen(key));
    at = put_bytes(at, key, strlen(key));
    *at++ = tag;
    return at;
}

INLINE uint8_t *put_number(uint8_t *at, const char *key, uint8_t tag, uint64_t number)
{
    uint64_t big = htobe64(number);

    return put_bytes(put(at, key, tag), (uint8_t *)&big + sizeof big - width_of(tag),
                     width_of(tag));
}

INLINE uint8_t *put_bool(uint8_t *at, const char *key, bool truth)
{
    return put(at, key, truth ? TRUE : FALSE);
}

void rd_frame_write_request(void *out, const struct rd_request_header *header)
{
    size_t type_len = strnlen(header->type_name, RD_MESSAGE_NAME_MAX);
    size_t kernel_len = strnlen(header->kernel, RD_KERNEL_NAME_MAX);
    uint8_t *at = memset(out, 0, RD_HEADER_BYTES);

    *at++ = (uint8_t)(FIXMAP | (REQUEST_KEYS + header->has_key));
    at = put(at, "v", RD_FRAME_VERSION);
    at = put_number(at, "len", U32, header->len);
    at = put_number(at, "id", U64, header->id);
    at = put_number(at, "ts", U64, header->ts);
    at = put_bool(at, "raw", header->raw);
    at = put_number(at, "schema", U64, header->schema);
    at = put_number(at, "client", U64, header->client);
    at = put_number(at, "timeout_us", U64, header->timeout_us);
    at = put_number(at, "priority", I8, (uint64_t)header->priority);
    at = put_bool(at, "profile", header->profile);
    at = put_bool(at, "barrier", header->barrier);
    at = put_bool(at, "chain", header->chain);
    if (header->has_key)
        at = put_number(at, "key", U64, header->key);
    if (type_len)
        at = put_bytes(put(at, "type", (uint8_t)(FIXSTR | type_len)), header->type_name, type_len);
    else
        at = put_number(at, "type", U32, header->type);
    memcpy(put_number(at, "kernel", STR8, kernel_len), header->kernel, kernel_len);
}

void rd_frame_write_reply(void *out, const struct rd_reply_header *header)
{
    uint8_t *at = memset(out, 0, RD_HEADER_BYTES);

    *at++ = (uint8_t)(FIXMAP | (REPLY_KEYS + 2 * header->has_profile + 2 * header->has_state));
    at = put(at, "v", RD_FRAME_VERSION);
    at = put_number(at, "len", U32, header->len);
    at = put_number(at, "id", U64, header->id);
    at = put_number(at, "ts", U64, header->ts);
    at = put_bool(at, "raw", header->raw);
    at = put_number(at, "status", I32, (uint64_t)header->status);
    if (header->has_profile) {
        at = put_number(at, "queue_ns", U64, header->queue_ns);
        at = put_number(at, "run_ns", U64, header->run_ns);
    }
    if (header->has_state) {
        at = put_number(at, "epoch", U64, header->epoch);
        put_number(at, "writes", U64, header->writes);
    }
}

void rd_frame_write_event(void *out, const struct rd_event_header *header)
{
    uint8_t *at = memset(out, 0, RD_HEADER_BYTES);

    *at++ = FIXMAP | EVENT_KEYS;
    at = put(at, "v", RD_FRAME_VERSION);
    at = put_number(at, "len", U32, header->len);
    at = put_bool(at, "raw", header->raw);
    at = put_number(at, "seq", U64, header->seq);
    put_number(at, "epoch", U64, header->epoch);
}

/* After a mismatch it advances as it would have after a match, so it never leaves the header. */
struct cursor {
    const uint8_t *at;
    bool matches;
};

INLINE bool next_key_is(const struct cursor *c, const char *key)
{
    return c->at[0] == (FIXSTR | strlen(key)) && memcmp(c->at + 1, key, strlen(key)) == 0;
}

/* Passes a key, and gives the first byte of its value. */
INLINE uint8_t take(struct cursor *c, const char *key)
{
    c->matches &= next_key_is(c, key);
    c->at += 1 + strlen(key);
    return *c->at++;
}

INLINE void expect(struct cursor *c, const char *key, uint8_t tag)
{
    uint8_t found = take(c, key);

    c->matches &= found == tag;
}

INLINE uint64_t take_number(struct cursor *c, const char *key, uint8_t tag)
{
    uint64_t big = 0;

    expect(c, key, tag);
    memcpy((uint8_t *)&big + sizeof big - width_of(tag), c->at, width_of(tag));
    c->at += width_of(tag);
    return be64toh(big);
}

INLINE bool take_bool(struct cursor *c, const char *key)
{
    uint8_t tag = take(c, key);

    c->matches &= tag == TRUE || tag == FALSE;
    return tag == TRUE;
}

INLINE void take_name(struct cursor *c, size_t len, char *name, size_t max)
{
    if (!rd_name_is_valid((const char *)c->at, len, max)) {
        c->matches = false;
        return;
    }
    memcpy(name, c->at, len);
    c->at += len;
}

bool rd_is_padding(const uint8_t *in, size_t len)
{
    static const uint8_t zeros[RD_HEADER_BYTES];

    return memcmp(in, zeros, len) == 0;
}

static bool matched_whole(const struct cursor *c, const uint8_t *in, int keys)
{
    return c->matches && in[0] == (FIXMAP | keys) &&
           rd_is_padding(c->at, RD_HEADER_BYTES - (size_t)(c->at - in));
}

bool rd_fast_read_request(const uint8_t *in, struct rd_request_header *header)
{
    struct cursor c = {in + 1, true};

    *header = (struct rd_request_header){.has_id = true, .has_priority = true};
    expect(&c, "v", RD_FRAME_VERSION);
    header->len = (uint32_t)take_number(&c, "len", U32);
    header->id = take_number(&c, "id", U64);
    header->ts = take_number(&c, "ts", U64);
    header->raw = take_bool(&c, "raw");
    header->schema = take_number(&c, "schema", U64);
    header->client = take_number(&c, "client", U64);
    header->timeout_us = take_number(&c, "timeout_us", U64);
    header->priority = (int32_t)(take_number(&c, "priority", I8) ^ 0x80) - 0x80;
    header->profile = take_bool(&c, "profile");
    header->barrier = take_bool(&c, "barrier");
    header->chain = take_bool(&c, "chain");
    header->has_key = next_key_is(&c, "key");
    if (header->has_key)
        header->key = take_number(&c, "key", U64);
    if (c.at[sizeof "type"] == U32)
        header->type = (uint32_t)take_number(&c, "type", U32);
    else
        take_name(&c, take(&c, "type") ^ FIXSTR, header->type_name, RD_MESSAGE_NAME_MAX);
    take_name(&c, take_number(&c, "kernel", STR8), header->kernel, RD_KERNEL_NAME_MAX);
    return matched_whole(&c, in, REQUEST_KEYS + header->has_key);
}

bool rd_fast_read_reply(const uint8_t *in, struct rd_reply_header *header)
{
    struct cursor c = {in + 1, true};

    *header = (struct rd_reply_header){0};
    expect(&c, "v", RD_FRAME_VERSION);
    header->len = (uint32_t)take_number(&c, "len", U32);
    header->id = take_number(&c, "id", U64);
    header->ts = take_number(&c, "ts", U64);
    header->raw = take_bool(&c, "raw");
    header->status = (int32_t)take_number(&c, "status", I32);
    header->has_profile = next_key_is(&c, "queue_ns");
    if (header->has_profile) {
        header->queue_ns = take_number(&c, "queue_ns", U64);
        header->run_ns = take_number(&c, "run_ns", U64);
    }
    header->has_state = next_key_is(&c, "epoch");
    if (header->has_state) {
        header->epoch = take_number(&c, "epoch", U64);
        header->writes = take_number(&c, "writes", U64);
    }
    return matched_whole(&c, in, REPLY_KEYS + 2 * header->has_profile + 2 * header->has_state);
}

bool rd_fast_read_event(const uint8_t *in, struct rd_event_header *header)
{
    struct cursor c = {in + 1, true};

    expect(&c, "v", RD_FRAME_VERSION);
    header->len = (uint32_t)take_number(&c, "len", U32);
    header->raw = take_bool(&c, "raw");
    header->seq = take_number(&c, "seq", U64);
    header->epoch = take_number(&c, "epoch", U64);
    return matched_whole(&c, in, EVENT_KEYS);
}
