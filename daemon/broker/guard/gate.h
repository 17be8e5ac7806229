/*
 * The gate: every connection to a guarded NNG listener, from the moment that NNG accepts it. It
 * bounds those that have not finished their handshake, in number and in time, and knows who they
 * are. Any thread.
 */
#ifndef RD_GATE_H
#define RD_GATE_H

#include "daemon/broker/config.h"
#include "daemon/broker/guard/identity.h"

void rd_gate_set_limits(const struct rd_limits *limits);

/*
 * Guards the listener at `place`: a Unix socket's path, with port 0, or a numeric address. Hold the
 * gate shut from before the listener starts, as its port may not be known until it has.
 */
void rd_gate_shut(bool shut);
bool rd_gate_guard(const char *place, uint16_t port, enum rd_transport transport);

/*
 * Ends the handshake of a connection that NNG describes as `who`, and adds its groups. Returns
 * false if no connection has ever come through the gate.
 */
bool rd_gate_pass(struct rd_identity *who);

/* After TLS listeners have a new configuration. May also hang up on all their connections. */
void rd_gate_renew_tls(bool hang_up);

/* Once the listeners are closed, and before NNG stops. */
void rd_gate_close(void);

#endif
