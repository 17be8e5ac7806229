/* How replies number the writes of a kernel with state. */
#include "tests/system/harness/wire_client.h"

#define JOB(status) "{'job': {'hold_us': 0, 'until': 0, 'open': 0, 'status': " #status "}}"

static int64_t writes_in(struct frame reply)
{
    cr_assert(int_at(reply.header, "/epoch") > 0);
    return int_at(reply.header, "/writes");
}

static bool tells_of_state(struct frame reply)
{
    return json_object_object_get(reply.header, "epoch") ||
           json_object_object_get(reply.header, "writes");
}

SYSTEM_TEST(writes, each_write_that_runs_takes_the_next_number_and_reads_see_the_last)
{
    daemon_start("work");
    nng_socket socket = wire_dial(address_of(IPC));

    ASSERT_EQ(writes_in(wire_call(socket, "'kernel': 'work', 'type': 'look'", JOB(0))), 0);
    ASSERT_EQ(writes_in(wire_call(socket, "'kernel': 'work', 'type': 'change'", JOB(0))), 1);
    ASSERT_EQ(writes_in(wire_call(socket, "'kernel': 'work', 'type': 'change'", JOB(7))), 2);
    ASSERT_EQ(writes_in(wire_call(socket, "'kernel': 'work', 'type': 'visit', 'key': 1", JOB(0))),
              3);
    kill_engine();
    ASSERT_EQ(
        writes_in(wire_call(socket, "'kernel': 'work', 'type': 'look', 'profile': true", JOB(0))),
        3);
}

SYSTEM_TEST(writes, a_batch_numbers_only_the_writes_that_ran)
{
    enum {
        ROOM = 16,
        SENT = 20
    };
    struct bytes batch = {"", 0};
    uint32_t numbers = 0;

    daemon_start("batches");
    nng_socket socket = wire_dial(address_of(IPC));

    for (int key = 0; key < SENT; key++)
        batch = join(batch, frame_of(text("'kernel': 'batches', 'type': 'add', 'key': %d", key),
                                     pack("{'n': 1}")));
    struct frames replies = wire_exchange(socket, batch);

    for (size_t i = 0; i < replies.count; i++) {
        if (replies.frame[i].status == RINGD_E_TABLE_FULL)
            cr_assert_not(tells_of_state(replies.frame[i]));
        else
            numbers |= 1u << (writes_in(replies.frame[i]) - 1);
    }
    ASSERT_EQ(numbers, (1 << ROOM) - 1);
    ASSERT_EQ(writes_in(wire_call(socket, "'kernel': 'batches', 'type': 'on_grid'", "{'n': 1}")),
              ROOM);
}

SYSTEM_TEST(writes, a_reply_of_a_kernel_without_state_has_no_epoch_and_no_number)
{
    daemon_start("vector_add");
    nng_socket socket = wire_dial(address_of(IPC));
    struct frame reply = wire_call(socket, "'kernel': 'vector_add'", "{'a': [1], 'b': [2]}");

    payload_of(reply);
    cr_assert_not(tells_of_state(reply));
}
