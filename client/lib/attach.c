/* Questions to the broker over attach.sock. */
#include "client/lib/attach.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "client/lib/deadline.h"
#include "proto/paths.h"

#define MAX_PACKET_BYTES (128u << 10)

static bool has_call_socket(const char *dir)
{
    struct rd_socket_path path;
    struct rd_error ignored;

    return !rd_socket_path(&path, dir, RD_CALL_SOCKET_NAME, &ignored) &&
           access(path.address.sun_path, F_OK) == 0;
}

static int explain_refusal(const char *dir, const char *path, int cause, struct rd_error *err)
{
    /* A daemon that is starting makes this socket first, perhaps since we tried it. */
    if (cause == ENOENT && has_call_socket(dir) && access(path, F_OK) < 0)
        return rd_fail(err, RINGD_E_UNSUPPORTED, "%s is missing", path);
    if (cause == ENOENT && strchr(dir, ':') && !strchr(dir, '/'))
        return rd_fail(err, RINGD_E_UNAVAILABLE,
                       "there is no directory %s; for a host and port, write tcp://%s", dir, dir);
    switch (cause) {
    case ENOENT:
    case ENOTDIR:
    case ECONNREFUSED:
        return rd_fail(err, RINGD_E_UNAVAILABLE, "no daemon is running at %s; start ringd", dir);
    case EACCES:
        return rd_fail(err, RINGD_E_DENIED, "this user may not connect to %s; " RD_HOW_TO_GET_IN,
                       path);
    case EAGAIN:
        return rd_fail(err, RINGD_E_TIMEOUT, "the daemon did not accept in time at %s", path);
    default:
        errno = cause;
        return rd_fail_errno(err, "cannot connect to %s", path);
    }
}

/* A Unix socket waits for room in the listener's backlog for as long as its send timeout. */
static int connect_by(int fd, const struct sockaddr_un *address, uint64_t deadline)
{
    int result;

    do {
        if (deadline != RD_NEVER) {
            struct timespec left = rd_timespec(rd_time_left(deadline) + RD_US);
            struct timeval limit = {left.tv_sec, left.tv_nsec / 1000};

            setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
        }
        result = connect(fd, (const struct sockaddr *)address, sizeof *address);
    } while (result < 0 && errno == EINTR);
    return result;
}

int rd_attach_connect(const char *dir, uint64_t deadline, struct rd_error *err)
{
    struct rd_socket_path path;
    int fd, cause;

    if (rd_socket_path(&path, dir, RD_ATTACH_SOCKET_NAME, err))
        return err->status;
    fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | (deadline ? 0 : SOCK_NONBLOCK), 0);
    if (fd < 0)
        return rd_fail_errno(err, "cannot make a socket");
    if (connect_by(fd, &path.address, deadline) == 0)
        return fd;

    cause = errno;
    close(fd);
    return explain_refusal(dir, path.address.sun_path, cause, err);
}

int rd_attach_send(int socket, const char *type, json_object *payload, struct rd_error *err)
{
    struct rd_buffer frame = {0};
    int status;

    rd_json_append_request(&frame, type, payload);
    status = rd_buffer_check(&frame, err);
    /* A daemon that hung up may have said why first, so that is left for the read to find. */
    if (!status && rd_packet_send(socket, frame.data, frame.len, NULL) < 0 && errno != EPIPE &&
        errno != ECONNRESET)
        status = rd_fail_errno(err, "cannot send %s to the daemon", type);
    rd_buffer_free(&frame);
    return status;
}

int rd_attach_receive(int socket, const char *type, uint64_t deadline, json_object **reply,
                      struct rd_fds *fds, struct rd_error *err)
{
    void *packet;
    ssize_t len;
    int status;

    *reply = NULL;
    while (!rd_sleep_on(socket, deadline))
        if (rd_now_ns() >= deadline)
            return rd_fail(err, RINGD_E_TIMEOUT, "the daemon did not answer %s in time", type);

    packet = malloc(MAX_PACKET_BYTES);
    len = packet ? rd_packet_receive(socket, packet, MAX_PACKET_BYTES, fds) : -1;
    if (len < 0)
        status = rd_fail_errno(err, "cannot receive the answer to %s", type);
    else if (len == 0)
        status = rd_fail(err, RINGD_E_UNAVAILABLE, "the daemon hung up before answering %s", type);
    else
        status = rd_json_read_reply(packet, (size_t)len, reply, err);
    free(packet);
    if (status && fds)
        rd_fds_close(fds);
    return status;
}

int rd_attach_ask(int socket, const char *type, json_object *payload, uint64_t deadline,
                  json_object **reply, struct rd_fds *fds, struct rd_error *err)
{
    *reply = NULL;
    if (rd_attach_send(socket, type, payload, err))
        return err->status;
    return rd_attach_receive(socket, type, deadline, reply, fds, err);
}
