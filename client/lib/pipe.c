/* NNG's protocol on a Unix socket of our own. */
#include "client/lib/pipe.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/deadline.h"

#define READ_BYTES (256u << 10)
#define KEPT_BYTES (1u << 20)
#define MOST_MESSAGE_BYTES (64u << 20) /* far above anything that a daemon sends here */
#define BACKLOG_RETRY_US 1000

const char *rd_pipe_path(const char *url)
{
    static const char scheme[] = "ipc://";

    return strncmp(url, scheme, strlen(scheme)) == 0 ? url + strlen(scheme) : NULL;
}

int rd_pipe_init(struct rd_pipe *pipe, const char *path, enum rd_sp_role role,
                 enum rd_sp_role peer_role, struct rd_error *err)
{
    char here[PATH_MAX];

    *pipe = (struct rd_pipe){.role = role, .peer_role = peer_role, .fd = -1};
    if (*path == '/')
        return rd_socket_path(&pipe->path, "/", path + 1, err);
    /* It may connect again later, from another working directory. */
    if (!getcwd(here, sizeof here))
        return rd_fail_errno(err, "cannot find %s from the working directory", path);
    return rd_socket_path(&pipe->path, here, path, err);
}

static bool send_all(int fd, const uint8_t *data, size_t len, uint64_t deadline)
{
    struct pollfd watch = {.fd = fd, .events = POLLOUT};

    while (len) {
        ssize_t sent = send(fd, data, len, MSG_NOSIGNAL);
        struct timespec left;

        if (sent >= 0) {
            data += sent;
            len -= (size_t)sent;
            continue;
        }
        if (errno != EAGAIN || !rd_time_left(deadline))
            return false;
        left = rd_timespec(rd_time_left(deadline));
        ppoll(&watch, 1, deadline == RD_NEVER ? NULL : &left, NULL);
    }
    return true;
}

static int explain_refusal(const char *path, struct rd_error *err)
{
    switch (errno) {
    case ENOENT:
    case ENOTDIR:
    case ECONNREFUSED:
        return rd_fail(err, RINGD_E_UNAVAILABLE, "no daemon is running at %s; start ringd", path);
    case EACCES:
        return rd_fail(err, RINGD_E_DENIED, "this user may not connect to %s; " RD_HOW_TO_GET_IN,
                       path);
    case EAGAIN:
        return rd_fail(err, RINGD_E_TIMEOUT, "the daemon did not accept in time at %s", path);
    default:
        return rd_fail_errno(err, "cannot connect to %s", path);
    }
}

int rd_pipe_connect(struct rd_pipe *pipe, uint64_t deadline, struct rd_error *err)
{
    const uint8_t greeting[] = RD_SP_GREETING((uint8_t)pipe->role);
    const struct sockaddr_un *address = &pipe->path.address;

    pipe->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (pipe->fd < 0)
        return rd_fail_errno(err, "cannot make a socket");
    while (connect(pipe->fd, (const struct sockaddr *)address, sizeof *address) < 0) {
        if (errno != EAGAIN || !rd_time_left(deadline)) {
            explain_refusal(address->sun_path, err);
            rd_pipe_close(pipe, false);
            return err->status;
        }
        usleep(BACKLOG_RETRY_US);
    }
    /* If the daemon has hung up already, the first read says so. */
    send_all(pipe->fd, greeting, sizeof greeting, deadline);
    return RINGD_OK;
}

bool rd_pipe_send(struct rd_pipe *pipe, struct rd_buffer *message, uint64_t deadline)
{
    rd_sp_write_head(message->data, message->len - RD_SP_HEAD_BYTES);
    return send_all(pipe->fd, message->data, message->len, deadline);
}

/* Reads until `wanted` bytes are there to take. */
static int fill(struct rd_pipe *pipe, size_t wanted)
{
    struct rd_buffer *in = &pipe->in;

    while (in->len - pipe->taken < wanted) {
        size_t have = in->len - pipe->taken;
        /* Messages read along with the greeting would wait without the descriptor showing it. */
        size_t room = wanted - have > READ_BYTES || !pipe->greeted ? wanted - have : READ_BYTES;
        ssize_t got;
        void *end;

        if (!have && in->size > KEPT_BYTES)
            rd_buffer_free(in);
        if (have && pipe->taken)
            memmove(in->data, in->data + pipe->taken, have);
        pipe->taken = 0;
        in->len = have;
        if (!(end = rd_buffer_extend(in, room)))
            return RINGD_E_SYSTEM;
        got = recv(pipe->fd, end, room, 0);
        in->len = have + (got > 0 ? (size_t)got : 0);
        if (got <= 0)
            return got < 0 && errno == EAGAIN ? RINGD_E_AGAIN : RINGD_E_DISCONNECTED;
    }
    return RINGD_OK;
}

static int take_greeting(struct rd_pipe *pipe)
{
    int status;

    if (pipe->greeted)
        return RINGD_OK;
    if ((status = fill(pipe, RD_SP_GREETING_BYTES)))
        return status;
    pipe->greeted = rd_sp_is_greeting(pipe->in.data, pipe->peer_role);
    pipe->taken = RD_SP_GREETING_BYTES;
    return pipe->greeted ? RINGD_OK : RINGD_E_INVALID;
}

int rd_pipe_await_greeting(struct rd_pipe *pipe, uint64_t deadline, struct rd_error *err)
{
    const char *path = pipe->path.address.sun_path;
    int status;

    while ((status = take_greeting(pipe)) == RINGD_E_AGAIN && rd_time_left(deadline))
        rd_sleep_on(pipe->fd, deadline);
    switch (status) {
    case RINGD_OK:
        return status;
    case RINGD_E_AGAIN:
        return rd_fail(err, RINGD_E_TIMEOUT, "nothing answered in time at %s", path);
    case RINGD_E_INVALID:
        return rd_fail(err, status, "%s is not a socket for %s", path,
                       pipe->role == RD_SP_SUB ? "events" : "calls");
    case RINGD_E_SYSTEM:
        return rd_fail(err, status, "out of memory");
    default:
        return rd_fail(err, RINGD_E_UNAVAILABLE,
                       "the daemon hung up at %s: it is stopping, or has reached %s", path,
                       pipe->role == RD_SP_SUB ? "limits.subscribers" : "limits.connections");
    }
}

int rd_pipe_take(struct rd_pipe *pipe, const void **message, size_t *len)
{
    uint64_t declared;
    int status;

    if ((status = take_greeting(pipe)) || (status = fill(pipe, RD_SP_HEAD_BYTES)))
        return status;
    declared = rd_sp_read_head(pipe->in.data + pipe->taken);
    if (declared > MOST_MESSAGE_BYTES)
        return RINGD_E_TOO_BIG;
    if ((status = fill(pipe, RD_SP_HEAD_BYTES + declared)))
        return status;
    *message = pipe->in.data + pipe->taken + RD_SP_HEAD_BYTES;
    *len = declared;
    pipe->taken += RD_SP_HEAD_BYTES + declared;
    return RINGD_OK;
}

void rd_pipe_close(struct rd_pipe *pipe, bool inherited)
{
    /* Closing alone would not end a connection that a child has inherited. */
    if (pipe->fd >= 0 && !inherited)
        shutdown(pipe->fd, SHUT_RDWR);
    if (pipe->fd >= 0)
        close(pipe->fd);
    pipe->fd = -1;
    pipe->greeted = false;
    pipe->taken = 0;
    /* The fork may have caught another thread as it grew the buffer. */
    if (!inherited)
        rd_buffer_free(&pipe->in);
}
