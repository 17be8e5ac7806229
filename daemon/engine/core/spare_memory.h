/* The pinned memory of lanes, which outlasts them as spares. */
#ifndef RD_ENGINE_SPARE_MEMORY_H
#define RD_ENGINE_SPARE_MEMORY_H

#include "daemon/engine/core/engine.h"

/* How long a spare is sure to be kept, and how long a lull in traffic must be to unpin it in. */
#define RD_SPARE_NS RD_SECOND

/* Returns the spare that the command names, or else maps and pins `memfd`. NULL on failure. */
struct rd_lane_pages *rd_pin_lane(struct rd_engine *engine, const struct rd_engine_command *command,
                                  int memfd, struct rd_error *err);

/* Once no block will write to it again. Returns when it became a spare, for the broker. */
uint64_t rd_keep_spare(struct rd_engine *engine, struct rd_lane_pages *pages);

/* Whether some spare has been kept for long enough. */
bool rd_has_old_spares(const struct rd_engine *engine, uint64_t now);

/* ---- With all kernels stopped ---- */

void rd_unpin_lane(struct rd_lane_pages *pages);

/* Unpins a few of the old spares, so as not to draw the stop out. */
void rd_unpin_old_spares(struct rd_engine *engine);

/* Unpins all that became spares by that time. */
void rd_unpin_spares(struct rd_engine *engine, uint64_t until);

#endif
