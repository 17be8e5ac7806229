/* A lone request that outgrows its slot arrives whole, by its preview or from the arena. */
#include "proto/wire/lane.h"
#include "tests/system/harness.h"

SYSTEM_TEST(preview, lone_requests_arrive_whole_as_their_lengths_repeat_grow_and_shrink)
{
    unsigned short seed[3] = {1, 2, 3};
    uint64_t id = 0;

    daemon_start("echo");

    ringd_queue *queue = open_queue(LANE, "echo");

    for (size_t len = RD_INLINE_BYTES - 2; len < RD_PREVIEW_BYTES + 50; len += 1 + len / 400) {
        const size_t lengths[] = {len, len, 8 + (size_t)nrand48(seed) % len, len};

        for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++, id++) {
            submit_echo(queue, lengths[i], id);
            expect_echo(queue, lengths[i], id);
        }
    }
    ringd_close(queue);
}

SYSTEM_TEST(preview, a_request_that_follows_a_previewed_one_at_once_is_not_mixed_with_it)
{
    daemon_start("echo");

    ringd_queue *queue = open_queue(LANE, "echo");

    for (uint64_t id = 0; id < 2000; id += 2) {
        submit_echo(queue, 1000, id);
        submit_echo(queue, id % 4 ? 1000 : 100, id + 1);
        expect_echo(queue, 1000, id);
        expect_echo(queue, id % 4 ? 1000 : 100, id + 1);
    }
    ringd_close(queue);
}
