/* The journal's folder. */
#include "daemon/storage/journal_dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/storage/disk.h"
#include "daemon/storage/snapshot_format.h"

#define NAME_DIGITS 16
#define SEGMENT_BYTES (64u << 20) /* a new engine reads all of the last one */

/* A sync that need not record a new size is several times as quick, so zeros are written ahead. */
#define FILL_BYTES (256u << 10)

struct path {
    char text[PATH_MAX];
};

static struct path path_of(const char *state_dir, const char *name)
{
    struct path path;

    snprintf(path.text, sizeof path.text, "%s/" RD_JOURNAL_DIR "%s%s", state_dir, *name ? "/" : "",
             name);
    return path;
}

static struct path segment_path(const char *state_dir, uint64_t number)
{
    char name[24];

    snprintf(name, sizeof name, "%0*" PRIu64, NAME_DIGITS, number);
    return path_of(state_dir, name);
}

static int is_segment(const struct dirent *file)
{
    return strspn(file->d_name, "0123456789") == NAME_DIGITS && !file->d_name[NAME_DIGITS];
}

/* Appends the numbers below `end` to `numbers`, in order. No folder is an empty one. */
static int list_segments(const char *state_dir, uint64_t end, struct rd_buffer *numbers,
                         struct rd_error *err)
{
    struct path folder = path_of(state_dir, "");
    struct dirent **files = NULL;
    int count = scandir(folder.text, &files, is_segment, alphasort);

    if (count < 0 && errno != ENOENT && errno != ENOTDIR)
        return rd_fail_errno(err, "cannot read %s", folder.text);
    for (int i = 0; i < count; i++) {
        uint64_t number = strtoull(files[i]->d_name, NULL, 10);

        if (number < end)
            rd_buffer_append(numbers, &number, sizeof number);
        free(files[i]);
    }
    free(files);
    return rd_buffer_check(numbers, err);
}

/* ---- Reading ---- */

struct mapping {
    void *data;
    size_t len;
};

static int map_file(const char *path, struct mapping *mapping, struct rd_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), status = 0;
    struct stat about;
    void *data;

    *mapping = (struct mapping){0};
    if (fd < 0 || fstat(fd, &about) < 0) {
        status = rd_fail_errno(err, "cannot read %s", path);
    } else if (about.st_size) {
        data = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
        if (data != MAP_FAILED)
            *mapping = (struct mapping){data, (size_t)about.st_size};
        /* So that a bad sector is an error here, and not a signal later. EINVAL: before 5.14. */
        if (data == MAP_FAILED ||
            (madvise(data, mapping->len, MADV_POPULATE_READ) < 0 && errno != EINVAL))
            status = rd_fail_errno(err, "cannot read %s", path);
    }
    if (fd >= 0)
        close(fd);
    return status;
}

static void unmap(const struct mapping *mapping)
{
    if (mapping->data)
        munmap(mapping->data, mapping->len);
}

/*
 * Gives the segment's first and last commits in `span`, and appends its entries to `entries`, if
 * that is not NULL. Records after the commit `last` were written but never synced.
 */
static int read_segment(const char *path, const struct mapping *mapping, uint64_t last,
                        uint64_t span[2], struct rd_buffer *entries, struct rd_error *err)
{
    struct rd_segment_reader reader;
    const struct rd_record_head *record;
    int got = 0;

    if (rd_open_segment(&reader, mapping->data, mapping->len, err))
        return rd_error_prefix(err, "%s ", path);
    span[0] = reader.commit;
    while (reader.commit < last && (got = rd_read_record(&reader, &record, err)) > 0)
        RD_EACH_ENTRY (entry, record)
            if (entries)
                rd_buffer_append(entries, &entry, sizeof(const struct rd_entry *));
    span[1] = reader.commit;
    return got < 0 ? rd_error_prefix(err, "%s ", path) : 0;
}

/* The newest first, as each says where the one before it ends. */
static int read_segments(struct rd_journal_view *view, const char *state_dir,
                         const struct rd_buffer *numbers, struct rd_buffer *entries,
                         struct rd_error *err)
{
    const uint64_t *number = (const void *)numbers->data;
    uint64_t last = UINT64_MAX, span[2] = {0};

    for (size_t i = numbers->len / sizeof *number; i--; last = span[0]) {
        struct path path = segment_path(state_dir, number[i]);
        struct mapping *mapping = rd_buffer_extend(&view->mappings, sizeof *mapping);

        if (!mapping)
            return rd_buffer_check(&view->mappings, err);
        if (map_file(path.text, mapping, err))
            /* A running daemon has just compacted it, and all before it. */
            return access(path.text, F_OK) < 0 && errno == ENOENT ? 0 : err->status;
        if (read_segment(path.text, mapping, last, span, entries, err))
            return err->status;
        if (last != UINT64_MAX && span[1] != last)
            return rd_fail(err, RINGD_E_INVALID,
                           "%s is damaged: its end is lost, or the file after it is", path.text);
    }
    return rd_buffer_check(entries, err);
}

static int compare_entries(const void *left, const void *right)
{
    const struct rd_entry *a = *(const struct rd_entry *const *)left;
    const struct rd_entry *b = *(const struct rd_entry *const *)right;
    int order = strcmp(a->id, b->id);

    return order ? order : (a->commit > b->commit) - (a->commit < b->commit);
}

int rd_journal_view_open(struct rd_journal_view *view, const char *state_dir, uint64_t end,
                         struct rd_error *err)
{
    struct rd_buffer numbers = {0}, entries = {0};
    int status;

    *view = (struct rd_journal_view){0};
    if (!(status = list_segments(state_dir, end, &numbers, err)))
        status = read_segments(view, state_dir, &numbers, &entries, err);
    rd_buffer_free(&numbers);
    view->entries = (void *)entries.data;
    view->count = entries.len / sizeof(const struct rd_entry *);
    if (status)
        rd_journal_view_close(view);
    else if (view->count)
        qsort(view->entries, view->count, sizeof(const struct rd_entry *), compare_entries);
    return status;
}

void rd_journal_view_close(struct rd_journal_view *view)
{
    for (size_t at = 0; at < view->mappings.len; at += sizeof(struct mapping))
        unmap((const void *)(view->mappings.data + at));
    rd_buffer_free(&view->mappings);
    free(view->entries);
    *view = (struct rd_journal_view){0};
}

struct rd_entries rd_entries_of(const struct rd_journal_view *view, const char *id)
{
    size_t first = 0, end = view->count;

    while (first < end) {
        size_t middle = first + (end - first) / 2;

        if (strcmp(view->entries[middle]->id, id) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    while (end < view->count && strcmp(view->entries[end]->id, id) == 0)
        end++;
    return (struct rd_entries){end > first ? view->entries + first : NULL, end - first};
}

/* ---- Writing ---- */

/* A process that was killed may have left its last record, or the file's name, unsynced. */
static int take_over(struct rd_journal_file *file, struct rd_error *err)
{
    struct path path = segment_path(file->state_dir, file->segment);
    struct mapping mapping;
    uint64_t span[2] = {0};
    int status = map_file(path.text, &mapping, err), fd;

    if (!status)
        status = read_segment(path.text, &mapping, UINT64_MAX, span, NULL, err);
    unmap(&mapping);
    /* No segment ends at this, so the damage stays in sight when another follows. */
    file->commit = status ? span[1] + 1 : span[1];
    if (status)
        return status;
    if ((fd = open(path.text, O_RDONLY | O_CLOEXEC)) < 0 || fdatasync(fd) < 0)
        status = rd_fail_errno(err, "cannot sync %s", path.text);
    if (fd >= 0)
        close(fd);
    return status ? status : rd_disk_sync_folder(path_of(file->state_dir, "").text, err);
}

int rd_journal_resume(struct rd_journal_file *file, const char *state_dir, uint64_t *bytes,
                      struct rd_error *err)
{
    struct rd_buffer numbers = {0};
    int status = list_segments(state_dir, RD_ALL_SEGMENTS, &numbers, err);
    const uint64_t *number = (const void *)numbers.data;

    *file = (struct rd_journal_file){.state_dir = state_dir, .fd = -1};
    *bytes = 0;
    for (size_t i = 0; i < numbers.len / sizeof *number; i++) {
        struct stat about;

        file->segment = number[i];
        if (stat(segment_path(state_dir, number[i]).text, &about) == 0)
            *bytes += (uint64_t)about.st_size;
    }
    rd_buffer_free(&numbers);
    return status || !file->segment ? status : take_over(file, err);
}

static int write_at(int fd, const void *data, size_t len, uint64_t at)
{
    return lseek(fd, (off_t)at, SEEK_SET) < 0 ? -1 : rd_disk_write(fd, data, len);
}

static int fill(struct rd_journal_file *file)
{
    void *zeros = calloc(1, FILL_BYTES);
    int status = zeros ? write_at(file->fd, zeros, FILL_BYTES, file->filled) : -1;

    free(zeros);
    file->filled += FILL_BYTES;
    return status;
}

void rd_journal_close(struct rd_journal_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

/* Its zeros make this a test for room, too. */
static int write_draft(struct rd_journal_file *file, const char *draft)
{
    uint8_t head[RD_SECTOR_BYTES];

    if (getrandom(&file->salt, sizeof file->salt, 0) < 0 ||
        (file->fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)) < 0)
        return -1;
    rd_format_segment(head, file->salt, file->commit);
    file->at = file->filled = sizeof head;
    return rd_disk_write(file->fd, head, sizeof head) || fill(file) || fsync(file->fd) ? -1 : 0;
}

int rd_journal_begin_segment(struct rd_journal_file *file, struct rd_error *err)
{
    struct path folder = path_of(file->state_dir, ""), draft = path_of(file->state_dir, "draft");

    rd_journal_close(file);
    if (rd_disk_make_folder(folder.text, err))
        return err->status;
    if (write_draft(file, draft.text) ||
        rename(draft.text, segment_path(file->state_dir, file->segment + 1).text) < 0) {
        rd_fail_errno(err, "cannot write to %s", folder.text);
        unlink(draft.text);
    } else {
        file->segment++;
        if (rd_disk_sync_folder(folder.text, err) == 0)
            return 0;
    }
    rd_journal_close(file);
    return err->status;
}

/* The page cache may go on showing a record that the disk lacks, so that is wiped. */
static int doubt_record(struct rd_journal_file *file)
{
    static const uint8_t zeros[RD_SECTOR_BYTES];
    int cause = errno;

    file->in_doubt = true;
    write_at(file->fd, zeros, sizeof zeros, file->at);
    errno = cause;
    return -1;
}

static int write_record(struct rd_journal_file *file, const struct rd_buffer *record)
{
    uint64_t end = file->at + record->len;

    for (size_t done = 0; done < record->len;) {
        size_t rest = record->len - done;
        ssize_t len = pwrite(file->fd, record->data + done, rest, (off_t)(file->at + done));

        /* It goes over zeros, so it is whole already if only zeros are missing. */
        if (len < 0 && errno != EINTR)
            return rd_is_zeros(record->data + done, rest) ? doubt_record(file) : -1;
        done += len < 0 ? 0 : (size_t)len;
    }
    if (end > file->filled) {
        file->filled = end;
        if (record->len < FILL_BYTES / 4)
            fill(file); /* only for speed, so a failure is left for a record to meet */
    }
    return fdatasync(file->fd) ? doubt_record(file) : 0;
}

int rd_journal_append(struct rd_journal_file *file, struct rd_buffer *record, uint64_t commit,
                      struct rd_error *err)
{
    file->in_doubt = false;
    if ((file->fd < 0 || file->at >= SEGMENT_BYTES) && rd_journal_begin_segment(file, err))
        return err->status;
    rd_end_record(record, file->salt, file->commit, commit);
    if (rd_buffer_check(record, err))
        return err->status;
    if (write_record(file, record)) {
        rd_fail_errno(err, "cannot write to %s", path_of(file->state_dir, "").text);
        rd_journal_close(file);
        return err->status;
    }
    file->at += record->len;
    file->commit = commit;
    return 0;
}

int rd_journal_remove(const char *state_dir, uint64_t end, struct rd_error *err)
{
    struct rd_buffer numbers = {0};
    int status = list_segments(state_dir, end, &numbers, err);
    const uint64_t *number = (const void *)numbers.data;

    /* A sync for each, or a power cut could leave a gap among them. */
    for (size_t i = 0; !status && i < numbers.len / sizeof *number; i++) {
        struct path path = segment_path(state_dir, number[i]);

        status = unlink(path.text) < 0 ? rd_fail_errno(err, "cannot remove %s", path.text)
                                       : rd_disk_sync_folder(path_of(state_dir, "").text, err);
    }
    rd_buffer_free(&numbers);
    return status;
}
