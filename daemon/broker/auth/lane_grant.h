/*
 * A grant is a caller's permission to keep a lane: it needs the right to call the kernel, and
 * counts against the caller's quota. This also accounts for descriptors that were sent to callers
 * and never read. The loop's thread only.
 */
#ifndef RD_BROKER_AUTH_LANE_GRANT_H
#define RD_BROKER_AUTH_LANE_GRANT_H

#include <sys/queue.h>

#include "daemon/broker/auth/acl.h"
#include "daemon/broker/auth/identity.h"
#include "daemon/broker/auth/quota.h"
#include "daemon/broker/base/loop.h"
#include "proto/base/names.h"

/* All zeros is no grant, which is what the broker's own lanes have. */
struct rd_lane_grant {
    struct rd_account *account;
    const struct rd_identity *caller;
    char kernel[RD_KERNEL_NAME_MAX + 1];
    uint64_t bytes;
    int socket;
    bool revoked; /* its caller may still be reading replies */
    LIST_ENTRY(rd_lane_grant) link;
};

struct rd_lane_grants {
    struct rd_acl *acl;
    struct rd_quotas *quotas;

    LIST_HEAD(, rd_lane_grant) list;
    LIST_HEAD(, rd_unread_socket) unread;
    uv_timer_t unread_timer;
    bool closed;
};

void rd_lane_grants_init(struct rd_lane_grants *grants, struct rd_loop *loop, struct rd_acl *acl,
                         struct rd_quotas *quotas);

/* RINGD_E_DENIED or RINGD_E_LIMIT. `caller` and the lane's `socket` must last until the end. */
int rd_lane_grant_take(struct rd_lane_grants *grants, struct rd_lane_grant *grant,
                       const struct rd_identity *caller, const char *kernel, uint64_t bytes,
                       int socket, struct rd_error *err);
void rd_lane_grant_end(struct rd_lane_grants *grants, struct rd_lane_grant *grant);

/* Hangs up on the lanes that the access rules no longer allow. */
void rd_lane_grants_review(struct rd_lane_grants *grants);

/*
 * Before a connection that was sent a descriptor is closed. If it has not read everything, it goes
 * on counting as one of its user's until it has, or has closed.
 */
void rd_lane_grants_keep_unread(struct rd_lane_grants *grants, struct rd_account *account,
                                int socket);
bool rd_has_unread(int socket);

void rd_lane_grants_close(struct rd_lane_grants *grants);

#endif
