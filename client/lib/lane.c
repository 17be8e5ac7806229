/* The lane transport: attaches through attach.sock, then leaves the work to proto/caller.h. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/attach.h"
#include "client/lib/transport.h"
#include "proto/lane_memory.h"

struct lane {
    struct rd_transport base;
    int64_t clock_lead; /* the daemon's clock less ours */
    struct rd_caller caller;
};

static struct lane *lane_of(struct rd_transport *transport)
{
    return (struct lane *)transport;
}

static int lane_reserve(struct rd_transport *transport, uint32_t len, void **data)
{
    struct rd_caller *caller = &lane_of(transport)->caller;
    /* acquire: the replies that came before rd_lane_close() are there to take */
    int32_t closed = RD_LOAD(caller->head->closed, ACQUIRE);

    if (closed)
        transport->ended = caller->ended = closed;
    if (transport->ended)
        return transport->ended;
    *data = rd_caller_reserve(caller, len);
    return *data ? RINGD_OK : RINGD_E_FULL;
}

static uint32_t lane_submit(struct rd_transport *transport, const struct rd_lane_request *request,
                            uint32_t len)
{
    struct lane *lane = lane_of(transport);
    struct rd_lane_request shifted;

    if (lane->clock_lead && request->deadline_ns) {
        shifted = *request;
        shifted.deadline_ns += (uint64_t)lane->clock_lead;
        request = &shifted;
    }
    return rd_caller_submit(&lane->caller, request, len);
}

static bool lane_take(struct rd_transport *transport, struct rd_lane_reply *reply)
{
    struct lane *lane = lane_of(transport);
    bool taken = rd_caller_take(&lane->caller, reply);

    transport->ended = lane->caller.ended;
    if (!taken)
        return false;
    if (reply->status)
        reply->data = NULL;
    if (lane->clock_lead && reply->started_ns)
        reply->started_ns -= (uint64_t)lane->clock_lead;
    return true;
}

static void lane_arm(struct rd_transport *transport)
{
    rd_caller_arm(&lane_of(transport)->caller);
}

static void lane_wake(struct rd_transport *transport)
{
    struct rd_caller *caller = &lane_of(transport)->caller;

    rd_caller_wake(caller);
    transport->ended = caller->ended;
}

static void lane_close(struct rd_transport *transport, bool inherited)
{
    rd_caller_close(&lane_of(transport)->caller, !inherited);
    /* Closing is not enough to free the lane while a forked child has the socket too. */
    if (!inherited)
        shutdown(transport->fd, SHUT_RDWR);
    close(transport->fd);
    free(transport);
}

static const struct rd_transport_ops lane_ops = {
    .worth_spinning = true,
    .reserve = lane_reserve,
    .submit = lane_submit,
    .take = lane_take,
    .arm = lane_arm,
    .wake = lane_wake,
    .close = lane_close,
};

/*
 * A daemon in our time namespace read its clock between our question and now. For any other, the
 * least lead that fits makes deadlines a little early, and never late.
 */
static int64_t clock_lead(uint64_t asked, uint64_t theirs)
{
    uint64_t now = rd_now_ns();

    return theirs >= asked && theirs <= now ? 0 : (int64_t)(theirs - now);
}

int rd_request_lane(const struct rd_opening *opening, int socket, struct rd_error *err)
{
    json_object *request = json_object_new_object();
    int status;

    rd_json_set_string(request, "kernel", opening->kernel);
    rd_json_set_u64(request, "lane_version", RD_LANE_VERSION);
    if (opening->options.capacity)
        rd_json_set_u64(request, "capacity", opening->options.capacity);
    status = rd_attach_send(socket, "attach", request, err);
    json_object_put(request);
    return status;
}

static int attach(struct lane *lane, struct rd_opening *opening, struct rd_error *err)
{
    struct rd_fds fds = {0};
    json_object *reply;
    int status = rd_attach_receive(lane->base.fd, "attach", opening->deadline, &reply, &fds, err);

    if (!status && fds.count != 1)
        status = rd_fail(err, RINGD_E_UNSUPPORTED, "the daemon's answer came without a lane");
    if (!status && (status = rd_target_allow_engine(opening->target, reply, err)))
        opening->lane_offered = true;
    if (!status) {
        lane->base.to_gpu = !strcmp(rd_json_string(reply, "engine", ""), "cuda");
        lane->clock_lead =
            clock_lead(opening->began_ns, rd_json_u64(reply, "clock_ns", opening->began_ns));
        status = rd_terms_settle(&opening->terms, rd_json_member(reply, "kernel", json_type_object),
                                 &opening->options, err);
    }
    if (!status)
        status = rd_caller_open(&lane->caller, fds.fd[0], lane->base.fd,
                                opening->terms.out_of_order, err);
    rd_fds_close(&fds);
    json_object_put(reply);
    return status;
}

int rd_receive_lane(struct rd_opening *opening, int socket, struct rd_error *err)
{
    struct lane *lane = calloc(1, sizeof *lane);
    int status;

    if (!lane)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    lane->base = (struct rd_transport){.ops = &lane_ops, .name = "lane", .fd = socket};
    if ((status = attach(lane, opening, err))) {
        free(lane);
        return status;
    }
    lane->base.slots = lane->caller.shape.slots;
    rd_caller_set_priority(&lane->caller, opening->terms.priority);
    opening->transport = &lane->base;
    return RINGD_OK;
}
