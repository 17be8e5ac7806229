/* States that are small enough to share one allocation. */
#include "tests/system/harness/shelf.h"

#define ROWS 1000000u

/* Gives each row in turn its number, until the test has made a file. */
static int stamp_rows(unsigned index)
{
    ringd_queue *queue = worker_queue("shelf");
    const ringd_request request = {.size = sizeof request, .type = 1};
    const ringd_reply *reply;

    (void)index;
    for (uint64_t row = 0; row < ROWS && access("enough", F_OK) < 0; row++) {
        const uint64_t stamp[2] = {row, row + 1};

        WORKER_CHECK(!ringd_call(queue, &request, stamp, sizeof stamp, &reply, PATIENCE_US));
    }
    return 0;
}

SYSTEM_TEST(small_states, a_put_loses_no_write_to_the_states_that_it_does_not_name)
{
    const uint64_t zero = 0;
    ringd_queue *queue;
    pid_t writer;
    uint64_t rows;

    start_shelf();
    ringctl("load", manifest("shelf"), "--set", text("capacity=%u", ROWS), "--reset-state");
    write_npy("zero.npy", "<u8", "", &zero, sizeof zero);
    writer = start_worker(stamp_rows, 0);
    EVENTUALLY(int_at(shelf_row(0), "/used"), "the writer never began");
    for (int i = 0; i < 8; i++)
        ringctl("state", "put", "shelf", "trap", "zero.npy");
    write_text("enough", "");
    ASSERT_EQ(reap(writer), 0);
    kill_engine();

    rows = (uint64_t)int_at(shelf_row(0), "/used");
    queue = open_queue(LANE, "shelf");
    for (uint64_t row = 0; row < rows; row++) {
        const uint64_t *found = call(queue, REQUEST(queue, "look"), &row, sizeof row);

        ASSERT_EQ(found[1], row + 1);
    }
    ringd_close(queue);
}

SYSTEM_TEST(small_states, a_reset_to_code_without_state_frees_the_states_of_the_old_code)
{
    start_shelf();
    ringctl("load", "echo", "--id", "shelf", "--reset-state");
    kill_engine();
    ASSERT_JSON(ringctl("call", "shelf", "[\"hi\"]"), "{'data': 'hi'}");
}
