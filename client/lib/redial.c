/* Attempts to open a queue's transport again. */
#include "client/lib/redial.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/lib/api.h"
#include "client/lib/attach.h"

#define FIRST_PAUSE_NS (5 * RD_MS)
#define LONGEST_PAUSE_NS (250 * RD_MS)

/* A daemon that is starting or stopping has one socket without the other for a moment. */
#define DENIALS_BELIEVED 2

struct rd_attempt {
    atomic_uint holders; /* the queue, and the thread if there is one */
    atomic_bool over;    /* the outcome is in `status`, and the thread is done with all below */
    bool for_lane;
    int fd; /* a connection to attach.sock, or an eventfd that the thread writes; or -1 */
    int status;
    struct rd_error error;
    char kernel[RD_KERNEL_NAME_MAX + 1];
    struct rd_opening opening;
};

static void drop(struct rd_attempt *attempt)
{
    struct rd_transport *unclaimed;

    if (--attempt->holders)
        return;
    if ((unclaimed = attempt->opening.transport))
        unclaimed->ops->close(unclaimed, false);
    if (attempt->fd >= 0)
        close(attempt->fd);
    rd_target_drop(attempt->opening.target);
    free(attempt);
}

static void *dial(void *arg)
{
    struct rd_attempt *attempt = arg;

    attempt->status = rd_open_remote(&attempt->opening, &attempt->error);
    attempt->over = true;
    eventfd_write(attempt->fd, 1);
    drop(attempt);
    return NULL;
}

static bool watch(const struct rd_redial *redial, int fd)
{
    return epoll_ctl(redial->fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static int start(struct rd_redial *redial, struct rd_attempt *attempt, struct rd_error *err)
{
    pthread_t thread;

    if (!attempt->for_lane)
        attempt->fd = eventfd(0, EFD_CLOEXEC);
    else if ((attempt->fd = rd_attach_connect(attempt->opening.target->dir, 0, err)) < 0)
        return err->status;
    if (attempt->fd < 0 || !watch(redial, attempt->fd))
        return rd_fail_errno(err, "cannot connect again");
    if (attempt->for_lane)
        return rd_request_lane(&attempt->opening, attempt->fd, err);

    attempt->holders++;
    if (rd_start_thread(&thread, dial, attempt, err)) {
        attempt->holders--;
        return err->status;
    }
    pthread_detach(thread);
    return RINGD_OK;
}

/* Each pause is shortened at random, so that a daemon's callers do not all come back at once. */
static void back_off(struct rd_redial *redial)
{
    uint64_t now = rd_now_ns();

    redial->next_ns = now + redial->pause_ns - now * 7919 % (redial->pause_ns / 4);
    redial->pause_ns *= 2;
    if (redial->pause_ns > LONGEST_PAUSE_NS)
        redial->pause_ns = LONGEST_PAUSE_NS;
}

bool rd_redial_begin(struct rd_redial *redial, struct rd_target *target, const char *kernel,
                     const ringd_queue_options *options)
{
    struct rd_attempt *attempt;

    if (redial->attempt || rd_now_ns() < redial->next_ns)
        return false;
    if (!(attempt = calloc(1, sizeof *attempt))) {
        back_off(redial);
        return false;
    }
    attempt->holders = 1;
    attempt->for_lane = target->dir[0] && redial->lanes_denied < DENIALS_BELIEVED;
    snprintf(attempt->kernel, sizeof attempt->kernel, "%s", kernel);
    rd_opening_init(&attempt->opening, rd_target_hold(target), attempt->kernel, options);
    if (!attempt->for_lane)
        attempt->opening.fallback = redial->fallback;
    if (start(redial, attempt, &attempt->error)) {
        attempt->status = attempt->error.status;
        attempt->over = true;
    }
    redial->attempt = attempt;
    return true;
}

/* Returns `err`'s status, or RINGD_E_AGAIN where the next attempt is to decide. */
static int judge_failure(struct rd_redial *redial, const struct rd_attempt *attempt,
                         struct rd_error *err)
{
    if (!attempt->for_lane || !rd_opening_lacks_only_a_lane(&attempt->opening, err)) {
        redial->lanes_denied = 0;
        return err->status;
    }
    if (++redial->lanes_denied < DENIALS_BELIEVED)
        return RINGD_E_AGAIN;
    if (rd_target_allow_socket(attempt->opening.target, err)) {
        redial->lanes_denied = 0;
        return err->status;
    }
    redial->fallback = *err;
    redial->next_ns = 0;
    return RINGD_E_AGAIN;
}

static bool is_over(const struct rd_attempt *attempt)
{
    return attempt->over || (attempt->for_lane && (rd_sleep_on(attempt->fd, 0) ||
                                                   rd_now_ns() >= attempt->opening.deadline));
}

int rd_redial_conclude(struct rd_redial *redial, struct rd_opening *opening, struct rd_error *err)
{
    struct rd_attempt *attempt = redial->attempt;
    int status;

    if (!attempt || !is_over(attempt))
        return RINGD_E_AGAIN;
    epoll_ctl(redial->fd, EPOLL_CTL_DEL, attempt->fd, NULL);
    if (!attempt->over &&
        !(attempt->status = rd_receive_lane(&attempt->opening, attempt->fd, &attempt->error)))
        attempt->fd = -1;

    back_off(redial);
    if ((status = attempt->status)) {
        *err = attempt->error;
        status = judge_failure(redial, attempt, err);
    } else {
        *opening = attempt->opening;
        attempt->opening.transport = NULL;
        redial->lanes_denied = 0;
    }
    redial->attempt = NULL;
    drop(attempt);
    return status;
}

void rd_redial_arm(struct rd_redial *redial, uint64_t alarm, bool eager)
{
    const struct rd_attempt *attempt = redial->attempt;
    struct itimerspec when = {0};
    uint64_t due = RD_NEVER;

    if (!attempt && eager)
        due = redial->next_ns;
    else if (attempt && attempt->over)
        due = 0;
    else if (attempt && attempt->for_lane)
        due = attempt->opening.deadline;
    if (due < alarm)
        alarm = due;
    /* Setting a timer also makes it unreadable, and zero stops it. */
    if (alarm != RD_NEVER)
        when.it_value = rd_timespec(alarm + 1);
    timerfd_settime(redial->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

int rd_redial_init(struct rd_redial *redial, struct rd_error *err)
{
    *redial = (struct rd_redial){.timer = -1, .pause_ns = FIRST_PAUSE_NS};
    if ((redial->fd = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
        (redial->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) >= 0 &&
        watch(redial, redial->timer))
        return RINGD_OK;
    rd_fail_errno(err, "cannot connect again");
    rd_redial_close(redial, false);
    return err->status;
}

void rd_redial_close(struct rd_redial *redial, bool inherited)
{
    struct rd_attempt *attempt = redial->attempt;

    /* A thread did not come along with the fork, and may have been halfway. */
    if (attempt && (attempt->for_lane || !inherited))
        drop(attempt);
    if (redial->timer >= 0)
        close(redial->timer);
    if (redial->fd >= 0)
        close(redial->fd);
}
