/* Writes and reads the snapshot file. */
#include "daemon/storage/snapshot_format.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/storage/disk.h"

#define MAGIC "RINGDSNP"
#define MAX_HEAD_BYTES (1u << 20) /* in any version */
#define FLUSH_BYTES (32u << 20)

/* ---- The file's own structs. They have no padding, and never change. ---- */

/* Every version starts with this, a head of that size, and the checksum of both. */
struct preamble {
    char magic[8];
    uint32_t version;
    uint32_t head_bytes;
};

struct stored_state {
    char name[64];
    uint64_t layout;
    uint64_t bytes;
    uint32_t per_key;
    uint32_t length; /* an index plus 1, or 0 */
    uint64_t shape[8];
};

enum {
    HAS_MESSAGES = 1 << 0,
    HAS_TYPES = 1 << 1,  /* from version 2 on */
    HAS_COMMIT = 1 << 2, /* likewise */
};

struct stored_head {
    char id[64];
    uint64_t epoch, writes, taken_ms;
    uint32_t state_count, flags;
    struct stored_state states[RD_MAX_STATES]; /* only that many, */

    /* and straight after them, each with only the entries in use: */
    struct rd_sources sources;             /* from version 2 on */
    struct rd_param_records params;        /* likewise */
    char types[RD_STATE_TYPES_BYTES];      /* with HAS_TYPES: up to and with its NUL */
    uint64_t commit;                       /* with HAS_COMMIT */
    struct rd_epoch epochs[RD_MAX_EPOCHS]; /* to the end */
};

/* Then its data, and a checksum that continues from the last one. */
struct block {
    uint32_t len;
    uint32_t zeros; /* 1: the data is all zeros, and left out */
};

_Static_assert(MAX_HEAD_BYTES <= RD_SNAPSHOT_BLOCK_BYTES, "a head is read as a block");
_Static_assert(sizeof(struct stored_state) == 152 && offsetof(struct stored_head, states) == 96 &&
                   sizeof(struct rd_epoch) == 16 && sizeof(struct rd_state_source) == 24 &&
                   sizeof(struct rd_param_record) == 256,
               "the stored layout");

static size_t states_end(uint64_t state_count)
{
    return offsetof(struct stored_head, states) + state_count * sizeof(struct stored_state);
}

static size_t sources_bytes(uint64_t state_count)
{
    return offsetof(struct rd_sources, of) + state_count * sizeof(struct rd_state_source);
}

static size_t params_bytes(uint64_t count)
{
    return offsetof(struct rd_param_records, of) + count * sizeof(struct rd_param_record);
}

static uint64_t chain(uint64_t checksum, const void *front, size_t front_len, const void *data,
                      size_t len)
{
    return rd_checksum(data, len, rd_checksum(front, front_len, checksum));
}

void rd_snapshot_head_of(struct rd_snapshot_head *head, const struct rd_kernel_plan *plan)
{
    memcpy(head->id, plan->id, sizeof plan->id);
    memcpy(head->states, plan->states, sizeof plan->states);
    head->state_count = plan->state_count;
    memcpy(head->types, plan->types, sizeof plan->types);
    /* With no state to fit them, they may change freely. */
    head->params = plan->state_count ? plan->params : (struct rd_param_records){0};
    for (struct rd_state_plan *state = head->states; state < head->states + RD_MAX_STATES;
         state++) {
        state->bytes = rd_saved_bytes(state);
        state->shape[0] -= state->unsaved_rows;
        state->unsaved_rows = 0;
    }
}

/* ---- Writing ---- */

/* Keeps the page cache from filling with a snapshot, and the last fsync short. */
static int flush_behind(struct rd_snapshot_writer *writer)
{
    off_t from = (off_t)writer->flushed;

    if (writer->bytes - writer->flushed < 2 * (uint64_t)FLUSH_BYTES)
        return 0;
    sync_file_range(writer->fd, from + FLUSH_BYTES, 0, SYNC_FILE_RANGE_WRITE);
    /* An error that this reports is one that fsync will not report again. */
    if (sync_file_range(writer->fd, from, FLUSH_BYTES,
                        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                            SYNC_FILE_RANGE_WAIT_AFTER) < 0 &&
        errno != ENOSYS)
        return -1;
    posix_fadvise(writer->fd, from, FLUSH_BYTES, POSIX_FADV_DONTNEED);
    writer->flushed += FLUSH_BYTES;
    return 0;
}

static int write_piece(struct rd_snapshot_writer *writer, const void *front, size_t front_len,
                       const void *data, size_t len)
{
    writer->checksum = chain(writer->checksum, front, front_len, data, len);
    writer->bytes += front_len + len + sizeof writer->checksum;
    if (rd_disk_write(writer->fd, front, front_len) || rd_disk_write(writer->fd, data, len) ||
        rd_disk_write(writer->fd, &writer->checksum, sizeof writer->checksum))
        return -1;
    return flush_behind(writer);
}

int rd_snapshot_write_head(struct rd_snapshot_writer *writer, const struct rd_snapshot_head *head)
{
    struct preamble preamble = {.magic = MAGIC, .version = RD_SNAPSHOT_VERSION};
    struct stored_head stored = {
        .epoch = head->stamp.epoch,
        .writes = head->stamp.writes,
        .taken_ms = head->stamp.taken_ms,
        .state_count = head->state_count,
        .flags = (head->has_messages ? HAS_MESSAGES : 0) | (*head->types ? HAS_TYPES : 0) |
                 (head->stamp.commit ? HAS_COMMIT : 0),
    };
    char *end = (char *)&stored + states_end(head->state_count);

    memcpy(stored.id, head->id, strlen(head->id));
    for (uint32_t i = 0; i < head->state_count; i++) {
        const struct rd_state_plan *state = &head->states[i];
        struct stored_state *out = &stored.states[i];

        memcpy(out->name, state->name, strlen(state->name));
        out->layout = state->layout;
        out->bytes = state->bytes;
        out->per_key = state->per_key;
        out->length = state->growable ? state->length + 1 : 0;
        memcpy(out->shape, state->shape, sizeof out->shape);
    }
    end = mempcpy(end, &head->sources, sources_bytes(head->state_count));
    end = mempcpy(end, &head->params, params_bytes(head->params.count));
    if (*head->types)
        end = stpcpy(end, head->types) + 1;
    if (head->stamp.commit)
        end = mempcpy(end, &head->stamp.commit, sizeof head->stamp.commit);
    end = mempcpy(end, head->history.epochs, head->history.count * sizeof(struct rd_epoch));
    preamble.head_bytes = (uint32_t)(end - (char *)&stored);
    return write_piece(writer, &preamble, sizeof preamble, &stored, preamble.head_bytes);
}

int rd_snapshot_write(struct rd_snapshot_writer *writer, const void *data, size_t len)
{
    struct block block = {(uint32_t)len, rd_is_zeros(data, len)};

    return write_piece(writer, &block, sizeof block, data, block.zeros ? 0 : len);
}

/* ---- Reading ---- */

/* A state's stream has from `least` to `most` bytes, in whole units. */
struct bounds {
    uint64_t unit, least, most;
};

struct rd_snapshot {
    int fd;
    char path[PATH_MAX];
    uint64_t checksum;
    uint32_t state, state_count; /* messages count as a state here */
    struct bounds bounds[RD_MAX_STATES + 1];
    uint64_t seen;  /* of the present state */
    size_t at, len; /* within the block */
    char block[];   /* RD_SNAPSHOT_BLOCK_BYTES */
};

static int damaged(const struct rd_snapshot *snapshot, const char *how, struct rd_error *err)
{
    return rd_fail(err, RINGD_E_INVALID, "%s is damaged: %s", snapshot->path, how);
}

static int read_exactly(struct rd_snapshot *snapshot, void *to, size_t len, struct rd_error *err)
{
    for (size_t done = 0; done < len;) {
        ssize_t got = read(snapshot->fd, (char *)to + done, len - done);

        if (got == 0)
            return damaged(snapshot, "it ends too soon", err);
        if (got < 0 && errno != EINTR)
            return rd_fail_errno(err, "cannot read %s", snapshot->path);
        done += got < 0 ? 0 : (size_t)got;
    }
    return 0;
}

/* Reads the data that follows `front` into the block, and checks both. */
static int read_piece(struct rd_snapshot *snapshot, const void *front, size_t front_len, size_t len,
                      struct rd_error *err)
{
    uint64_t stored;

    if (read_exactly(snapshot, snapshot->block, len, err) ||
        read_exactly(snapshot, &stored, sizeof stored, err))
        return err->status;
    snapshot->checksum = chain(snapshot->checksum, front, front_len, snapshot->block, len);
    return stored == snapshot->checksum ? 0 : damaged(snapshot, "a checksum is wrong", err);
}

static bool take_state(const struct stored_state *stored, uint32_t state_count,
                       struct rd_state_plan *state, struct bounds *bounds)
{
    uint64_t bytes = stored->bytes;

    if (!*stored->name || stored->name[sizeof stored->name - 1] || bytes >> 62 ||
        stored->length > state_count)
        return false;
    *state = (struct rd_state_plan){
        .layout = stored->layout,
        .bytes = bytes,
        .per_key = stored->per_key,
        .growable = stored->length,
        .length = stored->length ? stored->length - 1 : 0,
    };
    memcpy(state->name, stored->name, sizeof stored->name);
    memcpy(state->shape, stored->shape, sizeof stored->shape);

    *bounds = (struct bounds){MAX(bytes, 1), state->growable || state->per_key ? 0 : bytes, bytes};
    if (state->per_key) {
        bounds->unit = bytes + sizeof(struct rd_key_record);
        return !__builtin_mul_overflow(bounds->unit, state->per_key, &bounds->most);
    }
    if (state->growable)
        bounds->unit = state->shape[0] ? bytes / state->shape[0] : 0;
    return bounds->unit;
}

static bool take_history(const char *stored, size_t len, struct rd_snapshot_head *head)
{
    struct rd_history *history = &head->history;

    if (len % sizeof(struct rd_epoch) || len > sizeof history->epochs)
        return false;
    history->count = len / sizeof(struct rd_epoch);
    memcpy(history->epochs, stored, len);
    return rd_present_epoch(history) == head->stamp.epoch;
}

/* Returns the bytes that the sources and parameters take, or 0 if `len` cannot hold them. */
static size_t take_sources(const char *stored, size_t len, struct rd_snapshot_head *head)
{
    struct rd_param_records *params = &head->params;
    size_t at = sources_bytes(head->state_count);

    if (len < at + params_bytes(0))
        return 0;
    memcpy(&head->sources, stored, at);
    memcpy(&params->count, stored + at, sizeof params->count);
    if (params->count > RD_MAX_PARAMS || len <= at + params_bytes(params->count))
        return 0;
    memcpy(params, stored + at, params_bytes(params->count));
    for (struct rd_param_record *param = params->of; param < params->of + params->count; param++)
        if (param->name[sizeof param->name - 1] || param->value[sizeof param->value - 1])
            return 0;
    return at + params_bytes(params->count);
}

static bool take_head(struct rd_snapshot *snapshot, const struct preamble *preamble,
                      struct rd_snapshot_head *head)
{
    struct stored_head stored = {0};
    size_t len = preamble->head_bytes, at, taken = 0;

    memcpy(&stored, snapshot->block, MIN(len, sizeof stored));
    at = states_end(stored.state_count);
    if ((!stored.state_count && !(stored.flags & HAS_COMMIT)) ||
        stored.state_count > RD_MAX_STATES ||
        stored.flags > (HAS_MESSAGES | HAS_TYPES | HAS_COMMIT) || len <= at ||
        stored.id[sizeof stored.id - 1])
        return false;
    memset(head, 0, sizeof *head);
    memcpy(head->id, stored.id, sizeof stored.id);
    head->stamp = (struct rd_snapshot_stamp){stored.epoch, stored.writes, stored.taken_ms, 0};
    head->state_count = stored.state_count;
    head->has_messages = stored.flags & HAS_MESSAGES;
    snapshot->state_count = rd_stream_count(head);
    snapshot->bounds[head->state_count] = (struct bounds){8, 0, UINT64_MAX};
    for (uint32_t i = 0; i < head->state_count; i++)
        if (!take_state(&stored.states[i], head->state_count, &head->states[i],
                        &snapshot->bounds[i]))
            return false;
    if (preamble->version == 1)
        head->sources.unknown = (uint32_t)((1ull << head->state_count) - 1);
    else if (!(taken = take_sources(snapshot->block + at, len - at, head)))
        return false;
    at += taken;
    if (stored.flags & HAS_TYPES) {
        if (!memccpy(head->types, snapshot->block + at, '\0', MIN(len - at, sizeof head->types)))
            return false;
        at += strlen(head->types) + 1;
    }
    if (stored.flags & HAS_COMMIT) {
        if (len - at < sizeof head->stamp.commit)
            return false;
        memcpy(&head->stamp.commit, snapshot->block + at, sizeof head->stamp.commit);
        at += sizeof head->stamp.commit;
    }
    return take_history(snapshot->block + at, len - at, head);
}

static int read_head(struct rd_snapshot *snapshot, struct rd_snapshot_head *head,
                     struct rd_error *err)
{
    struct preamble preamble;

    if (read_exactly(snapshot, &preamble, sizeof preamble, err))
        return err->status;
    if (memcmp(preamble.magic, MAGIC, sizeof preamble.magic) != 0 ||
        preamble.head_bytes > MAX_HEAD_BYTES)
        return damaged(snapshot, "it does not start as a snapshot does", err);
    if (read_piece(snapshot, &preamble, sizeof preamble, preamble.head_bytes, err))
        return err->status;
    if (!preamble.version || preamble.version > RD_SNAPSHOT_VERSION)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "%s has format %u, and this release reads up to %d; use a later ringd",
                       snapshot->path, preamble.version, RD_SNAPSHOT_VERSION);
    if (!take_head(snapshot, &preamble, head))
        return damaged(snapshot, "its list of states or of epochs makes no sense", err);
    return 0;
}

struct rd_snapshot *rd_snapshot_open(const char *path, struct rd_snapshot_head *head,
                                     struct rd_error *err)
{
    struct rd_snapshot *snapshot = malloc(sizeof *snapshot + RD_SNAPSHOT_BLOCK_BYTES);

    if (snapshot) {
        *snapshot = (struct rd_snapshot){.fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
        snprintf(snapshot->path, sizeof snapshot->path, "%s", path);
    }
    if (!snapshot || snapshot->fd < 0)
        rd_fail_errno(err, "cannot read %s", path);
    else if (read_head(snapshot, head, err) == 0)
        return snapshot;
    rd_snapshot_close(snapshot);
    return NULL;
}

static int end_state(struct rd_snapshot *snapshot, struct rd_error *err)
{
    const struct bounds *bounds = &snapshot->bounds[snapshot->state];
    char more;

    if (snapshot->seen < bounds->least || snapshot->seen % bounds->unit)
        return damaged(snapshot, "a state is incomplete", err);
    snapshot->seen = 0;
    if (++snapshot->state == snapshot->state_count && read(snapshot->fd, &more, 1) > 0)
        return damaged(snapshot, "it goes on after its end", err);
    return 0;
}

/* The next piece's checksum is seeded with this one's, so it is still checked in full. */
static int skip_piece(struct rd_snapshot *snapshot, size_t len, struct rd_error *err)
{
    if (lseek(snapshot->fd, (off_t)len, SEEK_CUR) < 0)
        return rd_fail_errno(err, "cannot read %s", snapshot->path);
    return read_exactly(snapshot, &snapshot->checksum, sizeof snapshot->checksum, err);
}

/* Leaves an empty block at the end of a state. One of up to `unwanted` bytes is left unread. */
static int read_block(struct rd_snapshot *snapshot, size_t unwanted, struct rd_error *err)
{
    struct block block;

    if (read_exactly(snapshot, &block, sizeof block, err))
        return err->status;
    if (block.len > RD_SNAPSHOT_BLOCK_BYTES || block.zeros > 1 ||
        block.len > snapshot->bounds[snapshot->state].most - snapshot->seen)
        return damaged(snapshot, "a block has the wrong size", err);
    if (block.len && block.len <= unwanted
            ? skip_piece(snapshot, block.zeros ? 0 : block.len, err)
            : read_piece(snapshot, &block, sizeof block, block.zeros ? 0 : block.len, err))
        return err->status;
    if (block.zeros && block.len > unwanted)
        memset(snapshot->block, 0, block.len);
    snapshot->at = 0;
    snapshot->len = block.len;
    snapshot->seen += block.len;
    return block.len ? 0 : end_state(snapshot, err);
}

ssize_t rd_snapshot_read(struct rd_snapshot *snapshot, void *to, size_t len, struct rd_error *err)
{
    size_t done = 0;

    while (done < len && snapshot->state < snapshot->state_count) {
        size_t step;

        if (snapshot->at == snapshot->len && read_block(snapshot, to ? 0 : len - done, err))
            return err->status;
        if (!snapshot->len)
            break;
        step = MIN(len - done, snapshot->len - snapshot->at);
        if (to)
            memcpy((char *)to + done, snapshot->block + snapshot->at, step);
        snapshot->at += step;
        done += step;
    }
    return (ssize_t)done;
}

void rd_snapshot_close(struct rd_snapshot *snapshot)
{
    if (snapshot && snapshot->fd >= 0)
        close(snapshot->fd);
    free(snapshot);
}

int rd_snapshot_verify(const char *path, struct rd_snapshot_head *head, struct rd_error *err)
{
    struct rd_snapshot *snapshot = rd_snapshot_open(path, head, err);
    int status = snapshot ? 0 : err->status;

    while (!status && snapshot->state < snapshot->state_count)
        status = read_block(snapshot, 0, err);
    rd_snapshot_close(snapshot);
    return status;
}
