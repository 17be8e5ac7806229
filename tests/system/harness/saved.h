/* For the tests of what outlasts a restart, most of which use the built-in counter. */
#ifndef RD_TEST_SAVED_H
#define RD_TEST_SAVED_H

#include "tests/system/harness.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* Adds to key 7, and gives the sum. */
static inline int64_t add(int64_t by)
{
    return int_at(ringctl("call", "counter", "--key", "7", text("[%" PRId64 "]", by)), "/value");
}

static inline int64_t status_of(const char *kernel, const char *pointer)
{
    return int_at(kernel_status(kernel), pointer);
}

static inline const char *snapshot_path(const char *kernel, const char *name)
{
    return temp_path(text("state/snapshots/%s/%s", kernel, name));
}

static inline bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* Flips a bit of the file's last byte but 20. */
static inline void damage(const char *path)
{
    FILE *file = fopen(path, "r+");
    int byte;

    cr_assert(file && !fseek(file, -21, SEEK_END) && (byte = fgetc(file)) != EOF &&
              !fseek(file, -21, SEEK_END) && fputc(byte ^ 1, file) != EOF && !fclose(file));
}

/* With the configuration that it had, or has been given since. */
static inline void start_again(void)
{
    daemon_start_configured(read_text(temp_path("ringd.yaml")));
}

static inline void restart(void)
{
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    start_again();
}

/* Ends both processes, so that neither saves anything. */
static inline void kill_without_saving(void)
{
    pid_t engine = engine_pid();

    suspend(engine);
    daemon_stop(SIGKILL);
    kill(engine, SIGKILL);
}

/* As a full disk would, this fails every write to a file but for its first byte. */
static inline void limit_files(rlim_t bytes)
{
    ASSERT_EQ(prlimit(engine_pid(), RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY}, NULL), 0);
}

/* For this test's process, and the daemon that it will start. */
static inline void fail_every_fdatasync(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fdatasync, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EIO),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}))
        skip_test("needs seccomp");
}

/* As if the journal's writes had been made under `durability: memory`, and never committed. */
static inline void lose_journal(void)
{
    ASSERT_EQ(run_program(LIST("rm", "-r", temp_path("state/journal"))).status, 0);
}

static inline struct outcome check(void)
{
    return run_ringd("--check", "--config", temp_path("ringd.yaml"));
}

#endif
