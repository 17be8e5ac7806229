/* The daemon's part in a NATS cluster: what it offers there, and when. For the loop's thread. */
#ifndef RD_BROKER_NATS_H
#define RD_BROKER_NATS_H

#include <json-c/json.h>

#include "daemon/broker/net/server.h"

struct rd_nats_config;

/* At the start and at each reload. NULL is no section. */
void rd_nats_set(struct rd_nats_config *config);

/* Once the daemon serves. No server need be up. */
void rd_nats_start(void);

/* The first step of a stop. Messages that are on their way are served, unless `refuse`. */
void rd_nats_leave(bool refuse);

/* Adds what a stop has to wait for. */
void rd_nats_add_load(struct rd_server_load *load);

/* Once refusing, with nothing running; before rd_server_close(). */
void rd_nats_close(void);

/* {name, server, trouble}, for the caller to put; NULL without a section. */
json_object *rd_nats_report(void);

/* Any thread. Whether callers through NATS may know of this kernel. */
bool rd_nats_exports(const char *kernel);

#endif
