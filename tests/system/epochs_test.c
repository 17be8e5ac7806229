/* The list of epochs, from which callers work out what to replay. */
#include "tests/system/harness/saved.h"
#include "tests/system/harness/wire_client.h"

/* A caller that remembers the epoch and the number of each of its writes to the counter's key 7. */
struct writer {
    enum transport via;
    unsigned count;
    struct write {
        int64_t by;
        uint64_t epoch, number;
    } writes[16];
};

static void send_write(const struct writer *writer, struct write *write)
{
    ringd_queue *queue = open_queue(writer->via, "counter");
    const ringd_reply *reply;

    ASSERT_OK(ringd_call(queue, REQUEST(queue, "add", .key = 7), &write->by, sizeof write->by,
                         &reply, PATIENCE_US));
    write->epoch = reply->epoch;
    write->number = reply->writes;
    ringd_close(queue);
}

static void write_new(struct writer *writer, int64_t by)
{
    writer->writes[writer->count].by = by;
    send_write(writer, &writer->writes[writer->count++]);
}

static json_object *epochs_by(enum transport via)
{
    ringd_conn *conn;
    char *description;

    ASSERT_OK(ringd_connect(address_of(via), NULL, &conn));
    ASSERT_OK(ringd_describe(conn, "counter", &description));
    json_object *epochs = json_at(json_keep(json_tokener_parse(description)), "/epochs");

    free(description);
    ringd_disconnect(conn);
    return epochs;
}

/* The rule of docs/state.md. */
static bool is_held(json_object *epochs, const struct write *write)
{
    for (size_t i = 0;; i++)
        if ((uint64_t)int_at(epochs, text("/%zu/after_writes", i)) < write->number)
            return (uint64_t)int_at(epochs, text("/%zu/epoch", i)) == write->epoch;
}

/* Returns how many were lost. */
static unsigned replay(struct writer *writer)
{
    json_object *epochs = epochs_by(writer->via);
    unsigned lost = 0;

    for (unsigned i = 0; i < writer->count; i++) {
        if (!is_held(epochs, &writer->writes[i])) {
            send_write(writer, &writer->writes[i]);
            lost++;
        }
    }
    return lost;
}

SYSTEM_TEST(epochs, two_writers_replay_just_what_was_lost_though_one_sleeps_through_two_crashes)
{
    struct writer awake = {.via = LANE}, asleep = {.via = TCP};

    daemon_start("counter");
    write_new(&awake, 1);
    write_new(&asleep, 10);
    ringctl("snapshot", "counter");
    write_new(&asleep, 100);
    write_new(&awake, 1000);
    kill_without_saving();
    lose_journal();

    note("another write takes the number of the sleeper's lost one, and is saved");
    start_again();
    ASSERT_EQ(replay(&awake), 1);
    write_new(&awake, 10000);
    ringctl("snapshot", "counter");
    write_new(&awake, 100000);
    kill_without_saving();
    lose_journal();

    start_again();
    ASSERT_EQ(replay(&awake), 1);
    ASSERT_EQ(replay(&asleep), 1);
    ASSERT_EQ(replay(&awake) + replay(&asleep), 0);
    ASSERT_EQ(status_of("counter", "/writes"), 6);
    ASSERT_EQ(add(0), 111111);
}

static const char *entry(int64_t epoch, int after_writes)
{
    return text("{'epoch': %" PRId64 ", 'after_writes': %d}", epoch, after_writes);
}

/* Restores, undoes that and redoes it, with a check of each list. Returns the last. */
static const char *restore_back_and_forth(void)
{
    const char *first = entry(status_of("counter", "/epoch"), 0);
    add(5);
    ringctl("snapshot", "counter");
    add(3);
    const char *second = entry(int_at(ringctl("restore", "counter"), "/epoch"), 1);
    add(1);
    add(1);

    json_object *undone = ringctl("restore", "counter", "--from", "undo");
    ASSERT_JSON(epochs_by(LANE), text("[%s, %s]", entry(int_at(undone, "/epoch"), 2), first));
    json_object *redone = ringctl("restore", "counter", "--from", "undo");
    const char *all = text("[%s, %s, %s]", entry(int_at(redone, "/epoch"), 3), second, first);
    ASSERT_JSON(epochs_by(LANE), all);
    return all;
}

SYSTEM_TEST(epochs, the_epochs_listed_are_those_that_the_restored_state_descends_from)
{
    daemon_start("counter");
    restore_back_and_forth();
}

SYSTEM_TEST(epochs, the_list_of_epochs_outlasts_an_engine_a_load_and_a_restart)
{
    daemon_start("counter");
    const char *all = restore_back_and_forth();

    kill_engine();
    ringctl("load", manifest("counter"));
    restart();
    ASSERT_JSON(json_at(kernel_status("counter"), "/epochs"), all);
    struct frame described =
        wire_call(wire_dial(address_of(IPC)), "'kernel': 'ringd', 'type': 'describe'",
                  "{'kernel': 'counter'}");
    ASSERT_JSON(json_at(payload_of(described), "/epochs"), all);
    ASSERT_MENTIONS(run_ringctl("describe", "counter").out, text_at(json_parse(all), "/0/epoch"));
}

SYSTEM_TEST(epochs, a_reset_of_the_state_starts_a_new_list_of_epochs)
{
    daemon_start("counter");
    restore_back_and_forth();
    ringctl("load", manifest("counter"), "--reset-state");
    ASSERT_JSON(epochs_by(LANE), text("[%s]", entry(status_of("counter", "/epoch"), 0)));
}

SYSTEM_TEST(epochs, a_kernel_without_state_has_no_epochs)
{
    daemon_start("echo");
    ASSERT_JSON(json_at(ringctl("describe", "echo"), "/epochs"), "[]");
}
