/*
 * One connection to an ipc:// listener, speaking NNG's protocol with no NNG: it starts no thread,
 * works after a fork, and reads only when asked to. One thread at a time.
 */
#ifndef RD_PIPE_H
#define RD_PIPE_H

#include "proto/buffer.h"
#include "proto/paths.h"
#include "proto/sp.h"

struct rd_pipe {
    struct rd_socket_path path;
    enum rd_sp_role role, peer_role;
    int fd; /* -1 while it is not connected */
    bool greeted;
    struct rd_buffer in;
    size_t taken; /* of `in` */
};

/* The path of an ipc:// address, or NULL for any other. */
const char *rd_pipe_path(const char *url);

int rd_pipe_init(struct rd_pipe *pipe, const char *path, enum rd_sp_role role,
                 enum rd_sp_role peer_role, struct rd_error *err);

/* Connects and greets. It waits only if the listener's backlog is full. */
int rd_pipe_connect(struct rd_pipe *pipe, uint64_t deadline, struct rd_error *err);
int rd_pipe_await_greeting(struct rd_pipe *pipe, uint64_t deadline, struct rd_error *err);

/* Sends what follows the first RD_SP_HEAD_BYTES of `message`. False if not all of it left. */
bool rd_pipe_send(struct rd_pipe *pipe, struct rd_buffer *message, uint64_t deadline);

/*
 * Never waits. Gives a message that is valid until the next call, or RINGD_E_AGAIN; after any other
 * status the connection is of no more use.
 */
int rd_pipe_take(struct rd_pipe *pipe, const void **message, size_t *len);

/* It can connect again after this. An `inherited` connection is left open for the parent. */
void rd_pipe_close(struct rd_pipe *pipe, bool inherited);

#endif
