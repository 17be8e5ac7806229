/*
 * A connection is only the address of a daemon that once answered. Every question and every queue
 * connects for itself, so threads share nothing, and a connection outlives a restart.
 */
#ifndef RD_CONN_H
#define RD_CONN_H

#include "client/lib/base/endpoint.h"

/* Borrowed; or NULL, with the thread's last error set, if `conn` is NULL or a parent process's. */
struct rd_endpoint *rd_conn_endpoint(const ringd_conn *conn);

/* Of a daemon that was found by one. A failure is in the thread's last error. */
int rd_conn_runtime_dir(const ringd_conn *conn, char dir[PATH_MAX]);

#endif
