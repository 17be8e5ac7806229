/* How a queue passes the time until a reply comes. */
#include "client/lib/wait.h"

#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/lib/base/fd.h"

#define DEFAULT_SPIN_US 200

/* A few microseconds' worth, so a prompt reply is taken without ever reading the clock. */
#define SPINS_PER_CLOCK_READ 128

/* A reply this late may be waiting for our core: the CPU engine's threads can share it. */
#define YIELD_AFTER_NS (20 * RD_US)

/* A caller that never sleeps asks whether the daemon lives after this long without a reply. */
#define QUIET_NS (50 * RD_MS)

void rd_waiter_init(struct rd_queue_waiter *waiter, int64_t spin_us)
{
    *waiter = (struct rd_queue_waiter){.epoll = -1, .ready_fd = -1};
    if (spin_us != RINGD_NO_SPIN)
        waiter->chosen_spin_us = spin_us ? spin_us : DEFAULT_SPIN_US;
}

void rd_waiter_close(struct rd_queue_waiter *waiter)
{
    if (waiter->epoll >= 0)
        close(waiter->epoll);
    if (waiter->ready_fd >= 0)
        close(waiter->ready_fd);
    waiter->epoll = waiter->ready_fd = -1;
}

/* Returns whether the daemon was found gone. Every request then has a reply to take. */
static bool check_for_hang_up(struct rd_queue_waiter *waiter)
{
    struct rd_queue_transport *transport = waiter->transport;
    uint64_t now = rd_coarse_now_ns();

    if (!waiter->quiet_since)
        waiter->quiet_since = now;
    if (now - waiter->quiet_since < QUIET_NS)
        return false;
    waiter->quiet_since = now;
    transport->ops->wake(transport);
    return transport->ended;
}

bool rd_waiter_pause(struct rd_queue_waiter *waiter, struct rd_wait *wait)
{
    struct rd_queue_transport *transport = waiter->transport;
    uint64_t now, deadline;

    if (!wait->wait_us)
        return check_for_hang_up(waiter);
    if (waiter->spin_us && !wait->done_spinning && ++wait->spins % SPINS_PER_CLOCK_READ) {
        rd_relax();
        return true;
    }

    now = rd_now_ns();
    if (!wait->began_ns)
        wait->began_ns = now;
    deadline = rd_deadline(wait->began_ns, (uint64_t)wait->wait_us);
    if (now >= deadline)
        return check_for_hang_up(waiter);

    if (now < rd_deadline(wait->began_ns, (uint64_t)waiter->spin_us)) {
        if (now - wait->began_ns >= YIELD_AFTER_NS) {
            sched_yield();
            check_for_hang_up(waiter);
        }
        return true;
    }
    wait->done_spinning = true;
    transport->ops->arm(transport);
    if (rd_fd_wait(transport->fd, POLLIN, deadline))
        transport->ops->wake(transport);
    return true;
}

void rd_waiter_watch(struct rd_queue_waiter *waiter, struct rd_queue_transport *transport)
{
    if (transport == waiter->transport)
        return;
    if (waiter->watching)
        epoll_ctl(waiter->epoll, EPOLL_CTL_DEL, waiter->transport->fd, NULL);
    waiter->transport = transport;
    waiter->spin_us = transport->ops->worth_spinning ? waiter->chosen_spin_us : 0;
    waiter->watching = rd_waiter_has_fd(waiter) && rd_epoll_add(waiter->epoll, transport->fd);
}

int rd_waiter_fd(struct rd_queue_waiter *waiter, struct rd_error *err)
{
    if (rd_waiter_has_fd(waiter))
        return waiter->epoll;

    if ((waiter->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (waiter->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        !rd_epoll_add(waiter->epoll, waiter->ready_fd) ||
        !rd_epoll_add(waiter->epoll, waiter->transport->fd)) {
        rd_fail_errno(err, "cannot make the queue's descriptor");
        rd_waiter_close(waiter);
        return err->status;
    }
    waiter->watching = true;
    return waiter->epoll;
}

void rd_waiter_update_fd(struct rd_queue_waiter *waiter, bool ready, bool expected)
{
    eventfd_t count;

    if (ready && !waiter->signalled)
        eventfd_write(waiter->ready_fd, 1);
    else if (!ready && waiter->signalled)
        eventfd_read(waiter->ready_fd, &count);
    waiter->signalled = ready;
    if (expected)
        waiter->transport->ops->arm(waiter->transport);
}

void rd_waiter_clear_fd(struct rd_queue_waiter *waiter, bool expected)
{
    struct rd_queue_transport *transport = waiter->transport;

    if (!waiter->watching)
        return;
    transport->ops->wake(transport);
    /* A socket that was hung up on stays readable, and would make the event loop spin. */
    if (transport->ended && !expected) {
        epoll_ctl(waiter->epoll, EPOLL_CTL_DEL, transport->fd, NULL);
        waiter->watching = false;
    }
}
