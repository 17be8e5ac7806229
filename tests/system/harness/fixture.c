/* A test's life: its directory and environment, its time limit, and the report of its failure. */
#include "tests/system/harness.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>

#define LOG_TAIL_BYTES 6000

static char directory[] = "/tmp/ringd-test-XXXXXX";
static const char *log_path;
static char latest_note[256];
static bool passed;

const char *backend(void)
{
    const char *name = getenv("RINGD_TEST_BACKEND");

    return name && *name ? name : "cpu";
}

bool on_gpu(void)
{
    return strcmp(backend(), "cuda") == 0;
}

/* Criterion runs no teardown after a skip. */
_Noreturn void skip_test(const char *why)
{
    rmdir(directory);
    cr_skip_test("%s", why);
}

void require_gpu(void)
{
    if (!on_gpu())
        skip_test("needs a GPU: set RINGD_TEST_BACKEND=cuda");
}

const char *temp_path(const char *name)
{
    return text("%s/%s", directory, name);
}

void note(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(latest_note, sizeof latest_note, format, arguments);
    va_end(arguments);
}

/* Safe in a signal handler. One write, so that tests running at once do not interleave. */
static void report(const char *verdict)
{
    static char buffer[LOG_TAIL_BYTES + 1024];
    int log = open(log_path, O_RDONLY | O_CLOEXEC);

    if (log < 0)
        return;
    const char *const *heading = LIST("---- ", criterion_current_test->name, verdict, " [",
                                      latest_note, "]; the daemon's log ends:\n");
    char *end = buffer;
    while (*heading)
        end = stpcpy(end, *heading++);
    lseek(log, -LOG_TAIL_BYTES, SEEK_END); /* a shorter log stays at its start */
    ssize_t len = read(log, end, LOG_TAIL_BYTES);
    close(log);
    if (len >= 0 && write(STDERR_FILENO, buffer, (size_t)(end + len - buffer)) < 0)
        _exit(1);
}

/* Criterion's own limit kills the process before it can say anything. */
static void on_alarm(int signal)
{
    (void)signal;
    report(" ran out of time");
    abort();
}

void fixture_open(void)
{
    const char *asan = getenv("ASAN_OPTIONS");

    cr_assert(mkdtemp(directory), "%s: %s", directory, strerror(errno));
    log_path = temp_path("ringd.log");
    setenv("RINGD_RUNTIME_DIR", temp_path("run"), 1);
    setenv("RINGD_STATE_DIR", temp_path("state"), 1);
    setenv("RINGD_CACHE_DIR", build_path("test-cache"), 0);
    /* GCC 12's leak checker can crash on the thread-local data of the CPU engine's kernels. */
    setenv("ASAN_OPTIONS", text("intercept_tls_get_addr=0:%s", asan ? asan : ""), 1);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGALRM, on_alarm);
    alarm(TEST_SECONDS);
}

/* Not in fixture_close(), where Criterion has already given its verdict. */
void fixture_pass(void)
{
    if (daemon_pid()) {
        note("stopping the daemon");
        ASSERT_EQ(daemon_stop(SIGTERM), 0);
    }
    /* The daemon replaces an engine that a sanitizer ends, and so exits 0 all the same. */
    cr_assert(!strstr(daemon_log(), "Sanitizer") && !strstr(daemon_log(), "runtime error:"),
              "a sanitizer reported: %s", daemon_log());
    passed = true;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void fixture_close(void)
{
    if (!passed)
        report(" failed");
    if (daemon_pid())
        daemon_stop(SIGKILL);
    nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
