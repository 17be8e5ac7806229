/* Reads, digests and copies a large file, a block at a time. */
#include "daemon/compiler/data_file.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL /* so that nothing more is needed at run time */
#include <xxhash.h>

#include "daemon/storage/disk.h"

bool rd_digest_stream(FILE *from, uint64_t most, int copy, struct rd_data_file *file)
{
    char block[256 << 10];
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    file->bytes = 0;
    for (size_t len; (len = fread(block, 1, MIN(sizeof block, most - file->bytes), from));) {
        if (copy >= 0 && rd_disk_write(copy, block, len))
            return false;
        XXH3_128bits_update(&state, block, len);
        file->bytes += len;
    }
    XXH128_hash_t hash = XXH3_128bits_digest(&state);
    snprintf(file->digest, sizeof file->digest, "%016" PRIx64 "%016" PRIx64, hash.high64,
             hash.low64);
    return !ferror(from);
}

int rd_digest_file(struct rd_data_file *file, int copy, struct rd_error *err)
{
    struct stat about;
    if (stat(file->path, &about) == 0 && !S_ISREG(about.st_mode))
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "%s is not a file", file->path);
    FILE *from = fopen(file->path, "rbe");
    int status = 0;
    if (!from || !rd_digest_stream(from, UINT64_MAX, copy, file))
        status =
            rd_fail_errno(err, "cannot %s %s", from && copy >= 0 ? "copy" : "read", file->path);
    if (from)
        fclose(from);
    return status;
}
