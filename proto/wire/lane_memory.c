/* A lane's memory as host processes handle it: made, mapped, read and ended. */
#include "proto/wire/lane_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define FLAT_ALIGN 128u /* the GPU reads and writes whole lines fastest */

static uint32_t flat_bytes(uint32_t payload)
{
    return payload <= RD_INLINE_BYTES ? 0 : (payload + FLAT_ALIGN - 1) / FLAT_ALIGN * FLAT_ALIGN;
}

struct rd_lane_shape rd_lane_plan(uint32_t capacity, uint32_t max_request, uint32_t max_reply,
                                  uint32_t bytes)
{
    struct rd_lane_shape shape = {.slots = 2, .page_bytes = flat_bytes(max_reply)};
    uint64_t request = flat_bytes(max_request);
    uint64_t arena = request * (capacity + 1); /* one more, as a request never wraps around */

    while (shape.slots < capacity)
        shape.slots *= 2;

    shape.window = shape.slots < RD_MAX_WINDOW ? shape.slots : RD_MAX_WINDOW;
    while (shape.window > 2 && (uint64_t)shape.window * shape.page_bytes > bytes / 3 * 2)
        shape.window /= 2;

    if (arena > bytes / 3)
        arena = bytes / 3 / FLAT_ALIGN * FLAT_ALIGN;
    shape.arena_bytes = (uint32_t)(arena < 2 * request ? 2 * request : arena);
    return shape;
}

void rd_lane_plan_large(struct rd_lane_shape *shape, uint32_t max_request, uint32_t max_reply)
{
    /* Those who do not know a request's size reserve the largest, even while others are waiting. */
    shape->arena_bytes += flat_bytes(max_request);
    if (max_reply <= MAX(shape->page_bytes, RD_INLINE_BYTES))
        return;
    while (shape->window < MIN(shape->slots, RD_MAX_WINDOW) &&
           shape->window * shape->page_bytes < max_reply)
        shape->window *= 2;
    shape->page_bytes =
        MAX(shape->page_bytes, roundup(howmany(max_reply, shape->window), FLAT_ALIGN));
}

int rd_lane_set_small_request(int memfd, uint32_t bytes, struct rd_error *err)
{
    if (pwrite(memfd, &bytes, sizeof bytes, offsetof(struct rd_lane_head, small_request)) < 0)
        return rd_fail_errno(err, "cannot make a lane");
    return RINGD_OK;
}

static bool write_head(int memfd, const struct rd_lane_shape *shape, uint32_t capacity)
{
    const struct rd_lane_head head = {
        .version = RD_LANE_VERSION,
        .capacity = capacity,
        .shape = *shape,
    };

    return pwrite(memfd, &head, sizeof head, 0) == (ssize_t)sizeof head;
}

int rd_lane_create(const struct rd_lane_shape *shape, uint32_t capacity, struct rd_error *err)
{
    int memfd = memfd_create("ringd-lane", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (memfd < 0)
        return rd_fail_errno(err, "cannot make a lane");
    /* Without the seals, a client could shrink it and crash whoever else has it mapped. */
    if (ftruncate(memfd, rd_lane_bytes(shape)) < 0 || !write_head(memfd, shape, capacity) ||
        fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0) {
        rd_fail_errno(err, "cannot make a lane of %u bytes", rd_lane_bytes(shape));
        close(memfd);
        return err->status;
    }
    return memfd;
}

/* To punch it would be quicker, but would leave the GPU with the old pages. */
int rd_lane_reset(int memfd, const struct rd_lane_shape *shape, uint32_t capacity,
                  struct rd_error *err)
{
    const char zeros[64 << 10] = {0};
    off_t at = 0, end = 0;
    ssize_t len;

    /* Only the pages that exist, which are all of them if it is pinned. */
    for (;; at += len) {
        if (at >= end &&
            ((at = lseek(memfd, at, SEEK_DATA)) < 0 || (end = lseek(memfd, at, SEEK_HOLE)) < 0))
            break;
        if ((len = pwrite(memfd, zeros, MIN(sizeof zeros, (size_t)(end - at)), at)) < 0)
            break;
    }
    if (errno != ENXIO || !write_head(memfd, shape, capacity))
        return rd_fail_errno(err, "cannot clear a lane");
    return RINGD_OK;
}

struct rd_lane_head *rd_lane_map(int memfd, const struct rd_lane_shape *shape, struct rd_error *err)
{
    size_t bytes = rd_lane_bytes(shape);
    void *lane = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);

    if (lane == MAP_FAILED) {
        rd_fail_errno(err, "cannot map a lane of %zu bytes", bytes);
        return NULL;
    }
    madvise(lane, bytes, MADV_DONTFORK);
    return lane;
}

void rd_lane_close(int memfd, int status)
{
    int32_t closed = status;
    ssize_t written = pwrite(memfd, &closed, sizeof closed, offsetof(struct rd_lane_head, closed));

    (void)written; /* without the status the client sees a bare hang-up, which is safe */
}

void rd_lane_punch(int memfd, const struct rd_lane_shape *shape)
{
    fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, rd_lane_bytes(shape));
}

static bool are_stamped(const struct rd_cell *cells, uint32_t count, uint32_t seq)
{
    /* acquire: each stamp pairs with the store of its cell in the dispatch loop's reply.h */
    for (uint32_t i = 0; i < count; i++)
        if (RD_LOAD(cells[i].stamp, ACQUIRE) != rd_stamp(seq))
            return false;
    return true;
}

bool rd_lane_answered(const struct rd_lane_head *head, const struct rd_lane_shape *shape,
                      uint32_t seq)
{
    const struct rd_cell *cells = rd_lane_cells(head, rd_reply_slot_at(shape, seq));
    uint32_t len;

    if (!are_stamped(cells, 1, seq))
        return false;
    len = RD_LOAD(cells[0].word[1], RELAXED);
    if (!are_stamped(cells, rd_cells_used(len), seq))
        return false;
    if (!(RD_LOAD(cells[0].word[2], RELAXED) & RD_REPLY_SPREAD) || !rd_can_spread(shape, len))
        return true;
    /* A reply that the client has released counts too: the next may have been spread over it. */
    return are_stamped(rd_lane_cells(head, rd_spread_at(shape, seq)), rd_cells_for(len), seq) ||
           (int32_t)(RD_LOAD(head->bell.released, ACQUIRE) - seq) > 0;
}
