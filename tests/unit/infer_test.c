/* An `infer` as frames, and replies as tensors. */
#include "daemon/broker/net/api/infer.h"

#include "proto/schema/codec.h"
#include "tests/unit/support.h"

static struct rd_description kernel = {.id = "k"};
static struct rd_infer_result result;
static struct rd_buffer frames, replies;
static struct rd_error err;

static void describe(void)
{
    kernel.schema = schema_of("message m; x: u8; reply; y: u8[]");
}

static void release(void)
{
    rd_infer_free(&result);
    rd_buffer_free(&frames);
    rd_buffer_free(&replies);
    rd_schema_free(kernel.schema);
}

TestSuite(infer, .init = describe, .fini = release);

/* With a batch of two rows. */
static int begin(struct rd_infer_request request, uint32_t max_frames)
{
    request.input_count = 1;
    request.inputs = &(struct rd_input){
        "x", rd_datatype_find("UINT8", &err), 2, (int64_t[]){2, 1}, (uint8_t[]){5, 6}, 2};
    return rd_infer_begin(&result, &request, &kernel, 0, max_frames, &frames, &err);
}

static void append_reply(const char *json)
{
    struct rd_buffer msgpack = {0};
    size_t start = rd_frame_begin(&replies), len;
    uint8_t packed[64];

    append_msgpack(&msgpack, json);
    cr_assert(!rd_codec_to_struct(kernel.schema->messages[0].reply, msgpack.data, msgpack.len,
                                  packed, sizeof packed, &len, &err));
    rd_buffer_append(&replies, packed, len);
    rd_frame_end_reply(&replies, start, &(struct rd_reply_header){.raw = true});
    rd_buffer_free(&msgpack);
}

Test(infer, priority_1_is_one_level_above_the_kernels_own_and_larger_numbers_are_lower)
{
    static const int64_t cases[][2] = {{0, 10}, {1, 11}, {2, 10}, {5, 7}, {INT64_MAX, INT8_MIN}};

    kernel.queue.priority = 10;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct rd_request_header header;
        struct rd_batch batch;
        const void *payload;

        rd_infer_free(&result);
        result = (struct rd_infer_result){0};
        frames.len = 0;
        cr_assert(!begin((struct rd_infer_request){.priority = (uint64_t)cases[i][0]}, 2));
        batch = rd_batch_of(frames.data, frames.len);
        cr_assert(!rd_batch_next_request(&batch, &header, &payload, &err));
        cr_expect_eq(header.priority, cases[i][1]);
    }
}

Test(infer, a_batch_over_the_limit_on_frames_is_refused_whole)
{
    cr_expect_eq(begin((struct rd_infer_request){0}, 1), RINGD_E_TOO_BIG);
    cr_expect_eq(frames.len, 0);
}

Test(infer, rows_whose_outputs_differ_in_length_are_an_error)
{
    cr_assert(!begin((struct rd_infer_request){0}, 2));
    append_reply("{'y': [1, 2]}");
    append_reply("{'y': [3]}");
    cr_expect_eq(rd_infer_end(&result, &replies, &err), RINGD_E_BAD_PAYLOAD);
    expect_contains(err.text, "'y' has rows of 2 and of 1");
}

Test(infer, a_batch_of_writes_that_ran_in_part_gets_no_status_that_invites_a_retry)
{
    kernel.messages[0].access = RD_ACCESS_WRITE;
    cr_assert(!begin((struct rd_infer_request){0}, 2));
    append_reply("{'y': []}");
    rd_frame_append_error(&replies, &(struct rd_reply_header){0}, RINGD_E_UNAVAILABLE, NULL);
    cr_expect_eq(rd_infer_end(&result, &replies, &err), RINGD_E_UNDELIVERED);
}
