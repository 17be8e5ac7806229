/* The `metrics:` listener, for /metrics, /healthz and /readyz. For the loop's thread. */
#ifndef RD_BROKER_NET_HTTP_MONITOR_H
#define RD_BROKER_NET_HTTP_MONITOR_H

#include "daemon/broker/net/http/server.h"

/* Starts zeroed but for its clients, and must last until the loop has ended. */
struct rd_monitor {
    struct rd_clients *clients;

    struct rd_http_server *server; /* or NULL */
    char wanted[PATH_MAX];         /* its address as it was given */
    char url[PATH_MAX];            /* and with the port that it really has */
    bool closed;
    SLIST_HEAD(, rd_monitor_request) scrapes; /* that wait for the sampler */
    struct rd_task sampled;
};

/* Listens there from now on, and only there; nowhere if it is empty. A failure changes nothing. */
int rd_monitor_listen(struct rd_monitor *monitor, const char *url, struct rd_error *err);

/* Safe if it never listened. */
void rd_monitor_close(struct rd_monitor *monitor);

#endif
