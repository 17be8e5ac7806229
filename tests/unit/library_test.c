/* The parts of libringd that need no daemon: structs that grow, options, and ready replies. */
#include <criterion/criterion.h>
#include <string.h>

#include "client/lib/base/api.h"
#include "client/lib/base/queue_limits.h"
#include "client/lib/ready_replies.h"

static int read_request(ringd_request *ours, const void *theirs)
{
    return rd_read_sized(ours, sizeof *ours, theirs, "ringd_request");
}

Test(library, fields_that_an_older_caller_lacks_are_zero)
{
    ringd_request ours, theirs = {.size = offsetof(ringd_request, key), .id = 5, .key = 6};

    cr_assert_eq(read_request(&ours, &theirs), RINGD_OK);
    cr_assert(ours.id == 5 && ours.key == 0);
}

Test(library, fields_that_a_newer_caller_adds_must_be_zero)
{
    struct {
        ringd_request known;
        uint64_t added;
    } theirs = {{.size = sizeof theirs, .key = 6}, 0};
    ringd_request ours;

    cr_assert_eq(read_request(&ours, &theirs), RINGD_OK);
    cr_assert_eq(ours.key, 6);
    theirs.added = 1;
    cr_assert_eq(read_request(&ours, &theirs), RINGD_E_INVALID);
}

Test(library, a_struct_without_its_size_is_refused_with_the_remedy)
{
    ringd_request ours, theirs = {.id = 5};

    cr_assert_eq(read_request(&ours, &theirs), RINGD_E_INVALID);
    cr_assert(strstr(ringd_last_error(), "RINGD_INIT(ringd_request)"));
}

Test(library, queue_options_that_make_no_sense_are_refused)
{
    const ringd_queue_options wrong[] = {
        {.flags = 1u << 31},
        {.flags = RINGD_QUEUE_IN_ORDER | RINGD_QUEUE_OUT_OF_ORDER},
        {.flags = RINGD_QUEUE_PROFILING | RINGD_QUEUE_NO_PROFILING},
        {.flags = RINGD_QUEUE_PRIORITY, .priority = 128},
        {.priority = 1},
        {.spin_us = -3},
    };
    struct rd_error err;

    for (size_t i = 0; i < sizeof wrong / sizeof wrong[0]; i++)
        cr_assert_eq(rd_queue_options_check(&wrong[i], &err), RINGD_E_INVALID, "case %zu", i);
}

static void keep(struct rd_ready_replies *ready, uint64_t id)
{
    char data[100];
    ringd_reply reply = {.id = id, .data = data, .len = id % sizeof data};

    memset(data, (char)id, sizeof data);
    if (id % 7 == 0)
        reply = (ringd_reply){.id = id, .status = 3, .error = "the cause"};
    cr_assert(rd_ready_replies_prepare(ready));
    rd_ready_replies_add(ready, &reply);
}

static bool comes_next(struct rd_ready_replies *ready, uint64_t id)
{
    char data[100];
    ringd_reply reply;

    memset(data, (char)id, sizeof data);
    rd_ready_replies_take(ready, &reply);
    if (id % 7 == 0)
        return reply.id == id && !reply.data && !reply.len && !strcmp(reply.error, "the cause");
    return reply.id == id && !reply.error && (uintptr_t)reply.data % 16 == 0 &&
           reply.len == id % sizeof data && !memcmp(reply.data, data, reply.len);
}

Test(library, a_steady_flow_of_ready_replies_stays_whole_and_in_bounded_memory)
{
    struct rd_ready_replies ready = {0};

    for (uint64_t id = 0; id < 10; id++)
        keep(&ready, id);
    for (uint64_t id = 0; id < 2000; id++) {
        keep(&ready, id + 10);
        cr_assert(comes_next(&ready, id));
    }
    cr_assert_lt(ready.records.size, 16 << 10);
    rd_ready_replies_free(&ready);
}
