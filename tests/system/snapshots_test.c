/* Snapshots: what comes back after a stop, a death or a restore, and with which epoch. */
#include "tests/system/harness/saved.h"

#include <sys/resource.h>
#include <sys/stat.h>

#define KEYS 40000 /* more than one block of a snapshot takes */

static json_object *visit(const char *key)
{
    return ringctl("call", "store", "--type", "visit", "--key", key, "[false]");
}

static void add_to_keys(int64_t factor, int64_t expected_factor)
{
    ringd_queue *queue = open_queue(LANE, "counter");

    for (int64_t first = 0; first < KEYS; first += 500) {
        for (int64_t key = first; key < first + 500; key++)
            submit(queue, REQUEST(queue, "add", .key = key << 20), &(int64_t){key * factor}, 8);
        for (int64_t key = first; key < first + 500; key++)
            ASSERT_EQ(*(const int64_t *)expect_reply(queue, 0, RINGD_OK)->data,
                      key * expected_factor);
    }
    ringd_close(queue);
}

SYSTEM_TEST(snapshots, a_clean_restart_keeps_arrays_keys_epoch_and_writes)
{
    daemon_start("store", "counter");
    int64_t epoch = status_of("store", "/epoch");
    ringctl("call", "store", "--type", "fill", "[1, 5]");
    visit("1");
    visit("2");
    ringctl("call", "store", "--type", "visit", "--key", "1", "[true]");
    add_to_keys(1, 1);
    kill_engine();
    ringctl("load", manifest("store"));
    restart();

    ASSERT_EQ(status_of("store", "/epoch"), epoch);
    ASSERT_EQ(status_of("store", "/writes"), 4);
    ASSERT_JSON(ringctl("call", "store", "[1]"), "{'values': [5, 5, 5, 5]}");
    ASSERT_JSON(visit("1"), "{'visits': 1, 'owner': 0}");
    ASSERT_JSON(visit("2"), "{'visits': 2, 'owner': 2}");
    add_to_keys(2, 3);
}

SYSTEM_TEST(snapshots, a_kernel_without_state_has_no_snapshot_to_take)
{
    daemon_start("echo");
    ASSERT_MENTIONS(ringctl_refused("snapshot", "echo"), "no state");
}

SYSTEM_TEST(snapshots, a_new_daemon_waits_for_the_engine_of_a_killed_one_and_loses_nothing)
{
    const char *log = temp_path("second.log");

    daemon_start("counter");
    int64_t epoch = status_of("counter", "/epoch");
    pid_t engine = engine_pid();
    add(5);
    suspend(engine);
    daemon_stop(SIGKILL);

    pid_t second = spawn(
        LIST(build_path("bin/ringd"), "--backend", backend(), "--config", temp_path("ringd.yaml")),
        log, log);
    EVENTUALLY(strstr(read_text(log), "waiting for the last daemon's engine"), "it did not wait");
    ASSERT_EQ(kill(engine, SIGCONT), 0);
    EVENTUALLY(strstr(read_text(log), "ready"), "never ready: %s", read_text(log));
    ASSERT_EQ(add(1), 6);
    ASSERT_EQ(status_of("counter", "/epoch"), epoch);
    kill(second, SIGTERM);
    ASSERT_EQ(reap(second), 0);
}

SYSTEM_TEST(snapshots, each_crash_after_a_clean_restart_goes_on_under_a_new_epoch)
{
    daemon_start("counter");
    add(5);
    restart();
    for (int round = 0; round < 2; round++) {
        int64_t epoch = status_of("counter", "/epoch");

        ASSERT_EQ(add(1), 6 + round);
        kill_without_saving();
        write_text("state/snapshots/counter/draft", "as a death in mid-write leaves it");
        start_again();
        cr_assert_gt(status_of("counter", "/epoch"), epoch);
        ASSERT_EQ(status_of("counter", "/writes"), 2 + round);
    }
}

SYSTEM_TEST(snapshots, an_epoch_does_not_repeat_when_the_clock_has_gone_back)
{
    const int64_t last = (int64_t)rd_wall_ms() + 86400000;

    ASSERT_EQ(mkdir(temp_path("state"), 0700), 0);
    write_file("state/state.lock", &last, sizeof last);
    daemon_start("counter");
    ASSERT_EQ(status_of("counter", "/epoch"), last + 1);
    add(1);
    ringctl("load", manifest("counter"), "--reset-state");
    ASSERT_EQ(status_of("counter", "/epoch"), last + 2);
    ASSERT_EQ(status_of("counter", "/writes"), 0);
}

SYSTEM_TEST(snapshots, the_snapshot_interval_saves_only_what_has_changed_and_spares_the_checkpoint)
{
    daemon_start_configured(text("kernels: [\"%s\", \"%s\"]\nsnapshots: {interval_ms: 5}\n",
                                 manifest("counter"), manifest("store")));
    visit("1");
    EVENTUALLY(status_of("store", "/snapshot/writes") == 1, "no snapshot was taken");
    int64_t taken = status_of("store", "/snapshot/taken_ms");
    add(5);
    ringctl("snapshot", "counter");
    for (int writes = 2; writes <= 4; writes++) {
        add(1);
        EVENTUALLY(status_of("counter", "/snapshot/writes") == writes, "no snapshot was taken");
    }
    ASSERT_EQ(status_of("store", "/snapshot/taken_ms"), taken);
    ringctl("restore", "counter");
    ASSERT_EQ(add(0), 5);
}

SYSTEM_TEST(snapshots, a_restore_keeps_what_it_replaces_unless_a_flag_says_otherwise)
{
    daemon_start("counter");
    int64_t epoch = status_of("counter", "/epoch");
    ASSERT_MENTIONS(ringctl_refused("restore", "counter"), "no checkpoint");
    add(5);
    ringctl("snapshot", "counter");
    add(3);

    json_object *restored = ringctl("restore", "counter");
    ASSERT_EQ(int_at(restored, "/writes"), 1);
    cr_assert_gt(int_at(restored, "/epoch"), epoch);
    ASSERT_EQ(add(1), 6);
    ASSERT_MENTIONS(ringctl_refused("restore", "counter"), "--discard-state");
    ringctl("restore", "counter", "--from", "undo");
    ASSERT_EQ(add(0), 8);
    ringctl("restore", "counter", "--from", "undo");
    ASSERT_EQ(add(0), 6);

    epoch = int_at(ringctl("restore", "counter", "--discard-state"), "/epoch");
    kill_engine();
    ASSERT_EQ(status_of("counter", "/epoch"), epoch);
    kill_without_saving();
    start_again();
    ASSERT_EQ(add(0), 5);
}

SYSTEM_TEST(snapshots, a_damaged_snapshot_gives_way_to_the_previous_but_never_to_empty_state)
{
    daemon_start("counter");
    int64_t epoch = status_of("counter", "/epoch");
    add(5);
    restart();
    add(3);
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    ASSERT_EQ(check().status, 0);
    damage(snapshot_path("counter", "latest"));
    ASSERT_EQ(check().status, 1);
    ASSERT_MENTIONS(check().err, "counter/latest is damaged");

    start_again();
    ASSERT_MENTIONS(text_at(kernel_status("counter"), "/snapshot_error"), "latest is damaged");
    cr_assert_gt(status_of("counter", "/epoch"), epoch);
    ASSERT_EQ(int_at(ringctl("call", "counter", "--type", "get", "--key", "7", "{}"), "/value"), 5);
    kill_without_saving();

    damage(snapshot_path("counter", "previous"));
    struct outcome refused = run_ringd("--config", temp_path("ringd.yaml"));
    ASSERT_EQ(refused.status, 1);
    ASSERT_MENTIONS(refused.err, "previous is damaged");
    ASSERT_MENTIONS(refused.err, "--reset-state");
}

SYSTEM_TEST(snapshots, a_disk_that_takes_no_more_costs_no_good_snapshot)
{
    daemon_start("counter");
    pid_t engine = engine_pid();
    add(5);
    ringctl("snapshot", "counter");
    add(3);

    /* On the CPU this also denies it memory for a copy. */
    ASSERT_EQ(prlimit(engine, RLIMIT_FSIZE, &(struct rlimit){296, 296}, NULL), 0);
    ASSERT_MENTIONS(ringctl_refused("snapshot", "counter"), "File too large");
    ASSERT_MENTIONS(run_ringctl("status").out, "File too large");
    cr_assert(!exists(snapshot_path("counter", "draft")));
    restart();
    ASSERT_EQ(add(0), 8);
    ringctl("restore", "counter");
    ASSERT_EQ(add(0), 5);
}

SYSTEM_TEST(snapshots, a_snapshot_of_other_states_is_refused_by_name_until_a_flag_discards_it)
{
    const char *other = variant("store", "id: counter");

    daemon_start("counter");
    add(5);
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    write_text("ringd.yaml", text("kernels: [\"%s\"]\n", other));
    ASSERT_MENTIONS(check().err, "state 'value' would be dropped");
    ASSERT_EQ(run_ringd("--config", temp_path("ringd.yaml")).status, 1);

    daemon_start_empty();
    ASSERT_MENTIONS(ringctl_refused("load", other), "--reset-state");
    cr_assert(exists(snapshot_path("counter", "latest")));
    ringctl("load", other, "--reset-state");
    kill_without_saving();
    start_again();
    ASSERT_EQ(status_of("counter", "/writes"), 0);
}

/* Each write sets both arrays, so a snapshot between the two would show. */
static int stamp_for_ever(unsigned index)
{
    ringd_queue *queue = worker_queue("shelf");
    ringd_request request = {.size = sizeof request, .type = 1};
    const ringd_reply *reply;

    for (uint64_t stamp[2] = {300000 + index, 1};; stamp[1]++)
        WORKER_CHECK(!ringd_call(queue, &request, stamp, sizeof stamp, &reply, PATIENCE_US));
}

SYSTEM_TEST(snapshots, a_snapshot_taken_under_load_holds_just_its_writes_and_only_the_rows_in_use)
{
    daemon_start("shelf");
    pid_t writer = start_worker(stamp_for_ever, 0);
    EVENTUALLY(status_of("shelf", "/writes") > 0, "no write came");
    json_object *snapshot = ringctl("snapshot", "shelf");
    int64_t writes = int_at(snapshot, "/writes");
    EVENTUALLY(status_of("shelf", "/writes") > writes, "the writes did not go on");
    kill(writer, SIGKILL);
    ASSERT_EQ(reap(writer), 128 + SIGKILL);
    EVENTUALLY(status_of("shelf", "/lanes") == 0, "its lane stayed");

    cr_assert_lt(int_at(snapshot, "/bytes"), 5000000);
    ringctl("restore", "shelf", "--discard-state");
    ASSERT_JSON(
        ringctl("call", "shelf", "[300000]"),
        text("{'used': 300001, 'id': %" PRId64 ", 'x': %" PRId64 ", 'y': 0}", writes, writes));
}

SYSTEM_TEST(snapshots, a_put_counts_as_a_write)
{
    const float values[12] = {1};

    daemon_start("store");
    ringctl("state", "put", "store", "weights",
            write_npy("w.npy", "<f4", "3, 4", values, sizeof values));
    restart();
    ASSERT_EQ(status_of("store", "/writes"), 1);
    ASSERT_JSON(ringctl("call", "store", "[0]"), "{'values': [1, 0, 0, 0]}");
}

static void start_from_golden(const char *store)
{
    ASSERT_EQ(
        run_program(LIST("cp", "-r", source_path("tests/golden/v1"), temp_path("state"))).status,
        0);
    ASSERT_EQ(unlink(temp_path("state/kernels/scale.kernel")), 0); /* which would cost a compile */
    daemon_start(store, "shelf");
}

SYSTEM_TEST(snapshots, snapshots_of_the_first_format_still_open)
{
    start_from_golden("store");
    ASSERT_EQ(status_of("store", "/writes"), 4);
    ASSERT_JSON(json_at(kernel_status("store"), "/epochs/1"),
                "{'epoch': 1703601697669, 'after_writes': 3}");
    ASSERT_JSON(ringctl("call", "store", "[1]"), "{'values': [5, 5, 5, 5]}");
    ASSERT_JSON(visit("42"), "{'visits': 3, 'owner': 42}");
    ASSERT_JSON(ringctl("call", "shelf", "[2]"), "{'used': 3, 'id': 9, 'x': 9, 'y': 0}");
}

SYSTEM_TEST(snapshots, snapshots_of_the_first_format_keep_their_live_keys_however_old_they_are)
{
    start_from_golden(variant("store", "state:\n"
                                       "  weights: {type: f32, shape: [3, 4]}\n"
                                       "  session: {type: u64, shape: [3], per_key: 8, "
                                       "idle_ms: 60000}"));
    ASSERT_JSON(visit("42"), "{'visits': 3, 'owner': 42}");
}

SYSTEM_TEST(snapshots, a_second_daemon_is_refused_a_state_directory_that_is_in_use)
{
    daemon_start("echo");
    struct outcome second = run_ringd("--runtime-dir", temp_path("other"));
    ASSERT_EQ(second.status, 1);
    ASSERT_MENTIONS(second.err, text("(pid %d) keeps its state in", daemon_pid()));
}

static const char *store_with_spare(int rows)
{
    return variant("store", text("state:\n"
                                 "  weights: {type: f32, shape: [3, 4], saved_rows: 2}\n"
                                 "  session: {type: u64, shape: [3], per_key: 8}\n"
                                 "  spare: {type: u8, shape: [%d], saved_rows: 0}",
                                 rows));
}

SYSTEM_TEST(snapshots, rows_that_are_not_saved_start_as_zeros_and_may_change_in_number)
{
    daemon_start(store_with_spare(10));
    ringctl("call", "store", "--type", "fill", "[1, 5]");
    ringctl("call", "store", "--type", "fill", "[2, 6]");
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    daemon_start(store_with_spare(20));
    ASSERT_JSON(ringctl("call", "store", "[1]"), "{'values': [5, 5, 5, 5]}");
    ASSERT_JSON(ringctl("call", "store", "[2]"), "{'values': [0, 0, 0, 0]}");
}
