/* How a socket queue packs its requests into batches, and what it makes of the answers. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/transport/pending.h"
#include "proto/base/clock.h"
#include "proto/base/json.h"
#include "proto/wire/frame.h"

static struct rd_queue_limits limits;
static struct rd_pending_requests pending;
static struct rd_request_header frames[1024]; /* of the latest batch */

static void open_pending(void)
{
    struct rd_error err;

    limits =
        (struct rd_queue_limits){.kernel = "k", .schema = 77, .capacity = 1024, .message_count = 1};
    cr_assert_eq(rd_pending_init(&pending, &limits, &err), RINGD_OK);
}

static void close_pending(void)
{
    rd_pending_free(&pending);
}

TestSuite(pending, .init = open_pending, .fini = close_pending);

static void add(unsigned count, uint32_t len, struct rd_lane_request request)
{
    while (count--)
        rd_pending_add(&pending, &request, calloc(1, len), len);
}

/* Returns how many frames left. */
static unsigned send_batch(void)
{
    size_t bytes = rd_pending_plan(&pending, true);
    unsigned count = 0;
    const void *payload;
    struct rd_error err;
    void *message;

    if (!bytes)
        return 0;
    message = malloc(bytes);
    rd_pending_pack(&pending, message);
    for (struct rd_batch batch = rd_batch_of(message, bytes); !batch.done; count++)
        cr_assert_eq(rd_batch_next_request(&batch, &frames[count], &payload, &err), RINGD_OK);
    free(message);
    return count;
}

static uint32_t oldest_id(void)
{
    return pending.finished % pending.max_in_flight;
}

/* Answers a batch with replies to the first `count` frames, the last of them with `status`. */
static void answer_batch(uint32_t id, unsigned count, int status)
{
    struct rd_buffer out = {0};

    for (unsigned i = 0; i < count; i++) {
        struct rd_reply_header header = rd_reply_to(&frames[i]);

        if (status && i == count - 1)
            rd_frame_append_error(&out, &header, status, "the cause");
        else
            rd_frame_end_reply(&out, rd_frame_begin(&out), &header);
    }
    rd_pending_unpack(&pending, id, out.data, out.len);
    rd_buffer_free(&out);
}

static void answer(unsigned count, int status)
{
    answer_batch(oldest_id(), count, status);
}

static void expect(unsigned count, int status)
{
    struct rd_lane_reply reply;

    while (count--) {
        cr_assert(rd_pending_take(&pending, &reply));
        cr_assert_eq(reply.status, status, "reply %u has status %d", reply.seq, reply.status);
        free((void *)reply.data);
    }
}

static const struct rd_lane_request plain, chained = {.flags = RD_REQUEST_CHAIN};

Test(pending, requests_gather_while_a_batch_is_in_flight)
{
    add(1, 8, plain);
    cr_assert_eq(send_batch(), 1);
    add(300, 8, plain);
    cr_assert_eq(send_batch(), 0);
    answer(1, RINGD_OK);
    cr_assert_eq(send_batch(), 256);
    cr_assert(frames[255].raw && frames[255].schema == 77 && frames[255].id == 256);
}

Test(pending, a_batch_is_bounded_by_its_bytes)
{
    add(3, 400 << 10, plain);
    cr_assert_eq(send_batch(), 2);
}

Test(pending, a_batch_is_bounded_by_the_replies_that_it_could_get)
{
    limits.messages[0].max_reply_bytes = 16 << 20;
    add(3, 8, plain);
    cr_assert_eq(send_batch(), 1);
}

Test(pending, unsent_bytes_fill_the_queue_before_its_capacity)
{
    add(2, 1 << 20, plain);
    cr_assert_not(rd_pending_has_room(&pending));
    cr_assert_eq(send_batch(), 1);
    cr_assert(rd_pending_has_room(&pending));
}

Test(pending, a_failure_cancels_the_chain_in_later_batches)
{
    add(2, 8, plain);
    answer(send_batch(), 42);
    add(3, 8, chained);
    add(1, 8, plain);
    cr_assert_eq(send_batch(), 1);
    expect(1, RINGD_OK);
    expect(1, 42);
    expect(3, RINGD_E_CANCELLED);
}

Test(pending, a_request_that_expires_while_it_waits_is_never_sent)
{
    add(1, 8, plain);
    add(1, 8, (struct rd_lane_request){.deadline_ns = 1});
    add(1, 8, (struct rd_lane_request){.deadline_ns = rd_now_ns() + 3600 * RD_SECOND});
    cr_assert_eq(send_batch(), 1);
    answer(1, RINGD_OK);
    cr_assert_eq(send_batch(), 1);
    cr_assert(frames[0].id == 2 && frames[0].timeout_us > 0 && frames[0].timeout_us <= 3600000000);
    expect(1, RINGD_OK);
    expect(1, RINGD_E_EXPIRED);
}

Test(pending, a_lost_connection_tells_the_sent_from_the_unsent)
{
    add(2, 8, plain);
    cr_assert_eq(send_batch(), 2);
    add(3, 8, plain);
    rd_pending_fail(&pending, oldest_id(), &(struct rd_error){.status = RINGD_E_DISCONNECTED});
    cr_assert_eq(rd_pending_plan(&pending, false), 0);
    expect(2, RINGD_E_DISCONNECTED);
    expect(3, RINGD_E_UNAVAILABLE);
}

Test(pending, an_error_that_ends_a_batch_answers_the_rest_of_it)
{
    add(5, 8, plain);
    cr_assert_eq(send_batch(), 5);
    answer(3, RINGD_E_LIMIT);
    expect(2, RINGD_OK);
    expect(3, RINGD_E_LIMIT);
}

Test(pending, missing_replies_leave_the_outcome_unknown)
{
    add(3, 8, plain);
    cr_assert_eq(send_batch(), 3);
    answer(1, RINGD_OK);
    expect(1, RINGD_OK);
    expect(2, RINGD_E_DISCONNECTED);
}

Test(pending, a_reply_to_another_request_is_not_believed)
{
    add(2, 8, plain);
    cr_assert_eq(send_batch(), 2);
    frames[0].id = 1;
    answer(2, RINGD_OK);
    expect(2, RINGD_E_DISCONNECTED);
}

Test(pending, a_reply_timeout_bounds_every_requests_time_limit)
{
    pending.reply_timeout_us = 5000000;
    add(1, 8, plain);
    add(1, 8, (struct rd_lane_request){.deadline_ns = rd_now_ns() + 3600 * RD_SECOND});
    cr_assert_eq(send_batch(), 2);
    cr_assert(frames[0].timeout_us == 5000000 && frames[1].timeout_us == 5000000);
}

/* ---- Several batches in flight ---- */

static void allow_overlap(void)
{
    limits.out_of_order = true;
    limits.message_count = 2;
    limits.messages[0].pure = true;
    pending.max_in_flight = RD_MAX_IN_FLIGHT;
}

/* Answers a batch that is not the latest. */
static void answer_from(uint32_t first, unsigned count, int status)
{
    for (unsigned i = 0; i < count; i++)
        frames[i].id = first + i;
    answer(count, status);
}

Test(pending, unordered_batches_overlap_when_enough_wait_and_fewer_than_the_most_are_in_flight)
{
    allow_overlap();
    add(1, 8, plain);
    cr_assert_eq(send_batch(), 1);
    add(127, 8, plain);
    cr_assert_eq(send_batch(), 0);
    add(800, 8, plain);
    for (int i = 1; i < RD_MAX_IN_FLIGHT; i++)
        cr_assert_eq(send_batch(), 256);
    cr_assert_eq(send_batch(), 0);
    answer_from(0, 1, RINGD_OK);
    cr_assert_eq(send_batch(), 159);
}

Test(pending, a_batch_that_ends_early_waits_for_older_ones_and_ends_only_once)
{
    const struct rd_error lost = {.status = RINGD_E_DISCONNECTED};
    struct rd_lane_reply reply;

    allow_overlap();
    add(768, 8, plain);
    cr_assert_eq(send_batch() + send_batch() + send_batch(), 768);
    answer_batch(2, 256, RINGD_OK);
    rd_pending_fail(&pending, 1, &lost);
    for (uint32_t id = 2; id <= RD_MAX_IN_FLIGHT; id++)
        rd_pending_fail(&pending, id, &lost);
    cr_assert(!rd_pending_take(&pending, &reply));

    answer_from(0, 256, RINGD_OK);
    expect(256, RINGD_OK);
    expect(256, RINGD_E_DISCONNECTED);
    expect(256, RINGD_OK);
    cr_assert(!rd_pending_take(&pending, &reply));
}

Test(pending, any_request_that_needs_an_order_ends_the_overlap_until_it_is_answered)
{
    const struct {
        uint32_t len;
        struct rd_lane_request request;
    } cases[] = {{8, {.type = 1}}, {8, {.flags = RD_REQUEST_BARRIER}}, {8, chained}, {4097, plain}};

    allow_overlap();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        add(1, 8, plain);
        cr_assert_eq(send_batch(), 1);
        add(1, cases[i].len, cases[i].request);
        add(767, 8, plain);
        cr_assert_eq(send_batch(), 0, "case %zu passed what was before it", i);
        answer(1, RINGD_OK);
        cr_assert_eq(send_batch(), 256);
        cr_assert_eq(send_batch(), 0, "case %zu was passed", i);
        answer(256, RINGD_OK);

        uint32_t first = pending.sent;

        cr_assert_eq(send_batch() + send_batch(), 512);
        answer_from(first, 256, RINGD_OK);
        answer_from(first + 256, 256, RINGD_OK);
        expect(769, RINGD_OK);
    }
}

Test(pending, only_reads_of_a_kernel_without_routes_overlap)
{
    const struct {
        enum rd_access access;
        unsigned routes;
        bool overlaps;
    } cases[] = {{RD_ACCESS_READ, 0, true},
                 {RD_ACCESS_READ, 1, false},
                 {RD_ACCESS_WRITE, 0, false},
                 {RD_ACCESS_KEYED, 0, false}};
    struct rd_type empty = {0};
    struct rd_schema schema = {.messages = {{.request = &empty}}};
    const ringd_queue_options options = {.flags = RINGD_QUEUE_OUT_OF_ORDER};

    pending.max_in_flight = RD_MAX_IN_FLIGHT;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        uint32_t first = pending.sent;
        struct rd_error err;
        struct rd_description kernel = {.id = "k",
                                        .queue_capacity = 1024,
                                        .schema = &schema,
                                        .route_count = cases[i].routes,
                                        .message_count = 1,
                                        .messages = {{.name = "m", .access = cases[i].access}}};

        cr_assert_eq(rd_queue_limits_fill(&limits, &kernel, &options, &err), RINGD_OK);
        add(512, 8, plain);
        cr_assert_eq(send_batch(), 256);
        cr_assert_eq(send_batch(), cases[i].overlaps ? 256 : 0, "case %zu", i);
        answer_from(first, 256, RINGD_OK);
        cr_assert_eq(send_batch(), cases[i].overlaps ? 0 : 256, "case %zu", i);
        answer_from(first + 256, 256, RINGD_OK);
        expect(512, RINGD_OK);
    }
}

Test(pending, batches_go_one_at_a_time_in_order_or_where_replies_may_be_large)
{
    for (int in_order = 0; in_order < 2; in_order++) {
        allow_overlap();
        limits.out_of_order = !in_order;
        limits.messages[0].max_reply_bytes = in_order ? 0 : 4096;
        add(512, 8, plain);
        for (int batch = 0; batch < 2; batch++) {
            cr_assert_eq(send_batch(), 256);
            cr_assert_eq(send_batch(), 0);
            answer(256, RINGD_OK);
        }
        expect(512, RINGD_OK);
    }
}

Test(pending, each_batch_in_flight_has_its_own_outcome)
{
    allow_overlap();
    add(800, 8, plain);
    cr_assert_eq(send_batch() + send_batch() + send_batch(), 768);
    answer_from(0, 10, RINGD_E_LIMIT);
    rd_pending_fail(&pending, oldest_id(), &(struct rd_error){.status = RINGD_E_DISCONNECTED});
    answer_from(512, 256, RINGD_OK);
    cr_assert_eq(rd_pending_plan(&pending, false), 0);
    expect(9, RINGD_OK);
    expect(247, RINGD_E_LIMIT);
    expect(256, RINGD_E_DISCONNECTED);
    expect(256, RINGD_OK);
    expect(32, RINGD_E_UNAVAILABLE);
}

Test(pending, an_expired_request_is_answered_after_the_batches_before_it)
{
    allow_overlap();
    add(1, 8, plain);
    cr_assert_eq(send_batch(), 1);
    add(1, 8, (struct rd_lane_request){.deadline_ns = 1});
    add(200, 8, plain);
    cr_assert_eq(send_batch(), 0);
    answer(1, RINGD_OK);
    cr_assert_eq(send_batch(), 200);
    expect(1, RINGD_OK);
    expect(1, RINGD_E_EXPIRED);
}
