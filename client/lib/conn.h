/*
 * A connection is only the address of a daemon that once answered. Every question and every queue
 * connects for itself, so threads share nothing, and a connection outlives a restart.
 */
#ifndef RD_CONN_H
#define RD_CONN_H

#include "client/lib/target.h"

/* Borrowed; or NULL, with the thread's last error set, if `conn` is NULL or a parent process's. */
struct rd_target *rd_conn_target(const ringd_conn *conn);

/* Asks the broker, on a connection of its own. Put *reply whatever the status. */
int rd_target_ask(const struct rd_target *target, const char *type, json_object *payload,
                  json_object **reply, struct rd_error *err);

#endif
