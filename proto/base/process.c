/* What Linux says of another process. */
#include "proto/base/process.h"

#include <fcntl.h>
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
