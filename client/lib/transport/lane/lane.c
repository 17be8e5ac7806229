/* The lane transport: attaches through attach.sock, then leaves the work to lane_client.h. */
#include "client/lib/transport/lane/lane.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/lib/base/api.h"
#include "client/lib/base/fd.h"
#include "client/lib/transport/lane/attach.h"
#include "proto/wire/lane_memory.h"
#include "proto/wire/liveness.h"

struct lane_transport {
    struct rd_queue_transport base;
    int64_t clock_lead; /* the daemon's clock less ours */
    struct rd_lane_client caller;
};

static struct lane_transport *lane_of(struct rd_queue_transport *transport)
{
    return (struct lane_transport *)transport;
}

static int lane_reserve(struct rd_queue_transport *transport, uint32_t len, void **data)
{
    struct rd_lane_client *caller = &lane_of(transport)->caller;
    /* acquire: the replies that came before rd_lane_close() are there to take */
    int32_t closed = RD_LOAD(caller->head->closed, ACQUIRE);

    if (closed)
        transport->ended = caller->ended = closed;
    if (transport->ended)
        return transport->ended;
    *data = rd_lane_client_reserve(caller, len);
    return *data ? RINGD_OK : RINGD_E_FULL;
}

static uint32_t lane_submit(struct rd_queue_transport *transport,
                            const struct rd_lane_request *request, uint32_t len)
{
    struct lane_transport *lane = lane_of(transport);
    struct rd_lane_request shifted;
    uint32_t seq;

    if (lane->clock_lead && request->deadline_ns) {
        shifted = *request;
        shifted.deadline_ns += (uint64_t)lane->clock_lead;
        request = &shifted;
    }
    seq = rd_lane_client_submit(&lane->caller, request, len);
    transport->needs_take = rd_lane_client_may_block(&lane->caller);
    return seq;
}

static bool lane_take(struct rd_queue_transport *transport, struct rd_lane_reply *reply)
{
    struct lane_transport *lane = lane_of(transport);
    bool taken = rd_lane_client_take(&lane->caller, reply);

    transport->ended = lane->caller.ended;
    transport->needs_take = rd_lane_client_may_block(&lane->caller);
    if (!taken)
        return false;
    if (reply->status)
        reply->data = NULL;
    if (lane->clock_lead && reply->started_ns)
        reply->started_ns -= (uint64_t)lane->clock_lead;
    return true;
}

static void lane_arm(struct rd_queue_transport *transport)
{
    rd_lane_client_arm(&lane_of(transport)->caller);
}

static void lane_wake(struct rd_queue_transport *transport)
{
    struct rd_lane_client *caller = &lane_of(transport)->caller;

    rd_lane_client_wake(caller);
    transport->ended = caller->ended;
}

static void lane_probe(struct rd_queue_transport *transport)
{
    if (rd_fd_has_hung_up(transport->fd))
        lane_wake(transport);
}

static void lane_close(struct rd_queue_transport *transport, bool inherited)
{
    rd_lane_client_close(&lane_of(transport)->caller, !inherited);
    rd_liveness_unmap(transport->liveness);
    rd_fd_disconnect(transport->fd, inherited);
    free(transport);
}

static const struct rd_transport_ops lane_ops = {
    .worth_spinning = true,
    .reserve = lane_reserve,
    .submit = lane_submit,
    .take = lane_take,
    .arm = lane_arm,
    .wake = lane_wake,
    .probe = lane_probe,
    .close = lane_close,
};

/*
 * How far the daemon's clock is ahead of ours. In our time namespace, it read `theirs` between our
 * question and now, and that is 0. In another, the smallest lead that fits is taken, so deadlines
 * are a little early and never late.
 */
static int64_t clock_lead(uint64_t asked, uint64_t theirs)
{
    uint64_t now = rd_now_ns();

    return theirs >= asked && theirs <= now ? 0 : (int64_t)(theirs - now);
}

int rd_request_lane(const struct rd_queue_setup *setup, int socket, struct rd_error *err)
{
    json_object *request = json_object_new_object();
    int status;

    rd_json_set_string(request, "kernel", setup->kernel);
    rd_json_set_u64(request, "lane_version", RD_LANE_VERSION);
    if (setup->options.capacity)
        rd_json_set_u64(request, "capacity", setup->options.capacity);
    status = rd_attach_send(socket, "attach", request, err);
    json_object_put(request);
    return status;
}

static int attach(struct lane_transport *lane, struct rd_queue_setup *setup, struct rd_error *err)
{
    struct rd_fds fds = {0};
    json_object *reply;
    int status = rd_attach_receive(lane->base.fd, "attach", setup->deadline, &reply, &fds, err);

    if (!status && fds.count != 2)
        status = rd_fail(err, RINGD_E_UNSUPPORTED, "the daemon's answer came without a lane");
    if (!status && (status = rd_endpoint_allow_engine(setup->endpoint, reply, err)))
        setup->lane_offered = true;
    if (!status) {
        lane->base.to_gpu = !strcmp(rd_json_string(reply, "engine", ""), "cuda");
        lane->clock_lead =
            clock_lead(setup->began_ns, rd_json_u64(reply, "clock_ns", setup->began_ns));
        status =
            rd_queue_limits_read(&setup->limits, rd_json_member(reply, "kernel", json_type_object),
                                 &setup->options, err);
    }
    if (!status && !(lane->base.liveness = rd_liveness_map(fds.fd[1], err)))
        status = err->status;
    if (!status)
        status = rd_lane_client_open(&lane->caller, fds.fd[0], lane->base.fd,
                                     setup->limits.out_of_order, err);
    rd_fds_close(&fds);
    json_object_put(reply);
    return status;
}

int rd_receive_lane(struct rd_queue_setup *setup, int socket, struct rd_error *err)
{
    struct lane_transport *lane = rd_allocate(sizeof *lane, err);
    int status;

    if (!lane)
        return err->status;
    lane->base = (struct rd_queue_transport){.ops = &lane_ops, .name = "lane", .fd = socket};
    if ((status = attach(lane, setup, err))) {
        rd_liveness_unmap(lane->base.liveness);
        free(lane);
        return status;
    }
    lane->base.slots = lane->caller.shape.slots;
    rd_lane_client_set_priority(&lane->caller, setup->limits.priority);
    setup->transport = &lane->base;
    return RINGD_OK;
}

int rd_lane_transport_open(struct rd_queue_setup *setup, struct rd_error *err)
{
    int socket = rd_attach_connect(setup->endpoint->dir, setup->deadline, err);

    if (socket < 0)
        return socket;
    if (!rd_request_lane(setup, socket, err) && !rd_receive_lane(setup, socket, err))
        return RINGD_OK;
    close(socket);
    return err->status;
}
