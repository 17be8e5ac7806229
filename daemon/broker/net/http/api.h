/* The http:// and https:// listeners: the Open Inference Protocol, and plain calls in JSON. */
#ifndef RD_BROKER_NET_HTTP_API_H
#define RD_BROKER_NET_HTTP_API_H

#include "daemon/broker/net/http/server.h"

/* Starts zeroed, and must last until the loop has ended. */
struct rd_http_listener {
    struct rd_http_server *server; /* for rd_http_stop() */
    char url[PATH_MAX];            /* with the port that it really has */
    char host[256];                /* as the address has it, if requests' hosts are checked */
};

/* The loop's thread. */
int rd_http_listen(struct rd_http_listener *listener, struct rd_clients *clients, const char *url,
                   struct rd_error *err);

#endif
