/* The kinds of route by which a kernel emits messages. C and the GPU both read this file. */
#ifndef RD_SCHEMA_ROUTES_H
#define RD_SCHEMA_ROUTES_H

enum rd_route_kind {
    RD_ROUTE_SEND,
    RD_ROUTE_FORWARD,
    RD_ROUTE_PUBLISH,
};

#endif
