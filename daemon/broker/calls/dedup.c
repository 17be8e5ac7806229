/*
 * The dedup cache. Any thread.
 *
 * When it is full, the user that has most of it loses its oldest entry, so one user's flood costs
 * the others nothing. When only the bytes are, just the reply goes: the frame still does not run
 * twice. Running frames are never dropped, and are bounded by the lanes that hold them.
 */
#define XXH_INLINE_ALL
#include "daemon/broker/calls/dedup.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "daemon/broker/base/lock.h"
#include "proto/base/clock.h"

/* One user's part of the window. */
struct rd_dedup_share {
    struct rd_account *user; /* a reference */
    unsigned entries;
    uint64_t used[RD_DEDUP_MEASURES];
    TAILQ_HEAD(, rd_dedup_entry) oldest[RD_DEDUP_MEASURES];
    LIST_ENTRY(rd_dedup_share) link;
};

struct rd_dedup_entry {
    struct rd_dedup_key frame; /* first, so that it can stand for the entry in the tree */
    struct rd_dedup *dedup;
    struct rd_dedup_share *share;
    uint64_t completed_ns; /* 0 while it runs */
    bool awaited;
    int status;
    void *reply;
    size_t len;
    TAILQ_ENTRY(rd_dedup_entry) in_share[RD_DEDUP_MEASURES], in_age;
};

/* ---- With the lock ---- */

static int order(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_shares(const void *a, const void *b)
{
    return order((uintptr_t)((const struct rd_dedup_share *)a)->user,
                 (uintptr_t)((const struct rd_dedup_share *)b)->user);
}

static int compare_frames(const void *left, const void *right)
{
    const struct rd_dedup_key *a = left, *b = right;

    if (a->user != b->user)
        return order((uintptr_t)a->user, (uintptr_t)b->user);
    return a->client != b->client ? order(a->client, b->client) : order(a->id, b->id);
}

static struct rd_dedup_share *join_share(struct rd_dedup *dedup, struct rd_account *user)
{
    struct rd_dedup_share **node =
        tfind(&(struct rd_dedup_share){.user = user}, &dedup->shares_by_user, compare_shares);
    struct rd_dedup_share *share = node ? *node : calloc(1, sizeof *share);

    if (share && !node) {
        share->user = user;
        if (!tsearch(share, &dedup->shares_by_user, compare_shares)) {
            free(share);
            return NULL;
        }
        rd_account_ref(user);
        TAILQ_INIT(&share->oldest[RD_DEDUP_ENTRIES]);
        TAILQ_INIT(&share->oldest[RD_DEDUP_BYTES]);
        LIST_INSERT_HEAD(&dedup->shares, share, link);
    }
    if (share)
        share->entries++;
    return share;
}

static void leave_share(struct rd_dedup *dedup, struct rd_dedup_share *share)
{
    if (--share->entries)
        return;
    tdelete(share, &dedup->shares_by_user, compare_shares);
    LIST_REMOVE(share, link);
    rd_account_unref(share->user);
    free(share);
}

static void count(struct rd_dedup_entry *entry, enum rd_dedup_measure measure, uint64_t amount)
{
    TAILQ_INSERT_TAIL(&entry->share->oldest[measure], entry, in_share[measure]);
    entry->share->used[measure] += amount;
    entry->dedup->used[measure] += amount;
}

static void discount(struct rd_dedup_entry *entry, enum rd_dedup_measure measure, uint64_t amount)
{
    TAILQ_REMOVE(&entry->share->oldest[measure], entry, in_share[measure]);
    entry->share->used[measure] -= amount;
    entry->dedup->used[measure] -= amount;
}

static void drop_reply(struct rd_dedup_entry *entry)
{
    if (entry->reply)
        discount(entry, RD_DEDUP_BYTES, entry->len);
    free(entry->reply);
    entry->reply = NULL;
}

static void forget(struct rd_dedup_entry *entry)
{
    drop_reply(entry);
    if (entry->completed_ns) {
        discount(entry, RD_DEDUP_ENTRIES, 1);
        TAILQ_REMOVE(&entry->dedup->by_age, entry, in_age);
    }
    tdelete(entry, &entry->dedup->entries, compare_frames);
    leave_share(entry->dedup, entry->share);
    free(entry);
}

static struct rd_dedup_entry *oldest_of_largest_share(struct rd_dedup *dedup,
                                                      enum rd_dedup_measure measure)
{
    struct rd_dedup_share *greediest = LIST_FIRST(&dedup->shares);

    for (struct rd_dedup_share *each = greediest; each; each = LIST_NEXT(each, link))
        if (each->used[measure] > greediest->used[measure])
            greediest = each;
    return TAILQ_FIRST(&greediest->oldest[measure]);
}

static void trim(struct rd_dedup *dedup)
{
    uint64_t now = rd_now_ns();
    struct rd_dedup_entry *next = TAILQ_FIRST(&dedup->by_age);

    if (!dedup->most[RD_DEDUP_ENTRIES] ||
        (dedup->recalled_ns && now - dedup->recalled_ns > dedup->lifetime_ns))
        rd_recall_free(&dedup->recall);
    while (next && now - next->completed_ns >= dedup->lifetime_ns) {
        struct rd_dedup_entry *oldest = next;

        next = TAILQ_NEXT(oldest, in_age);
        forget(oldest);
    }
    while (dedup->used[RD_DEDUP_ENTRIES] > dedup->most[RD_DEDUP_ENTRIES])
        forget(oldest_of_largest_share(dedup, RD_DEDUP_ENTRIES));
    while (dedup->used[RD_DEDUP_BYTES] > dedup->most[RD_DEDUP_BYTES])
        drop_reply(oldest_of_largest_share(dedup, RD_DEDUP_BYTES));
}

static struct rd_dedup_entry *issue(struct rd_dedup *dedup, const struct rd_dedup_key *frame)
{
    struct rd_dedup_entry *entry = calloc(1, sizeof *entry);

    if (!entry || !(entry->share = join_share(dedup, frame->user))) {
        free(entry);
        return NULL;
    }
    entry->frame = *frame;
    entry->dedup = dedup;
    if (tsearch(entry, &dedup->entries, compare_frames))
        return entry;
    forget(entry);
    return NULL;
}

static struct rd_receipt_tag tag_of(const struct rd_dedup_key *frame)
{
    const char *user = rd_account_user(frame->user);

    return (struct rd_receipt_tag){XXH3_64bits(user, strlen(user)), frame->client, frame->id,
                                   .fingerprint = (uint32_t)frame->fingerprint};
}

static enum rd_dedup_result refuse_other_request(const struct rd_dedup_key *frame,
                                                 struct rd_error *err)
{
    rd_fail(err, RINGD_E_INVALID,
            "this client has used id %" PRIu64 " for another request; give each its own",
            frame->id);
    return RD_DEDUP_REFUSED;
}

static const struct rd_receipt *find_receipt(struct rd_dedup *dedup,
                                             const struct rd_dedup_key *frame)
{
    if (!dedup->recall.index.len)
        return NULL;
    if (!dedup->recalled_ns)
        dedup->recalled_ns = rd_now_ns();

    const struct rd_receipt_tag tag = tag_of(frame);

    return rd_recall_find(&dedup->recall, &tag);
}

static enum rd_dedup_result recall(const struct rd_receipt *receipt,
                                   const struct rd_dedup_key *frame, struct rd_buffer *replies,
                                   struct rd_error *err)
{
    if (receipt->tag.fingerprint != (uint32_t)frame->fingerprint)
        return refuse_other_request(frame, err);
    rd_buffer_append(replies, receipt, rd_receipt_bytes(receipt));
    return rd_buffer_check(replies, err) ? RD_DEDUP_REFUSED : RD_DEDUP_RECALLED;
}

static enum rd_dedup_result repeat(struct rd_dedup_entry *first, const struct rd_dedup_key *frame,
                                   struct rd_buffer *replies, int *status, struct rd_error *err)
{
    if (first->frame.fingerprint != frame->fingerprint)
        return refuse_other_request(frame, err);
    if (!first->completed_ns) {
        first->awaited = true;
        return RD_DEDUP_RUNNING;
    }
    if (!first->reply) {
        rd_fail(err, RINGD_E_TOO_BIG,
                "it ran when it was first sent, with status %d, but there was no room to keep its "
                "reply (limits.resend_bytes)",
                first->status);
        return RD_DEDUP_REFUSED;
    }
    rd_buffer_append(replies, first->reply, first->len);
    *status = first->status;
    return RD_DEDUP_ANSWERED;
}

/* ---- Taking the lock ---- */

void rd_dedup_set_limits(struct rd_dedup *dedup, const struct rd_limits *limits)
{
    RD_LOCK_SCOPE(&dedup->lock);
    dedup->most[RD_DEDUP_ENTRIES] = limits->resend_entries;
    dedup->most[RD_DEDUP_BYTES] = limits->resend_bytes;
    dedup->lifetime_ns = limits->resend_ms * RD_MS;
    trim(dedup);
}

/* All that decides what a frame does and how it is answered; not when, nor how urgently. */
struct rd_dedup_key rd_dedup_key_of(struct rd_account *user, const struct rd_request_header *header,
                                    const void *payload)
{
    const uint64_t parts[] = {
        XXH3_64bits(header->kernel, strlen(header->kernel)),
        XXH3_64bits(header->type_name, strlen(header->type_name)),
        XXH3_64bits(payload, header->len),
        header->type,
        header->key,
        header->raw,
    };

    return (struct rd_dedup_key){user, header->client, header->id,
                                 XXH3_64bits(parts, sizeof parts)};
}

struct rd_receipt_tag rd_dedup_tag(const struct rd_dedup_entry *entry)
{
    return tag_of(&entry->frame);
}

enum rd_dedup_result rd_dedup_claim(struct rd_dedup *dedup, const struct rd_dedup_key *frame,
                                    struct rd_dedup_entry **entry, struct rd_buffer *replies,
                                    int *status, struct rd_error *err)
{
    const struct rd_receipt *receipt;
    struct rd_dedup_entry **node;

    *entry = NULL;
    RD_LOCK_SCOPE(&dedup->lock);
    trim(dedup);
    node = tfind(frame, &dedup->entries, compare_frames);
    if (node)
        return replies ? repeat(*node, frame, replies, status, err) : RD_DEDUP_RUNNING;
    if ((receipt = find_receipt(dedup, frame)))
        return replies ? recall(receipt, frame, replies, err) : RD_DEDUP_RUNNING;
    if (!dedup->most[RD_DEDUP_ENTRIES] || (*entry = issue(dedup, frame)))
        return RD_DEDUP_FIRST;
    rd_fail(err, RINGD_E_LIMIT, "the daemon is out of memory; the request never ran");
    return RD_DEDUP_REFUSED;
}

void rd_dedup_complete(struct rd_dedup_entry *entry, int status, const struct rd_buffer *replies,
                       size_t start)
{
    struct rd_dedup *dedup = entry->dedup;
    size_t len = replies->len - start;
    void *reply = replies->failed ? NULL : malloc(len);
    bool awaited;

    if (reply)
        memcpy(reply, replies->data + start, len);

    pthread_mutex_lock(&dedup->lock);
    awaited = entry->awaited;
    entry->completed_ns = rd_now_ns();
    entry->status = status;
    TAILQ_INSERT_TAIL(&dedup->by_age, entry, in_age);
    count(entry, RD_DEDUP_ENTRIES, 1);
    if (reply && len <= dedup->most[RD_DEDUP_BYTES]) {
        entry->reply = reply;
        entry->len = len;
        count(entry, RD_DEDUP_BYTES, len);
    } else {
        free(reply);
    }
    trim(entry->dedup);
    pthread_mutex_unlock(&dedup->lock);
    if (awaited)
        dedup->on_completed(dedup);
}

void rd_dedup_abandon(struct rd_dedup_entry *entry)
{
    struct rd_dedup *dedup = entry->dedup;
    bool awaited;

    pthread_mutex_lock(&dedup->lock);
    awaited = entry->awaited;
    forget(entry);
    pthread_mutex_unlock(&dedup->lock);
    if (awaited)
        dedup->on_completed(dedup);
}

void rd_dedup_init(struct rd_dedup *dedup)
{
    pthread_mutex_init(&dedup->lock, NULL);
    TAILQ_INIT(&dedup->by_age);
}
