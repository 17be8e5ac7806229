/* The daemon's end of every lane. The loop's thread only. */
#include "daemon/broker/calls/lanes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/calls/pool.h"
#include "proto/wire/lane_memory.h"

struct rd_broker_lane {
    struct rd_lane_table *lane_table;
    struct rd_loaded_kernel *kernel; /* NULL once it is out of the kernel's table */
    uint32_t index, serial;
    struct rd_lane_file *file; /* NULL once it has been returned */
    int socket;
    bool pooled;
    struct rd_identity caller; /* unless it is pooled */
    bool leaving;              /* its caller has hung up, and `detach` will free it */
    bool restored;             /* an engine died with it, */
    uint32_t inherited;        /* and may have started the requests before this one */
    struct rd_lane_grant grant;
    uv_poll_t watch;
    struct rd_command detach;
};

static void destroy(struct rd_broker_lane *lane)
{
    rd_lane_grant_end(lane->lane_table->grants, &lane->grant);
    uv_close((uv_handle_t *)&lane->watch, rd_free_handle_data);
    close(lane->socket);
    if (lane->file)
        rd_lane_file_close(lane->file);
}

static void list(struct rd_broker_lane *lane)
{
    lane->kernel->lanes[lane->index] = lane;
    lane->kernel->callers += !lane->pooled;
}

static void unlist(struct rd_broker_lane *lane)
{
    if (!lane->kernel)
        return;
    lane->kernel->lanes[lane->index] = NULL;
    lane->kernel->callers -= !lane->pooled;
    lane->kernel = NULL;
}

static void address(const struct rd_broker_lane *lane, enum rd_engine_op op,
                    struct rd_engine_command *message)
{
    message->op = op;
    message->kernel = lane->kernel->index;
    message->lane = lane->index;
    message->serial = lane->serial;
    message->shape = lane->file->shape;
    message->memory_id = lane->file->id;
}

static bool write_detach(struct rd_command *command, struct rd_engine_command *message)
{
    const struct rd_broker_lane *lane = RD_OWNER(command, struct rd_broker_lane, detach);

    if (lane->kernel)
        address(lane, RD_OP_DETACH, message);
    return lane->kernel;
}

/* An engine that died has let go as surely as one that answered. */
static void on_detached(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct rd_broker_lane *lane = RD_OWNER(command, struct rd_broker_lane, detach);

    lane->file->revoked = lane->grant.revoked;
    if (lane->grant.revoked)
        rd_lane_close(lane->file->memfd, RINGD_E_DISCONNECTED);
    rd_lane_file_return(&lane->lane_table->spares, lane->file, answer->spare_since);
    lane->file = NULL;
    unlist(lane);
    destroy(lane);
}

static void on_hang_up(uv_poll_t *watch, int status, int events)
{
    struct rd_broker_lane *lane = watch->data;

    (void)status;
    (void)events;
    uv_poll_stop(watch);
    lane->leaving = true;
    lane->detach = (struct rd_command){.write = write_detach, .done = on_detached};
    rd_engine_submit(lane->lane_table->engine, &lane->detach);
}

uint32_t rd_lane_serial(const struct rd_broker_lane *lane)
{
    return lane->serial;
}

bool rd_lane_user(const struct rd_broker_lane *lane, uint32_t serial, struct rd_identity *user)
{
    if (lane->serial != serial)
        return false;
    if (lane->pooled)
        return rd_pool_borrower(lane->kernel->version->pool, serial, user);
    *user = lane->caller;
    return true;
}

static bool is_quarantined(const struct rd_broker_lane *lane)
{
    const struct rd_version *version = lane->kernel->version;
    struct rd_error ignored;

    return (lane->pooled && rd_pool_apply_quarantine(version->pool, lane->serial)) ||
           rd_quarantine_check(&lane->lane_table->registry->quarantine, version->plan.id,
                               lane->pooled ? NULL : &lane->caller, &ignored);
}

static void offer(const struct rd_broker_lane *lane, struct rd_engine_command *message,
                  struct rd_fds *fds)
{
    address(lane, RD_OP_ATTACH, message);
    message->flags =
        (is_quarantined(lane) ? RD_ATTACH_QUARANTINED : 0) | (lane->pooled ? RD_ATTACH_POOLED : 0);
    *fds = (struct rd_fds){2, {lane->file->memfd, lane->socket}};
}

bool rd_lane_restore(struct rd_broker_lane *lane, struct rd_engine_command *message,
                     struct rd_fds *fds)
{
    if (lane->leaving) {
        unlist(lane);
        return false;
    }
    lane->restored = pread(lane->file->memfd, &lane->inherited, sizeof lane->inherited,
                           offsetof(struct rd_lane_head, bell.submitted)) > 0;
    offer(lane, message, fds);
    return true;
}

/* A kernel that is paused or stopped at once does not get to answer what a death interrupted. */
static bool may_hold_interrupted(const struct rd_broker_lane *lane)
{
    struct rd_lane_head *head;
    struct rd_error ignored;
    uint32_t seq;

    if (!lane->restored)
        return false;
    head = rd_lane_map(lane->file->memfd, &lane->file->shape, &ignored);
    if (!head)
        return true;
    seq = RD_LOAD(head->bell.released, RELAXED);
    if (lane->inherited - seq > lane->file->shape.slots)
        seq = lane->inherited;
    while (seq != lane->inherited && rd_lane_answered(head, &lane->file->shape, seq))
        seq++;
    munmap(head, rd_lane_bytes(&lane->file->shape));
    return seq != lane->inherited;
}

void rd_lane_end(struct rd_broker_lane *lane, int status)
{
    unlist(lane);
    if (lane->leaving)
        return;
    /* Not punched: the caller has replies to read yet, and the pages go when it lets go of them. */
    rd_lane_close(lane->file->memfd, may_hold_interrupted(lane) ? RINGD_E_DISCONNECTED : status);
    shutdown(lane->socket, SHUT_RDWR);
    destroy(lane);
}

void rd_lanes_end(struct rd_loaded_kernel *kernel, int status)
{
    for (uint32_t i = 0; i < RD_MAX_LANES; i++)
        if (kernel->lanes[i])
            rd_lane_end(kernel->lanes[i], status);
}

/* Returns the lowest free index, or a status. */
static int find_room(const struct rd_loaded_kernel *kernel, bool pooled, struct rd_error *err)
{
    uint32_t index = 0;

    while (index < RD_MAX_LANES && kernel->lanes[index])
        index++;
    if (index == RD_MAX_LANES || (!pooled && kernel->callers >= RD_MAX_LANES - RD_POOL_LANES))
        return rd_fail(
            err, RINGD_E_LIMIT,
            "'%s' has %u lanes, the most for one kernel; close a queue, or use the socket",
            kernel->version->plan.id, kernel->callers);
    return (int)index;
}

static int watch_socket(struct rd_broker_lane *lane, int socket, struct rd_error *err)
{
    lane->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    if (lane->socket >= 0 &&
        uv_poll_init(&lane->lane_table->loop->uv, &lane->watch, lane->socket) == 0)
        return 0;
    rd_fail_errno(err, "cannot watch a lane's connection");
    if (lane->socket >= 0)
        close(lane->socket);
    return RINGD_E_SYSTEM;
}

static struct rd_lane_shape plan_lane(const struct rd_description *kernel, uint32_t capacity,
                                      uint32_t bytes)
{
    const struct rd_kernel_traits *traits = &kernel->traits;
    struct rd_lane_shape shape;

    if (!kernel->small_request_bytes)
        return rd_lane_plan(capacity, traits->max_request_bytes, traits->max_reply_bytes, bytes);
    shape = rd_lane_plan(capacity, kernel->small_request_bytes, traits->small_reply_bytes, bytes);
    rd_lane_plan_large(&shape, traits->max_request_bytes, traits->max_reply_bytes);
    return shape;
}

/* Charges the lane to its caller, and only then takes its memory. */
static int give_memory(struct rd_broker_lane *lane, struct rd_lane_order *order,
                       struct rd_error *err)
{
    const struct rd_description *kernel = &lane->kernel->version->description;
    uint32_t capacity = MIN(order->capacity, kernel->queue_capacity);
    struct rd_lane_shape shape = plan_lane(kernel, capacity, order->bytes);

    if (order->caller) {
        lane->caller = *order->caller;
        if (rd_lane_grant_take(order->lane_table->grants, &lane->grant, &lane->caller,
                               order->kernel, rd_lane_bytes(&shape), lane->socket, err))
            return err->status;
    }
    lane->file = rd_lane_file_take(&order->lane_table->spares, order->caller, &shape, capacity,
                                   &order->lent, err);
    if (!lane->file)
        return err->status;
    if (kernel->traits.max_reply_bytes <= MAX(shape.page_bytes, RD_INLINE_BYTES))
        return 0;
    return rd_lane_set_small_request(lane->file->memfd, kernel->small_request_bytes, err);
}

static struct rd_broker_lane *make(struct rd_lane_order *order, struct rd_error *err)
{
    struct rd_loaded_kernel *kernel =
        rd_registry_find(order->lane_table->registry, order->kernel, err);
    int index = kernel ? find_room(kernel, !order->caller, err) : -1;
    struct rd_broker_lane *lane;

    if (index < 0)
        return NULL;
    lane = calloc(1, sizeof *lane);
    if (!lane) {
        rd_fail_errno(err, "cannot make a lane");
        return NULL;
    }
    lane->lane_table = order->lane_table;
    if (watch_socket(lane, order->socket, err)) {
        free(lane);
        return NULL;
    }
    order->lane_table->last_serial = order->lane_table->last_serial % RD_MAX_SERIAL + 1;
    lane->kernel = kernel;
    lane->index = (uint32_t)index;
    lane->serial = order->lane_table->last_serial;
    lane->pooled = !order->caller;
    lane->watch.data = lane;
    if (give_memory(lane, order, err)) {
        destroy(lane);
        return NULL;
    }
    return lane;
}

static bool write_attach(struct rd_command *command, struct rd_engine_command *message)
{
    struct rd_lane_order *order = RD_OWNER(command, struct rd_lane_order, command);
    struct rd_lane_table *table = order->lane_table;

    if (!order->lane && !(order->lane = make(order, command->err)))
        return false;
    offer(order->lane, message, command->fds);
    message->unpin_until =
        rd_spare_lanes_fit(&table->spares, rd_quotas_left(table->grants->quotas, RD_PINNED_BYTES));
    return true;
}

static void on_attached(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct rd_lane_order *order = RD_OWNER(command, struct rd_lane_order, command);
    struct rd_broker_lane *lane = order->lane;
    int lent = order->lent; /* `done` may free the order */

    if (answer->error.status) {
        if (lane) {
            close(lent);
            destroy(lane);
        }
        order->done(order, -1, NULL, &answer->error);
        return;
    }
    list(lane);
    /* Never UV_READABLE: the bytes on the connection are the engine's. */
    uv_poll_start(&lane->watch, UV_DISCONNECT, on_hang_up);
    order->done(order, lent, lane->kernel->version, NULL);
    close(lent);
}

void rd_lane_open(struct rd_lane_order *order)
{
    order->lane = NULL;
    order->command = (struct rd_command){write_attach, on_attached, .retries = RD_COMMAND_RETRIES};
    rd_engine_submit(order->lane_table->engine, &order->command);
}
