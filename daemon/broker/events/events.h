/* The events listeners: public/events.sock, and those configured. For the loop's thread. */
#ifndef RD_EVENTS_H
#define RD_EVENTS_H

#include <json-c/json.h>

#include "daemon/broker/config.h"
#include "daemon/broker/runtime.h"

/* After rd_server_open(), which sets NNG up. Keeps no pointer into `config`. */
int rd_events_open(const struct rd_events_config *config, const struct rd_runtime *runtime,
                   struct rd_error *err);

/* Before rd_server_close(). Also undoes an open that failed, or never happened. */
void rd_events_close(void);

void rd_events_set_limits(const struct rd_limits *limits);

/* Each listener as {url, topics}, with the port that it really has. Borrowed. */
json_object *rd_events_listeners(void);

#endif
