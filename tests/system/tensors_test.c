/* Tensors through the library's raw payloads and through ringctl. Python has tests of its own. */
#include <poll.h>
#include <stdalign.h>

#include "tests/system/harness.h"

struct spread_request {
    ringd_span x;
    uint32_t x_shape[2];
    ringd_span offset;
    uint32_t offset_shape[1];
    alignas(16) float x_data[8];
    alignas(16) int64_t offset_data[4];
};

static const struct spread_request good = {
    .x = {offsetof(struct spread_request, x_data), 6},
    .x_shape = {2, 3},
    .offset = {offsetof(struct spread_request, offset_data), 2},
    .offset_shape = {2},
};

SYSTEM_TEST(tensors, a_raw_request_with_a_wrong_shape_never_reaches_the_handler)
{
    struct spread_request bad[] = {good, good, good, good, good, good};

    bad[0].x_shape[1] = 4;                                 /* not its number of elements */
    bad[1].offset.len = bad[1].offset_shape[0] = 3;        /* another `batch` */
    bad[2].x.len = bad[2].x_shape[1] = 0;                  /* below its bound */
    bad[3].x.offset += 4;                                  /* not aligned */
    bad[4].x_shape[0] = bad[4].offset_shape[0] = 1u << 20; /* a product that wraps to 0, */
    bad[4].x_shape[1] = 4096, bad[4].x.len = 0;
    bad[5].x.len = 8000, bad[5].x_shape[1] = 4000; /* past the payload */
    daemon_start("tensors");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "tensors");

        for (size_t i = 0; i < COUNT(bad); i++) {
            note("case %zu", i);
            submit(queue, REQUEST(queue, "spread", .id = i), &bad[i], sizeof bad[i]);
            expect_reply(queue, i, RINGD_E_BAD_PAYLOAD);
        }
        call(queue, REQUEST(queue, "spread"), &good, sizeof good);
        ringd_close(queue);
    }
}

SYSTEM_TEST(tensors, ringctl_takes_nested_arrays_and_prints_shape_and_data)
{
    daemon_start("tensors");
    ASSERT_JSON(ringctl("call", "tensors", "--type", "mirror", "{\"flags\": [[true, false]]}"),
                "{'flags': {'shape': [1, 2], 'data': [true, false]},"
                " 'half': {'shape': [], 'data': [1.5]},"
                " 'table': {'shape': [2, 1], 'data': [1, 2]}}");
    ASSERT_MENTIONS(ringctl_refused("call", "tensors", "--type", "mirror", "{\"flags\": [[true]]}"),
                    "field 'flags': shape (1, 1) does not fit tensor<bool>[?<=4, 2]");
    ASSERT_JSON(ringctl("call", "tensors", "--type", "name", "{\"numbers\": [1, 0]}"),
                "{'pets': {'shape': [2], 'data': ['007', 'cat']}}");
    ASSERT_MENTIONS(run_ringctl("describe", "tensors").out, "offset.0: tensor<i64>[batch]");
    ASSERT_MENTIONS(run_ringctl("header", manifest("tensors")).out,
                    "struct { ringd_span data; uint32_t shape[1]; } offset;");
}

/* A request of `spread` for one row of zeros. */
static struct spread_request *row_of(uint32_t length, size_t *len)
{
    struct spread_request *request = allocate(*len = sizeof *request + length * sizeof(float));

    *request = good;
    request->x = (ringd_span){sizeof *request, length};
    request->x_shape[0] = request->offset_shape[0] = request->offset.len = 1;
    request->x_shape[1] = length;
    return request;
}

SYSTEM_TEST(tensors, an_event_loop_is_told_to_poll_when_a_large_request_needs_the_last_replys_room)
{
    size_t len;
    const struct spread_request *request = row_of(4096, &len);
    const ringd_reply *reply = NULL;
    ringd_queue *queue;
    struct pollfd watched = {.events = POLLIN};

    daemon_start("tensors");
    queue = open_queue(LANE, "tensors");
    watched.fd = ringd_fd(queue);
    call(queue, REQUEST(queue, "spread"), request, len);
    submit(queue, REQUEST(queue, "spread"), request, len);
    while (!reply) {
        ASSERT_EQ(poll(&watched, 1, PATIENCE_US / 1000), 1);
        ringd_poll(queue, &reply, 0);
    }
    ASSERT_OK(reply->status);
    ringd_close(queue);
}
