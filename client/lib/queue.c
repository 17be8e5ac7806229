/* Opening and closing a queue, and the calls on it that move no message. */
#include "client/lib/queue.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/attach.h"
#include "client/lib/conn.h"
#include "client/lib/standby.h"

int rd_queue_adopt(ringd_queue *queue, const struct rd_opening *opening, struct rd_error *err)
{
    struct rd_ticket *tickets = calloc(opening->transport->slots, sizeof *tickets);

    if (!tickets) {
        opening->transport->ops->close(opening->transport, false);
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    }
    rd_waiter_watch(&queue->waiter, opening->transport);
    if (queue->transport)
        queue->transport->ops->close(queue->transport, false);
    free(queue->tickets);
    queue->tickets = tickets;
    queue->transport = opening->transport;
    queue->terms = opening->terms;
    queue->fallback = opening->fallback;
    return RINGD_OK;
}

static int open_lane(struct rd_opening *opening, struct rd_error *err)
{
    int socket = rd_attach_connect(opening->target->dir, opening->deadline, err);

    if (socket < 0)
        return socket;
    if (!rd_request_lane(opening, socket, err) && !rd_receive_lane(opening, socket, err))
        return RINGD_OK;
    close(socket);
    return err->status;
}

/* Leaves the opening without one after a failure. */
static void open_transport(struct rd_opening *opening, struct rd_error *err)
{
    if (opening->target->dir[0]) {
        if (!open_lane(opening, err) || !rd_opening_lacks_only_a_lane(opening, err) ||
            rd_target_allow_socket(opening->target, err))
            return;
        opening->fallback = *err;
    }
    rd_open_remote(opening, err);
}

/* What the caller has come to rely on holds for later transports, whatever the manifest says. */
static void pin_options(ringd_queue_options *options, const struct rd_terms *terms)
{
    options->schema = terms->schema;
    options->flags |= terms->out_of_order ? RINGD_QUEUE_OUT_OF_ORDER : RINGD_QUEUE_IN_ORDER;
    options->flags |= terms->profiling ? RINGD_QUEUE_PROFILING : RINGD_QUEUE_NO_PROFILING;
}

static int start(ringd_queue *queue, ringd_conn *conn, const char *kernel,
                 const ringd_queue_options *options)
{
    struct rd_target *target = rd_conn_target(conn);
    struct rd_error *err = rd_last_error();
    struct rd_opening opening;

    if (!target)
        return err->status;
    rd_opening_init(&opening, target, kernel, options);
    rd_waiter_init(&queue->waiter, options->spin_us);
    open_transport(&opening, err);
    if (!opening.transport || rd_queue_adopt(queue, &opening, err))
        return err->status;

    queue->target = rd_target_hold(target);
    queue->options = *options;
    pin_options(&queue->options, &queue->terms);
    queue->generation = rd_fork_generation;
    queue->used_ns = rd_coarse_now_ns();
    queue->next_flags = queue->terms.profiling ? RD_REQUEST_PROFILE : 0;
    queue->usual_flags = queue->next_flags | (queue->terms.stop_on_error ? RD_REQUEST_CHAIN : 0);
    return RINGD_OK;
}

int ringd_open(ringd_conn *conn, const char *kernel, const ringd_queue_options *options,
               ringd_queue **queue)
{
    struct rd_error *err = rd_last_error();
    ringd_queue_options chosen;
    int status;

    if (!queue)
        return rd_fail(err, RINGD_E_INVALID, "there is nowhere to put the queue");
    *queue = NULL;
    if (!kernel)
        return rd_fail(err, RINGD_E_INVALID, "the kernel's id is NULL");
    if ((status = rd_read_sized(&chosen, sizeof chosen, options, "ringd_queue_options")) ||
        (status = rd_terms_check_options(&chosen, err)))
        return status;

    *queue = calloc(1, sizeof **queue);
    if (!*queue)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    if ((status = start(*queue, conn, kernel, &chosen))) {
        free(*queue);
        *queue = NULL;
    }
    return status;
}

void ringd_close(ringd_queue *queue)
{
    bool inherited;

    if (!queue)
        return;
    inherited = queue->generation != rd_fork_generation;
    rd_waiter_close(&queue->waiter);
    if (queue->standby)
        rd_standby_close(queue, inherited);
    queue->transport->ops->close(queue->transport, inherited);
    rd_target_drop(queue->target);
    rd_kept_free(&queue->kept);
    free(queue->tickets);
    free(queue);
}

const char *ringd_transport(const ringd_queue *queue)
{
    return queue->transport->name;
}

const char *ringd_fallback_reason(const ringd_queue *queue)
{
    return queue->fallback.status ? queue->fallback.text : NULL;
}

int ringd_type(const ringd_queue *queue, const char *name)
{
    int status = rd_queue_check(queue);

    if (status)
        return status;
    if (!name)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "the message type's name is NULL");
    for (unsigned i = 0; i < queue->terms.message_count; i++)
        if (!strcmp(queue->terms.messages[i].name, name))
            return (int)i;
    return rd_fail(rd_last_error(), RINGD_E_UNKNOWN_TYPE, "kernel '%s' has no message type '%s'",
                   queue->terms.kernel, name);
}

size_t ringd_outstanding(const ringd_queue *queue)
{
    return queue->outstanding;
}

int ringd_barrier(ringd_queue *queue)
{
    int status = rd_queue_check(queue);

    if (!status)
        queue->next_flags |= RD_REQUEST_BARRIER;
    return status;
}

int ringd_resume(ringd_queue *queue)
{
    int status = rd_queue_check(queue);

    if (status)
        return status;
    if (!queue->terms.stop_on_error)
        return rd_fail(rd_last_error(), RINGD_E_INVALID,
                       "only a queue opened with RINGD_QUEUE_STOP_ON_ERROR can be resumed");
    /* The stream forgets its failure, but keeps its order. */
    queue->next_flags = (queue->next_flags & ~(uint32_t)RD_REQUEST_CHAIN) | RD_REQUEST_BARRIER;
    return RINGD_OK;
}

int ringd_fd(ringd_queue *queue)
{
    int status = rd_queue_check(queue);
    int fd;

    if (status)
        return status;
    fd = rd_waiter_fd(&queue->waiter, rd_last_error());
    rd_queue_announce(queue);
    return fd;
}
