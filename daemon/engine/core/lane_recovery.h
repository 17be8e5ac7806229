/* Where a new engine takes up a lane that a dead one was serving. */
#ifndef RD_ENGINE_LANE_RECOVERY_H
#define RD_ENGINE_LANE_RECOVERY_H

#include <stdbool.h>

#include "daemon/abi/control_block.h"

/*
 * Works out from the lane's replies and its marks which messages are over, which can run, and
 * which must be answered unrun. Rewrites the marks to say so, wipes half-written replies, and
 * sets the entry's cursors. No block may have the lane; the caller may be running. Returns whether
 * a message is held for a trial.
 */
bool rd_recover_lane(struct rd_lane_head *head, uint32_t marks[RD_MAX_WINDOW],
                     struct rd_lane_entry *entry);

#endif
