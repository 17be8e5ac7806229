/*
 * The journal's folder: appending to its last segment, and reading all of them. Any thread, one at
 * a time for each writer.
 *
 * Segments are named by consecutive numbers. One gets its name only once its head is synced, and is
 * never written again after a failure or by another process. Its head has the last commit before
 * it, which settles what the end of the previous one holds, and shows if that one is missing.
 */
#ifndef RD_JOURNAL_DIR_H
#define RD_JOURNAL_DIR_H

#include <limits.h>

#include "daemon/storage/journal_format.h"

#define RD_JOURNAL_DIR "journal" /* within the state directory */
#define RD_ALL_SEGMENTS UINT64_MAX

/* ---- Writing ---- */

struct rd_journal_file {
    const char *state_dir;
    int fd;           /* -1: the next record starts a segment */
    uint64_t segment; /* the highest number in use */
    uint64_t salt;
    uint64_t at, filled; /* where the next record goes, and where the zeros after that end */
    uint64_t commit;     /* the last that is synced */
    bool in_doubt;       /* after a failure: the record may be on the disk all the same */
};

/*
 * Finds where an earlier process left the journal, and syncs that. `bytes` gets the journal's size.
 * Even after a failure, `file` can be written to.
 */
int rd_journal_resume(struct rd_journal_file *file, const char *state_dir, uint64_t *bytes,
                      struct rd_error *err);

/* Ends a record whose last commit is `commit`, writes it and syncs it. */
int rd_journal_append(struct rd_journal_file *file, struct rd_buffer *record, uint64_t commit,
                      struct rd_error *err);

int rd_journal_begin_segment(struct rd_journal_file *file, struct rd_error *err);
void rd_journal_close(struct rd_journal_file *file);

/* Lastingly removes the segments below that number, the oldest first. */
int rd_journal_remove(const char *state_dir, uint64_t end, struct rd_error *err);

/* ---- Reading ---- */

/* The entries of some segments, checked and sorted by id and then by commit. */
struct rd_journal_view {
    const struct rd_entry **entries;
    size_t count;
    struct rd_buffer mappings;
};

/* Of the segments below `end`. A failure names the file, and leaves a view of zeros. */
int rd_journal_view_open(struct rd_journal_view *view, const char *state_dir, uint64_t end,
                         struct rd_error *err);

/* One of zeros is allowed. */
void rd_journal_view_close(struct rd_journal_view *view);

/* One kernel's entries, in order. They last as long as their view. */
struct rd_entries {
    const struct rd_entry *const *of;
    size_t count;
};

struct rd_entries rd_entries_of(const struct rd_journal_view *view, const char *id);

#endif
