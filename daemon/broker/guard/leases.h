/*
 * A caller's title to a lane: its right to call the kernel, and the lane's charge to its account.
 * Also descriptors that were sent to callers and never read. The loop's thread only.
 */
#ifndef RD_LEASES_H
#define RD_LEASES_H

#include <sys/queue.h>

#include "daemon/broker/guard/accounts.h"
#include "proto/base/names.h"

/* All zeros is no lease, which is what the broker's own lanes have. */
struct rd_lease {
    struct rd_account *account;
    const struct rd_identity *caller;
    char kernel[RD_KERNEL_NAME_MAX + 1];
    uint64_t bytes;
    int socket;
    bool revoked; /* its caller may still be reading replies */
    LIST_ENTRY(rd_lease) link;
};

/* RINGD_E_DENIED or RINGD_E_LIMIT. `caller` and the lane's `socket` must last until the end. */
int rd_lease_take(struct rd_lease *lease, const struct rd_identity *caller, const char *kernel,
                  uint64_t bytes, int socket, struct rd_error *err);
void rd_lease_end(struct rd_lease *lease);

/* Hangs up on the lanes that the access rules no longer allow. */
void rd_leases_review(void);

/*
 * Before a connection that was sent a descriptor is closed. If it has not read everything, it goes
 * on counting as one of its user's until it has, or has closed.
 */
void rd_charge_unread(struct rd_account *account, int socket);
bool rd_has_unread(int socket);

void rd_leases_close(void);

#endif
