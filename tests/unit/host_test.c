/* What the daemon reads of its host: the memory that is left, and who has a pid. */
#include "tests/unit/support.h"

#include <limits.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/broker/base/pidfd.h"
#include "daemon/engine/device/cpu/host_memory.h"
#include "daemon/storage/disk.h"

TestSuite(host, .fini = remove_scratch_dir);

static void put(const char *folder, const char *name, const char *content)
{
    char path[PATH_MAX];
    struct rd_error err;
    FILE *file;

    snprintf(path, sizeof path, "%s/%s", scratch_dir(), folder);
    cr_assert_eq(rd_disk_make_folder(path, &err), 0, "%s", err.text);
    snprintf(path, sizeof path, "%s/%s/%s", scratch_dir(), folder, name);
    cr_assert((file = fopen(path, "w")) && fputs(content, file) >= 0 && fclose(file) == 0);
}

Test(host, room_is_the_least_that_the_machine_or_any_group_above_has_left)
{
    put("proc", "meminfo", "MemTotal: 64 kB\nMemAvailable:   8 kB\n");
    put("proc/self", "cgroup", "0::/slice/unit\n");
    put("sys/fs/cgroup/slice/unit", "memory.max", "max\n");
    put("sys/fs/cgroup/slice/unit", "memory.current", "100\n");
    cr_expect_eq(rd_host_memory_left(scratch_dir()), 8192);

    put("sys/fs/cgroup/slice", "memory.max", "1000\n");
    put("sys/fs/cgroup/slice", "memory.current", "1100\n");
    cr_expect_eq(rd_host_memory_left(scratch_dir()), 0);

    put("sys/fs/cgroup/slice", "memory.stat", "shmem 500\ninactive_file 300\nactive_file 20\n");
    cr_expect_eq(rd_host_memory_left(scratch_dir()), 220);
}

Test(host, room_heeds_a_container_whose_group_of_version_1_is_mounted_as_the_top)
{
    put("proc/self", "cgroup", "5:cpu:/docker/abc\n4:memory:/docker/abc\n0::/\n");
    put("sys/fs/cgroup/memory", "memory.limit_in_bytes", "1000\n");
    put("sys/fs/cgroup/memory", "memory.usage_in_bytes", "400\n");
    cr_expect_eq(rd_host_memory_left(scratch_dir()), 600);
}

/* This process stands in for the next to get the child's pid. */
Test(host, a_pid_counts_as_reused_once_its_process_has_gone_and_another_has_it)
{
    pid_t child = fork();
    struct rd_pidfd early, late;

    if (child == 0)
        _exit(0);
    early = rd_pidfd_open(child);
    if (!early.held)
        cr_skip_test("this system has no pidfd");
    cr_expect(!rd_pid_is_reused(&early, child));
    cr_assert_eq(waitpid(child, NULL, 0), child);
    late = rd_pidfd_open(child);
    cr_expect(!rd_pid_is_reused(&early, child) && !rd_pid_is_reused(&late, child));
    cr_expect(rd_pid_is_reused(&early, getpid()) && rd_pid_is_reused(&late, getpid()));
    rd_pidfd_close(&early);
}
