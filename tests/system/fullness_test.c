/* The metrics of how full each table and each growable array is. */
#include "tests/system/harness/http.h"
#include "tests/system/harness/shelf.h"

#define USED_KEYS "ringd_state_used{kernel='counter',state='value'}"

static void add_to(int key, int by)
{
    ringctl("call", "counter", "--key", text("%d", key), text("[%d]", by));
}

SYSTEM_TEST(fullness, keys_are_counted_as_they_come_and_go_and_after_a_new_engine)
{
    daemon_start_monitored("counter", "");
    AWAIT_METRIC("ringd_state_capacity{kernel='counter',state='value'}", 1000000);
    for (int key = 1; key <= 4; key++)
        add_to(key, 1);
    ringctl("call", "counter", "--key", "9", "--type", "get");
    AWAIT_METRIC(USED_KEYS, 4);
    add_to(2, -1);
    AWAIT_METRIC(USED_KEYS, 3);
    kill_engine();
    add_to(3, -1);
    AWAIT_METRIC(USED_KEYS, 2);
}

SYSTEM_TEST(fullness, rows_are_counted_after_a_put_into_a_parked_kernel)
{
    daemon_start_monitored("shelf", "");
    ASSERT_EQ(chdir(temp_path("")), 0);
    AWAIT_METRIC("ringd_state_used{kernel='shelf',state='ids'}", 0);
    write_rows("a", 10, 3);
    ringctl("state", "put", BOTH("a"));
    AWAIT_METRIC("ringd_state_used{kernel='shelf',state='ids'}", 3);
    ASSERT_EQ(value_in(scrape(), "ringd_state_capacity{kernel='shelf',state='ids'}"), 40000000);
}
