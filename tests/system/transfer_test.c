/* Arrays to and from .npy files: at a load, and with ringctl state put and get. */
#include "tests/system/harness/shelf.h"

#include <endian.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/resource.h>
#include <sys/wait.h>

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

SYSTEM_TEST(transfer, a_load_fills_growable_arrays_from_files_of_one_length)
{
    const char *shelf = manifest("shelf");

    daemon_start_empty();
    ASSERT_EQ(chdir(temp_path("")), 0);

    write_rows("a", 10, 3);
    ringctl("load", shelf, "--set", "points=a-points.npy", "--set", "ids=a-ids.npy");
    ASSERT_JSON(shelf_row(2), "{'used': 3, 'id': 12, 'x': 12, 'y': -2}");
    ASSERT_JSON(shelf_row(CAPACITY - 1), "{'used': 3, 'id': 0, 'x': 0, 'y': 0}");

    ASSERT_EQ(rename("a-ids.npy", "kept.npy"), 0);
    write_npy("a-ids.npy", "<u8", "0,", "", 0);
    ASSERT_MENTIONS(ringctl_refused("load", shelf, "--set", "points=a-points.npy", "--set",
                                    "ids=a-ids.npy", "--reset-state"),
                    "'points' has 3 rows and 'ids' has 0");
    ringctl("load", shelf, "--set", "points=a-points.npy", "--set", "ids=kept.npy");
    ASSERT_JSON(shelf_row(2), "{'used': 3, 'id': 12, 'x': 12, 'y': -2}");
}

SYSTEM_TEST(transfer, what_is_put_is_served_outlives_the_engine_and_is_got_back)
{
    start_shelf();
    shelf_row(0);
    write_rows("a", 100, MANY);
    struct outcome put = run_ringctl("state", "put", BOTH("a"));
    cr_assert(put.status == 0 && !*put.err, "%s", put.all);
    shelf_row(0); /* a message waits for the hook, and a get does not */
    ASSERT_EQ(get_u64("news"), 2);
    kill_engine();
    ASSERT_JSON(shelf_row(MANY - 1), "{'used': 600000, 'id': 600099, 'x': 600099, 'y': -599999}");
    ASSERT_JSON(json_at(ringctl("state", "get", BOTH("b")), "/arrays/0/shape"), "[600000, 2]");
    assert_same_files("a-points.npy", "b-points.npy");
    assert_same_files("a-ids.npy", "b-ids.npy");
}

SYSTEM_TEST(transfer, a_put_of_fewer_rows_of_other_types_and_order_goes_into_a_paused_kernel)
{
    uint64_t columns[6];

    start_shelf();
    write_rows("a", 100, MANY);
    ringctl("state", "put", BOTH("a"));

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
    ASSERT_JSON(shelf_row(2), "{'used': 3, 'id': 9, 'x': 3, 'y': 6.5}");
    ASSERT_JSON(shelf_row(3), "{'used': 3, 'id': 0, 'x': 0, 'y': 0}");
    ringctl("state", "put", "shelf", "ids", write_npy("d.npy", "|i1", "3,", "\1\2\3", 3));
    ASSERT_JSON(shelf_row(2), "{'used': 3, 'id': 3, 'x': 3, 'y': 6.5}");
}

SYSTEM_TEST(transfer, a_put_of_no_rows_empties_the_arrays)
{
    start_shelf();
    write_rows("a", 100, 3);
    ringctl("state", "put", BOTH("a"));
    write_rows("e", 0, 0);
    ringctl("state", "put", BOTH("e"));
    ringctl("state", "get", BOTH("b"));
    assert_same_files("e-points.npy", "b-points.npy");
}

SYSTEM_TEST(transfer, a_refused_put_or_get_names_its_cause_and_changes_nothing)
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
        {"put", "origin", "one.npy", "records are wanted"},
        {"put", "session", "a-ids.npy", "records are wanted"},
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

    ASSERT_JSON(shelf_row(1), "{'used': 2, 'id': 11, 'x': 11, 'y': -1}");
    cr_assert_str_eq(read_text("out.npy"), "before");
    ASSERT_EQ(glob("out.npy?*", 0, NULL, &found), GLOB_NOMATCH);
}

#define start_ringctl(...) spawn(LIST(build_path("bin/ringctl"), __VA_ARGS__), "out", "err")

SYSTEM_TEST(transfer, readers_see_all_of_a_put_or_none_of_it)
{
    const uint64_t row = MANY - 2;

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
    ringd_close(queue);
}

SYSTEM_TEST(transfer, a_get_under_writes_sees_its_arrays_at_one_moment)
{
    const uint64_t row = MANY - 2;
    uint32_t value = 0;

    start_shelf();
    write_rows("b", 2000, MANY - 1);
    ringctl("state", "put", BOTH("b"));
    ringd_queue *queue = open_queue(LANE, "shelf");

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
    cr_assert(value > 0, "no write ran beside a get");
    ringd_close(queue);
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
    ASSERT_EQ(int_at(shelf_row(0), "/used"), 10000000);
    close(terminal);
}
