/*
 * The resend window. Any thread.
 *
 * When it is full, the user that has most of it loses its oldest entry, so one user's flood costs
 * the others nothing. When only the bytes are, just the reply goes: the frame still does not run
 * twice. Running frames are never dropped, and are bounded by the lanes that hold them.
 */
#include "daemon/broker/calls/resends.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "proto/base/clock.h"

enum measure {
    ENTRIES, /* of settled frames */
    BYTES,   /* of those that still have their replies */
    MEASURES,
};

/* One user's part of the window. */
struct share {
    struct rd_account *user; /* held */
    unsigned tickets;
    uint64_t used[MEASURES];
    TAILQ_HEAD(, rd_ticket) oldest[MEASURES];
    LIST_ENTRY(share) link;
};

struct rd_ticket {
    struct rd_resend frame; /* first, so that it can stand for the ticket in the tree */
    struct share *share;
    uint64_t settled_ns; /* 0 while it runs */
    bool awaited;
    int status;
    void *reply;
    size_t len;
    TAILQ_ENTRY(rd_ticket) in_share[MEASURES], by_age;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tickets, *shares_by_user; /* balanced trees, as callers choose the keys */
static LIST_HEAD(, share) shares;
static TAILQ_HEAD(, rd_ticket) by_age = TAILQ_HEAD_INITIALIZER(by_age);
static uint64_t used[MEASURES], most[MEASURES], lifetime_ns;
static void (*on_settled)(void);

/* ---- With the lock ---- */

static int order(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_shares(const void *a, const void *b)
{
    return order((uintptr_t)((const struct share *)a)->user,
                 (uintptr_t)((const struct share *)b)->user);
}

static int compare_frames(const void *left, const void *right)
{
    const struct rd_resend *a = left, *b = right;

    if (a->user != b->user)
        return order((uintptr_t)a->user, (uintptr_t)b->user);
    return a->client != b->client ? order(a->client, b->client) : order(a->id, b->id);
}

static struct share *join_share(struct rd_account *user)
{
    struct share **node = tfind(&(struct share){.user = user}, &shares_by_user, compare_shares);
    struct share *share = node ? *node : calloc(1, sizeof *share);

    if (share && !node) {
        share->user = user;
        if (!tsearch(share, &shares_by_user, compare_shares)) {
            free(share);
            return NULL;
        }
        rd_account_hold(user);
        TAILQ_INIT(&share->oldest[ENTRIES]);
        TAILQ_INIT(&share->oldest[BYTES]);
        LIST_INSERT_HEAD(&shares, share, link);
    }
    if (share)
        share->tickets++;
    return share;
}

static void leave_share(struct share *share)
{
    if (--share->tickets)
        return;
    tdelete(share, &shares_by_user, compare_shares);
    LIST_REMOVE(share, link);
    rd_account_drop(share->user);
    free(share);
}

static void count(struct rd_ticket *ticket, enum measure measure, uint64_t amount)
{
    TAILQ_INSERT_TAIL(&ticket->share->oldest[measure], ticket, in_share[measure]);
    ticket->share->used[measure] += amount;
    used[measure] += amount;
}

static void discount(struct rd_ticket *ticket, enum measure measure, uint64_t amount)
{
    TAILQ_REMOVE(&ticket->share->oldest[measure], ticket, in_share[measure]);
    ticket->share->used[measure] -= amount;
    used[measure] -= amount;
}

static void drop_reply(struct rd_ticket *ticket)
{
    if (ticket->reply)
        discount(ticket, BYTES, ticket->len);
    free(ticket->reply);
    ticket->reply = NULL;
}

static void forget(struct rd_ticket *ticket)
{
    drop_reply(ticket);
    if (ticket->settled_ns) {
        discount(ticket, ENTRIES, 1);
        TAILQ_REMOVE(&by_age, ticket, by_age);
    }
    tdelete(ticket, &tickets, compare_frames);
    leave_share(ticket->share);
    free(ticket);
}

static struct rd_ticket *oldest_of_greediest(enum measure measure)
{
    struct share *greediest = LIST_FIRST(&shares);

    for (struct share *each = greediest; each; each = LIST_NEXT(each, link))
        if (each->used[measure] > greediest->used[measure])
            greediest = each;
    return TAILQ_FIRST(&greediest->oldest[measure]);
}

static void trim(void)
{
    uint64_t now = rd_now_ns();
    struct rd_ticket *next = TAILQ_FIRST(&by_age);

    while (next && now - next->settled_ns >= lifetime_ns) {
        struct rd_ticket *oldest = next;

        next = TAILQ_NEXT(oldest, by_age);
        forget(oldest);
    }
    while (used[ENTRIES] > most[ENTRIES])
        forget(oldest_of_greediest(ENTRIES));
    while (used[BYTES] > most[BYTES])
        drop_reply(oldest_of_greediest(BYTES));
}

static struct rd_ticket *issue(const struct rd_resend *frame)
{
    struct rd_ticket *ticket = calloc(1, sizeof *ticket);

    if (!ticket || !(ticket->share = join_share(frame->user))) {
        free(ticket);
        return NULL;
    }
    ticket->frame = *frame;
    if (tsearch(ticket, &tickets, compare_frames))
        return ticket;
    forget(ticket);
    return NULL;
}

static enum rd_sighting repeat(struct rd_ticket *first, const struct rd_resend *frame,
                               struct rd_buffer *replies, int *status, struct rd_error *err)
{
    if (first->frame.fingerprint != frame->fingerprint) {
        rd_fail(err, RINGD_E_INVALID,
                "this client has used id %" PRIu64 " for another request; give each its own",
                frame->id);
        return RD_REFUSED;
    }
    if (!first->settled_ns) {
        first->awaited = true;
        return RD_RUNNING;
    }
    if (!first->reply) {
        rd_fail(err, RINGD_E_TOO_BIG,
                "it ran when it was first sent, with status %d, but there was no room to keep its "
                "reply (limits.resend_bytes)",
                first->status);
        return RD_REFUSED;
    }
    rd_buffer_append(replies, first->reply, first->len);
    *status = first->status;
    return RD_ANSWERED;
}

/* ---- Taking the lock ---- */

void rd_resends_open(void (*settled)(void))
{
    on_settled = settled;
}

void rd_resends_set_limits(const struct rd_limits *limits)
{
    pthread_mutex_lock(&lock);
    most[ENTRIES] = limits->resend_entries;
    most[BYTES] = limits->resend_bytes;
    lifetime_ns = limits->resend_ms * RD_MS;
    trim();
    pthread_mutex_unlock(&lock);
}

void rd_resends_close(void)
{
    rd_resends_set_limits(&(struct rd_limits){0});
}

/* All that decides what a frame does and how it is answered; not when, nor how urgently. */
struct rd_resend rd_resend_of(struct rd_account *user, const struct rd_request_header *header,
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

    return (struct rd_resend){user, header->client, header->id, XXH3_64bits(parts, sizeof parts)};
}

enum rd_sighting rd_resend_claim(const struct rd_resend *frame, struct rd_ticket **ticket,
                                 struct rd_buffer *replies, int *status, struct rd_error *err)
{
    enum rd_sighting sighting = RD_FIRST;
    struct rd_ticket **node;

    *ticket = NULL;
    pthread_mutex_lock(&lock);
    trim();
    node = tfind(frame, &tickets, compare_frames);
    if (node) {
        sighting = replies ? repeat(*node, frame, replies, status, err) : RD_RUNNING;
    } else if (most[ENTRIES] && !(*ticket = issue(frame))) {
        rd_fail(err, RINGD_E_LIMIT, "the daemon is out of memory; the request never ran");
        sighting = RD_REFUSED;
    }
    pthread_mutex_unlock(&lock);
    return sighting;
}

void rd_ticket_settle(struct rd_ticket *ticket, int status, const struct rd_buffer *replies,
                      size_t start)
{
    size_t len = replies->len - start;
    void *reply = replies->failed ? NULL : malloc(len);
    bool awaited;

    if (reply)
        memcpy(reply, replies->data + start, len);

    pthread_mutex_lock(&lock);
    awaited = ticket->awaited;
    ticket->settled_ns = rd_now_ns();
    ticket->status = status;
    TAILQ_INSERT_TAIL(&by_age, ticket, by_age);
    count(ticket, ENTRIES, 1);
    if (reply && len <= most[BYTES]) {
        ticket->reply = reply;
        ticket->len = len;
        count(ticket, BYTES, len);
    } else {
        free(reply);
    }
    trim();
    pthread_mutex_unlock(&lock);
    if (awaited)
        on_settled();
}

void rd_ticket_abandon(struct rd_ticket *ticket)
{
    bool awaited;

    pthread_mutex_lock(&lock);
    awaited = ticket->awaited;
    forget(ticket);
    pthread_mutex_unlock(&lock);
    if (awaited)
        on_settled();
}
