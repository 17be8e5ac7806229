/* Reads any valid header, walks batches of frames, and appends whole frames. */
#include "proto/wire/frame.h"

#include <inttypes.h>
#include <msgpack.h>
#include <string.h>

#include "proto/base/msgpack_reader.h"
#include "proto/base/text.h"
#include "proto/wire/frame_fast.h"

/* Every key of either direction. Each direction ignores those that are only the other's. */
/* clang-format off */
enum key {
    SCHEMA, KERNEL, TYPE, KEY, CLIENT, TIMEOUT_US, PRIORITY, PROFILE, BARRIER, CHAIN, /* requests */
    V, LEN, ID, TS, RAW,                                                              /* both */
    STATUS, QUEUE_NS, RUN_NS, EPOCH, WRITES,                                          /* replies */
    SEQ,                                                                              /* events */
    KEY_COUNT
};

static const char *const key_names[KEY_COUNT] = {
    "schema", "kernel", "type", "key", "client", "timeout_us", "priority", "profile", "barrier",
    "chain", "v", "len", "id", "ts", "raw", "status", "queue_ns", "run_ns", "epoch", "writes",
    "seq",
};
/* clang-format on */

/* A header's values. Reading goes on after an error, to find the id and the length. */
struct parsed {
    msgpack_object values[KEY_COUNT]; /* nil where absent */
    bool trusted;                     /* its length can be believed */
    int status;                       /* of the first error, which `err` describes */
    struct rd_error *err;
};

#define RECORD_ERROR(parsed, ...)                           \
    ((parsed)->status = (parsed)->status ? (parsed)->status \
                                         : rd_fail((parsed)->err, RINGD_E_BAD_FRAME, __VA_ARGS__))

static bool has(const struct parsed *parsed, enum key key)
{
    return parsed->values[key].type != MSGPACK_OBJECT_NIL;
}

static int next_whole(struct rd_reader *reader, msgpack_object *value, struct rd_error *err)
{
    return rd_reader_next(reader, value, err) ? err->status : rd_reader_skip(reader, value, err);
}

/* Collects the values of the keys from `first` to `last`, from the batch's next header. */
static void read_keys(struct parsed *parsed, const struct rd_batch *batch, enum key first,
                      enum key last)
{
    struct rd_reader reader = {batch->next, RD_HEADER_BYTES};
    struct rd_error cause;
    msgpack_object map, name, value;

    if (batch->left < RD_HEADER_BYTES) {
        RECORD_ERROR(parsed, "a frame starts with a header of %d bytes, but only %zu came",
                     RD_HEADER_BYTES, batch->left);
        return;
    }
    if (rd_reader_next(&reader, &map, &cause) || map.type != MSGPACK_OBJECT_MAP) {
        RECORD_ERROR(parsed,
                     "a frame must start with a MessagePack map, padded with zeros to %d bytes",
                     RD_HEADER_BYTES);
        return;
    }
    parsed->trusted = true;
    for (uint32_t i = 0; i < map.via.map.size; i++) {
        enum key key = first;

        if (next_whole(&reader, &name, &cause) || next_whole(&reader, &value, &cause)) {
            RECORD_ERROR(parsed, "the header's %d bytes: %s", RD_HEADER_BYTES, cause.text);
            parsed->trusted = false;
            return;
        }
        while (key <= last && !rd_value_is_word(&name, key_names[key]))
            key++;
        if (key > last)
            continue;
        if (has(parsed, key)) {
            RECORD_ERROR(parsed, "the header has '%s' twice", key_names[key]);
            parsed->trusted &= key != LEN && key != V;
        }
        parsed->values[key] = value;
    }
    if (!rd_is_padding(reader.next, reader.left))
        RECORD_ERROR(parsed, "the header must be padded with zeros to %d bytes", RD_HEADER_BYTES);
}

static void require(struct parsed *parsed, enum key key)
{
    if (!has(parsed, key))
        RECORD_ERROR(parsed, "the header has no '%s'", key_names[key]);
}

/* Records that the key's value is not what is `wanted`. Does nothing for an absent key. */
static void refuse(struct parsed *parsed, enum key key, const char *wanted)
{
    char text[RD_VALUE_TEXT];

    if (has(parsed, key))
        RECORD_ERROR(parsed, "the header's '%s' must be %s, not %s", key_names[key], wanted,
                     rd_value_describe(&parsed->values[key], text));
}

static uint64_t get_u64(struct parsed *parsed, enum key key)
{
    uint64_t number;

    if (rd_value_unsigned(&parsed->values[key], UINT64_MAX, &number))
        return number;
    refuse(parsed, key, "an unsigned 64-bit integer");
    return 0;
}

static int32_t get_signed(struct parsed *parsed, enum key key, int32_t max, const char *wanted)
{
    int64_t number;

    if (rd_value_signed(&parsed->values[key], -max - 1, max, &number))
        return (int32_t)number;
    refuse(parsed, key, wanted);
    return 0;
}

static bool get_bool(struct parsed *parsed, enum key key)
{
    bool truth = false;

    if (!rd_value_bool(&parsed->values[key], &truth))
        refuse(parsed, key, "true or false");
    return truth;
}

static void get_name(struct parsed *parsed, enum key key, char *name, size_t max,
                     const char *wanted)
{
    const char *data;
    size_t len;

    if (rd_value_bytes(&parsed->values[key], &data, &len) && rd_name_is_valid(data, len, max))
        memcpy(name, data, len);
    else
        refuse(parsed, key, wanted);
}

/* In a frame of another version `len` may mean anything, so it is not trusted either. */
static uint32_t get_len(struct parsed *parsed)
{
    uint64_t version, len;

    if (has(parsed, V) && (!rd_value_unsigned(&parsed->values[V], UINT64_MAX, &version) ||
                           version != RD_FRAME_VERSION)) {
        refuse(parsed, V, "1");
        parsed->trusted = false;
    }
    require(parsed, V);
    require(parsed, LEN);
    if (rd_value_unsigned(&parsed->values[LEN], UINT32_MAX, &len))
        return (uint32_t)len;
    refuse(parsed, LEN, "the payload's length in bytes");
    parsed->trusted = false;
    return 0;
}

/* Moves past a frame whose header was read with this `status`, or else ends the batch as broken. */
static int skip_frame(struct rd_batch *batch, uint32_t len, bool trusted, int status,
                      const void **payload, struct rd_error *err)
{
    size_t present = trusted ? batch->left - RD_HEADER_BYTES : 0;

    if (len > present && !status)
        status = rd_fail(err, RINGD_E_BAD_FRAME,
                         "the header's 'len' is %" PRIu32 ", but only %zu bytes follow it", len,
                         present);
    if (len > present || !trusted) {
        *batch = (struct rd_batch){.done = true, .broken = true};
        *payload = NULL;
        return status;
    }
    *payload = batch->next + RD_HEADER_BYTES;
    batch->next += RD_HEADER_BYTES + (size_t)len;
    batch->left = present - len;
    batch->done = batch->left == 0;
    return status;
}

static int parse_request(struct rd_batch *batch, struct rd_request_header *header,
                         const void **payload, struct rd_error *err)
{
    struct parsed parsed = {.err = err};
    uint64_t index;

    read_keys(&parsed, batch, SCHEMA, RAW);
    *header = (struct rd_request_header){.len = get_len(&parsed)};
    require(&parsed, KERNEL);
    get_name(&parsed, KERNEL, header->kernel, RD_KERNEL_NAME_MAX,
             "a name of up to 63 bytes that matches [a-z_][a-z0-9_]*");
    if (rd_value_unsigned(&parsed.values[TYPE], UINT32_MAX, &index))
        header->type = (uint32_t)index;
    else
        get_name(&parsed, TYPE, header->type_name, RD_MESSAGE_NAME_MAX,
                 "an index, or a name of up to 31 bytes that matches [a-z_][a-z0-9_]*");
    header->id = get_u64(&parsed, ID);
    header->ts = get_u64(&parsed, TS);
    header->raw = get_bool(&parsed, RAW);
    header->schema = get_u64(&parsed, SCHEMA);
    header->client = get_u64(&parsed, CLIENT);
    header->timeout_us = get_u64(&parsed, TIMEOUT_US);
    header->has_id = has(&parsed, ID);
    header->has_key = has(&parsed, KEY);
    header->key = get_u64(&parsed, KEY);
    if (header->key >> 53 && rd_value_is_inexact(&parsed.values[KEY]))
        refuse(&parsed, KEY, "sent as an integer from 2^53 up");
    header->has_priority = has(&parsed, PRIORITY);
    header->priority = get_signed(&parsed, PRIORITY, INT8_MAX, "an integer from -128 to 127");
    header->profile = get_bool(&parsed, PROFILE);
    header->barrier = get_bool(&parsed, BARRIER);
    header->chain = get_bool(&parsed, CHAIN);
    return skip_frame(batch, header->len, parsed.trusted, parsed.status, payload, err);
}

static int parse_reply(struct rd_batch *batch, struct rd_reply_header *header, const void **payload,
                       struct rd_error *err)
{
    struct parsed parsed = {.err = err};

    read_keys(&parsed, batch, V, WRITES);
    *header = (struct rd_reply_header){.len = get_len(&parsed)};
    require(&parsed, STATUS);
    header->status = get_signed(&parsed, STATUS, INT32_MAX, "a 32-bit integer");
    header->id = get_u64(&parsed, ID);
    header->ts = get_u64(&parsed, TS);
    header->raw = get_bool(&parsed, RAW);
    header->has_profile = has(&parsed, QUEUE_NS) || has(&parsed, RUN_NS);
    header->queue_ns = get_u64(&parsed, QUEUE_NS);
    header->run_ns = get_u64(&parsed, RUN_NS);
    header->has_state = has(&parsed, EPOCH) || has(&parsed, WRITES);
    header->epoch = get_u64(&parsed, EPOCH);
    header->writes = get_u64(&parsed, WRITES);
    return skip_frame(batch, header->len, parsed.trusted, parsed.status, payload, err);
}

static int parse_event(struct rd_batch *batch, struct rd_event_header *header, const void **payload,
                       struct rd_error *err)
{
    struct parsed parsed = {.err = err};

    read_keys(&parsed, batch, V, SEQ);
    *header = (struct rd_event_header){.len = get_len(&parsed)};
    require(&parsed, SEQ);
    require(&parsed, EPOCH);
    header->seq = get_u64(&parsed, SEQ);
    header->epoch = get_u64(&parsed, EPOCH);
    header->raw = get_bool(&parsed, RAW);
    return skip_frame(batch, header->len, parsed.trusted, parsed.status, payload, err);
}

struct rd_batch rd_batch_of(const void *data, size_t len)
{
    return (struct rd_batch){.next = data, .left = len};
}

int rd_batch_next_request(struct rd_batch *batch, struct rd_request_header *header,
                          const void **payload, struct rd_error *err)
{
    if (batch->left >= RD_HEADER_BYTES && rd_fast_read_request(batch->next, header))
        return skip_frame(batch, header->len, true, RINGD_OK, payload, err);
    return parse_request(batch, header, payload, err);
}

int rd_batch_next_reply(struct rd_batch *batch, struct rd_reply_header *header,
                        const void **payload, struct rd_error *err)
{
    if (batch->left >= RD_HEADER_BYTES && rd_fast_read_reply(batch->next, header))
        return skip_frame(batch, header->len, true, RINGD_OK, payload, err);
    return parse_reply(batch, header, payload, err);
}

int rd_batch_next_event(struct rd_batch *batch, struct rd_event_header *header,
                        const void **payload, struct rd_error *err)
{
    if (batch->left >= RD_HEADER_BYTES && rd_fast_read_event(batch->next, header))
        return skip_frame(batch, header->len, true, RINGD_OK, payload, err);
    return parse_event(batch, header, payload, err);
}

int rd_frame_read_error(const struct rd_reply_header *header, const void *payload,
                        struct rd_error *err)
{
    struct rd_reader reader = {payload, header->len};
    msgpack_object map, name, value;
    const char *text;
    size_t len;

    if (!rd_reader_next(&reader, &map, err) && map.type == MSGPACK_OBJECT_MAP) {
        while (!next_whole(&reader, &name, err) && !next_whole(&reader, &value, err)) {
            if (rd_value_is_word(&name, "message") && rd_value_bytes(&value, &text, &len)) {
                len = rd_utf8_prefix(text, len < sizeof err->text ? len : sizeof err->text - 1);
                return rd_fail(err, header->status, "%.*s", (int)len, text);
            }
        }
    }
    return rd_fail(err, header->status, "%s", rd_status_text(header->status));
}

struct rd_reply_header rd_reply_to(const struct rd_request_header *request)
{
    return (struct rd_reply_header){.id = request->id, .ts = request->ts, .raw = request->raw};
}

size_t rd_frame_begin(struct rd_buffer *out)
{
    size_t start = out->len;

    rd_buffer_extend(out, RD_HEADER_BYTES);
    return start;
}

void rd_frame_end_request(struct rd_buffer *out, size_t start,
                          const struct rd_request_header *header)
{
    struct rd_request_header whole = *header;

    whole.len = (uint32_t)(out->len - start - RD_HEADER_BYTES);
    if (!out->failed)
        rd_frame_write_request(out->data + start, &whole);
}

void rd_frame_end_reply(struct rd_buffer *out, size_t start, const struct rd_reply_header *header)
{
    struct rd_reply_header whole = *header;

    whole.len = (uint32_t)(out->len - start - RD_HEADER_BYTES);
    if (!out->failed)
        rd_frame_write_reply(out->data + start, &whole);
}

void rd_frame_append_error(struct rd_buffer *out, const struct rd_reply_header *header, int status,
                           const char *message)
{
    struct rd_reply_header failed = *header;
    msgpack_packer packer = rd_buffer_packer(out);
    size_t start = rd_frame_begin(out);

    failed.status = status;
    failed.raw = false;
    msgpack_pack_map(&packer, 2);
    rd_pack_string(&packer, "error");
    rd_pack_string(&packer, rd_status_name(status));
    rd_pack_string(&packer, "message");
    rd_pack_string(&packer, message ? message : rd_status_text(status));
    rd_frame_end_reply(out, start, &failed);
}
