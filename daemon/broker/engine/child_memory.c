/* How much memory a child and its own children hold. Any thread. */
#include "daemon/broker/engine/child_memory.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The second number in statm. */
static uint64_t resident_pages(pid_t process)
{
    char path[32], text[64] = "";
    ssize_t len;
    int file;

    snprintf(path, sizeof path, "/proc/%d/statm", process);
    file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    len = read(file, text, sizeof text - 1);
    close(file);
    return len > 0 ? strtoull(strchrnul(text, ' '), NULL, 10) : 0;
}

uint64_t rd_group_resident_bytes(pid_t group)
{
    DIR *processes = opendir("/proc");
    const struct dirent *entry;
    uint64_t pages = 0;

    if (!processes)
        return 0;
    while ((entry = readdir(processes))) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);

        if (process > 0 && getpgid(process) == group)
            pages += resident_pages(process);
    }
    closedir(processes);
    return pages * (uint64_t)sysconf(_SC_PAGESIZE);
}
