/* What every stored file needs: a checksum, and changes that outlast a power cut. Any thread. */
#include "daemon/storage/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL /* so that nothing more is needed at run time */
#include <xxhash.h>

uint64_t rd_checksum(const void *data, size_t len, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, len, seed);
}

int rd_disk_write(int fd, const void *data, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t written = write(fd, (const char *)data + done, len - done);

        if (written < 0 && errno != EINTR)
            return -1;
        done += written < 0 ? 0 : (size_t)written;
    }
    return 0;
}

int rd_disk_sync_folder(const char *path, struct rd_error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = fd < 0 || fsync(fd) < 0 ? rd_fail_errno(err, "cannot sync %s", path) : 0;

    if (fd >= 0)
        close(fd);
    return status;
}

int rd_disk_make_folder(const char *path, struct rd_error *err)
{
    char part[PATH_MAX], parent[PATH_MAX] = "/";

    for (const char *end = path; *end; memcpy(parent, part, strlen(part) + 1)) {
        end = strchrnul(end + 1, '/');
        snprintf(part, sizeof part, "%.*s", (int)(end - path), path);
        if (mkdir(part, 0700) == 0) {
            if (rd_disk_sync_folder(parent, err))
                return err->status;
        } else if (errno != EEXIST) {
            return rd_fail_errno(err, "cannot make the directory %s", part);
        }
    }
    return 0;
}
