/* Programs and workers that a test starts. */
#include "tests/system/harness.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static pid_t fork_mortal(void)
{
    pid_t parent = getpid(), child = fork();

    if (child < 0)
        cr_assert_fail("fork: %s", strerror(errno));
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(126);
    return child;
}

static void redirect(int fd, const char *path)
{
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

    if (file < 0 || dup2(file, fd) < 0)
        _exit(126);
}

pid_t spawn(const char *const *argv, const char *out_path, const char *err_path)
{
    pid_t child = fork_mortal();

    if (child == 0) {
        redirect(STDOUT_FILENO, out_path);
        redirect(STDERR_FILENO, err_path);
        signal(SIGPIPE, SIG_DFL);
        execvp(argv[0], (char *const *)argv);
        perror(argv[0]);
        _exit(127);
    }
    return child;
}

int reap(pid_t child)
{
    int status = 0;

    while (waitpid(child, &status, 0) < 0)
        cr_assert(errno == EINTR, "waitpid: %s", strerror(errno));
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void suspend(pid_t process)
{
    ASSERT_EQ(kill(process, SIGSTOP), 0);
    EVENTUALLY(strstr(read_text(text("/proc/%d/status", process)), "stopped"), "it runs on");
}

long figure_of(pid_t process, const char *name)
{
    const char *line = strstr(read_text(text("/proc/%d/status", process)), text("\n%s:", name));

    cr_assert(line, "process %d has no %s", process, name);
    return strtol(strchr(line, ':') + 1, NULL, 10);
}

bool has_ended(pid_t process)
{
    const char *status = read_text(text("/proc/%d/status", process));

    return !*status || strstr(status, "State:\tZ");
}

struct outcome run_program(const char *const *argv)
{
    const char *out_path = write_text("out", ""), *err_path = write_text("err", "");
    struct outcome outcome = {.status = reap(spawn(argv, out_path, err_path))};

    outcome.out = read_text(out_path);
    outcome.err = read_text(err_path);
    outcome.all = text("%s%s", outcome.out, outcome.err);
    cr_assert(!strstr(outcome.err, "Sanitizer"), "%s: %s", argv[0], outcome.err);
    return outcome;
}

pid_t start_worker(int (*work)(unsigned index), unsigned index)
{
    pid_t child = fork_mortal();

    if (child == 0)
        _exit(work(index));
    return child;
}

void run_workers(int (*work)(unsigned index), unsigned count)
{
    pid_t *workers = allocate(count * sizeof *workers);

    for (unsigned i = 0; i < count; i++)
        workers[i] = start_worker(work, i);
    for (unsigned i = 0; i < count; i++)
        ASSERT_EQ(reap(workers[i]), 0);
}

_Noreturn void worker_fail(const char *file, int line, const char *condition)
{
    dprintf(STDERR_FILENO, "%s:%d: in a worker, %s is false; last error: %s\n", file, line,
            condition, ringd_last_error());
    _exit(1);
}
