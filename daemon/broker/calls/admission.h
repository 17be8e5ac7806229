/* Whether a batch's next frame may start: limits, rights and resends. The batch's thread. */
#ifndef RD_BROKER_CALLS_ADMISSION_H
#define RD_BROKER_CALLS_ADMISSION_H

#include "daemon/broker/calls/batch.h"
#include "daemon/broker/calls/dedup.h"

/* Reads the next frame, and puts in the batch's `error` any failure that is already known. */
void rd_admission_read(struct rd_call_batch *batch);

/* A frame that starts is answered in full, so the limits on replies are checked beforehand. */
int rd_admission_reply_room(struct rd_call_batch *batch, struct rd_error *err);

/* rd_lane_batch_check(), and the limit on nesting. */
int rd_admission_message(const struct rd_call_batch *batch, struct rd_error *err);

/*
 * Claims an entry in the dedup cache, if the frame may be resent. With `answer`, the reply to a
 * resend is appended and the batch's `last_failed` set, or its `error`.
 */
enum rd_dedup_result rd_admission_claim(struct rd_call_batch *batch, bool answer);

/* End the frame's dedup entry, if any: with its reply from `start` on, or as never run. */
void rd_admission_complete(struct rd_call_batch *batch, size_t start);
void rd_admission_abandon(struct rd_call_batch *batch);

/* Before the replies go back to the batch's owner, who counts them from then on. */
void rd_admission_end(struct rd_call_batch *batch);

#endif
