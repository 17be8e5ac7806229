/* A lane's memory as host processes handle it: made, mapped, read and ended. */
#ifndef RD_LANE_MEMORY_H
#define RD_LANE_MEMORY_H

#include <stdbool.h>

#include "proto/base/error.h"
#include "proto/wire/lane.h"

#define RD_LANE_MAX_CAPACITY 65536u
#define RD_LANE_DEFAULT_BYTES (6u << 20)

/*
 * Sizes a lane for `capacity` outstanding messages with payloads up to the given sizes. The arena
 * and the pages keep within `bytes` together, except that each holds at least two payloads.
 */
struct rd_lane_shape rd_lane_plan(uint32_t capacity, uint32_t max_request, uint32_t max_reply,
                                  uint32_t bytes);

/* Enlarges a plan for small payloads, so that one of these sizes fits too. */
void rd_lane_plan_large(struct rd_lane_shape *shape, uint32_t max_request, uint32_t max_reply);

/* Tells the client, before it opens the lane, which requests may have replies beyond their page. */
int rd_lane_set_small_request(int memfd, uint32_t bytes, struct rd_error *err);

/* Returns a size-sealed memfd holding an empty lane, or a status. */
int rd_lane_create(const struct rd_lane_shape *shape, uint32_t capacity, struct rd_error *err);

/* Makes an empty lane in the memory of an earlier one of the same size, on the same pages. */
int rd_lane_reset(int memfd, const struct rd_lane_shape *shape, uint32_t capacity,
                  struct rd_error *err);

/* Returns the lane, mapped for rd_lane_bytes(shape) and kept from forked children, or NULL. */
struct rd_lane_head *rd_lane_map(int memfd, const struct rd_lane_shape *shape,
                                 struct rd_error *err);

/*
 * Tells the client that its unanswered requests never ran and never will, and why. Call it only
 * once the engine has stopped serving the lane, between messages; then shut its connection down.
 */
void rd_lane_close(int memfd, int status);

/* Frees the memory, whoever still holds the descriptor. Only once engine and client have left. */
void rd_lane_punch(int memfd, const struct rd_lane_shape *shape);

/* Whether the whole reply to message `seq` is in the lane. */
bool rd_lane_answered(const struct rd_lane_head *head, const struct rd_lane_shape *shape,
                      uint32_t seq);

static inline struct rd_cell *rd_lane_cells(const struct rd_lane_head *head, uint32_t at)
{
    return (struct rd_cell *)((char *)head + at);
}

/* A lane's words are plain, since the GPU shares their layout, so these make the access atomic. */
#define RD_LOAD(word, order) __atomic_load_n(&(word), __ATOMIC_##order)
#define RD_STORE(word, value, order) __atomic_store_n(&(word), value, __ATOMIC_##order)

/* The RD_REPLY_* of the reply to message `seq`; 0 if there is none. */
static inline uint32_t rd_lane_reply_flags(const struct rd_lane_head *head,
                                           const struct rd_lane_shape *shape, uint32_t seq)
{
    const struct rd_cell *header = rd_lane_cells(head, rd_reply_slot_at(shape, seq));

    return RD_LOAD(header->stamp, ACQUIRE) == rd_stamp(seq) ? RD_LOAD(header->word[2], RELAXED) : 0;
}

#endif
