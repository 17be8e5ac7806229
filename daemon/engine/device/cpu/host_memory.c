/* How much more of the host's memory this process may use, without being killed for it. */
#include "daemon/engine/device/cpu/host_memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Version 2 of control groups, then version 1. */
static const struct hierarchy {
    const char *controller, *mount, *limit, *usage, *cached[2];
} hierarchies[] = {
    {"::", "", "memory.max", "memory.current", {"active_file ", "inactive_file "}},
    {":memory:",
     "/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX + 32];

    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, "re");
}

/* The number that follows `key` at the start of a line. */
static uint64_t number_in(const char *folder, const char *name, const char *key, uint64_t otherwise)
{
    FILE *file = open_in(folder, name);
    char line[128], *end;

    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) == 0) {
            uint64_t number = strtoull(line + strlen(key), &end, 10);

            otherwise = end == line + strlen(key) ? otherwise : number;
            break;
        }
    }
    if (file)
        fclose(file);
    return otherwise;
}

static uint64_t room_in_group(const struct hierarchy *kind, const char *folder)
{
    uint64_t limit = number_in(folder, kind->limit, "", UINT64_MAX);
    uint64_t used = number_in(folder, kind->usage, "", 0);
    uint64_t cached = number_in(folder, "memory.stat", kind->cached[0], 0) +
                      number_in(folder, "memory.stat", kind->cached[1], 0);

    used -= MIN(used, cached);
    return limit - MIN(limit, used);
}

/* A container may have its own group mounted as the top one, so missing folders are passed over. */
static uint64_t room_in_groups(const char *root, const struct hierarchy *kind, char *group)
{
    uint64_t least = UINT64_MAX;

    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        char folder[PATH_MAX];
        uint64_t room;

        *end = '\0';
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, kind->mount, group);
        room = room_in_group(kind, folder);
        least = MIN(least, room);
    }
    return least;
}

uint64_t rd_host_memory_left(const char *root)
{
    uint64_t least = number_in(root, "proc/meminfo", "MemAvailable:", UINT64_MAX >> 10) << 10;
    FILE *groups = open_in(root, "proc/self/cgroup");
    char line[PATH_MAX / 2];

    while (groups && fgets(line, sizeof line, groups)) {
        for (size_t i = 0; i < sizeof hierarchies / sizeof *hierarchies; i++) {
            const struct hierarchy *kind = &hierarchies[i];
            char *at = strstr(line, kind->controller);
            uint64_t room = at ? room_in_groups(root, kind, at + strlen(kind->controller)) : least;

            least = MIN(least, room);
        }
    }
    if (groups)
        fclose(groups);
    return least;
}
