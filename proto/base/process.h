/* Starting processes and threads, and a process's name. */
#ifndef RD_PROCESS_H
#define RD_PROCESS_H

#include <pthread.h>
#include <sys/types.h>

#include "proto/base/error.h"

struct rd_process_name {
    char text[64];
};

/* What it calls itself, made printable; empty if it cannot be seen from here. Any thread. */
struct rd_process_name rd_process_name(pid_t pid);

enum {
    RD_PROCESS_ERRORS = 1 << 0, /* the pipe carries its standard error too */
    RD_PROCESS_APART = 1 << 1,  /* in a session of its own, with no input and default signals */
};

/*
 * Starts a program, in `folder` unless that is NULL. Returns a pipe that carries its standard
 * output, or -1 with errno. Unlike a fork, it takes no longer in a process that has much memory.
 */
int rd_process_start(char *const *argv, const char *folder, unsigned flags, pid_t *pid);

/* Starts a thread that takes none of the program's signals. */
int rd_start_thread(pthread_t *thread, void *(*run)(void *), void *arg, struct rd_error *err);

#endif
