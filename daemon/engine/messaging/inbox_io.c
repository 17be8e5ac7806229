/* One inbox as the host reads and rewrites it: in a few large copies, as each costs a wait. */
#include "daemon/engine/messaging/inbox_io.h"

#include <stdlib.h>
#include <string.h>

#define HEADER_BYTES sizeof(struct rd_inbox_header)

/* An inbox's numbers wrap soon, so that a mistake there shows at once and not after hours. */
#define FIRST_SEQ (0u - 8)

static uint8_t *device_address(const struct rd_inbox_copy *copy)
{
    return rd_inbox_at(&copy->set->shape, copy->index);
}

static uint32_t copied_bytes(const struct rd_inbox_copy *copy)
{
    return rd_inbox_page_at(&copy->set->shape, 0);
}

static struct rd_cell *slot_of(const struct rd_inbox_copy *copy, uint32_t seq)
{
    return (struct rd_cell *)(copy->bytes + rd_inbox_slot_at(copy->set->shape.slots, seq));
}

static uint32_t *mark_of(const struct rd_inbox_copy *copy, uint32_t seq)
{
    return (uint32_t *)(copy->bytes + rd_inbox_mark_at(copy->set->shape.slots, seq));
}

static uint32_t bits_of(const struct rd_inbox_copy *copy, uint32_t seq)
{
    return rd_mark_bits(*mark_of(copy, seq), seq);
}

static uint8_t *page_of(const struct rd_inbox_copy *copy, uint32_t seq)
{
    return device_address(copy) + rd_inbox_page_at(&copy->set->shape, seq);
}

void rd_copy_inbox(struct rd_inbox_copy *copy, const struct rd_inbox_set *set, uint32_t index)
{
    *copy = (struct rd_inbox_copy){.set = set, .index = index};
    copy->bytes = malloc(copied_bytes(copy));
    if (!copy->bytes)
        abort(); /* the messages are still there for the next engine */
    rd_device_read(set->device, copy->bytes, device_address(copy), copied_bytes(copy));
    memcpy(&copy->head, copy->bytes, sizeof copy->head);
    copy->first = (uint32_t)copy->head.lane.position.cursor;
    copy->end = copy->head.bell.submitted;
    /* A death can lose the last store to either. */
    if ((int32_t)(copy->end - copy->first) < 0)
        copy->end = copy->first;
    if (copy->end - copy->first > set->shape.slots)
        copy->first = copy->end - set->shape.slots;
}

void rd_drop_inbox_copy(struct rd_inbox_copy *copy)
{
    free(copy->bytes);
}

void rd_store_inbox(struct rd_inbox_copy *copy)
{
    const struct rd_inboxes *inboxes = &copy->set->shape;
    uint32_t replayed = 0, count;

    while (copy->first != copy->end && bits_of(copy, copy->first))
        copy->first++;
    count = copy->end - copy->first;
    for (uint32_t i = 0; i < count; i++)
        if (bits_of(copy, copy->first + i))
            replayed = i + 1;
    copy->head = (struct rd_inbox){
        .lane.position = {.cursor = copy->first, .limit = copy->end},
        .lane.memory = {(uintptr_t)device_address(copy), copy->first, replayed},
        /* Nothing is ever short of room for a reply here, so the window has no end. */
        .lane.shape = {inboxes->slots, 1u << 31, inboxes->stride, 0},
        .bell = {copy->end, copy->first, copy->set->plan.priority, 0},
    };
    if (copy->bytes)
        rd_device_write(copy->set->device, device_address(copy) + RD_LANE_HEAD_BYTES,
                        copy->bytes + RD_LANE_HEAD_BYTES, copied_bytes(copy) - RD_LANE_HEAD_BYTES);
    rd_device_write(copy->set->device, device_address(copy), &copy->head, sizeof copy->head);
    rd_device_write(copy->set->device, rd_inbox_count(inboxes, copy->index), &count, sizeof count);
    rd_drop_inbox_copy(copy);
}

void rd_begin_inbox(const struct rd_inbox_set *set, uint32_t index)
{
    struct rd_inbox_copy copy = {.set = set, .index = index, .first = FIRST_SEQ, .end = FIRST_SEQ};
    struct rd_cell cells[RD_SLOT_CELLS];

    for (uint32_t c = 0; c < RD_SLOT_CELLS; c++)
        cells[c] = (struct rd_cell){.stamp = RD_LAST_SLOT_BLANK};
    rd_device_write(set->device,
                    device_address(&copy) + rd_inbox_slot_at(set->shape.slots, UINT32_MAX), cells,
                    sizeof cells);
    rd_store_inbox(&copy);
}

bool rd_inbox_peek(const struct rd_inbox_copy *copy, uint32_t seq, struct rd_inbox_header *message,
                   bool *started)
{
    const struct rd_cell *cells = slot_of(copy, seq);

    memcpy(message, cells, HEADER_BYTES);
    for (uint32_t c = 0; c < rd_cells_used(message->len); c++)
        if (cells[c].stamp != rd_stamp(seq))
            return false;
    *started = bits_of(copy, seq) & RD_MARK_STARTED;
    return !(bits_of(copy, seq) & RD_MARK_DONE) &&
           (message->len <= RD_INLINE_BYTES || message->len <= copy->set->shape.page_bytes);
}

static size_t piece_at(uint32_t at, uint32_t len)
{
    return len - at < RD_CELL_BYTES ? len - at : RD_CELL_BYTES;
}

void rd_inbox_read(const struct rd_inbox_copy *copy, uint32_t seq, void *payload, uint32_t len)
{
    const struct rd_cell *cell = slot_of(copy, seq) + RD_HEADER_CELLS;

    if (len > RD_INLINE_BYTES)
        rd_device_read(copy->set->device, payload, page_of(copy, seq), len);
    for (uint32_t at = 0; len <= RD_INLINE_BYTES && at < len; at += RD_CELL_BYTES)
        memcpy((uint8_t *)payload + at, cell++, piece_at(at, len));
}

void rd_inbox_skip(struct rd_inbox_copy *copy, uint32_t seq)
{
    *mark_of(copy, seq) = rd_mark(seq, RD_MARK_DONE);
}

bool rd_inbox_append(struct rd_inbox_copy *copy, const struct rd_inbox_header *message,
                     const void *payload)
{
    uint32_t seq = copy->end, len = message->len;
    struct rd_cell *cells = slot_of(copy, seq);

    if (seq - copy->first >= copy->set->shape.capacity)
        return false;
    copy->end++;
    memset(cells, 0, RD_SLOT_BYTES);
    memcpy(cells, message, HEADER_BYTES);
    if (len > RD_INLINE_BYTES)
        rd_device_write(copy->set->device, page_of(copy, seq), payload, len);
    for (uint32_t at = 0; len <= RD_INLINE_BYTES && at < len; at += RD_CELL_BYTES)
        memcpy(&cells[RD_HEADER_CELLS + at / RD_CELL_BYTES], (const uint8_t *)payload + at,
               piece_at(at, len));
    for (uint32_t c = 0; c < RD_SLOT_CELLS; c++)
        cells[c].stamp = rd_stamp(seq);
    *mark_of(copy, seq) = rd_mark(seq, 0);
    return true;
}
