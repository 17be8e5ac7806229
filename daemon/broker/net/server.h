/*
 * The daemon's listeners: for calls, for the admin, for events and for metrics. For the loop's
 * thread.
 */
#ifndef RD_SERVER_H
#define RD_SERVER_H

#include <json-c/json.h>

#include "daemon/broker/config.h"
#include "daemon/broker/net/subscribers.h"
#include "daemon/broker/runtime.h"

/*
 * Listens. Callers can connect and send from now on, and are read from rd_server_start on. `config`
 * must last until the loop has ended.
 */
int rd_server_open(const struct rd_config *config, const struct rd_runtime *runtime,
                   struct rd_error *err);
void rd_server_start(void);

/* Puts metrics, limits, certificates and access rules in force. A failure changes none of them. */
int rd_server_configure(const struct rd_config *config, struct rd_error *err);

/* Borrowed, with the ports that they really have: the URLs for calls, and each {url, topics}. */
json_object *rd_server_listeners(void);
json_object *rd_server_events_listeners(void);

/* The same, or NULL if there is no such listener. */
const char *rd_server_metrics_url(void);

/* When the daemon's certificate chain expires; 0 without one. */
time_t rd_server_tls_expiry(void);

struct rd_subscribers_counters rd_server_subscribers(void);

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
