/*
 * Attempts to open a queue's transport again: one at a time, ever further apart, and never
 * blocking. A lane is asked for, and its answer read once it is there. A socket is dialed by a
 * thread, which its callers have anyway.
 */
#ifndef RD_REDIAL_H
#define RD_REDIAL_H

#include "client/lib/transport.h"

struct rd_redial {
    int fd; /* an epoll set: readable when an attempt is over, or as rd_redial_arm() says */
    int timer;
    struct rd_attempt *attempt; /* NULL between attempts */
    uint64_t next_ns, pause_ns;
    unsigned lanes_denied;    /* attempts in a row that found a daemon but no lane */
    struct rd_error fallback; /* why the latest did not */
};

int rd_redial_init(struct rd_redial *redial, struct rd_error *err);
void rd_redial_close(struct rd_redial *redial, bool inherited);

/* Returns whether it began an attempt: not while one is under way, nor too soon after. */
bool rd_redial_begin(struct rd_redial *redial, struct rd_target *target, const char *kernel,
                     const ringd_queue_options *options);

/* The outcome of an attempt that is over, else RINGD_E_AGAIN. Success fills `opening`. */
int rd_redial_conclude(struct rd_redial *redial, struct rd_opening *opening, struct rd_error *err);

/* Has `fd` be readable at `alarm`, and if `eager` also when an attempt can begin. */
void rd_redial_arm(struct rd_redial *redial, uint64_t alarm, bool eager);

#endif
