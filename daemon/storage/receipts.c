/* Reads receipts from the journal and from their file, and writes that file. */
#include "daemon/storage/receipts.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/storage/disk.h"
#include "proto/base/paths.h"

#define MAGIC "RINGDRC1"
#define MOST_BYTES (32u << 20)
#define MOST_AGE_MS (UINT64_C(24) * 60 * 60 * 1000) /* from the newest */

struct file_head {
    char magic[8];
    uint64_t checksum; /* of the receipts, which are the rest */
};

_Static_assert(sizeof(struct rd_receipt) == 64, "the stored layout");

static bool are_whole(const uint8_t *data, size_t len)
{
    size_t at = 0;

    while (at + sizeof(struct rd_receipt) <= len)
        at += rd_receipt_bytes((const void *)(data + at));
    return at == len;
}

static int read_open_file(int fd, const char *path, struct rd_buffer *receipts,
                          struct rd_error *err)
{
    struct file_head head = {0};
    struct stat about;
    uint8_t *data;
    size_t len;

    if (fstat(fd, &about) < 0 || read(fd, &head, sizeof head) < 0)
        return rd_fail_errno(err, "cannot read %s", path);
    len = MIN((size_t)about.st_size - sizeof head, MOST_BYTES);
    if (!(data = rd_buffer_extend(receipts, len)))
        return rd_buffer_check(receipts, err);
    if (read(fd, data, len) == (ssize_t)len && !memcmp(head.magic, MAGIC, sizeof head.magic) &&
        head.checksum == rd_checksum(data, len, 0) && are_whole(data, len))
        return 0;
    receipts->len -= len;
    return rd_fail(err, RINGD_E_INVALID, "%s is damaged", path);
}

static int read_file(const char *state_dir, struct rd_buffer *receipts, struct rd_error *err)
{
    char path[PATH_MAX];
    int fd, status;

    if (rd_path_join(path, state_dir, RD_RECEIPTS_FILE, err))
        return err->status;
    if ((fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0)
        return errno == ENOENT ? 0 : rd_fail_errno(err, "cannot read %s", path);
    status = read_open_file(fd, path, receipts, err);
    close(fd);
    return status;
}

/* Those of the view are read even if the file cannot be. */
int rd_read_receipts(const char *state_dir, const struct rd_journal_view *view,
                     struct rd_buffer *receipts, struct rd_error *err)
{
    const struct rd_entries entries = rd_entries_of(view, RD_RECEIPTS_ID);
    int status = read_file(state_dir, receipts, err);

    for (size_t i = 0; i < entries.count; i++)
        RD_EACH_SECTION (section, entries.of[i])
            if (section->kind == RD_SECTION_RECEIPTS &&
                are_whole((const uint8_t *)(section + 1), section->bytes))
                rd_buffer_append(receipts, section + 1, section->bytes);
    return rd_buffer_check(receipts, err) ? err->status : status;
}

/* Where the receipts that are worth keeping start. */
static size_t find_newest(const struct rd_buffer *receipts)
{
    uint64_t last_ms = 0;

    RD_EACH_RECEIPT (receipt, receipts)
        last_ms = receipt->taken_ms;
    RD_EACH_RECEIPT (receipt, receipts) {
        size_t at = (size_t)((const uint8_t *)receipt - receipts->data);

        if (receipts->len - at <= MOST_BYTES && receipt->taken_ms + MOST_AGE_MS >= last_ms)
            return at;
    }
    return receipts->len;
}

int rd_write_receipts(const char *state_dir, const struct rd_buffer *receipts, struct rd_error *err)
{
    const size_t from = find_newest(receipts), len = receipts->len - from;
    char path[PATH_MAX], draft[PATH_MAX];
    int fd, status = 0;

    if (!len)
        return 0;
    if (rd_path_join(path, state_dir, RD_RECEIPTS_FILE, err) ||
        rd_path_join(draft, state_dir, RD_RECEIPTS_FILE ".draft", err))
        return err->status;

    const struct file_head head = {MAGIC, rd_checksum(receipts->data + from, len, 0)};

    fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || rd_disk_write(fd, &head, sizeof head) ||
        rd_disk_write(fd, receipts->data + from, len) || fsync(fd) < 0 || rename(draft, path) < 0) {
        status = rd_fail_errno(err, "cannot write %s", path);
        unlink(draft);
    }
    if (fd >= 0)
        close(fd);
    return status ? status : rd_disk_sync_folder(state_dir, err);
}

int rd_keep_receipts(const char *state_dir, const struct rd_journal_view *view,
                     struct rd_error *err)
{
    struct rd_buffer receipts = {0};
    struct rd_error cause;
    int status = 0;

    if (!rd_entries_of(view, RD_RECEIPTS_ID).count)
        return 0;
    /* A damaged file is replaced, as nothing else would ever mend it. */
    if (rd_read_receipts(state_dir, view, &receipts, &cause) && cause.status != RINGD_E_INVALID)
        status = (*err = cause).status;
    else
        status = rd_write_receipts(state_dir, &receipts, err);
    rd_buffer_free(&receipts);
    return status;
}
