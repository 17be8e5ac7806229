/* The connections of the grpc:// and grpcs:// listeners. */
#ifndef RD_BROKER_NET_GRPC_LISTENER_H
#define RD_BROKER_NET_GRPC_LISTENER_H

#include "daemon/broker/net/listener.h"

/* For a listener whose context is a struct rd_clients. */
rd_accept_fn rd_grpc_accept;

#endif
