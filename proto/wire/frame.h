/*
 * Frames: a 256-byte MessagePack header, then a payload. Any valid header is read, but ringd writes
 * only the fixed layout of frame_fast.c. Any thread; only appending to a buffer can allocate.
 */
#ifndef RD_FRAME_H
#define RD_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/base/buffer.h"
#include "proto/base/error.h"
#include "proto/base/names.h"
#include "proto/schema/limits.h"

#define RD_BROKER_KERNEL "ringd" /* the id under which the broker itself answers */

/* All zeros is the default of every optional key. */
struct rd_request_header {
    uint32_t len;
    uint32_t type; /* counts only if `type_name` is empty */
    uint64_t id;
    uint64_t ts;
    uint64_t schema;     /* 0: not checked */
    uint64_t client;     /* 0: none */
    uint64_t timeout_us; /* 0: no limit */
    uint64_t key;
    int32_t priority; /* -128 to 127 */
    bool has_key;
    bool has_id, has_priority; /* set by reading only: ringd always writes both */
    bool raw;
    bool profile;
    bool barrier;
    bool chain;
    char kernel[RD_KERNEL_NAME_MAX + 1];
    char type_name[RD_MESSAGE_NAME_MAX + 1];
};

struct rd_reply_header {
    uint32_t len;
    int32_t status;
    uint64_t id;
    uint64_t ts;
    uint64_t queue_ns, run_ns; /* with has_profile */
    uint64_t epoch, writes;    /* with has_state */
    bool has_profile;
    bool has_state;
    bool raw;
};

struct rd_event_header {
    uint32_t len;
    uint64_t seq;
    uint64_t epoch;
    bool raw;
};

/* A successful, empty reply that echoes the request's id, ts and raw. */
struct rd_reply_header rd_reply_to(const struct rd_request_header *request);

/* ---- Reading: the frames of one NNG message or packet ---- */

struct rd_batch {
    const uint8_t *next;
    size_t left;
    bool done;   /* no frame is left. False at first, so an empty message is one bad frame */
    bool broken; /* done, because the last frame's length could not be trusted */
};

/* `for (struct rd_batch b = rd_batch_of(data, len); !b.done;) rd_batch_next_request(&b, ...)` */
struct rd_batch rd_batch_of(const void *data, size_t len);

/*
 * Takes the next frame; *payload is its header->len bytes, in place and unaligned. A bad frame is
 * RINGD_E_BAD_FRAME and deserves one error reply, for which `header` holds what could be read (id
 * and ts, say). The batch goes on after it if its length could be trusted, and is `broken` if not.
 */
int rd_batch_next_request(struct rd_batch *batch, struct rd_request_header *header,
                          const void **payload, struct rd_error *err);

/* The same for replies. A well-formed error reply is RINGD_OK here; see header->status. */
int rd_batch_next_reply(struct rd_batch *batch, struct rd_reply_header *header,
                        const void **payload, struct rd_error *err);

/* The same for events, which follow their topic and its NUL. */
int rd_batch_next_event(struct rd_batch *batch, struct rd_event_header *header,
                        const void **payload, struct rd_error *err);

/* Fills `err` from an error reply, cutting a long message short. Returns the reply's status. */
int rd_frame_read_error(const struct rd_reply_header *header, const void *payload,
                        struct rd_error *err);

/* ---- Writing ---- */

/* Each fills all RD_HEADER_BYTES of `out`, which need not be aligned. */
void rd_frame_write_request(void *out, const struct rd_request_header *header);
void rd_frame_write_reply(void *out, const struct rd_reply_header *header);
void rd_frame_write_event(void *out, const struct rd_event_header *header);

/*
 * Appending a frame takes three steps: begin it, append its payload to `out`, and end it with
 * what rd_frame_begin() returned. Ending ignores header->len and writes the true length.
 */
size_t rd_frame_begin(struct rd_buffer *out);
void rd_frame_end_request(struct rd_buffer *out, size_t start,
                          const struct rd_request_header *header);
void rd_frame_end_reply(struct rd_buffer *out, size_t start, const struct rd_reply_header *header);

/*
 * Appends a whole error reply: `header` with `status` and raw false, then {"error", "message"}.
 * `message` may be of any length, or NULL for the status's general text.
 */
void rd_frame_append_error(struct rd_buffer *out, const struct rd_reply_header *header, int status,
                           const char *message);

#endif
