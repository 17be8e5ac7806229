/*
 * The feed from a Unix socket. It reads only when polled, so what a slow subscriber has not read
 * waits in the daemon. Its descriptor is an epoll set of the socket and a timer for reconnecting.
 */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/lib/feed.h"
#include "client/lib/pipe.h"
#include "proto/clock.h"

#define RETRY_NS (50 * RD_MS)

struct local_feed {
    struct rd_feed base;
    struct rd_pipe pipe;
    struct rd_buffer filter; /* the message that tells the daemon our prefixes */
    int timer;
};

static struct local_feed *local_of(struct rd_feed *feed)
{
    return (struct local_feed *)feed;
}

static int watch(struct local_feed *feed, int fd, struct rd_error *err)
{
    struct epoll_event readable = {.events = EPOLLIN};

    if (epoll_ctl(feed->base.fd, EPOLL_CTL_ADD, fd, &readable) < 0)
        return rd_fail_errno(err, "cannot watch a descriptor");
    return RINGD_OK;
}

static int join(struct local_feed *feed, uint64_t deadline, struct rd_error *err)
{
    if (rd_pipe_connect(&feed->pipe, deadline, err))
        return err->status;
    /* It fits an empty socket, so it fails only on a connection that the first read finds ended. */
    rd_pipe_send(&feed->pipe, &feed->filter, deadline);
    return watch(feed, feed->pipe.fd, err);
}

static void retry_later(struct local_feed *feed)
{
    struct itimerspec once = {.it_value = rd_timespec(RETRY_NS)};

    if (feed->pipe.fd >= 0)
        epoll_ctl(feed->base.fd, EPOLL_CTL_DEL, feed->pipe.fd, NULL);
    rd_pipe_close(&feed->pipe, false);
    timerfd_settime(feed->timer, 0, &once, NULL);
}

static bool take(struct rd_feed *base, const void **message, size_t *len)
{
    struct local_feed *feed = local_of(base);
    struct rd_error ignored;
    int status = RINGD_OK;
    uint64_t expirations;

    if (feed->pipe.fd < 0) {
        if (read(feed->timer, &expirations, sizeof expirations) < 0)
            return false;
        status = join(feed, 0, &ignored);
    }
    if (!status)
        status = rd_pipe_take(&feed->pipe, message, len);
    if (status && status != RINGD_E_AGAIN)
        retry_later(feed);
    return !status;
}

static bool is_connected(struct rd_feed *base)
{
    return local_of(base)->pipe.greeted;
}

static void close_feed(struct rd_feed *base, bool inherited)
{
    struct local_feed *feed = local_of(base);

    rd_pipe_close(&feed->pipe, inherited);
    if (feed->timer >= 0)
        close(feed->timer);
    if (base->fd >= 0)
        close(base->fd);
    rd_buffer_free(&feed->filter);
    free(feed);
}

static int start(struct local_feed *feed, const char *path, const struct rd_buffer *prefixes,
                 uint64_t deadline, struct rd_error *err)
{
    rd_buffer_extend(&feed->filter, RD_SP_HEAD_BYTES);
    rd_buffer_append(&feed->filter, prefixes->data, prefixes->len);
    if (rd_pipe_init(&feed->pipe, path, RD_SP_SUB, RD_SP_PUB, err) ||
        rd_buffer_check(&feed->filter, err))
        return err->status;
    if ((feed->base.fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (feed->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0)
        return rd_fail_errno(err, "cannot make a subscription's descriptors");
    if (watch(feed, feed->timer, err) || join(feed, deadline, err))
        return err->status;
    return rd_pipe_await_greeting(&feed->pipe, deadline, err);
}

int rd_open_local_feed(const char *path, const struct rd_buffer *prefixes, uint64_t deadline,
                       struct rd_feed **opened, struct rd_error *err)
{
    struct local_feed *feed = malloc(sizeof *feed);

    if (!feed)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    *feed = (struct local_feed){.base = {take, is_connected, close_feed, .fd = -1}, .timer = -1};
    if (start(feed, path, prefixes, deadline, err)) {
        close_feed(&feed->base, false);
        return err->status;
    }
    *opened = &feed->base;
    return RINGD_OK;
}
