/* Callers that come and go, and what becomes of their lanes' memory. */
#include <sys/mman.h>

#include "tests/system/harness/http.h"
#include "tests/system/harness/users.h"
#include "tests/system/harness/work.h"

#define SPARE_BYTES "ringd_spare_lane_bytes"

struct mapping {
    char *at;
    size_t bytes;
    unsigned long inode;
};

/* Of the one lane that the test has open. */
static struct mapping find_lane(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512] = "", *rest;
    uintptr_t from, to;

    while (!strstr(line, "ringd-lane"))
        cr_assert(fgets(line, sizeof line, maps), "no lane is mapped");
    fclose(maps);
    from = strtoul(line, &rest, 16);
    to = strtoul(rest + 1, &rest, 16);
    return (struct mapping){(char *)from, to - from, strtoul(strchr(rest, ':') + 3, NULL, 10)};
}

static int call_for_ever(unsigned index)
{
    ringd_queue *queue = worker_queue("work");
    const ringd_request request = {.size = sizeof request};
    const ringd_reply *reply;

    (void)index;
    while (!ringd_call(queue, &request, &QUICK_JOB, sizeof QUICK_JOB, &reply, PATIENCE_US))
        usleep(100);
    return 0;
}

/* With traffic that leaves no lull to unpin spares in. */
static void start_busy(const char *more)
{
    daemon_start_monitored("work", more);
    ringctl("load", "echo");
    start_worker(call_for_ever, 0);
    EVENTUALLY(int_at(kernel_status("work"), "/messages") > 0, "the busy caller never began");
}

static void close_and_await_spare(ringd_queue *queue)
{
    double spare = value_in(scrape(), SPARE_BYTES), bytes = (double)find_lane().bytes;

    ringd_close(queue);
    AWAIT_METRIC(SPARE_BYTES, spare + bytes);
}

static int die_in_a_call(unsigned index)
{
    ringd_queue *queue = worker_queue("work");
    const ringd_request request = {.size = sizeof request};
    void *job;

    for (unsigned i = 0; i <= index % 7; i++) {
        WORKER_CHECK(!ringd_reserve(queue, sizeof(struct job), &job, PATIENCE_US));
        *(struct job *)job = (struct job){.hold_us = 500};
        WORKER_CHECK(!ringd_submit(queue, &request, sizeof(struct job)));
    }
    return raise(SIGKILL);
}

SYSTEM_TEST(lane_reuse, a_thousand_callers_that_come_and_go_cause_no_relaunch_and_pin_little)
{
    ringd_queue *watcher;
    uint32_t launches;

    start_busy("");
    watcher = open_queue(LANE, "work");
    launches = look(watcher).launches;
    for (unsigned i = 0; i < 1000; i++) {
        ringd_queue *queue = open_queue(LANE, i % 2 ? "work" : "echo");

        if (i % 2)
            ASSERT_EQ(look(queue).launches, launches);
        else
            assert_echoes(queue, mixed_size(i / 2));
        ringd_close(queue);
        if (i % 25 == 0)
            ASSERT_EQ(reap(start_worker(die_in_a_call, i)), 128 + SIGKILL);
    }
    AWAIT_METRIC("ringd_lanes{kernel='work'}", 2);
    ASSERT_EQ(look(watcher).launches, launches);
    cr_assert(value_in(scrape(), SPARE_BYTES) < 350e6, "a tenth of them found no spare");
    ringd_close(watcher);
}

SYSTEM_TEST(lane_reuse, a_closed_lanes_memory_serves_its_user_again_with_none_of_its_bytes)
{
    struct mapping first, second;
    ringd_queue *queue;

    start_busy("");
    queue = open_queue(LANE, "echo");
    assert_echoes(queue, 100);
    first = find_lane();
    memset(first.at + 512, 's', first.bytes - 512); /* all but its head */
    close_and_await_spare(queue);

    queue = open_queue(LANE, "echo");
    second = find_lane();
    ASSERT_EQ(second.inode, first.inode);
    cr_assert(!memchr(second.at + 512, 's', second.bytes - 512));
    assert_echoes(queue, 20000);
    ringd_close(queue);
}

static unsigned long inode_of_a_lane_of(uid_t user, gid_t group)
{
    ringd_queue *queue;
    unsigned long inode;

    ASSERT_OK(open_lane_as(user, group, "echo", &queue));
    inode = find_lane().inode;
    close_and_await_spare(queue);
    return inode;
}

SYSTEM_TEST(lane_reuse, a_closed_lanes_memory_never_goes_to_another_user_or_other_groups)
{
    unsigned long alices;

    require_root();
    start_busy("");
    alices = inode_of_a_lane_of(ALICE, NO_GROUP);
    cr_assert(inode_of_a_lane_of(BOB, NO_GROUP) != alices);
    cr_assert(inode_of_a_lane_of(ALICE, STAFF) != alices);
    ASSERT_EQ(inode_of_a_lane_of(ALICE, NO_GROUP), alices);
}

SYSTEM_TEST(lane_reuse, memory_that_its_last_caller_still_has_mapped_goes_to_no_new_lane)
{
    struct mapping first;
    ringd_queue *queue;
    char *kept;

    start_busy("");
    queue = open_queue(LANE, "echo");
    first = find_lane();
    kept = mremap(first.at, 0, first.bytes, MREMAP_MAYMOVE);
    cr_assert(kept != MAP_FAILED);
    close_and_await_spare(queue);

    queue = open_queue(LANE, "echo");
    munmap(kept, first.bytes);
    cr_assert(find_lane().inode != first.inode);
    assert_echoes(queue, 100);
    ringd_close(queue);
}

SYSTEM_TEST(lane_reuse, a_closed_lane_keeps_its_memory_until_its_running_handler_has_answered)
{
    ringd_queue *leaver, *watcher;
    double bytes;

    daemon_start_monitored("work", "");
    leaver = open_queue(LANE, "work");
    bytes = (double)find_lane().bytes;
    watcher = open_queue(LANE, "work");
    submit_job(leaver, "look", 1, (struct job){.until = 1});
    EVENTUALLY(look(watcher).readers, "its handler never started");
    ringd_close(leaver);
    for (int i = 0; i < 20; i++) {
        ASSERT_EQ(look(watcher).readers, 1);
        ASSERT_EQ(value_in(scrape(), SPARE_BYTES), 0);
    }
    run_job(watcher, "look", (struct job){.open = 1});
    EVENTUALLY(look(watcher).ticket && value_in(scrape(), SPARE_BYTES) == bytes,
               "it was not freed");
    ringd_close(watcher);
}

SYSTEM_TEST(lane_reuse, spare_memory_gives_way_to_a_lane_that_the_pinned_limit_has_room_for)
{
    ringd_queue *queue;

    start_busy("limits: {pinned_bytes: 8388608}");
    close_and_await_spare(open_queue(LANE, "echo"));
    queue = open_queue_with(LANE, "echo", .capacity = 256);
    assert_echoes(queue, 100);
    AWAIT_METRIC(SPARE_BYTES, 0);
    ringd_close(queue);
}

SYSTEM_TEST(lane_reuse, spare_memory_is_freed_once_traffic_has_ceased)
{
    daemon_start_monitored("echo", "");
    ringd_close(open_queue(LANE, "echo"));
    AWAIT_METRIC("ringd_lanes{kernel='echo'}", 0);
    AWAIT_METRIC(SPARE_BYTES, 0);
}
