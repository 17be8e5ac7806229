/*
 * A *receipt* says that a request with a `client` and an `id` has run, and what it was answered. It
 * is committed with that write, so that a resend does not run again after a restart.
 *
 * The broker puts each request's tag in its pooled lane, and the engine adds the reply at the cut.
 * The structs are stored as they lie in memory. They have no padding, and never change.
 */
#ifndef RD_RECEIPT_H
#define RD_RECEIPT_H

#include "proto/wire/lane.h"

#define RD_RECEIPT_REPLY_BYTES 4096u /* a larger reply is not kept */

struct rd_receipt_tag {
    uint64_t user;        /* a hash of its name */
    uint64_t client, id;  /* with no client, it needs no receipt */
    uint32_t fingerprint; /* of the request */
    union {
        uint32_t layout;      /* of its reply's type */
        uint32_t subscribers; /* for a `publish`: how many kernels were to commit it */
    };
};

static_assert(sizeof(struct rd_receipt_tag) == RD_LANE_TAG_BYTES, "its place in a lane");

/* The packed reply follows, padded with zeros to a multiple of 8 bytes. */
struct rd_receipt {
    struct rd_receipt_tag tag;
    uint64_t taken_ms; /* since 1970 */
    uint64_t epoch, writes;
    int32_t status;
    uint16_t has_reply, len;
};

static inline size_t rd_receipt_bytes(const struct rd_receipt *receipt)
{
    return sizeof *receipt + ((size_t)receipt->len + 7) / 8 * 8;
}

static inline struct rd_receipt_tag *rd_tag_of(struct rd_lane_head *head, uint32_t seq)
{
    return (struct rd_receipt_tag *)((char *)head + rd_tag_at(seq));
}

#endif
