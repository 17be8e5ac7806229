/* Choosing a transport, with the fallback from a lane to the call socket. */
#include "client/lib/transports.h"

#include <unistd.h>

#include "client/lib/base/fd.h"
#include "client/lib/transport/batching.h"
#include "client/lib/transport/lane/attach.h"
#include "client/lib/transport/lane/lane.h"
#include "proto/base/dir_check.h"

/* A runtime directory may have changed hands since the connection was made. */
static int check_dir(const struct rd_endpoint *endpoint, const char *url, struct rd_error *err)
{
    const char *path = rd_url_path(url);
    int unseen;

    if (!endpoint || !endpoint->dir[0] || !path || !rd_starts_with(path, endpoint->dir))
        return RINGD_OK;
    if (rd_dir_check_visible("the sockets' directory", endpoint->dir, &unseen, err))
        return err->status;
    return unseen ? rd_fail_to_connect(unseen, url, err) : RINGD_OK;
}

struct rd_channel *rd_channel_open(const struct rd_endpoint *endpoint, const char *url,
                                   const struct rd_buffer *prefixes, uint64_t deadline,
                                   struct rd_error *err)
{
    rd_connect_fn *connect = rd_url_is_nats(url) ? rd_nats_channel_open : rd_socket_channel_open;

    return check_dir(endpoint, url, err) ? NULL : connect(endpoint, url, prefixes, deadline, err);
}

static bool denies_only_a_lane(int status)
{
    return status == RINGD_E_UNSUPPORTED || status == RINGD_E_LIMIT;
}

int rd_ask_at(const struct rd_endpoint *endpoint, const char *url, const char *type,
              json_object *payload, uint64_t deadline, json_object **reply, struct rd_error *err)
{
    struct rd_channel *channel = rd_channel_open(endpoint, url, NULL, deadline, err);
    int status;

    *reply = NULL;
    status = channel ? rd_channel_ask(channel, type, payload, deadline, reply, err) : err->status;
    rd_channel_close(channel, false);
    return status;
}

int rd_ask(const struct rd_endpoint *endpoint, const char *type, json_object *payload,
           json_object **reply, struct rd_error *err)
{
    uint64_t deadline = rd_endpoint_deadline(endpoint);

    *reply = NULL;
    if (endpoint->dir[0]) {
        int socket = rd_attach_connect(endpoint->dir, deadline, err), status = socket;

        if (socket >= 0) {
            status = rd_attach_ask(socket, type, payload, deadline, reply, NULL, err);
            close(socket);
        }
        if (!denies_only_a_lane(status))
            return status;
        if (rd_endpoint_allow_socket(endpoint, err))
            return err->status;
        json_object_put(*reply);
    }
    return rd_ask_at(endpoint, endpoint->url, type, payload, deadline, reply, err);
}

void rd_queue_setup_init(struct rd_queue_setup *setup, struct rd_endpoint *endpoint,
                         const char *kernel, const ringd_queue_options *options)
{
    *setup = (struct rd_queue_setup){endpoint, kernel, *options, rd_now_ns(),
                                     .deadline = rd_endpoint_deadline(endpoint)};
}

bool rd_setup_lacks_only_a_lane(const struct rd_queue_setup *setup, const struct rd_error *err)
{
    return !setup->lane_offered && denies_only_a_lane(err->status);
}

int rd_open_transport(struct rd_queue_setup *setup, struct rd_error *err)
{
    struct rd_channel *channel;

    if (setup->endpoint->dir[0]) {
        if (!rd_lane_transport_open(setup, err))
            return RINGD_OK;
        if (!rd_setup_lacks_only_a_lane(setup, err) ||
            rd_endpoint_allow_socket(setup->endpoint, err))
            return err->status;
        setup->fallback = *err;
    }
    channel = rd_channel_open(setup->endpoint, setup->endpoint->url, NULL, setup->deadline, err);
    return channel ? rd_batching_open(channel, setup, err) : err->status;
}
