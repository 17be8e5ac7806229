/*
 * A run: consecutive frames of one batch, for one kernel, in flight together on a borrowed lane.
 * It turns frames into lane requests and lane replies into frames. Any thread, one at a time.
 */
#ifndef RD_RUN_H
#define RD_RUN_H

#include "daemon/broker/calls/pool.h"
#include "daemon/broker/calls/resends.h"
#include "daemon/broker/kernels/version.h"

struct rd_frame {
    struct rd_request_header header;
    const void *payload;
    uint64_t received_ns;
    struct rd_ticket *ticket; /* or NULL; the run's once the frame is submitted */
};

struct rd_run {
    struct rd_version *version;  /* held, or NULL */
    struct rd_pooled_lane *lane; /* borrowed from its pool, or NULL */
    int priority;
    uint32_t frames;
    bool yielding;         /* its lane goes to another connection once its replies are in */
    uint64_t withdrawn_ns; /* when all that is outstanding was withdrawn, or 0 */
};

/* 0 if it has none. */
uint64_t rd_frame_deadline(const struct rd_frame *frame);

static inline uint32_t rd_run_outstanding(const struct rd_run *run)
{
    return run->lane ? rd_lane_client_outstanding(&run->lane->caller) : 0;
}

/* Whether the run has a live lane to the frame's kernel, and may go on using it. */
bool rd_run_serves(const struct rd_run *run, const struct rd_frame *frame);

/* Checks all that needs no lane. Returns the index of the frame's message, or a status. */
int rd_run_check(const struct rd_run *run, const struct rd_frame *frame, struct rd_error *err);

/*
 * Submits a checked frame. RINGD_E_AGAIN, which leaves `err` alone, asks for replies to be
 * taken.
 */
int rd_run_submit(struct rd_run *run, const struct rd_frame *frame, uint32_t type,
                  struct rd_error *err);

/* Appends the next reply to `out` and gives its status, or returns false if it is not there yet. */
bool rd_run_collect(struct rd_run *run, uint64_t received_ns, struct rd_buffer *out, int *status);

/*
 * The loop's thread, with frames outstanding. A kernel refuses an expired request only when it gets
 * to it, which may be behind a long handler. So if all have expired and none has started, this
 * appends their replies, ends the run, and returns how many they were. Else it returns 0, and gives
 * the time at which to try again, or 0 if only a reply can change that.
 */
uint32_t rd_run_expire(struct rd_run *run, struct rd_buffer *out, uint64_t *retry_ns);

/* Gives back the lane and the version. Nothing may be outstanding. */
void rd_run_end(struct rd_run *run);

#endif
