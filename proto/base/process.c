/* Starting processes and threads, and a process's name. */
#include "proto/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/base/text.h"

struct rd_process_name rd_process_name(pid_t pid)
{
    struct rd_process_name name = {""};
    char path[32], line[16];
    ssize_t len;
    int file;

    snprintf(path, sizeof path, "/proc/%d/comm", (int)pid);
    file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return name;
    len = read(file, line, sizeof line);
    close(file);
    if (len > 0)
        rd_printable(name.text, sizeof name.text, line, (size_t)len - 1);
    return name;
}

int rd_process_start(char *const *argv, const char *folder, unsigned flags, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;
    int ends[2], cause;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    posix_spawn_file_actions_init(&actions);
    if (folder)
        posix_spawn_file_actions_addchdir_np(&actions, folder);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    if (flags & RD_PROCESS_ERRORS)
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    if (flags & RD_PROCESS_APART) {
        sigfillset(&all);
        posix_spawnattr_setsigdefault(&attributes, &all);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    }
    cause = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (!cause)
        return ends[0];
    close(ends[0]);
    errno = cause;
    return -1;
}

int rd_start_thread(pthread_t *thread, void *(*run)(void *), void *arg, struct rd_error *err)
{
    sigset_t all, before;
    int result;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    result = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = result;
    return result ? rd_fail_errno(err, "cannot start a thread") : RINGD_OK;
}
