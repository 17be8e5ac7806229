/* Opening and closing a queue, and the calls on it that move no message. */
#include "client/lib/queue.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/conn.h"
#include "client/lib/reconnect.h"
#include "client/lib/transports.h"

int rd_queue_adopt(ringd_queue *queue, const struct rd_queue_setup *setup, struct rd_error *err)
{
    struct rd_request_info *infos = calloc(setup->transport->slots, sizeof *infos);

    if (!infos) {
        setup->transport->ops->close(setup->transport, false);
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    }
    rd_waiter_watch(&queue->waiter, setup->transport);
    if (queue->transport)
        queue->transport->ops->close(queue->transport, false);
    free(queue->infos);
    queue->infos = infos;
    queue->transport = setup->transport;
    queue->limits = setup->limits;
    queue->fallback = setup->fallback;
    return RINGD_OK;
}

/* Fixes the schema, order and profiling for later transports, whatever the manifest then says. */
static void pin_options(ringd_queue_options *options, const struct rd_queue_limits *limits)
{
    options->schema = limits->schema;
    options->flags |= limits->out_of_order ? RINGD_QUEUE_OUT_OF_ORDER : RINGD_QUEUE_IN_ORDER;
    options->flags |= limits->profiling ? RINGD_QUEUE_PROFILING : RINGD_QUEUE_NO_PROFILING;
}

static int start(ringd_queue *queue, ringd_conn *conn, const char *kernel,
                 const ringd_queue_options *options)
{
    struct rd_endpoint *endpoint = rd_conn_endpoint(conn);
    struct rd_error *err = rd_last_error();
    struct rd_queue_setup setup;

    if (!endpoint)
        return err->status;
    rd_queue_setup_init(&setup, endpoint, kernel, options);
    rd_waiter_init(&queue->waiter, options->spin_us);
    if (rd_open_transport(&setup, err) || rd_queue_adopt(queue, &setup, err))
        return err->status;

    queue->endpoint = rd_endpoint_hold(endpoint);
    queue->options = *options;
    pin_options(&queue->options, &queue->limits);
    queue->generation = rd_fork_generation;
    queue->alive_ns = rd_coarse_now_ns();
    queue->next_flags = queue->limits.profiling ? RD_REQUEST_PROFILE : 0;
    queue->usual_flags = queue->next_flags | (queue->limits.stop_on_error ? RD_REQUEST_CHAIN : 0);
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
        (status = rd_queue_options_check(&chosen, err)))
        return status;

    if (!(*queue = rd_allocate(sizeof **queue, err)))
        return err->status;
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
    if (queue->reconnect)
        rd_reconnect_close(queue, inherited);
    queue->transport->ops->close(queue->transport, inherited);
    rd_endpoint_drop(queue->endpoint);
    rd_ready_replies_free(&queue->ready);
    free(queue->infos);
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
    for (unsigned i = 0; i < queue->limits.message_count; i++)
        if (!strcmp(queue->limits.messages[i].name, name))
            return (int)i;
    return rd_fail(rd_last_error(), RINGD_E_UNKNOWN_TYPE, "kernel '%s' has no message type '%s'",
                   queue->limits.kernel, name);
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
    if (!queue->limits.stop_on_error)
        return rd_fail(rd_last_error(), RINGD_E_INVALID,
                       "only a queue opened with RINGD_QUEUE_STOP_ON_ERROR can be resumed");
    /* The next request ignores the earlier failure, but still waits for those before it. */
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
    rd_queue_update_fd(queue);
    return fd;
}
