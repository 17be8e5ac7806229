/* Small block-scope reads that wait together run in series, each as if it had the block alone. */
#include "tests/system/faults.h"

#define FOREVER_US 60000000

struct fill {
    uint32_t value, count, hold_us;
};

static void submit_fill(ringd_queue *queue, struct fill fill)
{
    submit(queue, REQUEST(queue, "fill", .id = fill.value), &fill, sizeof fill);
}

static void expect_fill(ringd_queue *queue, uint32_t value, uint32_t count)
{
    const ringd_reply *reply = expect_reply(queue, value, value % 7 == 6 ? 6 : RINGD_OK);
    const ringd_span *span = reply->data;

    if (reply->status)
        return;
    ASSERT_EQ(span->len, count);
    for (uint32_t i = 0; i < count; i++)
        if (((const uint32_t *)((const char *)span + span->offset))[i] != value + i)
            cr_assert_fail("word %u of reply %u is wrong", i, value);
}

/* Mostly what fits a slot; at times more, up to more than a block's shared memory holds. */
static uint32_t count_for(uint32_t value)
{
    static const uint32_t large[] = {41, 42, 43, 500, 3000};

    return value % 23 ? value % 41 : large[value / 23 % 5];
}

/* After a stream of quick messages, a block claims as many at once as it can. */
static ringd_queue *start_streaming(void)
{
    daemon_start(variant("series", ""));

    ringd_queue *queue = open_queue(LANE, "series");

    for (uint32_t value = 0; value < 1000; value++)
        submit_fill(queue, (struct fill){value, 1, 0});
    for (uint32_t value = 0; value < 1000; value++)
        expect_fill(queue, value, 1);
    return queue;
}

SYSTEM_TEST(series, each_message_has_its_own_status_scratch_and_zeroed_reply_of_any_length)
{
    ringd_queue *queue = start_streaming();

    for (uint32_t round = 0; round < 5; round++) {
        for (uint32_t value = 1000 * round; value < 1000 * (round + 1); value++)
            submit_fill(queue, (struct fill){value, count_for(value), value % 97 ? 0 : 50});
        for (uint32_t value = 1000 * round; value < 1000 * (round + 1); value++)
            expect_fill(queue, value, count_for(value));
        submit_fill(queue, (struct fill){0, 2000, 0}); /* alone, it has all their buffers */
        expect_fill(queue, 0, 2000);
    }
    ringd_close(queue);
}

SYSTEM_TEST(series, a_hang_among_quick_messages_is_blamed_on_its_own_at_the_first_restart)
{
    ringd_queue *queue = start_streaming();

    for (uint32_t value = 0; value < 500; value++)
        submit_fill(queue, (struct fill){value, 1, value == 490 ? FOREVER_US : 0});
    for (uint32_t value = 0; value < 500; value++) {
        if (value == 490)
            expect_reply(queue, value, RINGD_E_FAULT);
        else
            expect_fill(queue, value, 1);
    }
    ASSERT_EQ(restarts(), 1);
    ringd_close(queue);
}

SYSTEM_TEST(series, a_pause_does_not_wait_for_all_of_a_series_that_turns_out_slow)
{
    ringd_queue *queue = start_streaming();
    const ringd_reply *reply;
    unsigned answered = 0;

    for (uint32_t value = 0; value < 560; value++)
        submit_fill(queue, (struct fill){value, 1, value < 500 ? 0 : 200000});
    for (uint32_t value = 0; value <= 500; value++)
        expect_fill(queue, value, 1);
    ringctl("pause", "series");
    while (ringd_poll(queue, &reply, 0) == RINGD_OK)
        answered++;
    cr_assert(answered < 40, "%u slow messages ran before the pause", answered);
    ringd_close(queue);
}

SYSTEM_TEST(series, a_reply_comes_zeroed_in_staging_that_another_kernel_has_had)
{
    write_text("wide.cu", "#include <ringd/kernel.h>\n"
                          "RINGD_HANDLER int get(ringd_ctx *, const get_request *, get_reply *)\n"
                          "{ return 0; }\n");

    const char *wide = write_text(
        "wide.yaml", "{id: wide, source: wide.cu, grid: 2,\n"
                     " messages: [{name: get, request: {}, reply: {all: 'u32[3000]'}}]}\n");

    daemon_start("counter");
    ringctl("load", wide);
    ringctl("call", "wide", "{}");
    ringctl("unload", "wide");
    ringctl("load", variant("series", "grid: 1"));

    ringd_queue *queue = open_queue(LANE, "series");

    submit_fill(queue, (struct fill){0, 16000, 0});
    expect_fill(queue, 0, 16000);
    ringd_close(queue);
}
