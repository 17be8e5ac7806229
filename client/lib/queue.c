/* Opening and closing a queue, and the calls on it that move no message. */
#include "client/lib/queue.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/conn.h"

static int start(ringd_queue *queue, ringd_conn *conn, const char *kernel,
                 const ringd_queue_options *options)
{
    struct rd_opening opening = {.kernel = kernel, .options = options, .terms = &queue->terms};
    int status = rd_conn_open(conn, &opening, &queue->fallback);

    if (status)
        return status;
    queue->tickets = calloc(opening.transport->slots, sizeof *queue->tickets);
    if (!queue->tickets) {
        opening.transport->ops->close(opening.transport, false);
        return rd_fail(rd_last_error(), RINGD_E_SYSTEM, "out of memory");
    }
    queue->transport = opening.transport;
    queue->generation = rd_fork_generation;
    queue->next_flags = queue->terms.profiling ? RD_REQUEST_PROFILE : 0;
    queue->usual_flags = queue->next_flags | (queue->terms.stop_on_error ? RD_REQUEST_CHAIN : 0);
    rd_waiter_init(&queue->waiter, queue->transport, options->spin_us);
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
    if (!queue)
        return;
    rd_waiter_close(&queue->waiter);
    queue->transport->ops->close(queue->transport, queue->generation != rd_fork_generation);
    rd_kept_free(&queue->kept);
    free(queue->tickets);
    free(queue);
}

const char *ringd_transport(const ringd_queue *queue)
{
    return queue->transport->ops->name;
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
