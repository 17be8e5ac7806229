/*
 * Callers' grants of lanes. The loop's thread only.
 *
 * Linux counts a descriptor in an unread packet against its sender's limit on open files. Past that
 * (ETOOMANYREFS) the daemon could hand nothing to anyone, not even to its engine. So hanging up
 * does not free a caller's place while such a packet may be waiting.
 */
#include "daemon/broker/auth/lane_grant.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "daemon/broker/base/log.h"

#define UNREAD_MS 100 /* a socket that is shut down is always ready, so it cannot be waited for */

struct rd_unread_socket {
    struct rd_account *account;
    int socket;
    LIST_ENTRY(rd_unread_socket) link;
};

bool rd_has_unread(int socket)
{
    int bytes = 0;

    return ioctl(socket, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

static void release_read(uv_timer_t *timer)
{
    struct rd_lane_grants *grants = RD_OWNER(timer, struct rd_lane_grants, unread_timer);

    for (struct rd_unread_socket *each = LIST_FIRST(&grants->unread), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (!grants->closed && rd_has_unread(each->socket))
            continue;
        LIST_REMOVE(each, link);
        close(each->socket);
        rd_account_adjust(each->account, RD_CONNECTIONS, -1);
        rd_account_unref(each->account);
        free(each);
    }
    if (LIST_EMPTY(&grants->unread))
        uv_timer_stop(timer);
}

void rd_lane_grants_keep_unread(struct rd_lane_grants *grants, struct rd_account *account,
                                int socket)
{
    struct rd_unread_socket *entry =
        !grants->closed && rd_has_unread(socket) ? malloc(sizeof *entry) : NULL;

    if (!entry || (entry->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0)) < 0) {
        free(entry);
        return;
    }
    shutdown(socket, SHUT_RDWR);
    entry->account = rd_account_ref(account);
    rd_account_adjust(account, RD_CONNECTIONS, 1);
    if (LIST_EMPTY(&grants->unread))
        uv_timer_start(&grants->unread_timer, release_read, UNREAD_MS, UNREAD_MS);
    LIST_INSERT_HEAD(&grants->unread, entry, link);
}

int rd_lane_grant_take(struct rd_lane_grants *grants, struct rd_lane_grant *grant,
                       const struct rd_identity *caller, const char *kernel, uint64_t bytes,
                       int socket, struct rd_error *err)
{
    struct rd_account *account = rd_account_of(grants->quotas, caller);

    if (!account)
        return rd_fail_errno(err, "cannot make a lane");
    if (rd_acl_check(grants->acl, caller, RD_MAY_CALL, kernel, err) ||
        rd_account_check(account, RD_LANES, 1, err) ||
        rd_account_take(account, RD_PINNED_BYTES, bytes, err)) {
        rd_account_unref(account);
        return err->status;
    }
    rd_account_adjust(account, RD_LANES, 1);
    *grant = (struct rd_lane_grant){account, caller, .bytes = bytes, .socket = socket};
    snprintf(grant->kernel, sizeof grant->kernel, "%s", kernel);
    LIST_INSERT_HEAD(&grants->list, grant, link);
    return 0;
}

void rd_lane_grant_end(struct rd_lane_grants *grants, struct rd_lane_grant *grant)
{
    if (!grant->account)
        return;
    LIST_REMOVE(grant, link);
    rd_lane_grants_keep_unread(grants, grant->account, grant->socket);
    rd_account_adjust(grant->account, RD_LANES, -1);
    rd_account_adjust(grant->account, RD_PINNED_BYTES, -(int64_t)grant->bytes);
    rd_account_unref(grant->account);
    grant->account = NULL;
}

void rd_lane_grants_review(struct rd_lane_grants *grants)
{
    char caller[RD_IDENTITY_TEXT];
    struct rd_error err;

    for (struct rd_lane_grant *each = LIST_FIRST(&grants->list); each;
         each = LIST_NEXT(each, link)) {
        if (each->revoked ||
            !rd_acl_check(grants->acl, each->caller, RD_MAY_CALL, each->kernel, &err))
            continue;
        rd_log_as(RD_LOG_INFO, each->kernel,
                  "%s: closing the lane of %s, which may no longer call it", each->kernel,
                  rd_identity_text(each->caller, caller));
        each->revoked = true;
        shutdown(each->socket, SHUT_RDWR);
    }
}

void rd_lane_grants_close(struct rd_lane_grants *grants)
{
    grants->closed = true;
    release_read(&grants->unread_timer);
}

void rd_lane_grants_init(struct rd_lane_grants *grants, struct rd_loop *loop, struct rd_acl *acl,
                         struct rd_quotas *quotas)
{
    grants->acl = acl;
    grants->quotas = quotas;
    rd_background_timer_init(loop, &grants->unread_timer);
}
