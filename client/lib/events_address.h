/* Where the daemon behind a connection has its events. */
#ifndef RD_EVENTS_ADDRESS_H
#define RD_EVENTS_ADDRESS_H

#include "client/lib/base/endpoint.h"
#include "proto/base/buffer.h"

/* A listener on the same transport as the calls, that exports something under each prefix. */
int rd_find_events_address(const struct rd_endpoint *endpoint, const struct rd_buffer *prefixes,
                           char url[PATH_MAX], struct rd_error *err);

#endif
