/* The methods of the gRPC service: from a request's message to its response's. A client's thread.
 */
#ifndef RD_BROKER_NET_GRPC_METHODS_H
#define RD_BROKER_NET_GRPC_METHODS_H

#include "daemon/broker/net/api/request.h"

struct rd_grpc_method {
    const char *name;
    enum {
        RD_GRPC_REPORT,
        RD_GRPC_INFER,
        RD_GRPC_STREAM, /* any number of infers, each with a response of its own */
    } kind;
    enum rd_report_kind report;
};

/* The method of a request's :path, or NULL. */
const struct rd_grpc_method *rd_grpc_method(const char *path, struct rd_error *err);

/* Starts the request whose message is its body. `timeout_us` is gRPC's own, or 0. */
void rd_grpc_start(const struct rd_grpc_method *method, struct rd_api_request *request,
                   uint64_t timeout_us);

/* After its `done`. Appends the response's message, or returns the status that ends the RPC. */
int rd_grpc_finish(const struct rd_grpc_method *method, struct rd_api_request *request,
                   struct rd_buffer *out);

#endif
