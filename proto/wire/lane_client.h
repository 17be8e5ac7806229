/*
 * The client's end of a lane, used by the library, and by the broker on behalf of its socket
 * callers. One thread at a time. Nothing here blocks, and only wake-ups make system calls.
 */
#ifndef RD_LANE_CLIENT_H
#define RD_LANE_CLIENT_H

#include <stdbool.h>

#include "proto/base/error.h"
#include "proto/wire/lane.h"

struct rd_lane_request {
    uint32_t type;
    uint32_t flags; /* RD_REQUEST_* */
    uint64_t key;
    uint64_t deadline_ns; /* on the daemon's clock; 0 is none */
};

struct rd_lane_reply {
    uint32_t seq;
    int32_t status;
    const void *data; /* aligned to 16; valid until the next take or release */
    uint32_t len;
    bool from_handler;   /* set only for a negative status */
    uint64_t started_ns; /* with RD_REQUEST_PROFILE, if it ran; on the daemon's clock, */
    uint64_t run_ns;     /* which the GPU may underestimate by a few microseconds */
    uint64_t epoch;      /* nonzero if it ran in a kernel with state */
    uint64_t writes;
};

struct rd_lane_client {
    struct rd_lane_head *head;
    struct rd_lane_shape shape;
    uint32_t capacity;
    uint32_t small_request; /* as in the head */
    bool after_large;       /* the last request was large */
    int socket;
    bool out_of_order;
    bool peeks;       /* it is not a caller: see rd_lane_peek_reply() */
    bool shares_core; /* the engine may run on our core; false for a real-time thread */
    bool armed;       /* the engine owes us a wake-up */
    bool holding;     /* the last reply taken lies in a page */
    int ended;        /* nonzero: the status of every request that has no reply */

    uint32_t submitted;
    uint32_t oldest; /* the first message whose reply has not been taken */
    uint32_t ahead;  /* replies taken beyond it */
    uint32_t released;
    uint32_t held;         /* which reply, while `holding` */
    uint32_t last_parking; /* head->kernel when we last sent a wake-up for a parking */
    struct rd_lane_client_slot *slots;

    uint64_t arena_head, arena_tail; /* bytes ever allocated, and ever freed */
    uint64_t reserved_at;
    void *reserved;
    alignas(16) uint32_t request[RD_INLINE_BYTES / 4];
    alignas(16) uint32_t reply[RD_SPREAD_BYTES / 4];
};

/*
 * Maps the lane. `memfd` and `socket`, the lane's connection, stay the caller's to close, and the
 * socket must outlive `client`. A lane of another version is RINGD_E_UNSUPPORTED.
 */
int rd_lane_client_open(struct rd_lane_client *client, int memfd, int socket, bool out_of_order,
                        struct rd_error *err);

/* A forked child passes `mapped` false: the mapping did not come along. */
void rd_lane_client_close(struct rd_lane_client *client, bool mapped);

void rd_lane_client_set_priority(struct rd_lane_client *client, int priority);

/*
 * Room for a request of up to `len` bytes, which must be within the kernel's limit, or NULL until
 * replies are taken. It stays valid across takes.
 */
void *rd_lane_client_reserve(struct rd_lane_client *client, uint32_t len);

/* Sends the first `len` reserved bytes. Returns their sequence number, which counts from 0. */
uint32_t rd_lane_client_submit(struct rd_lane_client *client, const struct rd_lane_request *request,
                               uint32_t len);

/*
 * Releases the previous reply and takes the next, if it is there. Once the lane has ended, every
 * outstanding request has one. Out of order, replies still do not pass a barrier.
 */
bool rd_lane_client_take(struct rd_lane_client *client, struct rd_lane_reply *reply);

/* Gives the last reply's room back without taking another. */
void rd_lane_client_release(struct rd_lane_client *client);

static inline uint32_t rd_lane_client_outstanding(const struct rd_lane_client *client)
{
    return client->submitted - client->oldest - client->ahead;
}

/* Whether a request may be unable to start until the next take or release. */
static inline bool rd_lane_client_may_block(const struct rd_lane_client *client)
{
    return client->small_request && client->holding && rd_lane_client_outstanding(client);
}

/*
 * Makes the socket become readable once a reply can be taken, even one that is there already. Call
 * it again after taking replies; it makes a system call only if the last wake-up was consumed.
 */
void rd_lane_client_arm(struct rd_lane_client *client);

/* Consumes wake-ups once the socket is readable, and sets `ended` if the daemon hung up. */
void rd_lane_client_wake(struct rd_lane_client *client);

/* Whether a reply with that status says that its request never ran. */
bool rd_denies_running(int status);

/* For the engine: reads a reply, even a held one, and leaves it there. `payload` may get its data.
 */
bool rd_lane_peek_reply(struct rd_lane_head *head, const struct rd_lane_shape *shape, uint32_t seq,
                        uint8_t payload[RD_SPREAD_BYTES], struct rd_lane_reply *reply);

#endif
