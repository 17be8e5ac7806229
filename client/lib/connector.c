/* Attempts to open a queue's transport again. */
#include "client/lib/connector.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/lib/base/api.h"
#include "client/lib/base/fd.h"
#include "client/lib/transport/lane/attach.h"
#include "client/lib/transport/lane/lane.h"
#include "client/lib/transports.h"
#include "proto/base/process.h"

#define FIRST_PAUSE_NS (5 * RD_MS)
#define LONGEST_PAUSE_NS (250 * RD_MS)

struct rd_connect_attempt {
    atomic_uint holders; /* the queue, and the thread if there is one */
    atomic_bool over;    /* the outcome is in `status`, and the thread is done with all below */
    bool for_lane;
    int fd; /* a connection to attach.sock, or an eventfd that the thread writes; or -1 */
    int status;
    struct rd_error error;
    char kernel[RD_KERNEL_NAME_MAX + 1];
    struct rd_queue_setup setup;
};

static void drop(struct rd_connect_attempt *attempt)
{
    struct rd_queue_transport *unclaimed;

    if (--attempt->holders)
        return;
    if ((unclaimed = attempt->setup.transport))
        unclaimed->ops->close(unclaimed, false);
    if (attempt->fd >= 0)
        close(attempt->fd);
    rd_endpoint_drop(attempt->setup.endpoint);
    free(attempt);
}

static void *run_attempt(void *arg)
{
    struct rd_connect_attempt *attempt = arg;

    attempt->status = rd_open_transport(&attempt->setup, &attempt->error);
    attempt->over = true;
    eventfd_write(attempt->fd, 1);
    drop(attempt);
    return NULL;
}

static int start(struct rd_connector *connector, struct rd_connect_attempt *attempt,
                 struct rd_error *err)
{
    pthread_t thread;

    if (!attempt->for_lane)
        attempt->fd = eventfd(0, EFD_CLOEXEC);
    else if ((attempt->fd = rd_attach_connect(attempt->setup.endpoint->dir, 0, err)) < 0)
        return err->status;
    if (attempt->fd < 0 || !rd_epoll_add(connector->fd, attempt->fd))
        return rd_fail_errno(err, "cannot connect again");
    if (attempt->for_lane)
        return rd_request_lane(&attempt->setup, attempt->fd, err);

    attempt->holders++;
    if (rd_start_thread(&thread, run_attempt, attempt, err)) {
        attempt->holders--;
        return err->status;
    }
    pthread_detach(thread);
    return RINGD_OK;
}

/* Each pause is shortened at random, so that a daemon's callers do not all come back at once. */
static void back_off(struct rd_connector *connector)
{
    uint64_t now = rd_now_ns();

    connector->next_ns = now + connector->pause_ns - now * 7919 % (connector->pause_ns / 4);
    connector->pause_ns *= 2;
    if (connector->pause_ns > LONGEST_PAUSE_NS)
        connector->pause_ns = LONGEST_PAUSE_NS;
}

bool rd_connector_begin(struct rd_connector *connector, struct rd_endpoint *endpoint,
                        const char *kernel, const ringd_queue_options *options)
{
    struct rd_connect_attempt *attempt;

    if (connector->attempt || rd_now_ns() < connector->next_ns)
        return false;
    if (!(attempt = calloc(1, sizeof *attempt))) {
        back_off(connector);
        return false;
    }
    attempt->holders = 1;
    attempt->for_lane = endpoint->dir[0] && !connector->lane_denied;
    snprintf(attempt->kernel, sizeof attempt->kernel, "%s", kernel);
    rd_queue_setup_init(&attempt->setup, rd_endpoint_hold(endpoint), attempt->kernel, options);
    if (start(connector, attempt, &attempt->error)) {
        attempt->status = attempt->error.status;
        attempt->over = true;
    }
    connector->attempt = attempt;
    return true;
}

static bool is_over(const struct rd_connect_attempt *attempt)
{
    return attempt->over || (attempt->for_lane && (rd_fd_wait(attempt->fd, POLLIN, 0) ||
                                                   rd_now_ns() >= attempt->setup.deadline));
}

int rd_connector_finish(struct rd_connector *connector, struct rd_queue_setup *setup,
                        struct rd_error *err)
{
    struct rd_connect_attempt *attempt = connector->attempt;
    int status;

    if (!attempt || !is_over(attempt))
        return RINGD_E_AGAIN;
    epoll_ctl(connector->fd, EPOLL_CTL_DEL, attempt->fd, NULL);
    if (!attempt->over &&
        !(attempt->status = rd_receive_lane(&attempt->setup, attempt->fd, &attempt->error)))
        attempt->fd = -1;

    back_off(connector);
    connector->lane_denied = attempt->status && attempt->for_lane &&
                             rd_setup_lacks_only_a_lane(&attempt->setup, &attempt->error);
    if (connector->lane_denied) {
        status = RINGD_E_AGAIN;
    } else if ((status = attempt->status)) {
        *err = attempt->error;
    } else {
        *setup = attempt->setup;
        attempt->setup.transport = NULL;
    }
    connector->attempt = NULL;
    drop(attempt);
    return status;
}

void rd_connector_arm(struct rd_connector *connector, uint64_t alarm, bool eager)
{
    const struct rd_connect_attempt *attempt = connector->attempt;
    struct itimerspec when = {0};
    uint64_t due = RD_NEVER;

    if (!attempt && eager)
        due = connector->next_ns;
    else if (attempt && attempt->over)
        due = 0;
    else if (attempt && attempt->for_lane)
        due = attempt->setup.deadline;
    if (due < alarm)
        alarm = due;
    /* Setting a timer also makes it unreadable, and zero stops it. */
    if (alarm != RD_NEVER)
        when.it_value = rd_timespec(alarm + 1);
    timerfd_settime(connector->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

int rd_connector_init(struct rd_connector *connector, struct rd_error *err)
{
    *connector = (struct rd_connector){.timer = -1, .pause_ns = FIRST_PAUSE_NS};
    if ((connector->fd = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
        (connector->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) >= 0 &&
        rd_epoll_add(connector->fd, connector->timer))
        return RINGD_OK;
    rd_fail_errno(err, "cannot connect again");
    rd_connector_close(connector, false);
    return err->status;
}

void rd_connector_close(struct rd_connector *connector, bool inherited)
{
    struct rd_connect_attempt *attempt = connector->attempt;

    /* A thread did not come along with the fork, and may have been halfway. */
    if (attempt && (attempt->for_lane || !inherited))
        drop(attempt);
    if (connector->timer >= 0)
        close(connector->timer);
    if (connector->fd >= 0)
        close(connector->fd);
}
