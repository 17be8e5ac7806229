/*
 * The NNG sockets: one for callers, on every call listener, and the admin's. For the loop's
 * thread.
 */
#ifndef RD_SERVER_H
#define RD_SERVER_H

#include <json-c/json.h>

#include "daemon/broker/config.h"
#include "daemon/broker/runtime.h"

/* Listens. Callers can connect and send from now on, and are read from rd_server_start on. */
int rd_server_open(const struct rd_config *config, const struct rd_runtime *runtime,
                   struct rd_error *err);
int rd_server_start(struct rd_error *err);

/* Puts the limits, certificates and access rules in force. A failure changes none of them. */
int rd_server_configure(const struct rd_config *config, struct rd_error *err);

/* The callers' addresses, with the ports that they really have. Borrowed. */
json_object *rd_server_listeners(void);

/* From now on every frame that arrives is answered `unavailable`. */
void rd_server_refuse(void);

struct rd_server_load {
    unsigned running; /* accepted messages that have no reply yet */
    unsigned unsent;  /* replies that wait for their connection */
    unsigned connections;
};

struct rd_server_load rd_server_load(void);

/* Once refusing, with nothing running. Also undoes an open that failed, or never happened. */
void rd_server_close(void);

#endif
