/* Calling as somebody else. The daemon sees whoever the test was when it connected. */
#ifndef RD_TEST_USERS_H
#define RD_TEST_USERS_H

#include "tests/system/harness/wire_client.h"

/* Numbers that need no entry in the machine's databases. Each user's own group has its number. */
enum {
    ALICE = 61001,
    BOB = 61002,
    STAFF = 61100,
    NO_GROUP = 0,
};

/* Comes first in a test, and ends it as skipped unless it can switch users. Lets them in. */
void require_root(void);

/* The whole process, until become_root(). It cannot run programs meanwhile. */
void become(uid_t user, gid_t extra_group);
void become_root(void);

/* A plain NNG socket to the local call listener, and a lane, of that user's. */
nng_socket wire_dial_as(uid_t user, gid_t extra_group);
int open_lane_as(uid_t user, gid_t extra_group, const char *kernel, ringd_queue **queue);

#endif
