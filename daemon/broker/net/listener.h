/* Listening sockets. The loop's thread. */
#ifndef RD_BROKER_NET_LISTENER_H
#define RD_BROKER_NET_LISTENER_H

#include <limits.h>

#include "daemon/broker/auth/identity.h"
#include "daemon/broker/base/loop.h"

/*
 * Listens on a checked ipc:// address, with `type` and `mode`, or on any other by TCP. Returns
 * the socket and gives the address with the port that it really has, or returns -1.
 */
int rd_listen(const char *url, int type, mode_t mode, char bound[PATH_MAX], struct rd_error *err);

struct rd_listener;

/* Takes over the socket. */
typedef void rd_accept_fn(const struct rd_listener *listener, int socket);

/* A socket that the loop accepts on. It must outlive the loop. */
struct rd_listener {
    /* The owner sets these, and zeroes the rest. */
    rd_accept_fn *accepted;
    void *context;                  /* for `accepted` */
    bool is_admin;                  /* only the daemon's user may connect */
    const struct rd_buffer *topics; /* the prefixes that an events listener exports */

    bool is_open;
    char url[PATH_MAX]; /* with the port that it really has */
    enum rd_transport transport;
    int socket;
    uv_poll_t poll;
    uv_timer_t retry;
};

int rd_listener_open(struct rd_listener *listener, struct rd_loop *loop, const char *url, int type,
                     struct rd_error *err);

/* Connections wait in the backlog until this. */
void rd_listener_start(struct rd_listener *listener);

/* Stops it at once, if it is open. */
void rd_listener_close(struct rd_listener *listener);

#endif
