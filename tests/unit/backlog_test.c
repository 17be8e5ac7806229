/* How a socket queue packs its requests into batches, and what it makes of the answers. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/backlog.h"
#include "proto/clock.h"
#include "proto/frame.h"

static struct rd_terms terms;
static struct rd_backlog backlog;
static struct rd_request_header frames[1024]; /* of the batch in flight */

static void open_backlog(void)
{
    struct rd_error err;

    terms = (struct rd_terms){.kernel = "k", .schema = 77, .capacity = 1024, .message_count = 1};
    cr_assert_eq(rd_backlog_init(&backlog, &terms, &err), RINGD_OK);
}

static void close_backlog(void)
{
    rd_backlog_free(&backlog);
}

TestSuite(backlog, .init = open_backlog, .fini = close_backlog);

static void add(unsigned count, uint32_t len, struct rd_lane_request request)
{
    while (count--)
        rd_backlog_add(&backlog, &request, calloc(1, len), len);
}

/* Returns how many frames left. */
static unsigned send_batch(void)
{
    size_t bytes = rd_backlog_plan(&backlog, true);
    unsigned count = 0;
    const void *payload;
    struct rd_error err;
    void *message;

    if (!bytes)
        return 0;
    message = malloc(bytes);
    rd_backlog_pack(&backlog, message);
    for (struct rd_batch batch = rd_batch_of(message, bytes); !batch.done; count++)
        cr_assert_eq(rd_batch_next_request(&batch, &frames[count], &payload, &err), RINGD_OK);
    free(message);
    return count;
}

/* Answers the first `count` frames in flight, the last of them with `status`. */
static void answer(unsigned count, int status)
{
    struct rd_buffer out = {0};

    for (unsigned i = 0; i < count; i++) {
        struct rd_reply_header header = rd_reply_to(&frames[i]);

        if (status && i == count - 1)
            rd_frame_append_error(&out, &header, status, "the cause");
        else
            rd_frame_end_reply(&out, rd_frame_begin(&out), &header);
    }
    rd_backlog_unpack(&backlog, out.data, out.len);
    rd_buffer_free(&out);
}

static void expect(unsigned count, int status)
{
    struct rd_lane_reply reply;

    while (count--) {
        cr_assert(rd_backlog_take(&backlog, &reply));
        cr_assert_eq(reply.status, status, "reply %u has status %d", reply.seq, reply.status);
        free((void *)reply.data);
    }
}

static const struct rd_lane_request plain, chained = {.flags = RD_REQUEST_CHAIN};

Test(backlog, requests_gather_while_a_batch_is_in_flight)
{
    add(1, 8, plain);
    cr_assert_eq(send_batch(), 1);
    add(300, 8, plain);
    cr_assert_eq(send_batch(), 0);
    answer(1, RINGD_OK);
    cr_assert_eq(send_batch(), 256);
    cr_assert(frames[255].raw && frames[255].schema == 77 && frames[255].id == 256);
}

Test(backlog, a_batch_is_bounded_by_its_bytes)
{
    add(3, 400 << 10, plain);
    cr_assert_eq(send_batch(), 2);
}

Test(backlog, a_batch_is_bounded_by_the_replies_that_it_could_get)
{
    terms.messages[0].max_reply_bytes = 16 << 20;
    add(3, 8, plain);
    cr_assert_eq(send_batch(), 1);
}

Test(backlog, unsent_bytes_fill_the_queue_before_its_capacity)
{
    add(2, 1 << 20, plain);
    cr_assert_not(rd_backlog_has_room(&backlog));
    cr_assert_eq(send_batch(), 1);
    cr_assert(rd_backlog_has_room(&backlog));
}

Test(backlog, a_failure_cancels_the_chain_in_later_batches)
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

Test(backlog, a_request_that_expires_while_it_waits_is_never_sent)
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

Test(backlog, a_lost_connection_tells_the_sent_from_the_unsent)
{
    add(2, 8, plain);
    cr_assert_eq(send_batch(), 2);
    add(3, 8, plain);
    rd_backlog_fail(&backlog, RINGD_E_DISCONNECTED);
    cr_assert_eq(rd_backlog_plan(&backlog, false), 0);
    expect(2, RINGD_E_DISCONNECTED);
    expect(3, RINGD_E_UNAVAILABLE);
}

Test(backlog, an_error_that_ends_a_batch_answers_the_rest_of_it)
{
    add(5, 8, plain);
    cr_assert_eq(send_batch(), 5);
    answer(3, RINGD_E_LIMIT);
    expect(2, RINGD_OK);
    expect(3, RINGD_E_LIMIT);
}

Test(backlog, missing_replies_leave_the_outcome_unknown)
{
    add(3, 8, plain);
    cr_assert_eq(send_batch(), 3);
    answer(1, RINGD_OK);
    expect(1, RINGD_OK);
    expect(2, RINGD_E_DISCONNECTED);
}

Test(backlog, a_reply_to_another_request_is_not_believed)
{
    add(2, 8, plain);
    cr_assert_eq(send_batch(), 2);
    frames[0].id = 1;
    answer(2, RINGD_OK);
    expect(2, RINGD_E_DISCONNECTED);
}

Test(backlog, a_wires_patience_bounds_every_requests_time_limit)
{
    backlog.patience_us = 5000000;
    add(1, 8, plain);
    add(1, 8, (struct rd_lane_request){.deadline_ns = rd_now_ns() + 3600 * RD_SECOND});
    cr_assert_eq(send_batch(), 2);
    cr_assert(frames[0].timeout_us == 5000000 && frames[1].timeout_us == 5000000);
}
