/* Questions to the broker over attach.sock. */
#include "client/lib/transport/lane/attach.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/base/fd.h"
#include "proto/base/dir_check.h"
#include "proto/base/paths.h"
#include "proto/wire/json_frame.h"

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
    /* Look again: a daemon that is starting makes attach.sock before its call socket. */
    if (cause == ENOENT && has_call_socket(dir) && access(path, F_OK) < 0)
        return rd_fail(err, RINGD_E_UNSUPPORTED, "%s is missing", path);
    if (cause == ENOENT && strchr(dir, ':') && !strchr(dir, '/'))
        return rd_fail(err, RINGD_E_UNAVAILABLE,
                       "there is no directory %s; for a host and port, write tcp://%s", dir, dir);
    return rd_fail_to_connect(cause, dir, err);
}

int rd_attach_connect(const char *dir, uint64_t deadline, struct rd_error *err)
{
    struct rd_socket_path path;
    int fd, unseen;

    if (rd_socket_path(&path, dir, RD_ATTACH_SOCKET_NAME, err) ||
        rd_dir_check_visible("the sockets' directory", dir, &unseen, err))
        return err->status;
    if (unseen)
        return explain_refusal(dir, path.address.sun_path, unseen, err);
    fd = rd_fd_connect(SOCK_SEQPACKET, &path.address, sizeof path.address, deadline);
    return fd < 0 ? explain_refusal(dir, path.address.sun_path, errno, err) : fd;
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
    while (!rd_fd_wait(socket, POLLIN, deadline))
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
