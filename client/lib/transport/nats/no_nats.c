/* Stands in for nats_conn.c where the library is built without nats.c's header. */
#include "client/lib/transport/channel.h"

struct rd_channel *rd_nats_channel_open(const struct rd_endpoint *endpoint, const char *url,
                                        const struct rd_buffer *prefixes, uint64_t deadline,
                                        struct rd_error *err)
{
    (void)endpoint, (void)url, (void)prefixes, (void)deadline;
    rd_fail(err, RINGD_E_UNSUPPORTED,
            "this libringd was built without NATS; install nats.c 3.4 or later (libnats-dev), and "
            "build it again");
    return NULL;
}
