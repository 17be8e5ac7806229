/*
 * A connection is only the address of a daemon that once answered. Every question and every queue
 * connects for itself, so threads share nothing, and a connection outlives a restart.
 */
#ifndef RD_CONN_H
#define RD_CONN_H

#include "client/lib/transport.h"

/* Gives `opening` a lane or else a socket. `fallback` is filled if a lane was tried in vain. */
int rd_conn_open(ringd_conn *conn, struct rd_opening *opening, struct rd_error *fallback);

#endif
