/* The `metrics:` listener, for /metrics, /healthz and /readyz. For the loop's thread. */
#ifndef RD_BROKER_NET_HTTP_H
#define RD_BROKER_NET_HTTP_H

#include <limits.h>

#include "daemon/broker/admin/admin.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/net/handshakes.h"

/* Starts zeroed but for the first two, and must last until the loop has ended. */
struct rd_http {
    struct rd_admin *admin;
    struct rd_handshakes *handshakes;

    struct rd_http_server *server; /* or NULL */
    char wanted[PATH_MAX];         /* its address as it was given */
    char url[PATH_MAX];            /* and with the port that it really has */
    bool closed;
    SLIST_HEAD(, rd_http_request) scrapes; /* that wait for the sampler */
    struct rd_task sampled;
};

/* Listens there from now on, and only there; nowhere if it is empty. A failure changes nothing. */
int rd_http_listen(struct rd_http *http, const char *url, struct rd_error *err);

/* Safe if it never listened. */
void rd_http_close(struct rd_http *http);

#endif
