/* What the path of a request to an http:// or https:// listener asks for. Any thread. */
#ifndef RD_BROKER_NET_HTTP_ROUTES_H
#define RD_BROKER_NET_HTTP_ROUTES_H

#include "daemon/broker/net/api/model.h"
#include "daemon/broker/net/api/reports.h"

struct rd_route_match {
    enum {
        RD_ROUTE_NONE,
        RD_ROUTE_REPORT,
        RD_ROUTE_INFER,
        RD_ROUTE_CALL,
    } kind;
    enum rd_report_kind report;
    bool is_post; /* or else it takes GET and HEAD */

    /* Either may be empty. One that is too long is cut, and so names nothing. */
    char model[RD_MODEL_NAME_MAX + 2]; /* or a call's kernel */
    char part[RD_MODEL_NAME_MAX + 2];  /* the model's version, or a call's message */
};

int rd_http_route(struct rd_route_match *match, const char *path, struct rd_error *err);

#endif
