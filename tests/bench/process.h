/* Child processes, with a bound on every wait, and what the system tells about a process. */
#ifndef BENCH_PROCESS_H
#define BENCH_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/base/error.h"

/* Where the benchmark's manifests and device code are, for rd_installed_path(). */
#define BENCH_KERNELS "share/ringd/bench"

struct bench_process {
    pid_t pid; /* also its process group; 0 if there is none */
    const char *name;
    bool exited;
    int wait_status;
    uint64_t peak_bytes; /* of resident memory, once it has exited */
};

/* Makes orphans our children, and has SIGINT and SIGTERM end waits rather than the program. */
void bench_supervise(void);
bool bench_interrupted(void);

/*
 * Runs bin/argv[0], which is sent SIGTERM if we die. Unless they are -1, `output` and `errors`
 * become its descriptors 1 and 2, and `shared` its BENCH_SHARED_FD.
 */
int bench_spawn(struct bench_process *process, const char *const *argv, int output, int errors,
                int shared, struct rd_error *err);

/* The same for another's program, found on $PATH. If it is not, it exits with this status. */
#define BENCH_EXIT_NOT_RUN 127
int bench_spawn_tool(struct bench_process *process, const char *const *argv, int output, int errors,
                     int shared, struct rd_error *err);

bool bench_running(struct bench_process *process);

/*
 * Waits for the process and all that it started, killing what is left at the deadline. Fails
 * unless it left by itself with status 0.
 */
int bench_finish(struct bench_process *process, uint64_t deadline_ns, struct rd_error *err);

void bench_sleep(uint64_t ns);

/* A line of /proc/PID/status, such as "VmRSS", in bytes; 0 if there is none. */
uint64_t bench_memory(pid_t pid, const char *field);

/* Starts "VmHWM" afresh. Where that cannot be done, it stays an upper bound. */
void bench_forget_peak(pid_t pid);

/* Adds the processor time that all the process's threads have used to *ns. */
int bench_add_cpu_time(pid_t pid, uint64_t *ns, struct rd_error *err);

#endif
