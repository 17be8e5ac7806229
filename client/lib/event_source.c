/*
 * A source works in one of two ways.
 *
 * On ipc:// it has no thread, and reads only when it is polled, so what a slow subscriber has not
 * read waits in the daemon. Its descriptor is an epoll set of the socket and a timer to reconnect.
 *
 * Anywhere else, a thread reads ahead into a queue that is bounded in bytes and drops its oldest
 * messages first. Its descriptor is an eventfd, readable while the queue may hold something.
 */
#include "client/lib/event_source.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/lib/base/api.h"
#include "client/lib/base/fd.h"
#include "client/lib/transports.h"

#define QUEUE_BYTES (32u << 20)
#define LOCAL_RETRY_NS (50 * RD_MS)
#define RETRY_NS (100 * RD_MS)
#define CONNECT_NS (2 * RD_SECOND)

struct queued_message {
    STAILQ_ENTRY(queued_message) link;
    size_t len;
    char data[];
};

struct rd_event_source {
    int fd;
    int timer;                    /* -1 if it has a reader thread */
    struct rd_endpoint *endpoint; /* held */
    char url[PATH_MAX];
    struct rd_buffer prefixes;
    pthread_t reader;
    struct queued_message *taken; /* the subscriber's */

    pthread_mutex_t lock; /* guards all below; if there is a reader, only it changes `channel` */
    pthread_cond_t on_closing;
    struct rd_channel *channel; /* NULL between connections */
    STAILQ_HEAD(, queued_message) queue;
    size_t bytes;
    bool signalled, closing;
    bool connecting; /* which cannot be interrupted, so closing leaves the reader to clean up */
};

/* ---- Reading when polled ---- */

static int connect_locally(struct rd_event_source *source, uint64_t deadline, struct rd_error *err)
{
    if (!(source->channel = rd_channel_open(NULL, source->url, &source->prefixes, deadline, err)))
        return err->status;
    return rd_epoll_add(source->fd, source->channel->local_fd)
               ? RINGD_OK
               : rd_fail_errno(err, "cannot watch a descriptor");
}

static bool take_locally(struct rd_event_source *source, struct rd_incoming *message)
{
    struct itimerspec once = {.it_value = rd_timespec(LOCAL_RETRY_NS)};
    struct rd_error err;
    uint64_t expirations;

    if (!source->channel && read(source->timer, &expirations, sizeof expirations) < 0)
        return false;
    if (source->channel || (!connect_locally(source, 0, &err) && source->channel)) {
        int status = source->channel->ops->receive(source->channel, message, 0, &err);

        if (!status || status == RINGD_E_TIMEOUT)
            return !status;
        epoll_ctl(source->fd, EPOLL_CTL_DEL, source->channel->local_fd, NULL);
    }
    rd_channel_close(source->channel, false);
    source->channel = NULL;
    timerfd_settime(source->timer, 0, &once, NULL);
    return false;
}

/* ---- Reading ahead ---- */

static struct queued_message *dequeue(struct rd_event_source *source)
{
    struct queued_message *oldest = STAILQ_FIRST(&source->queue);

    if (oldest) {
        STAILQ_REMOVE_HEAD(&source->queue, link);
        source->bytes -= oldest->len;
    }
    return oldest;
}

/* A message that there is no memory for is a gap like any other. */
static void enqueue(struct rd_event_source *source, const struct rd_incoming *message)
{
    struct queued_message *copy = malloc(sizeof *copy + message->len);

    if (!copy)
        return;
    copy->len = message->len;
    memcpy(copy->data, message->data, message->len);
    pthread_mutex_lock(&source->lock);
    while (source->bytes && source->bytes + copy->len > QUEUE_BYTES)
        free(dequeue(source));
    STAILQ_INSERT_TAIL(&source->queue, copy, link);
    source->bytes += copy->len;
    if (!source->signalled)
        eventfd_write(source->fd, 1);
    source->signalled = true;
    pthread_mutex_unlock(&source->lock);
}

static void destroy(struct rd_event_source *source)
{
    rd_channel_close(source->channel, false);
    while (!STAILQ_EMPTY(&source->queue))
        free(dequeue(source));
    free(source->taken);
    if (source->fd >= 0)
        close(source->fd);
    if (source->timer >= 0)
        close(source->timer);
    rd_buffer_free(&source->prefixes);
    rd_endpoint_drop(source->endpoint);
    pthread_cond_destroy(&source->on_closing);
    pthread_mutex_destroy(&source->lock);
    free(source);
}

/* Closes the channel, and waits until it is time to try again. False if the source is closing. */
static bool pause_after_loss(struct rd_event_source *source)
{
    struct timespec until = rd_timespec(rd_now_ns() + RETRY_NS);
    struct rd_channel *lost = source->channel;
    bool goes_on;

    pthread_mutex_lock(&source->lock);
    source->channel = NULL;
    if (!source->closing)
        pthread_cond_clockwait(&source->on_closing, &source->lock, CLOCK_MONOTONIC, &until);
    goes_on = source->connecting = !source->closing;
    pthread_mutex_unlock(&source->lock);
    rd_channel_close(lost, false);
    return goes_on;
}

static void *run_reader(void *arg)
{
    struct rd_event_source *source = arg;
    struct rd_channel *channel = source->channel;
    struct rd_incoming message;
    struct rd_error ignored;

    for (bool abandoned = false; !abandoned;) {
        while (channel && !channel->ops->receive(channel, &message, RD_NEVER, &ignored))
            enqueue(source, &message);
        if (!pause_after_loss(source))
            return NULL;
        channel = rd_channel_open(source->endpoint, source->url, &source->prefixes,
                                  rd_now_ns() + CONNECT_NS, &ignored);
        pthread_mutex_lock(&source->lock);
        source->channel = channel;
        source->connecting = false;
        abandoned = source->closing;
        pthread_mutex_unlock(&source->lock);
    }
    pthread_detach(pthread_self());
    destroy(source);
    return NULL;
}

static bool take_queued(struct rd_event_source *source, struct rd_incoming *message)
{
    eventfd_t count;

    free(source->taken);
    pthread_mutex_lock(&source->lock);
    if ((source->taken = dequeue(source))) {
        *message = (struct rd_incoming){.data = source->taken->data, .len = source->taken->len};
    } else if (source->signalled) {
        eventfd_read(source->fd, &count);
        source->signalled = false;
    }
    pthread_mutex_unlock(&source->lock);
    return source->taken;
}

/* ---- Either way ---- */

bool rd_event_source_take(struct rd_event_source *source, struct rd_incoming *message)
{
    return source->timer >= 0 ? take_locally(source, message) : take_queued(source, message);
}

int rd_event_source_fd(const struct rd_event_source *source)
{
    return source->fd;
}

bool rd_event_source_is_connected(struct rd_event_source *source)
{
    bool connected;

    pthread_mutex_lock(&source->lock);
    connected = source->channel && source->channel->established;
    pthread_mutex_unlock(&source->lock);
    return connected;
}

void rd_event_source_close(struct rd_event_source *source, bool inherited)
{
    bool connecting;

    if (source->timer >= 0) {
        rd_channel_close(source->channel, inherited);
        source->channel = NULL;
    } else if (inherited) {
        close(source->fd);
        return;
    } else {
        pthread_mutex_lock(&source->lock);
        source->closing = true;
        connecting = source->connecting;
        if (source->channel)
            source->channel->ops->hang_up(source->channel);
        pthread_cond_signal(&source->on_closing);
        pthread_mutex_unlock(&source->lock);
        if (connecting)
            return;
        pthread_join(source->reader, NULL);
    }
    destroy(source);
}

static int start(struct rd_event_source *source, struct rd_error *err)
{
    uint64_t deadline = rd_endpoint_deadline(source->endpoint);

    if (rd_url_path(source->url)) {
        if ((source->fd = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
            (source->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) >= 0 &&
            rd_epoll_add(source->fd, source->timer))
            return connect_locally(source, deadline, err);
    } else if ((source->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0) {
        source->channel =
            rd_channel_open(source->endpoint, source->url, &source->prefixes, deadline, err);
        return source->channel ? rd_start_thread(&source->reader, run_reader, source, err)
                               : err->status;
    }
    return rd_fail_errno(err, "cannot make a subscription's descriptors");
}

struct rd_event_source *rd_event_source_open(struct rd_endpoint *endpoint, const char *url,
                                             const struct rd_buffer *prefixes, struct rd_error *err)
{
    struct rd_event_source *source = rd_allocate(sizeof *source, err);

    if (!source)
        return NULL;
    *source = (struct rd_event_source){.fd = -1,
                                       .timer = -1,
                                       .endpoint = rd_endpoint_hold(endpoint),
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .on_closing = PTHREAD_COND_INITIALIZER,
                                       .queue = STAILQ_HEAD_INITIALIZER(source->queue)};
    rd_buffer_append(&source->prefixes, prefixes->data, prefixes->len);
    if (!rd_buffer_check(&source->prefixes, err) && !rd_url_copy(source->url, url, err) &&
        !start(source, err))
        return source;
    destroy(source);
    return NULL;
}
