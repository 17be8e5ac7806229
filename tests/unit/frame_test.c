/* Headers and batches of frames. */
#include "proto/wire/frame.h"

#include "proto/base/json.h"
#include "proto/wire/frame_fast.h"
#include "tests/unit/support.h"

static struct rd_buffer wire;
static struct rd_batch batch;
static struct rd_request_header request;
static const void *payload;
static struct rd_error err;

static void release(void)
{
    rd_buffer_free(&wire);
}

TestSuite(frame, .fini = release);

static void add_frame(const char *header, const char *body)
{
    size_t start = wire.len, padding;

    append_msgpack(&wire, header);
    padding = start + RD_HEADER_BYTES - wire.len;
    memset(rd_buffer_extend(&wire, padding), 0, padding);
    rd_buffer_append(&wire, body, strlen(body));
    batch = rd_batch_of(wire.data, wire.len);
}

static int next(void)
{
    return rd_batch_next_request(&batch, &request, &payload, &err);
}

static struct rd_request_header fullest_request(void)
{
    struct rd_request_header header = {.id = UINT64_MAX,
                                       .ts = 2,
                                       .schema = 3,
                                       .client = 4,
                                       .timeout_us = 5,
                                       .key = 6,
                                       .priority = -128,
                                       .has_key = true,
                                       .has_priority = true,
                                       .raw = true,
                                       .profile = true,
                                       .barrier = true,
                                       .chain = true};

    memset(header.kernel, 'k', RD_KERNEL_NAME_MAX);
    memset(header.type_name, 't', RD_MESSAGE_NAME_MAX);
    return header;
}

static bool same_request(const struct rd_request_header *a, const struct rd_request_header *b)
{
    return a->len == b->len && a->type == b->type && a->id == b->id && a->ts == b->ts &&
           a->schema == b->schema && a->client == b->client && a->timeout_us == b->timeout_us &&
           a->key == b->key && a->priority == b->priority && a->has_key == b->has_key &&
           a->raw == b->raw && a->profile == b->profile && a->barrier == b->barrier &&
           a->chain == b->chain && strcmp(a->kernel, b->kernel) == 0 &&
           strcmp(a->type_name, b->type_name) == 0;
}

/* The same map in another encoding, which the fast path does not know. */
static void widen_map(uint8_t header[RD_HEADER_BYTES])
{
    memmove(header + 2, header, RD_HEADER_BYTES - 2);
    header[2] &= 0x0f;
    header[1] = 0;
    header[0] = 0xde;
}

Test(frame, the_smallest_header_gets_every_default)
{
    add_frame("{'v': 1, 'kernel': 'echo', 'len': 3}", "abc");
    cr_assert_eq(next(), RINGD_OK, "%s", err.text);
    cr_expect(same_request(&request, &(struct rd_request_header){.len = 3, .kernel = "echo"}));
    cr_expect_not(request.has_priority);
    cr_expect_arr_eq(payload, "abc", 3);
    cr_expect(batch.done && !batch.broken);
}

Test(frame, whole_floats_stand_for_integers)
{
    add_frame("{'v': 1.0, 'kernel': 'k', 'len': 1.0, 'id': 7.0, 'type': 2.0, 'priority': -3.0}",
              "x");
    cr_assert_eq(next(), RINGD_OK, "%s", err.text);
    cr_expect(request.id == 7 && request.type == 2 && request.priority == -3);
}

Test(frame, bin_stands_for_str_in_keys_and_names)
{
    add_frame("0x83 c40176 01  a36c656e 00  a66b65726e656c c4026f6b", "");
    cr_assert_eq(next(), RINGD_OK, "%s", err.text);
    cr_expect_str_eq(request.kernel, "ok");
}

Test(frame, unknown_keys_are_ignored_whatever_they_hold)
{
    add_frame("{'trace': {'len': [1, {'v': 9}]}, 'status': 'x', 'v': 1, 'kernel': 'k', 'len': 0}",
              "");
    cr_expect_eq(next(), RINGD_OK, "%s", err.text);
}

Test(frame, a_key_of_zero_is_a_key_and_nil_is_none)
{
    add_frame("{'v': 1, 'kernel': 'k', 'len': 0, 'key': 0}", "");
    add_frame("{'v': 1, 'kernel': 'k', 'len': 0, 'key': null}", "");
    cr_expect(next() == RINGD_OK && request.has_key);
    cr_expect(next() == RINGD_OK && !request.has_key);
}

Test(frame, a_request_header_reads_the_same_by_the_fast_and_the_general_path)
{
    const struct rd_request_header headers[] = {fullest_request(), {.kernel = "k", .type = 70000}};

    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        uint8_t bytes[RD_HEADER_BYTES];

        rd_frame_write_request(bytes, &headers[i]);
        cr_expect(rd_fast_read_request(bytes, &request) && same_request(&request, &headers[i]));
        widen_map(bytes);
        cr_expect_not(rd_fast_read_request(bytes, &request));
        batch = rd_batch_of(bytes, sizeof bytes);
        cr_expect(next() == RINGD_OK && same_request(&request, &headers[i]));
    }
}

Test(frame, the_fast_path_never_disagrees_with_the_general_one)
{
    struct rd_request_header header = fullest_request(), fast;
    unsigned taken = 0;

    for (unsigned change = 0; change < RD_HEADER_BYTES * 256; change++) {
        uint8_t bytes[RD_HEADER_BYTES];

        rd_frame_write_request(bytes, &header);
        bytes[change / 256] = (uint8_t)change;
        if (!rd_fast_read_request(bytes, &fast) || fast.len != 0)
            continue;
        taken++;
        widen_map(bytes);
        batch = rd_batch_of(bytes, sizeof bytes);
        if (next() != RINGD_OK || !same_request(&request, &fast))
            cr_assert_fail("byte %u as 0x%02x", change / 256, change % 256);
    }
    cr_expect_gt(taken, 6 * 8 * 255);
}

Test(frame, a_reply_header_reads_the_same_by_the_fast_and_the_general_path)
{
    for (unsigned variant = 0; variant < 8; variant++) {
        bool profile = variant & 1, state = variant & 2, fixed_layout = variant & 4;
        struct rd_reply_header got, sent = {.status = -28,
                                            .id = 1,
                                            .ts = UINT64_MAX,
                                            .queue_ns = 3,
                                            .run_ns = 4,
                                            .epoch = 5,
                                            .writes = 6,
                                            .has_profile = profile,
                                            .has_state = state,
                                            .raw = true};
        uint8_t bytes[RD_HEADER_BYTES];

        rd_frame_write_reply(bytes, &sent);
        if (!fixed_layout)
            widen_map(bytes);
        cr_expect_eq(rd_fast_read_reply(bytes, &got), fixed_layout);
        batch = rd_batch_of(bytes, sizeof bytes);
        cr_assert_eq(rd_batch_next_reply(&batch, &got, &payload, &err), RINGD_OK, "%s", err.text);
        cr_expect(got.status == -28 && got.id == 1 && got.ts == UINT64_MAX && got.raw);
        cr_expect(got.has_profile == profile && got.has_state == state);
        cr_expect(!profile || (got.queue_ns == 3 && got.run_ns == 4));
        cr_expect(!state || (got.epoch == 5 && got.writes == 6));
    }
}

static void expect_bad_frame(const char *header, const char *cause, bool ends_batch)
{
    rd_buffer_clear(&wire);
    add_frame(header, "x");
    add_frame("{'v': 1, 'kernel': 'after', 'len': 0}", "");
    cr_expect_eq(next(), RINGD_E_BAD_FRAME, "%s", header);
    expect_contains(err.text, cause);
    cr_assert(batch.done == ends_batch && batch.broken == ends_batch, "%s", header);
    if (!ends_batch)
        cr_expect(next() == RINGD_OK && strcmp(request.kernel, "after") == 0);
}

Test(frame, a_bad_frame_of_known_length_does_not_end_the_batch)
{
    static const char *const cases[][2] = {
        {"{'v': 1, 'len': 1}", "no 'kernel'"},
        {"{'len': 1, 'kernel': 'k'}", "no 'v'"},
        {"{'v': 1, 'len': 1, 'kernel': 'Echo\\n'}", "not \"Echo?\""},
        {"{'v': 1, 'len': 1, 'kernel': ''}", "'kernel' must be a name"},
        {"{'v': 1, 'len': 1, 'kernel': 'k', 'type': 'a2345678901234567890123456789012'}", "'type'"},
        {"{'v': 1, 'len': 1, 'kernel': 'k', 'type': -1}", "'type' must be an index"},
        {"{'v': 1, 'len': 1, 'kernel': 'k', 'id': 1.5}", "'id' must be"},
        {"{'v': 1, 'len': 1, 'kernel': 'k', 'raw': 'yes'}", "true or false"},
        {"{'v': 1, 'len': 1, 'kernel': 'k', 'priority': 128}", "-128 to 127"},
        {"0x84 a17601 a36c656e01 a26964 01 a26964 02", "'id' twice"},
        {"0x83 a17601 a36c656e01 a66b65726e656c a16b 00 01", "padded with zeros"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_bad_frame(cases[i][0], cases[i][1], false);
}

Test(frame, a_length_that_cannot_be_trusted_ends_the_batch)
{
    static const char *const cases[][2] = {
        {"{'v': 1, 'kernel': 'k'}", "no 'len'"},
        {"{'v': 1, 'kernel': 'k', 'len': -1}", "'len' must be"},
        {"{'v': 1, 'kernel': 'k', 'len': 4294967296}", "'len' must be"},
        {"{'v': 1, 'kernel': 'k', 'len': 258}", "only 257 bytes follow"},
        {"{'v': 2, 'kernel': 'k', 'len': 1}", "'v' must be 1, not 2"},
        {"0x83 a17601 a36c656e01 a36c656e00", "'len' twice"},
        {"0x83 a17601 a36c656e01 a178 c1", "0xc1"},
        {"0x83 a17601 a36c656e01 a178 ddff000000", "declares 4278190080"},
        {"0x83 a17601 a36c656e01 a178 c6ffffffff00", "ends in the middle"},
        {"0xddff000000", "MessagePack map"},
        {"[[[[1]]]]", "MessagePack map"},
        {"0x00", "MessagePack map"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_bad_frame(cases[i][0], cases[i][1], true);
}

Test(frame, a_bad_frame_still_yields_its_id)
{
    add_frame("{'kernel': 5, 'v': 1, 'len': 0, 'id': 42}", "");
    cr_expect_eq(next(), RINGD_E_BAD_FRAME);
    cr_expect_eq(request.id, 42);
}

Test(frame, an_empty_message_is_one_bad_frame)
{
    batch = rd_batch_of(NULL, 0);
    cr_assert_not(batch.done);
    cr_expect(next() == RINGD_E_BAD_FRAME && batch.done);
}

Test(frame, stray_bytes_after_a_frame_are_one_more_bad_frame)
{
    add_frame("{'v': 1, 'kernel': 'k', 'len': 1, 'id': 9}", "xyz");
    cr_assert(next() == RINGD_OK && !batch.done);
    cr_expect(next() == RINGD_E_BAD_FRAME && batch.broken && request.id == 0);
}

Test(frame, an_error_reply_echoes_the_request_and_is_never_raw)
{
    struct rd_reply_header reply =
        rd_reply_to(&(struct rd_request_header){.id = 5, .ts = 6, .raw = true});
    json_object *body;

    rd_frame_append_error(&wire, &reply, RINGD_E_TOO_BIG, "caf\xc3\xa9 \xff");
    batch = rd_batch_of(wire.data, wire.len);
    cr_assert_eq(rd_batch_next_reply(&batch, &reply, &payload, &err), RINGD_OK);
    cr_expect(reply.id == 5 && reply.ts == 6 && !reply.raw && reply.status == RINGD_E_TOO_BIG);
    cr_assert_eq(rd_json_unpack(payload, reply.len, &body, &err), RINGD_OK);
    cr_expect_str_eq(rd_json_text(body, false),
                     "{\"error\":\"too_big\",\"message\":\"caf\xc3\xa9 ?\"}");
    json_object_put(body);
}

Test(frame, an_error_reply_without_a_message_gets_the_general_text)
{
    struct rd_reply_header reply = {.status = RINGD_E_FULL, .len = 1};

    cr_expect_eq(rd_frame_read_error(&reply, "\xc1", &err), RINGD_E_FULL);
    cr_expect_str_eq(err.text, rd_status_text(RINGD_E_FULL));
}
