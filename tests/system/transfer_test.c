/* Arrays to and from .npy files: at a load, and with ringctl state put and get. */
#include "tests/system/harness/saved.h"

#include <endian.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "proto/base/packet.h"
#include "proto/base/paths.h"
#include "proto/wire/json_frame.h"

#define CAPACITY 40000000 /* in kernels/shelf.yaml */
#define MANY 600000       /* rows that take more than one window */
#define NPY_HEADER 128

struct sight {
    uint64_t used, id;
    float x, y;
};

struct stamp {
    uint64_t row;
    uint32_t value;
};

/* Files are named relative to the test's directory from here on. */
static void start_shelf(void)
{
    daemon_start("shelf", "echo");
    ASSERT_EQ(chdir(temp_path("")), 0);
}

static json_object *look(int row)
{
    return ringctl("call", "shelf", text("[%d]", row));
}

/* Writes NAME-points.npy and NAME-ids.npy, in which row i is (first + i, -i) and first + i. */
static void write_rows(const char *name, uint64_t first, size_t rows)
{
    float *points = allocate(rows * 2 * sizeof *points);
    uint64_t *ids = allocate(rows * sizeof *ids);

    for (size_t i = 0; i < rows; i++) {
        points[2 * i] = (float)(ids[i] = first + i);
        points[2 * i + 1] = -(float)i;
    }
    write_npy(text("%s-points.npy", name), "<f4", text("%zu, 2", rows), points, rows * 8);
    write_npy(text("%s-ids.npy", name), "<u8", text("%zu,", rows), ids, rows * 8);
}

#define BOTH(name) "shelf", "points", name "-points.npy", "ids", name "-ids.npy"

static void assert_same_files(const char *a, const char *b)
{
    struct outcome outcome = run_program(LIST("cmp", a, b));

    cr_assert(outcome.status == 0, "%s", outcome.all);
}

static void read_npy(const char *path, size_t at, void *out, size_t len)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);

    ASSERT_EQ(pread(file, out, len, (off_t)(NPY_HEADER + at)), len);
    close(file);
}

static uint64_t get_u64(const char *name)
{
    uint64_t value;

    ringctl("state", "get", "shelf", name, "u64.npy");
    read_npy("u64.npy", 0, &value, sizeof value);
    return value;
}

static void put_u64(const char *name, uint64_t value)
{
    ringctl("state", "put", "shelf", name, write_npy("u64.npy", "<u8", "", &value, sizeof value));
}

/* ---- The messages themselves, so that a test can stop between two ---- */

static int dial(const char *directory)
{
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct rd_socket_path path;
    struct rd_error err;

    WORKER_CHECK(!rd_socket_path(&path, directory, RD_ATTACH_SOCKET_NAME, &err) &&
                 !connect(connection, (struct sockaddr *)&path.address, sizeof path.address));
    return connection;
}

/* The reply, or the error. Workers may use these two. */
static json_object *ask(int connection, const char *type, const char *request)
{
    static char packet[1 << 16];
    json_object *payload = json_tokener_parse(request), *reply;
    struct rd_buffer frame = {0};
    struct rd_error err;
    ssize_t len;

    rd_json_append_request(&frame, type, payload);
    WORKER_CHECK(rd_packet_send(connection, frame.data, frame.len, NULL) == 0);
    WORKER_CHECK((len = rd_packet_receive(connection, packet, sizeof packet, NULL)) > 0);
    rd_json_read_reply(packet, (size_t)len, &reply, &err);
    rd_buffer_free(&frame);
    json_object_put(payload);
    return json_keep(reply);
}

static int open_transfer(const char *names)
{
    int connection = dial(runtime_path("public"));

    json_at(ask(connection, "state_open", text("{'kernel': 'shelf', 'names': [%s]}", names)),
            "/arrays");
    return connection;
}

/* A put of two rows of zeros, with all done but its commit. */
static int almost_put(const char *names, unsigned count)
{
    int connection = open_transfer(names);

    json_at(ask(connection, "state_put", count == 1 ? "{'rows': [2]}" : "{'rows': [2, 2]}"),
            "/rows");
    while (count--)
        ASSERT_JSON(ask(connection, "state_move", "{}"), "{}");
    return connection;
}

static void assert_end_fails(int connection, const char *cause)
{
    ASSERT_MENTIONS(json_text(ask(connection, "state_end", "{}")), cause);
    close(connection);
}

/* ---- Tests ---- */

SYSTEM_TEST(transfer, a_load_takes_parameters_and_fills_growable_arrays_from_files)
{
    const char *shelf = manifest("shelf");

    daemon_start_empty();
    ASSERT_EQ(chdir(temp_path("")), 0);
    ringctl("load", "echo", "--id", "parrot");
    ASSERT_JSON(ringctl("call", "parrot", "[\"hi\"]"), "{'data': 'hi'}");
    ASSERT_MENTIONS(run_ringctl("header", "echo", "--id", "parrot").out, "parrot");
    ASSERT_MENTIONS(ringctl_refused("compile", shelf, "--cpu", "--set", "capacity=0"), "capacity");
    ASSERT_EQ(run_ringctl("load", shelf, "--set", "capacity").status, 2);

    write_rows("a", 10, 3);
    ringctl("load", shelf, "--set", "points=a-points.npy", "--set", "ids=a-ids.npy");
    ASSERT_JSON(look(2), "{'used': 3, 'id': 12, 'x': 12, 'y': -2}");
    ASSERT_JSON(look(CAPACITY - 1), "{'used': 3, 'id': 0, 'x': 0, 'y': 0}");

    ASSERT_EQ(rename("a-ids.npy", "kept.npy"), 0);
    write_npy("a-ids.npy", "<u8", "0,", "", 0);
    ASSERT_MENTIONS(ringctl_refused("load", shelf, "--set", "points=a-points.npy", "--set",
                                    "ids=a-ids.npy", "--reset-state"),
                    "'points' has 3 rows and 'ids' has 0");
    ringctl("load", shelf, "--set", "points=a-points.npy", "--set", "ids=kept.npy");
    ASSERT_JSON(look(2), "{'used': 3, 'id': 12, 'x': 12, 'y': -2}");
}

SYSTEM_TEST(transfer, what_is_put_is_served_outlives_the_engine_and_is_got_back)
{
    uint64_t columns[6];

    start_shelf();
    look(0);
    write_rows("a", 100, MANY);
    struct outcome put = run_ringctl("state", "put", BOTH("a"));
    cr_assert(put.status == 0 && !*put.err, "%s", put.all);
    look(0); /* a message waits for the hook, and a get does not */
    ASSERT_EQ(get_u64("news"), 2);
    kill_engine();
    ASSERT_JSON(look(MANY - 1), "{'used': 600000, 'id': 600099, 'x': 600099, 'y': -599999}");
    ASSERT_JSON(json_at(ringctl("state", "get", BOTH("b")), "/arrays/0/shape"), "[600000, 2]");
    assert_same_files("a-points.npy", "b-points.npy");
    assert_same_files("a-ids.npy", "b-ids.npy");

    note("fewer rows, of other types and order, into a paused kernel");
    memcpy(columns, (double[]){1, 2, 3, 4, 5, 6.5}, sizeof columns);
    for (size_t i = 0; i < COUNT(columns); i++)
        columns[i] = htobe64(columns[i]);
    write_npy("c-points.npy", ">f8F", "3, 2", columns, sizeof columns);
    write_npy("c-ids.npy", "|u1", "3,", "\7\10\11", 3);
    ringctl("pause", "shelf");
    ringctl("state", "put", BOTH("c"));
    ASSERT_EQ(get_u64("used"), 3);
    await_kernel_state("shelf", "paused");
    ringctl("resume", "shelf");
    ASSERT_JSON(look(2), "{'used': 3, 'id': 9, 'x': 3, 'y': 6.5}");
    ASSERT_JSON(look(3), "{'used': 3, 'id': 0, 'x': 0, 'y': 0}");
    ringctl("state", "put", "shelf", "ids", write_npy("d.npy", "|i1", "3,", "\1\2\3", 3));
    ASSERT_JSON(look(2), "{'used': 3, 'id': 3, 'x': 3, 'y': 6.5}");

    write_rows("e", 0, 0);
    ringctl("state", "put", BOTH("e"));
    ringctl("state", "get", BOTH("b"));
    assert_same_files("e-points.npy", "b-points.npy");
}

static int open_as_nobody(unsigned index)
{
    (void)index;
    WORKER_CHECK(chdir(runtime_path("public")) == 0 && chmod(".", 0755) == 0 && setuid(65534) == 0);
    return !strstr(json_text(ask(dial("."), "state_open", "{'kernel': 'shelf', 'names': ['ids']}")),
                   "denied");
}

SYSTEM_TEST(transfer, a_refusal_names_its_cause_and_changes_nothing)
{
    static const char *const refusals[][6] = {
        {"put", "points", "a-ids.npy", "its shape is [2], but [at most 40000000, 2]"},
        {"put", "ids", "cut.npy", "cut.npy: the file is cut short"},
        {"put", "ids", "pickled.npy", "pickled Python objects"},
        {"put", "ids", "absent.npy", "No such file"},
        {"put", "ids", "b-ids.npy", "put them together"},
        {"put", "points", "a-points.npy", "'ids' has 3", "ids", "b-ids.npy"},
        {"put", "points", "b-points.npy", "[2] is -1, which u64", "ids", "negative.npy"},
        {"put", "ids", "a-ids.npy", "named twice", "ids", "a-ids.npy"},
        {"put", "used", "one.npy", "is the length of 'points'"},
        {"put", "origin", "one.npy", "not of a scalar type"},
        {"get", "session", "out.npy", "'session' is per key"},
        {"get", "idz", "out.npy", "did you mean 'ids'"},
        {"get", "ids", ".", "not a regular file"},
        {"get", "ids", "out.npy", "cannot write absent/out.npy", "points", "absent/out.npy"},
    };
    glob_t found;

    start_shelf();
    write_rows("a", 10, 2);
    write_rows("b", 20, 3);
    write_npy("cut.npy", "<u8", "2,", "123456789", 9);
    write_npy("pickled.npy", "|O", "2,", "\x80\4", 2);
    write_npy("negative.npy", "|i1", "3,", "\1\2\xff", 3);
    write_npy("one.npy", "|u1", "", "\1", 1);
    write_text("out.npy", "before");
    ringctl("state", "put", BOTH("a"));

    for (size_t i = 0; i < COUNT(refusals); i++) {
        const char *const *each = refusals[i];

        ASSERT_MENTIONS(
            run_ringctl("state", each[0], "shelf", each[1], each[2], each[4], each[5]).err,
            each[3]);
    }
    ASSERT_EQ(run_ringctl("state", "put", "shelf", "ids", "a-ids.npy", "points").status, 2);
    if (geteuid() == 0)
        run_workers(open_as_nobody, 1);

    ASSERT_JSON(look(1), "{'used': 2, 'id': 11, 'x': 11, 'y': -1}");
    cr_assert_str_eq(read_text("out.npy"), "before");
    ASSERT_EQ(glob("out.npy?*", 0, NULL, &found), GLOB_NOMATCH);
}

#define start_ringctl(...) spawn(LIST(build_path("bin/ringctl"), __VA_ARGS__), "out", "err")

SYSTEM_TEST(transfer, readers_see_all_old_or_all_new_and_a_get_sees_one_moment)
{
    const uint64_t row = MANY - 2;
    uint32_t value = 0;

    start_shelf();
    write_rows("a", 1000, MANY);
    write_rows("b", 2000, MANY - 1);
    ringctl("state", "put", BOTH("b"));
    ringd_queue *queue = open_queue(LANE, "shelf");

    for (int round = 0; round < 6; round++) {
        pid_t put = round % 2 ? start_ringctl("state", "put", BOTH("b"))
                              : start_ringctl("state", "put", BOTH("a"));
        struct sight sight;

        for (bool ended = false; !ended;) {
            ended = has_ended(put);
            sight = *(const struct sight *)call(queue, NULL, &row, sizeof row);
            ASSERT_EQ(sight.id, row + (sight.used == MANY ? 1000 : 2000));
            ASSERT_EQ(sight.x, sight.id);
        }
        ASSERT_EQ(reap(put), 0);
        ASSERT_EQ(sight.used, MANY - round % 2);
    }

    for (int round = 0; round < 3; round++) {
        pid_t get = start_ringctl("state", "get", BOTH("c"));
        uint64_t id;
        float x;

        while (!has_ended(get))
            call(queue, REQUEST(queue, "stamp"), &(struct stamp){row, ++value},
                 sizeof(struct stamp));
        ASSERT_EQ(reap(get), 0);
        read_npy("c-points.npy", row * 8, &x, sizeof x);
        read_npy("c-ids.npy", row * 8, &id, sizeof id);
        ASSERT_EQ(x, id);
    }
    ringd_close(queue);
}

SYSTEM_TEST(transfer, a_put_that_is_overtaken_fails_and_leaves_the_old_state)
{
    const char *both = "'points', 'ids'", *before = "{'used': 2, 'id': 11, 'x': 11, 'y': -1}";

    start_shelf();
    write_rows("a", 10, 2);
    ringctl("state", "put", BOTH("a"));

    note("the daemon serves meanwhile, and a client that leaves commits nothing");
    int put = almost_put(both, 2);
    await_kernel_state("shelf", "running");
    ASSERT_JSON(look(1), before);
    ASSERT_MENTIONS(ringctl_refused("state", "get", BOTH("b")), "busy");
    close(put);

    note("data is missing");
    put = open_transfer(both);
    ask(put, "state_put", "{'rows': [2, 2]}");
    assert_end_fails(put, "before all of its data");

    put = almost_put(both, 2);
    kill_engine();
    assert_end_fails(put, "the engine died");

    put = almost_put(both, 2);
    ringctl("load", manifest("shelf"));
    assert_end_fails(put, "reloaded or unloaded");

    note("a handler changes the length");
    put = almost_put("'ids'", 1);
    ASSERT_JSON(look(1), before);
    ringctl("call", "shelf", "--type", "stamp", "[2, 5]");
    assert_end_fails(put, "put them together");
    ASSERT_JSON(look(1), "{'used': 3, 'id': 11, 'x': 11, 'y': -1}");

    put = almost_put(both, 2);
    ringctl("unload", "shelf", "--discard-state");
    assert_end_fails(put, "reloaded or unloaded");
}

SYSTEM_TEST(transfer, a_put_that_a_failed_restore_has_ended_does_not_commit_the_next_one)
{
    start_shelf();
    write_rows("a", 10, 2);
    ringctl("state", "put", BOTH("a"));
    ringctl("snapshot", "shelf");

    int ended = almost_put("'ids'", 1);
    ASSERT_EQ(mkdir(snapshot_path("shelf", "draft"), 0700), 0);
    ASSERT_MENTIONS(ringctl_refused("restore", "shelf"), "cannot be kept");
    ASSERT_EQ(rmdir(snapshot_path("shelf", "draft")), 0);

    int next = almost_put("'points'", 1);
    assert_end_fails(ended, "has ended");
    ASSERT_JSON(look(1), "{'used': 2, 'id': 11, 'x': 11, 'y': -1}");
    ASSERT_JSON(ask(next, "state_end", "{}"), "{}");
    close(next);
    ASSERT_JSON(look(1), "{'used': 2, 'id': 11, 'x': 0, 'y': 0}");
}

SYSTEM_TEST(transfer, a_large_file_takes_little_memory_and_shows_progress_on_a_terminal)
{
    const long most_kib = 64 << 10;
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC), status;
    char shown[256] = "";
    struct rusage usage;

    start_shelf();
    cr_assert(terminal >= 0 && unlockpt(terminal) == 0);
    write_npy("a-points.npy", "<f8", "10000000, 2", "", 0);
    write_npy("a-ids.npy", "<u8", "10000000,", "", 0);
    ASSERT_EQ(truncate("a-points.npy", NPY_HEADER + 160000000), 0);
    ASSERT_EQ(truncate("a-ids.npy", NPY_HEADER + 80000000), 0);

    pid_t put =
        spawn(LIST(build_path("bin/ringctl"), "state", "put", BOTH("a")), "out", ptsname(terminal));
    ASSERT_EQ(wait4(put, &status, 0, &usage), put);
    cr_assert(read(terminal, shown, sizeof shown - 1) > 0);
    cr_assert(status == 0, "%s", shown);
    ASSERT_MENTIONS(shown, "4.0 MiB of 152.6 MiB");
    cr_assert(SANITIZED || usage.ru_maxrss < most_kib, "ringctl took %ld KiB", usage.ru_maxrss);
    ASSERT_EQ(int_at(look(0), "/used"), 10000000);
    close(terminal);
}

SYSTEM_TEST(transfer, without_room_a_put_is_refused_and_a_get_holds_the_kernel_for_a_while)
{
    /* The two arrays are four fifths of the machine's memory, and are never touched. */
    uint64_t rows = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 20;

    if (on_gpu())
        cr_skip_test("would take the GPU's memory from the tests beside it");
    daemon_start_configured("kernels: []\nlimits: {stall_ms: 500}\n");
    ASSERT_EQ(chdir(temp_path("")), 0);
    ringctl("load", manifest("shelf"), "--set", text("capacity=%" PRIu64, rows));
    write_rows("a", 10, 2);
    ASSERT_MENTIONS(ringctl_refused("state", "put", BOTH("a")),
                    text("second copy of its arrays, %" PRIu64 " MiB", 16 * rows >> 20));

    ringctl("call", "shelf", "--type", "stamp", text("[%" PRIu64 ", 5]", rows - 1));
    int get = open_transfer("'ids'");
    cr_assert(json_object_get_boolean(json_at(ask(get, "state_get", "{}"), "/in_place")));
    ASSERT_JSON(ask(get, "state_move", "{}"), "{}");
    ASSERT_EQ(int_at(look(0), "/used"), rows);
    ASSERT_MENTIONS(daemon_log(), "stalled"); /* so that call waited */
    assert_end_fails(get, "limits.stall_ms");
    ringctl("unload", "shelf", "--discard-state"); /* or the stop would save it all */
}

static void await_bad_hook(void)
{
    await_kernel_state("shelf", "paused");
    ASSERT_MENTIONS(text_at(kernel_status("shelf"), "/reason"), "on_launch");
    ASSERT_JSON(ringctl("call", "echo", "[\"hi\"]"), "{'data': 'hi'}");
}

SYSTEM_TEST(transfer, a_hook_that_crashes_or_hangs_pauses_only_its_own_kernel)
{
    start_shelf();
    put_u64("trap", 1);
    look(0);
    ringctl("pause", "shelf");
    ringctl("resume", "shelf");
    await_bad_hook();
    ASSERT_MENTIONS(daemon_log(), "paused shelf, as its on_launch hook");
    ASSERT_MENTIONS(run_ringctl("status").out, "shelf is paused, as its on_launch hook");

    put_u64("trap", 2);
    ringctl("resume", "shelf");
    ringctl("load", "echo"); /* a hang is found when a kernel has work, or has to stop */
    await_bad_hook();

    ringctl("load", manifest("shelf"), "--reset-state");
    ASSERT_EQ(int_at(look(0), "/used"), 0);
    cr_assert(!json_object_object_get(kernel_status("shelf"), "reason"));
}
