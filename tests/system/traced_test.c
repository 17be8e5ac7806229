/* Changes of state, with the engine traced so that it can be held or killed at one exact step. */
#include "tests/system/harness/messaging.h"
#include "tests/system/harness/saved.h"

#include <stddef.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum moment {
    BEFORE,
    AFTER
};

static long peek(pid_t engine, uint64_t address)
{
    return ptrace(PTRACE_PEEKDATA, engine, address, NULL);
}

/* A kernel's memory is several descriptors, and no other answer has more than one. */
static bool hands_over_memory(pid_t engine, const struct __ptrace_syscall_info *call)
{
    long rights;

    if (call->op != PTRACE_SYSCALL_INFO_ENTRY || call->entry.nr != SYS_sendmsg)
        return false;
    rights = peek(engine, call->entry.args[1] + offsetof(struct msghdr, msg_control));
    return rights && (size_t)peek(engine, (uint64_t)rights) > CMSG_LEN(sizeof(int));
}

/* Lets it run to the next start or end of a system call. */
static struct __ptrace_syscall_info step(pid_t engine)
{
    struct __ptrace_syscall_info call = {0};
    int status;

    ASSERT_EQ(ptrace(PTRACE_SYSCALL, engine, NULL, NULL), 0);
    cr_assert(waitpid(engine, &status, __WALL) == engine && WIFSTOPPED(status));
    cr_assert_gt(ptrace(PTRACE_GET_SYSCALL_INFO, engine, sizeof call, &call), 0);
    return call;
}

struct held {
    pid_t thread, command;
};

#define COMMAND(...) LIST(build_path("bin/ringctl"), __VA_ARGS__)

/* Stops the engine's own thread, and starts the command. */
static struct held trace(long options, const char *const *argv)
{
    pid_t engine = engine_pid();

    if (ptrace(PTRACE_SEIZE, engine, NULL, options))
        cr_skip_test("this system does not let a test trace its daemon");
    ASSERT_EQ(ptrace(PTRACE_INTERRUPT, engine, NULL, NULL), 0);
    ASSERT_EQ(waitpid(engine, NULL, __WALL), engine);
    return (struct held){engine, spawn(argv, temp_path("ringctl.log"), temp_path("ringctl.log"))};
}

/* Holds the engine on one side of the answer that hands the broker new memory. */
static struct held hold(enum moment moment, const char *const *argv)
{
    struct held held = trace(PTRACE_O_TRACESYSGOOD, argv);
    struct __ptrace_syscall_info call;

    do
        call = step(held.thread);
    while (!hands_over_memory(held.thread, &call));
    if (moment == AFTER)
        step(held.thread);
    return held;
}

/* Returns ringctl's exit status. */
static int kill_held(struct held held)
{
    ASSERT_EQ(kill(held.thread, SIGKILL), 0);
    ASSERT_EQ(waitpid(held.thread, NULL, __WALL), held.thread); /* or the broker cannot reap it */
    return reap(held.command);
}

#define cut_short(moment, ...) kill_held(hold(moment, COMMAND(__VA_ARGS__)))

/* The threads that a restore starts, in order. */
enum io_thread {
    READING,
    NOTING_THE_EPOCH,
    WRITING_THE_UNDO
};

/* Holds one of them before it has done anything, as a slow disk would, and lets the rest run. */
static struct held hold_io_thread(enum io_thread which, const char *const *argv)
{
    struct held held = trace(PTRACE_O_TRACECLONE, argv);
    unsigned long thread = 0;

    for (enum io_thread each = READING; each <= which; each++) {
        if (thread)
            ASSERT_EQ(ptrace(PTRACE_DETACH, (pid_t)thread, NULL, NULL), 0);
        ASSERT_EQ(ptrace(PTRACE_CONT, held.thread, NULL, NULL), 0);
        ASSERT_EQ(waitpid(held.thread, NULL, __WALL), held.thread);
        ASSERT_EQ(ptrace(PTRACE_GETEVENTMSG, held.thread, NULL, &thread), 0);
        ASSERT_EQ(waitpid((pid_t)thread, NULL, __WALL), thread);
    }
    ASSERT_EQ(ptrace(PTRACE_DETACH, held.thread, NULL, NULL), 0);
    return (struct held){(pid_t)thread, held.command};
}

/* Returns ringctl's exit status. */
static int release(struct held held)
{
    ASSERT_EQ(ptrace(PTRACE_DETACH, held.thread, NULL, NULL), 0);
    return reap(held.command);
}

/* What a caller reads of row 0, and what its reply and the status say of that state. */
static void expect_store(int value, int64_t writes, bool same_epoch, int64_t epoch)
{
    json_object *call = ringctl("call", "store", "--epoch", "[0]");

    ASSERT_EQ(int_at(call, "/reply/values/0"), value);
    ASSERT_EQ(int_at(call, "/writes"), writes);
    ASSERT_EQ(status_of("store", "/writes"), writes);
    ASSERT_EQ(int_at(call, "/epoch") == epoch, same_epoch);
    ASSERT_EQ(status_of("store", "/epochs/0/epoch"), int_at(call, "/epoch"));
}

/* Leaves 6 after two writes, and a checkpoint with 5 after one. Returns the epoch. */
static int64_t start_store(void)
{
    daemon_start("store", "echo");
    ringctl("call", "store", "--type", "fill", "[0, 5]");
    ringctl("snapshot", "store");
    ringctl("call", "store", "--type", "fill", "[0, 6]");
    return status_of("store", "/epoch");
}

SYSTEM_TEST(commits, a_restore_changes_state_epoch_and_writes_together_or_not_at_all)
{
    int64_t epoch = start_store();

    cr_assert_neq(cut_short(BEFORE, "restore", "store"), 0);
    expect_store(6, 2, true, epoch);
    ASSERT_EQ(cut_short(AFTER, "restore", "store", "--discard-state"), 0);
    expect_store(5, 1, false, epoch);
}

SYSTEM_TEST(commits, a_put_counts_only_if_it_takes_effect)
{
    const float values[12] = {7};
    int64_t epoch = start_store();
    const char *file = write_npy("w.npy", "<f4", "3, 4", values, sizeof values);

    cr_assert_neq(cut_short(BEFORE, "state", "put", "store", "weights", file), 0);
    expect_store(6, 2, true, epoch);
    ASSERT_EQ(cut_short(AFTER, "state", "put", "store", "weights", file), 0);
    expect_store(7, 3, true, epoch);
}

SYSTEM_TEST(commits, a_reset_changes_state_epoch_and_writes_together_or_not_at_all)
{
    const float values[12] = {7};
    int64_t epoch = start_store();
    const char *file = write_npy("w.npy", "<f4", "3, 4", values, sizeof values);
    const char *filled = variant("store", text("state:\n"
                                               "  weights: {type: f32, shape: [3, 4], file: %s}\n"
                                               "  session: {type: u64, shape: [3], per_key: 8}",
                                               file));
    struct held held = hold(BEFORE, COMMAND("load", filled, "--reset-state"));

    ASSERT_EQ(unlink(file), 0); /* or the next engine would finish the load */
    cr_assert_neq(kill_held(held), 0);
    expect_store(6, 2, true, epoch);
    ASSERT_EQ(cut_short(AFTER, "load", manifest("store"), "--reset-state"), 0);
    expect_store(0, 0, false, epoch);
}

SYSTEM_TEST(commits, a_death_in_a_load_that_ends_the_lanes_runs_none_of_their_writes_again)
{
    daemon_start("relay", "ledger");
    ringd_queue *relay = open_queue(LANE, "relay"), *ledger = open_queue(LANE, "ledger");

    submit(relay, REQUEST(relay, "notes"), &(struct run){.count = 1}, sizeof(struct run));
    AWAIT_COUNT(ledger, notes, 1);
    ASSERT_EQ(cut_short(BEFORE, "load", extended("relay", "queue_capacity: 16"), "--reset-state"),
              0);
    ASSERT_EQ(int_at(ringctl("status"), "/engine/restarts"), 1);

    ringd_close(relay);
    relay = open_queue(LANE, "relay");
    ASSERT_OK(relay_run(relay, "notes", 0, (struct run){1, 2, HONEST}).status);
    EVENTUALLY(ledger_counts(ledger).notes >= 3, "the notes never came");
    ASSERT_EQ(ledger_counts(ledger).disorder, 0);
    ringd_close(relay);
    ringd_close(ledger);
}

SYSTEM_TEST(commits, a_restore_that_does_not_take_effect_leaves_the_messages_that_wait)
{
    daemon_start("relay", "ledger");
    ringctl("snapshot", "ledger");
    ringctl("pause", "ledger");
    ASSERT_OK(relay_run(lane_to("relay"), "notes", 0, (struct run){.count = 10}).status);
    cr_assert_neq(cut_short(BEFORE, "restore", "ledger", "--discard-state"), 0);
    ringctl("resume", "ledger");
    ringd_queue *ledger = lane_to("ledger");
    AWAIT_COUNT(ledger, notes, 10);

    note("after one that does, senders find the new inboxes");
    ringctl("restore", "ledger", "--discard-state");
    ASSERT_OK(relay_run(lane_to("relay"), "notes", 0, (struct run){.count = 3}).status);
    AWAIT_COUNT(ledger, notes, 3);
}

SYSTEM_TEST(restoring, commands_and_new_lanes_go_on_while_a_restore_reads_its_snapshot)
{
    int64_t epoch = start_store();
    struct held held = hold_io_thread(READING, COMMAND("restore", "store"));

    ringd_close(open_queue(LANE, "store"));
    ringctl("call", "store", "--type", "fill", "[0, 7]");
    expect_store(7, 3, true, epoch);
    ASSERT_EQ(release(held), 0);
    expect_store(5, 1, false, epoch);
    ringctl("restore", "store", "--from", "undo");
    expect_store(7, 3, false, epoch);
}

SYSTEM_TEST(restoring, while_a_restore_writes_its_undo_only_what_concerns_that_kernel_waits)
{
    const char *described = temp_path("described.json");
    int64_t epoch = start_store();
    struct held held = hold_io_thread(WRITING_THE_UNDO, COMMAND("restore", "store"));
    pid_t describing = spawn(COMMAND("describe", "store", "--json"), described, described);
    ringd_queue *echo = open_queue(LANE, "echo");

    assert_echoes(echo, 16);
    ringd_close(echo);
    ASSERT_EQ(status_of("store", "/writes"), 2);
    ASSERT_MENTIONS(ringctl_refused("state", "get", "store", "weights", temp_path("w.npy")),
                    "is being restored");
    ASSERT_EQ(release(held), 0);
    expect_store(5, 1, false, epoch);
    ASSERT_EQ(reap(describing), 0);
    ASSERT_EQ(int_at(json_parse(read_text(described)), "/epochs/0/after_writes"), 1);
}
