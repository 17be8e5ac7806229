/* Batches of frames. Any header that is accepted must survive being written and read again. */
#include "proto/wire/frame.h"
#include "tests/fuzz/fuzz.h"

static void check_rewritten(struct rd_request_header header)
{
    uint8_t first[RD_HEADER_BYTES], second[RD_HEADER_BYTES];
    struct rd_batch batch = rd_batch_of(first, sizeof first);
    const void *payload;
    struct rd_error err;

    header.len = 0;
    rd_frame_write_request(first, &header);
    REQUIRE(rd_batch_next_request(&batch, &header, &payload, &err) == RINGD_OK);
    rd_frame_write_request(second, &header);
    REQUIRE(memcmp(first, second, sizeof first) == 0);
}

static void read_batch(const uint8_t *data, size_t size)
{
    struct rd_request_header request;
    struct rd_reply_header reply;
    struct rd_event_header event;
    const void *payload;
    struct rd_error err;

    for (struct rd_batch batch = rd_batch_of(data, size); !batch.done;) {
        if (rd_batch_next_request(&batch, &request, &payload, &err)) {
            require_explained(&err);
        } else {
            REQUIRE((const uint8_t *)payload + request.len <= data + size);
            check_rewritten(request);
        }
    }
    for (struct rd_batch batch = rd_batch_of(data, size); !batch.done;)
        if (!rd_batch_next_reply(&batch, &reply, &payload, &err) && reply.status)
            REQUIRE(rd_frame_read_error(&reply, payload, &err) == reply.status);
    for (struct rd_batch batch = rd_batch_of(data, size); !batch.done;) {
        if (rd_batch_next_event(&batch, &event, &payload, &err))
            require_explained(&err);
        else
            REQUIRE((const uint8_t *)payload + event.len <= data + size);
    }
}

/* The first byte says how much of the rest is the first header, which is padded for the fuzzer. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size || data[0] >= size)
        return 0;

    size_t head = data[0], rest = size - 1 - head;
    uint8_t *padded = calloc(1, RD_HEADER_BYTES + rest);

    REQUIRE(padded);
    memcpy(padded, data + 1, head);
    memcpy(padded + RD_HEADER_BYTES, data + 1 + head, rest);
    read_batch(padded, RD_HEADER_BYTES + rest);
    read_batch(data, size);
    free(padded);
    return 0;
}
