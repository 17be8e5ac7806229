/* Starts, watches and ends child processes. */
#include "tests/bench/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/paths.h"
#include "tests/bench/shared.h"

/* Seldom enough that the benchmark's own waiting does not show in what it measures. */
#define POLL_NS (10 * RD_MS)
#define KILL_WAIT_NS (10 * RD_SECOND)

static volatile sig_atomic_t interrupted;

static void note_signal(int number)
{
    interrupted = number;
}

void bench_supervise(void)
{
    struct sigaction action = {.sa_handler = note_signal};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

bool bench_interrupted(void)
{
    return interrupted;
}

static void pass_on(int fd, int as)
{
    if (fd >= 0 && (dup2(fd, as) < 0 || fcntl(as, F_SETFD, 0) < 0))
        _exit(BENCH_EXIT_NOT_RUN);
}

static int spawn(struct bench_process *process, const char *path, const char *const *argv,
                 int output, int errors, int shared, struct rd_error *err)
{
    pid_t pid = fork();

    if (pid < 0)
        return rd_fail_errno(err, "starting %s", path);
    setpgid(pid, pid); /* on both sides, as either may come first */
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        pass_on(output, STDOUT_FILENO);
        pass_on(errors, STDERR_FILENO);
        pass_on(shared, BENCH_SHARED_FD);
        execvp(path, (char *const *)argv);
        _exit(BENCH_EXIT_NOT_RUN);
    }
    process->pid = pid;
    return RINGD_OK;
}

int bench_spawn(struct bench_process *process, const char *const *argv, int output, int errors,
                int shared, struct rd_error *err)
{
    char part[64], path[PATH_MAX];

    *process = (struct bench_process){.name = argv[0]};
    snprintf(part, sizeof part, "bin/%s", argv[0]);
    if (rd_installed_path(path, part, err))
        return err->status;
    return spawn(process, path, argv, output, errors, shared, err);
}

int bench_spawn_tool(struct bench_process *process, const char *const *argv, int output, int errors,
                     int shared, struct rd_error *err)
{
    *process = (struct bench_process){.name = argv[0]};
    return spawn(process, argv[0], argv, output, errors, shared, err);
}

/* Reaps what has left the process's group, and says whether anything remains. */
static bool group_alive(struct bench_process *process)
{
    struct rusage usage;
    int wait_status;
    pid_t pid;

    while ((pid = wait4(-process->pid, &wait_status, WNOHANG, &usage)) > 0) {
        if (pid == process->pid) {
            process->exited = true;
            process->wait_status = wait_status;
            process->peak_bytes = (uint64_t)usage.ru_maxrss * 1024;
        }
    }
    return pid == 0;
}

bool bench_running(struct bench_process *process)
{
    return process->pid && group_alive(process) && !process->exited;
}

int bench_finish(struct bench_process *process, uint64_t deadline_ns, struct rd_error *err)
{
    if (!process->pid)
        return RINGD_OK;
    while (group_alive(process) && rd_now_ns() < deadline_ns && !interrupted)
        bench_sleep(POLL_NS);

    bool late = group_alive(process);

    if (late) {
        kill(-process->pid, SIGKILL);
        deadline_ns = rd_now_ns() + KILL_WAIT_NS;
        while (group_alive(process) && rd_now_ns() < deadline_ns)
            bench_sleep(POLL_NS);
    }
    process->pid = 0;

    if (late)
        return rd_fail(err, RINGD_E_TIMEOUT, "%s %s, and was killed", process->name,
                       interrupted ? "was interrupted" : "did not finish in time");
    if (WIFSIGNALED(process->wait_status))
        return rd_fail(err, RINGD_E_SYSTEM, "%s died: %s", process->name,
                       strsignal(WTERMSIG(process->wait_status)));
    if (WEXITSTATUS(process->wait_status))
        return rd_fail(err, RINGD_E_SYSTEM, "%s exited with status %d", process->name,
                       WEXITSTATUS(process->wait_status));
    return RINGD_OK;
}

void bench_sleep(uint64_t ns)
{
    struct timespec span = rd_timespec(ns);

    nanosleep(&span, NULL);
}

uint64_t bench_memory(pid_t pid, const char *field)
{
    char line[256];
    size_t len = strlen(field);
    uint64_t kib = 0;

    snprintf(line, sizeof line, "/proc/%d/status", (int)pid);

    FILE *file = fopen(line, "re");

    if (!file)
        return 0;
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, field, len) && line[len] == ':')
            kib = strtoull(line + len + 1, NULL, 10);
    fclose(file);
    return kib * 1024;
}

void bench_forget_peak(pid_t pid)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/clear_refs", (int)pid);

    FILE *file = fopen(path, "we");

    if (file) {
        fputs("5", file);
        fclose(file);
    }
}

int bench_add_cpu_time(pid_t pid, uint64_t *ns, struct rd_error *err)
{
    clockid_t clock;
    struct timespec used;

    errno = clock_getcpuclockid(pid, &clock);
    if (errno || clock_gettime(clock, &used))
        return rd_fail_errno(err, "reading the processor time of process %d", (int)pid);
    *ns += (uint64_t)used.tv_sec * RD_SECOND + (uint64_t)used.tv_nsec;
    return RINGD_OK;
}
