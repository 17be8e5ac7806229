/*
 * The dedup cache, which the docs call the resend window: it keeps a request that is sent twice
 * from running twice. Any thread.
 *
 * A key is a user with the `client` and `id` of a frame. An entry is a key's state: running, or
 * completed with its reply. A share is one user's entries.
 *
 * The first frame with a key claims an entry, and runs. Its outcome completes the entry, unless it
 * never ran: then the entry is abandoned, so that a resend may run. A later frame with that key
 * waits while the entry is running, and then gets a copy of the reply. If its fingerprint, a hash
 * of the request, differs from the first's, it is refused. Completed entries expire after
 * limits.resend_ms.
 *
 * The writes of an earlier daemon have receipts (recall.h) in place of entries, for as long again.
 */
#ifndef RD_BROKER_CALLS_DEDUP_H
#define RD_BROKER_CALLS_DEDUP_H

#include "daemon/broker/auth/quota.h"
#include "daemon/broker/base/settings.h"
#include "daemon/broker/calls/recall.h"
#include "proto/wire/frame.h"

/* A claim to run a frame. It must be completed or abandoned. */
struct rd_dedup_entry;

enum rd_dedup_result {
    RD_DEDUP_FIRST,    /* it may run; its entry is NULL if the cache is turned off */
    RD_DEDUP_RUNNING,  /* ask again after the next call of `on_completed` */
    RD_DEDUP_ANSWERED, /* the first one's reply is appended, and its status given */
    RD_DEDUP_RECALLED, /* the first one's receipt is appended instead */
    RD_DEDUP_REFUSED,  /* see the error */
};

struct rd_dedup_key {
    struct rd_account *user;
    uint64_t client, id;
    uint64_t fingerprint;
};

enum rd_dedup_measure {
    RD_DEDUP_ENTRIES, /* of completed frames */
    RD_DEDUP_BYTES,   /* of those that still have their replies */
    RD_DEDUP_MEASURES,
};

struct rd_dedup {
    pthread_mutex_t lock;
    void *entries, *shares_by_user; /* balanced trees, as callers choose the keys */
    LIST_HEAD(, rd_dedup_share) shares;
    TAILQ_HEAD(, rd_dedup_entry) by_age;
    uint64_t used[RD_DEDUP_MEASURES], most[RD_DEDUP_MEASURES], lifetime_ns;
    struct rd_recall recall;
    uint64_t recalled_ns; /* when it was first looked at */
    /* Called, on any thread, when a frame that a resend waits for has ended. */
    void (*on_completed)(struct rd_dedup *dedup);
};

void rd_dedup_init(struct rd_dedup *dedup);

void rd_dedup_set_limits(struct rd_dedup *dedup, const struct rd_limits *limits);

static inline bool rd_may_be_resent(const struct rd_request_header *header)
{
    return header->client && header->has_id;
}

struct rd_dedup_key rd_dedup_key_of(struct rd_account *user, const struct rd_request_header *header,
                                    const void *payload);

/* For a lane. It lacks the reply's layout. */
struct rd_receipt_tag rd_dedup_tag(const struct rd_dedup_entry *entry);

/* Without `replies`, it only claims: anything but RD_DEDUP_FIRST comes as RD_DEDUP_RUNNING. */
enum rd_dedup_result rd_dedup_claim(struct rd_dedup *dedup, const struct rd_dedup_key *frame,
                                    struct rd_dedup_entry **entry, struct rd_buffer *replies,
                                    int *status, struct rd_error *err);

/* Keeps the whole reply frame, from `start` on, of a frame that ran or may have. */
void rd_dedup_complete(struct rd_dedup_entry *entry, int status, const struct rd_buffer *replies,
                       size_t start);

/* For a frame that never ran, so that its resend may. */
void rd_dedup_abandon(struct rd_dedup_entry *entry);

#endif
