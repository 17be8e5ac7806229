/*
 * The snapshot file, which docs/state.md specifies and every later release must read. Any thread,
 * one at a time for each file.
 *
 * A file is a *head*, which describes the states, and then a *stream* of bytes for each. That of an
 * array is its rows in use. That of a per-key state is, for each key, a record and then its value.
 * A stream is stored as *blocks*, and ends with an empty one; a block of zeros has no data. Each
 * checksum is seeded with the one before, so a reader finds a block that is damaged, missing or out
 * of order before it gives out any of its bytes.
 */
#ifndef RD_SNAPSHOT_FORMAT_H
#define RD_SNAPSHOT_FORMAT_H

#include <stddef.h>
#include <sys/types.h>

#include "daemon/abi/engine_protocol.h"

#define RD_SNAPSHOT_VERSION 2
#define RD_SNAPSHOT_BLOCK_BYTES (4u << 20) /* the most */

/* States and records are stored as they lie in memory. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "snapshots are little-endian");

/* Which state a snapshot holds. */
struct rd_snapshot_stamp {
    uint64_t epoch;
    uint64_t writes;
    uint64_t taken_ms; /* since 1970 */
    uint64_t commit;   /* the last that it holds, which the journal goes on from; 0 for none */
};

struct rd_snapshot_head {
    char id[64];
    struct rd_snapshot_stamp stamp;
    struct rd_history history; /* which starts with the stamp's epoch */
    struct rd_sources sources;
    struct rd_param_records params;
    uint32_t state_count;
    struct rd_state_plan
        states[RD_MAX_STATES]; /* only their names and what rd_same_state() compares */
    char types[RD_STATE_TYPES_BYTES];
    bool has_messages; /* a last stream holds other kernels' messages */
};

static inline uint32_t rd_stream_count(const struct rd_snapshot_head *head)
{
    return head->state_count + head->has_messages;
}

struct rd_key_record {
    uint64_t key;
    uint64_t age_ns; /* since its last use, at `taken_ms` */
};

/* Fills all but the stamp, history and sources. An array's size there is that of its saved rows. */
void rd_snapshot_head_of(struct rd_snapshot_head *head, const struct rd_kernel_plan *plan);

/* ---- Writing. Each returns 0, or -1 with errno. ---- */

/* Starts as zeros but for `fd`, which stays the caller's. */
struct rd_snapshot_writer {
    int fd;
    uint64_t checksum;
    uint64_t bytes, flushed;
};

int rd_snapshot_write_head(struct rd_snapshot_writer *writer, const struct rd_snapshot_head *head);

/* One block of the present state. No bytes end that state. */
int rd_snapshot_write(struct rd_snapshot_writer *writer, const void *data, size_t len);

/*
 * ---- Reading. Failures name the file: RINGD_E_INVALID if it is damaged, RINGD_E_UNSUPPORTED if
 * it is a later release's, and RINGD_E_SYSTEM if it cannot be read. ----
 */

struct rd_snapshot;

/* Fills `head`, or returns NULL. */
struct rd_snapshot *rd_snapshot_open(const char *path, struct rd_snapshot_head *head,
                                     struct rd_error *err);

/*
 * The next `len` bytes of the present state, or fewer if it ends there, when the next call goes on
 * to the state after it; or a status. All bytes given have passed their checksum and fit the head.
 * With `to` NULL they are skipped, and whole blocks of them are not even read.
 */
ssize_t rd_snapshot_read(struct rd_snapshot *snapshot, void *to, size_t len, struct rd_error *err);

/* NULL is allowed. */
void rd_snapshot_close(struct rd_snapshot *snapshot);

/* Reads all of a file, to find damage. */
int rd_snapshot_verify(const char *path, struct rd_snapshot_head *head, struct rd_error *err);

static inline bool rd_is_zeros(const void *data, size_t len)
{
    const char *bytes = data;

    return len && !*bytes && __builtin_memcmp(bytes, bytes + 1, len - 1) == 0;
}

#endif
