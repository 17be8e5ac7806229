/*
 * What each connection may have: a place among the daemon's connections, and a window of messages
 * and bytes in flight. NNG cannot stop reading from one pipe, so a connection past its window is
 * answered `busy`, and one that piles up even those answers is closed. Any thread.
 */
#ifndef RD_PEERS_H
#define RD_PEERS_H

#include "daemon/broker/config.h"

struct rd_peer;

/* Before any other call. */
void rd_peers_set_limits(const struct rd_limits *limits);

/* How many connections have a place. */
unsigned rd_peers_count(void);

/* A new connection, or NULL if it has to be closed unanswered. The admin's take no place. */
struct rd_peer *rd_peer_open(bool admin);

/* Returns whether it leaves messages in flight; it lives until they have ended. */
bool rd_peer_close(struct rd_peer *peer);
bool rd_peer_is_closed(const struct rd_peer *peer);

/* RINGD_E_LIMIT for as long as there is no place for it. */
int rd_peer_admit(struct rd_peer *peer, struct rd_error *err);

/*
 * The three steps of every message. The first fails if the message is to be refused, which it is
 * through the other two all the same. The second returns false if the connection is to be closed.
 */
int rd_peer_receive(struct rd_peer *peer, size_t request_bytes, struct rd_error *err);
bool rd_peer_reply(struct rd_peer *peer, size_t request_bytes, size_t reply_bytes);
void rd_peer_sent(struct rd_peer *peer, size_t reply_bytes);

#endif
