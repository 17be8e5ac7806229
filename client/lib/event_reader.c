/*
 * A reader works in one of two ways.
 *
 * On ipc:// it has no thread, and reads only when it is polled, so what a slow subscriber has not
 * read waits in the daemon. Its descriptor is an epoll set of the socket and a timer to reconnect.
 *
 * Anywhere else, a thread reads ahead into a queue that is bounded in bytes and drops its oldest
 * messages first. Its descriptor is an eventfd, readable while the queue may hold something.
 */
#include "client/lib/event_reader.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/lib/base/api.h"
#include "client/lib/base/fd.h"
#include "client/lib/transports.h"
#include "proto/base/process.h"

#define QUEUE_BYTES (32u << 20)
#define LOCAL_RETRY_NS (50 * RD_MS)
#define RETRY_NS (100 * RD_MS)
#define CONNECT_NS (2 * RD_SECOND)

struct queued_message {
    STAILQ_ENTRY(queued_message) link;
    size_t len;
    char data[];
};

struct rd_event_reader {
    int fd;
    int timer;                    /* -1 if it has a thread */
    struct rd_endpoint *endpoint; /* held */
    char url[PATH_MAX];
    struct rd_buffer prefixes;
    pthread_t thread;
    struct queued_message *taken; /* the subscriber's */

    pthread_mutex_t lock; /* guards all below; if there is a thread, only it changes `channel` */
    pthread_cond_t on_closing;
    struct rd_channel *channel; /* NULL between connections */
    STAILQ_HEAD(, queued_message) queue;
    size_t bytes;
    bool signalled, closing;
    bool connecting; /* which cannot be interrupted, so closing leaves the thread to clean up */
};

/* ---- Reading when polled ---- */

static int connect_locally(struct rd_event_reader *reader, uint64_t deadline, struct rd_error *err)
{
    reader->channel =
        rd_channel_open(reader->endpoint, reader->url, &reader->prefixes, deadline, err);
    if (!reader->channel)
        return err->status;
    return rd_epoll_add(reader->fd, reader->channel->local_fd)
               ? RINGD_OK
               : rd_fail_errno(err, "cannot watch a descriptor");
}

static bool take_locally(struct rd_event_reader *reader, struct rd_incoming_message *message)
{
    struct itimerspec once = {.it_value = rd_timespec(LOCAL_RETRY_NS)};
    struct rd_error err;
    uint64_t expirations;

    if (!reader->channel && read(reader->timer, &expirations, sizeof expirations) < 0)
        return false;
    if (reader->channel || (!connect_locally(reader, 0, &err) && reader->channel)) {
        int status = reader->channel->ops->receive(reader->channel, message, 0, &err);

        if (!status || status == RINGD_E_TIMEOUT)
            return !status;
        epoll_ctl(reader->fd, EPOLL_CTL_DEL, reader->channel->local_fd, NULL);
    }
    rd_channel_close(reader->channel, false);
    reader->channel = NULL;
    timerfd_settime(reader->timer, 0, &once, NULL);
    return false;
}

/* ---- Reading ahead ---- */

static struct queued_message *dequeue(struct rd_event_reader *reader)
{
    struct queued_message *oldest = STAILQ_FIRST(&reader->queue);

    if (oldest) {
        STAILQ_REMOVE_HEAD(&reader->queue, link);
        reader->bytes -= oldest->len;
    }
    return oldest;
}

/* A message that there is no memory for is a gap like any other. */
static void enqueue(struct rd_event_reader *reader, const struct rd_incoming_message *message)
{
    struct queued_message *copy = malloc(sizeof *copy + message->len);

    if (!copy)
        return;
    copy->len = message->len;
    memcpy(copy->data, message->data, message->len);
    pthread_mutex_lock(&reader->lock);
    while (reader->bytes && reader->bytes + copy->len > QUEUE_BYTES)
        free(dequeue(reader));
    STAILQ_INSERT_TAIL(&reader->queue, copy, link);
    reader->bytes += copy->len;
    if (!reader->signalled)
        eventfd_write(reader->fd, 1);
    reader->signalled = true;
    pthread_mutex_unlock(&reader->lock);
}

static void destroy(struct rd_event_reader *reader)
{
    rd_channel_close(reader->channel, false);
    while (!STAILQ_EMPTY(&reader->queue))
        free(dequeue(reader));
    free(reader->taken);
    if (reader->fd >= 0)
        close(reader->fd);
    if (reader->timer >= 0)
        close(reader->timer);
    rd_buffer_free(&reader->prefixes);
    rd_endpoint_drop(reader->endpoint);
    pthread_cond_destroy(&reader->on_closing);
    pthread_mutex_destroy(&reader->lock);
    free(reader);
}

/* Closes the channel, and waits until it is time to try again. False if the reader is closing. */
static bool pause_after_loss(struct rd_event_reader *reader)
{
    struct timespec until = rd_timespec(rd_now_ns() + RETRY_NS);
    struct rd_channel *lost = reader->channel;
    bool goes_on;

    pthread_mutex_lock(&reader->lock);
    reader->channel = NULL;
    if (!reader->closing)
        pthread_cond_clockwait(&reader->on_closing, &reader->lock, CLOCK_MONOTONIC, &until);
    goes_on = reader->connecting = !reader->closing;
    pthread_mutex_unlock(&reader->lock);
    rd_channel_close(lost, false);
    return goes_on;
}

static void *read_ahead(void *arg)
{
    struct rd_event_reader *reader = arg;
    struct rd_channel *channel = reader->channel;
    struct rd_incoming_message message;
    struct rd_error ignored;

    for (bool abandoned = false; !abandoned;) {
        while (channel && !channel->ops->receive(channel, &message, RD_NEVER, &ignored))
            enqueue(reader, &message);
        if (!pause_after_loss(reader))
            return NULL;
        channel = rd_channel_open(reader->endpoint, reader->url, &reader->prefixes,
                                  rd_now_ns() + CONNECT_NS, &ignored);
        pthread_mutex_lock(&reader->lock);
        reader->channel = channel;
        reader->connecting = false;
        abandoned = reader->closing;
        pthread_mutex_unlock(&reader->lock);
    }
    pthread_detach(pthread_self());
    destroy(reader);
    return NULL;
}

static bool take_queued(struct rd_event_reader *reader, struct rd_incoming_message *message)
{
    eventfd_t count;

    free(reader->taken);
    pthread_mutex_lock(&reader->lock);
    if ((reader->taken = dequeue(reader))) {
        *message =
            (struct rd_incoming_message){.data = reader->taken->data, .len = reader->taken->len};
    } else if (reader->signalled) {
        eventfd_read(reader->fd, &count);
        reader->signalled = false;
    }
    pthread_mutex_unlock(&reader->lock);
    return reader->taken;
}

/* ---- Either way ---- */

bool rd_event_reader_take(struct rd_event_reader *reader, struct rd_incoming_message *message)
{
    return reader->timer >= 0 ? take_locally(reader, message) : take_queued(reader, message);
}

int rd_event_reader_fd(const struct rd_event_reader *reader)
{
    return reader->fd;
}

bool rd_event_reader_is_connected(struct rd_event_reader *reader)
{
    bool connected;

    pthread_mutex_lock(&reader->lock);
    connected = reader->channel && reader->channel->established;
    pthread_mutex_unlock(&reader->lock);
    return connected;
}

void rd_event_reader_close(struct rd_event_reader *reader, bool inherited)
{
    bool connecting;

    if (reader->timer >= 0) {
        rd_channel_close(reader->channel, inherited);
        reader->channel = NULL;
    } else if (inherited) {
        close(reader->fd);
        return;
    } else {
        pthread_mutex_lock(&reader->lock);
        reader->closing = true;
        connecting = reader->connecting;
        if (reader->channel)
            reader->channel->ops->hang_up(reader->channel);
        pthread_cond_signal(&reader->on_closing);
        pthread_mutex_unlock(&reader->lock);
        if (connecting)
            return;
        pthread_join(reader->thread, NULL);
    }
    destroy(reader);
}

static int start(struct rd_event_reader *reader, struct rd_error *err)
{
    uint64_t deadline = rd_endpoint_deadline(reader->endpoint);

    if (rd_url_path(reader->url)) {
        if ((reader->fd = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
            (reader->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) >= 0 &&
            rd_epoll_add(reader->fd, reader->timer))
            return connect_locally(reader, deadline, err);
    } else if ((reader->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0) {
        reader->channel =
            rd_channel_open(reader->endpoint, reader->url, &reader->prefixes, deadline, err);
        return reader->channel ? rd_start_thread(&reader->thread, read_ahead, reader, err)
                               : err->status;
    }
    return rd_fail_errno(err, "cannot make a subscription's descriptors");
}

struct rd_event_reader *rd_event_reader_open(struct rd_endpoint *endpoint, const char *url,
                                             const struct rd_buffer *prefixes, struct rd_error *err)
{
    struct rd_event_reader *reader = rd_allocate(sizeof *reader, err);

    if (!reader)
        return NULL;
    *reader = (struct rd_event_reader){.fd = -1,
                                       .timer = -1,
                                       .endpoint = rd_endpoint_hold(endpoint),
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .on_closing = PTHREAD_COND_INITIALIZER,
                                       .queue = STAILQ_HEAD_INITIALIZER(reader->queue)};
    rd_buffer_append(&reader->prefixes, prefixes->data, prefixes->len);
    if (!rd_buffer_check(&reader->prefixes, err) && !rd_url_copy(reader->url, url, err) &&
        !start(reader, err))
        return reader;
    destroy(reader);
    return NULL;
}
