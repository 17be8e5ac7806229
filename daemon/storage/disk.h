/* What every stored file needs: a checksum, and changes that outlast a power cut. Any thread. */
#ifndef RD_DISK_H
#define RD_DISK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/base/error.h"

/* XXH3, of 64 bits. Stored files depend on it. */
uint64_t rd_checksum(const void *data, size_t len, uint64_t seed);

/* All of it, or -1 with errno. */
int rd_disk_write(int fd, const void *data, size_t len);

/* Makes lasting what has been made, renamed or removed in the folder. */
int rd_disk_sync_folder(const char *path, struct rd_error *err);

/* Makes an absolute path and its parents, for the owner alone, and lastingly. */
int rd_disk_make_folder(const char *path, struct rd_error *err);

#endif
