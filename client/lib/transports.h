/* Chooses the transport for an address: a lane if the daemon is local, and else by the URL. */
#ifndef RD_TRANSPORTS_H
#define RD_TRANSPORTS_H

#include "client/lib/transport/channel.h"
#include "client/lib/transport/transport.h"

rd_connect_fn rd_channel_open;

/* Asks the endpoint's broker, on a connection of its own. Put *reply whatever the status. */
int rd_ask(const struct rd_endpoint *endpoint, const char *type, json_object *payload,
           json_object **reply, struct rd_error *err);

/* The same at `url`. `endpoint` has the credentials, and may be NULL for ipc://. */
int rd_ask_at(const struct rd_endpoint *endpoint, const char *url, const char *type,
              json_object *payload, uint64_t deadline, json_object **reply, struct rd_error *err);

void rd_queue_setup_init(struct rd_queue_setup *setup, struct rd_endpoint *endpoint,
                         const char *kernel, const ringd_queue_options *options);

/* Fills in setup->transport. */
int rd_open_transport(struct rd_queue_setup *setup, struct rd_error *err);

/* Whether a lane's failure, in `err`, leaves the call socket worth trying. */
bool rd_setup_lacks_only_a_lane(const struct rd_queue_setup *setup, const struct rd_error *err);

#endif
