/*
 * What a system test is written with. Each test runs in a process of its own, with a temporary
 * directory that also holds its daemon's runtime directory. Helpers assert their own success, so
 * they belong to the test's process, not to its workers. Texts and JSON values that they return
 * last until the test ends.
 *
 *   RINGD_TEST_BACKEND   cpu (the default) or cuda
 *   RINGD_SOURCE_DIR     the checkout, if it has moved since the build
 *   RINGD_CACHE_DIR      the compile cache that all tests share; default in the build tree
 */
#ifndef RD_TEST_HARNESS_H
#define RD_TEST_HARNESS_H

#include <criterion/criterion.h>
#include <errno.h>
#include <inttypes.h>
#include <json-c/json.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include <ringd/ringd.h>

#include "proto/base/clock.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

/* How long to wait for what is sure to happen, and how long a whole test may take. */
#define PATIENCE_US INT64_C(20000000)
#define TEST_SECONDS 90

#ifdef __SANITIZE_ADDRESS__
#define SANITIZED true
#else
#define SANITIZED false
#endif

/* ---- fixture.c ---- */

/* A test that also fails unless its daemon, if one still runs, then stops with status 0. */
#define SYSTEM_TEST(suite, name)                                                                 \
    static void suite##_##name##_body(void);                                                     \
    Test(suite, name, .init = fixture_open, .fini = fixture_close, .timeout = TEST_SECONDS + 10) \
    {                                                                                            \
        suite##_##name##_body();                                                                 \
        fixture_pass();                                                                          \
    }                                                                                            \
    static void suite##_##name##_body(void)

void fixture_open(void);
void fixture_pass(void);
void fixture_close(void);

const char *backend(void);
bool on_gpu(void);

/* Each comes first in a test and ends it as skipped, the second unless the backend is cuda. */
_Noreturn void skip_test(const char *why);
void require_gpu(void);

#define EVENTUALLY(condition, ...)                                                         \
    for (uint64_t give_up = rd_now_ns() + PATIENCE_US * RD_US; !(condition); usleep(2000)) \
    cr_assert(rd_now_ns() < give_up, __VA_ARGS__)

#define ASSERT_EQ(actual, expected)                                                          \
    do {                                                                                     \
        int64_t actual_ = (int64_t)(actual), expected_ = (int64_t)(expected);                \
        cr_assert(actual_ == expected_, "%s is %" PRId64 ", not %" PRId64, #actual, actual_, \
                  expected_);                                                                \
    } while (0)

#define ASSERT_MENTIONS(whole, part)                                         \
    do {                                                                     \
        const char *whole_ = (whole), *part_ = (part);                       \
        cr_assert(whole_ &&strstr(whole_, part_), "no \"%s\" in: %s", part_, \
                  whole_ ? whole_ : "(nothing)");                            \
    } while (0)

/* ---- files.c ---- */

/* Zeroed memory, and formatted text, that need no freeing. */
void *allocate(size_t bytes);
char *text(const char *format, ...) PRINTF_LIKE(1);

/* Paths in the test's temporary directory, in the checkout, and in the build tree. */
const char *temp_path(const char *name);
const char *source_path(const char *name);
const char *build_path(const char *name);

/* These write to the temporary directory, and return the path. */
const char *write_file(const char *name, const void *data, size_t len);
const char *write_text(const char *name, const char *content);

/* A .npy file as NumPy writes it. `layout` is its type code, such as "<f4", with F for Fortran. */
const char *write_npy(const char *name, const char *layout, const char *shape, const void *data,
                      size_t len);

/* A file's text; empty if there is no such file. */
char *read_text(const char *path);

/* The manifest of a test kernel, an example or a built-in, by name. A path stands for itself. */
const char *manifest(const char *name);

/* The same with more top-level keys, which replace those that it has. */
const char *variant(const char *name, const char *keys);

/* Bytes that depend on the seed and on their position. */
void fill_pattern(void *data, size_t len, uint64_t seed);

/* ---- values.c: JSON, in which ' may stand for " ---- */

json_object *json_parse(const char *source);
json_object *json_keep(json_object *value);
const char *json_text(json_object *value);

/* The value at a JSON pointer, such as "/engine/pid", which must be there. */
json_object *json_at(json_object *value, const char *pointer);
int64_t int_at(json_object *value, const char *pointer);
const char *text_at(json_object *value, const char *pointer);

/* Compares numbers by value, so that 1 equals 1.0. */
bool json_same(json_object *a, json_object *b);

#define ASSERT_JSON(actual, expected)                                                  \
    do {                                                                               \
        json_object *actual_ = (actual), *expected_ = json_parse(expected);            \
        cr_assert(json_same(actual_, expected_), "got %s, not %s", json_text(actual_), \
                  json_text(expected_));                                               \
    } while (0)

/* ---- process.c: children, none of which outlives the test ---- */

/* Starts a program with its output appended to these files. */
pid_t spawn(const char *const *argv, const char *out_path, const char *err_path);

/* Waits for a child. Returns its exit status, or 128 plus the signal that ended it. */
int reap(pid_t child);

/* Whether the process has ended; a child is left for reap(). */
bool has_ended(pid_t process);

/* Sends SIGSTOP, and waits until the process has stopped. */
void suspend(pid_t process);

/* A number in its /proc status, such as "VmHWM". Sizes are in KiB. */
long figure_of(pid_t process, const char *name);

struct outcome {
    int status;
    const char *out, *err;
    const char *all; /* both */
};

/* Runs a program, by path or from $PATH, to its end. */
struct outcome run_program(const char *const *argv);

/* Forks a worker, whose exit status is what `work` returns. It may use lanes, but not NNG. */
pid_t start_worker(int (*work)(unsigned index), unsigned index);

/* Runs `count` workers at once, and asserts that each returns 0. */
void run_workers(int (*work)(unsigned index), unsigned count);

/* A worker's assertion. */
#define WORKER_CHECK(condition)                          \
    do {                                                 \
        if (!(condition))                                \
            worker_fail(__FILE__, __LINE__, #condition); \
    } while (0)

_Noreturn void worker_fail(const char *file, int line, const char *condition);

/* ---- daemon.c ---- */

/* Starts the test's daemon with these kernels (see manifest()), and waits until it serves. */
#define daemon_start(...) daemon_start_with(LIST(__VA_ARGS__))
#define daemon_start_empty() daemon_start_with(LIST(NULL))
void daemon_start_with(const char *const *kernels);

/* The same with this text as its configuration. */
void daemon_start_configured(const char *config);

/* The same with more flags too. */
void daemon_start_flagged(const char *config, const char *const *flags);

/* The same with no configuration at all. */
void daemon_start_unconfigured(void);

/* Runs a ringd that is not expected to serve, in the test's runtime directory. */
#define run_ringd(...) run_ringd_with(LIST(__VA_ARGS__))
struct outcome run_ringd_with(const char *const *arguments);

/* Signals the daemon, and returns as reap() does. */
int daemon_stop(int signal);

pid_t daemon_pid(void); /* 0 if none runs */
pid_t engine_pid(void);
const char *daemon_log(void);
const char *runtime_path(const char *name);

#define run_ringctl(...) run_ringctl_with(LIST(__VA_ARGS__))
struct outcome run_ringctl_with(const char *const *arguments);

/* Runs ringctl with --json. One gives what a success printed, the other all that a failure did. */
#define ringctl(...) ringctl_with(LIST(__VA_ARGS__))
#define ringctl_refused(...) ringctl_refused_with(LIST(__VA_ARGS__))
json_object *ringctl_with(const char *const *arguments);
const char *ringctl_refused_with(const char *const *arguments);

/* One kernel's entry in `ringctl status`. */
json_object *kernel_status(const char *kernel);
void await_kernel_state(const char *kernel, const char *state);
void kill_engine(void);

/* ---- queues.c: libringd ---- */

enum transport {
    LANE,
    IPC,
    TCP
};

#define EACH_TRANSPORT(via) for (enum transport via = LANE; (via) <= TCP; (via)++)
#define EACH_SOCKET(via) for (enum transport via = IPC; (via) <= TCP; (via)++)

/* For ringd_connect(). Also names the transport in any failure that follows. */
const char *address_of(enum transport via);

/* Where the test has got to, for the report of a failure. */
void note(const char *format, ...) PRINTF_LIKE(1);

#define ASSERT_STATUS(actual, expected)                                                       \
    do {                                                                                      \
        int actual_ = (actual), expected_ = (expected);                                       \
        if (actual_ != expected_)                                                             \
            cr_assert_fail("%s is %s (%d), not %s; last error: %s", #actual,                  \
                           ringd_status_name(actual_), actual_, ringd_status_name(expected_), \
                           ringd_last_error());                                               \
    } while (0)
#define ASSERT_OK(actual) ASSERT_STATUS(actual, RINGD_OK)

/* The arguments after `kernel` are designated fields of ringd_queue_options. */
#define open_queue_with(via, kernel, ...) \
    open_queue_as(via, kernel,            \
                  &(ringd_queue_options){.size = sizeof(ringd_queue_options), __VA_ARGS__})
#define open_queue(via, kernel) open_queue_as(via, kernel, NULL)
ringd_queue *open_queue_as(enum transport via, const char *kernel,
                           const ringd_queue_options *options);

/* A lane for a worker. */
ringd_queue *worker_queue(const char *kernel);

/* A request of the named type; further arguments are designated fields of ringd_request. */
#define REQUEST(queue, name, ...) \
    (&(ringd_request){.size = sizeof(ringd_request), .type = type_of(queue, name), __VA_ARGS__})
uint32_t type_of(ringd_queue *queue, const char *name);

/* A call that must succeed. Returns the packed reply. */
const void *call(ringd_queue *queue, const ringd_request *request, const void *data, size_t len);

void submit(ringd_queue *queue, const ringd_request *request, const void *data, size_t len);

/* The next reply, which must have this id and status. */
const ringd_reply *expect_reply(ringd_queue *queue, uint64_t id, int status);
const ringd_reply *next_reply(ringd_queue *queue);

/* Waits a little for a reply that must not come. */
void assert_no_reply(ringd_queue *queue);

/* The elements of a span in a packed payload. */
#define SPAN_DATA(payload, field) \
    ((const void *)((const char *)(payload) + (payload)->field.offset))

/* For `echo`: packed payloads of `len` bytes in all, span included. Workers may use these two. */
void echo_pack(void *payload, size_t len, uint64_t seed);
bool echo_matches(const ringd_reply *reply, size_t len, uint64_t seed);

/* A length for message `id`. Most fit a slot, so that neighbours differ in how they travel. */
size_t mixed_size(uint64_t id);

void submit_echo(ringd_queue *queue, size_t len, uint64_t id);
void expect_echo(ringd_queue *queue, size_t len, uint64_t id);
void assert_echoes(ringd_queue *queue, size_t len);

#endif
