/*
 * Callers' titles to lanes. The loop's thread only.
 *
 * Linux counts a descriptor in an unread packet against its sender's limit on open files. Past that
 * (ETOOMANYREFS) the daemon could hand nothing to anyone, not even to its engine. So hanging up
 * does not free a caller's place while such a packet may be waiting.
 */
#include "daemon/broker/guard/leases.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "daemon/broker/guard/access.h"
#include "daemon/broker/log.h"
#include "daemon/broker/loop.h"

#define UNREAD_MS 100 /* a socket that is shut down is always ready, so it cannot be waited for */

struct unread {
    struct rd_account *account;
    int socket;
    LIST_ENTRY(unread) link;
};

static LIST_HEAD(, rd_lease) leases;
static LIST_HEAD(, unread) unread;
static uv_timer_t unread_timer;
static bool closed;

bool rd_has_unread(int socket)
{
    int bytes = 0;

    return ioctl(socket, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

static void release_read(uv_timer_t *timer)
{
    struct unread *next = LIST_FIRST(&unread);

    while (next) {
        struct unread *each = next;

        next = LIST_NEXT(each, link);
        if (!closed && rd_has_unread(each->socket))
            continue;
        LIST_REMOVE(each, link);
        close(each->socket);
        rd_account_adjust(each->account, RD_CONNECTIONS, -1);
        rd_account_drop(each->account);
        free(each);
    }
    if (LIST_EMPTY(&unread))
        uv_timer_stop(timer);
}

void rd_charge_unread(struct rd_account *account, int socket)
{
    struct unread *entry = !closed && rd_has_unread(socket) ? malloc(sizeof *entry) : NULL;

    if (!entry || (entry->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0)) < 0) {
        free(entry);
        return;
    }
    shutdown(socket, SHUT_RDWR);
    entry->account = rd_account_hold(account);
    rd_account_adjust(account, RD_CONNECTIONS, 1);
    if (!unread_timer.loop)
        uv_timer_init(uv_default_loop(), &unread_timer);
    if (LIST_EMPTY(&unread))
        uv_timer_start(&unread_timer, release_read, UNREAD_MS, UNREAD_MS);
    LIST_INSERT_HEAD(&unread, entry, link);
}

int rd_lease_take(struct rd_lease *lease, const struct rd_identity *caller, const char *kernel,
                  uint64_t bytes, int socket, struct rd_error *err)
{
    struct rd_account *account = rd_account_of(caller);

    if (!account)
        return rd_fail_errno(err, "cannot make a lane");
    if (rd_access_check(caller, RD_MAY_CALL, kernel, err) ||
        rd_account_check(account, RD_LANES, 1, err) ||
        rd_account_take(account, RD_PINNED_BYTES, bytes, err)) {
        rd_account_drop(account);
        return err->status;
    }
    rd_account_adjust(account, RD_LANES, 1);
    *lease = (struct rd_lease){account, caller, .bytes = bytes, .socket = socket};
    snprintf(lease->kernel, sizeof lease->kernel, "%s", kernel);
    LIST_INSERT_HEAD(&leases, lease, link);
    return 0;
}

void rd_lease_end(struct rd_lease *lease)
{
    if (!lease->account)
        return;
    LIST_REMOVE(lease, link);
    rd_charge_unread(lease->account, lease->socket);
    rd_account_adjust(lease->account, RD_LANES, -1);
    rd_account_adjust(lease->account, RD_PINNED_BYTES, -(int64_t)lease->bytes);
    rd_account_drop(lease->account);
    lease->account = NULL;
}

void rd_leases_review(void)
{
    char caller[RD_IDENTITY_TEXT];
    struct rd_error err;

    for (struct rd_lease *each = LIST_FIRST(&leases); each; each = LIST_NEXT(each, link)) {
        if (each->revoked || !rd_access_check(each->caller, RD_MAY_CALL, each->kernel, &err))
            continue;
        rd_log_as(RD_LOG_INFO, each->kernel,
                  "%s: closing the lane of %s, which may no longer call it", each->kernel,
                  rd_identity_text(each->caller, caller));
        each->revoked = true;
        shutdown(each->socket, SHUT_RDWR);
    }
}

void rd_leases_close(void)
{
    closed = true;
    if (!unread_timer.loop)
        return;
    release_read(&unread_timer);
    uv_close((uv_handle_t *)&unread_timer, NULL);
}
