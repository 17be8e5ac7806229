/*
 * A peer is one caller's connection, as the limits see it. It takes a place among
 * limits.connections, and has a window of messages and bytes in flight. A peer past its window is
 * answered `busy`, and one that leaves even those answers unread is closed. Any thread.
 */
#ifndef RD_BROKER_CALLS_PEERS_H
#define RD_BROKER_CALLS_PEERS_H

#include "daemon/broker/auth/identity.h"
#include "daemon/broker/auth/quota.h"
#include "daemon/broker/base/settings.h"
#include "proto/base/names.h"

#define RD_MAX_FALLBACKS 4

struct rd_peer;

/* A caller's own word, made printable, for why its queue to a kernel has no lane. */
struct rd_fallback {
    char kernel[RD_KERNEL_NAME_MAX + 1];
    char reason[160];
};

/* What is known of a connection, for reports. */
struct rd_peer_info {
    struct rd_identity who;
    uint64_t serial;   /* no other peer of this daemon has had it */
    bool admin;        /* it came by the admin socket */
    uint64_t messages; /* frames that it has been answered */
    uint64_t errors;   /* those of them that failed */
    uint64_t took_ns;  /* summed over them, from their message's receipt to its reply */
    size_t running;    /* NNG messages that have no reply yet */
    char kernel[RD_KERNEL_NAME_MAX + 1]; /* the last that it called */
    unsigned fallback_count;
    struct rd_fallback fallbacks[RD_MAX_FALLBACKS]; /* the latest, one for each kernel */
};

struct rd_peers {
    struct rd_quotas *quotas;

    pthread_mutex_t lock; /* guards every peer too */
    struct rd_limits limit;
    TAILQ_HEAD(, rd_peer) list;
    unsigned admitted, over_limit;
    uint64_t last_serial;
};

void rd_peers_init(struct rd_peers *peers, struct rd_quotas *quotas);

/* Before any other call, and whenever they change. */
void rd_peers_set_limits(struct rd_peers *peers, const struct rd_limits *limits);

/* How many connections have a place. */
unsigned rd_peers_count(struct rd_peers *peers);

/* A new connection, or NULL if it has to be closed unanswered. The admin's take no place. */
struct rd_peer *rd_peer_open(struct rd_peers *peers, const struct rd_identity *who, bool admin);

/* None of these changes while the peer lives. */
const struct rd_identity *rd_peer_identity(const struct rd_peer *peer);
struct rd_account *rd_peer_account(const struct rd_peer *peer);
bool rd_peer_is_admin(const struct rd_peer *peer);

/* Of one NNG message. `kernel` is the last that it called, or NULL. */
void rd_peer_count_frames(struct rd_peer *peer, uint32_t frames, uint32_t failed, uint64_t took_ns,
                          const char *kernel);
void rd_peer_note_fallback(struct rd_peer *peer, const char *kernel, const char *reason);

/* Shows every open connection, oldest first. `visit` must be quick, and call nothing here. */
void rd_peers_each(struct rd_peers *peers,
                   void (*visit)(const struct rd_peer_info *info, void *arg), void *arg);

/* Returns whether it leaves messages in flight; it lives until they have ended. */
bool rd_peer_close(struct rd_peer *peer);
bool rd_peer_is_closed(const struct rd_peer *peer);

/* RINGD_E_LIMIT for as long as there is no place for it. */
int rd_peer_admit(struct rd_peer *peer, struct rd_error *err);

/* Whether its window would take another message, were it to have so much more in flight. */
bool rd_peer_has_room(const struct rd_peer *peer, size_t more_messages, size_t more_bytes);

/*
 * The three steps of every message. The first fails if the message is to be refused, which it is
 * through the other two all the same. The second returns false if the connection is to be closed.
 */
int rd_peer_receive(struct rd_peer *peer, size_t request_bytes, struct rd_error *err);
bool rd_peer_reply(struct rd_peer *peer, size_t request_bytes, size_t reply_bytes);
void rd_peer_sent(struct rd_peer *peer, size_t reply_bytes);

/* Counts replies that are still being gathered. Returns all the reply bytes that it now holds. */
size_t rd_peer_hold_replies(struct rd_peer *peer, int64_t change);

#endif
