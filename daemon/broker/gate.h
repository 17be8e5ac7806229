/*
 * The gate: every connection to a guarded NNG listener, from the moment that NNG accepts it. It
 * bounds those that have not finished their handshake, and knows who they are. Any thread.
 */
#ifndef RD_GATE_H
#define RD_GATE_H

#include "daemon/broker/config.h"
#include "daemon/broker/identity.h"

void rd_gate_set_limits(const struct rd_limits *limits);

/*
 * Guards the listener whose address this is: a Unix socket's path, or else a TCP port. Hold the
 * gate shut from before the listener starts, as its port may not be known until it has. Unless
 * its owner `passes` each connection, their handshakes are not counted.
 */
void rd_gate_shut(bool shut);
bool rd_gate_guard(const char *path, uint16_t port, enum rd_transport transport, bool passes);

/* Ends the handshake of a connection that NNG describes as `who`, and adds its groups. */
void rd_gate_pass(struct rd_identity *who);

/* After TLS listeners have a new configuration. May also hang up on all their connections. */
void rd_gate_renew_tls(bool hang_up);

/* Once NNG has stopped. */
void rd_gate_close(void);

#endif
