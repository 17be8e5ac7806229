/*
 * A gRPC connection's thread, which moves bytes between its socket and its session, through TLS if
 * need be. While the socket takes no more output, no input is read.
 */
#include "daemon/broker/net/grpc/listener.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/net/grpc/session.h"

#define READ_BYTES (32u << 10)
#define WRITE_BYTES (48u << 10) /* are gathered for one write, if there are so many */

struct grpc_client {
    struct rd_client client;
    struct rd_grpc_session *session;
    int wakeup;
    struct rd_tls *tls; /* or NULL */
    struct rd_unread unread;
    struct rd_buffer output;
    size_t written; /* of `output` */
    bool ending;    /* once that has gone */
};

/* ---- Writing ---- */

static void encrypt(struct grpc_client *grpc)
{
    struct rd_buffer *output = &grpc->output;

    for (size_t done = 0; done < output->len;) {
        ssize_t len = rd_tls_write(grpc->tls, output->data + done, output->len - done);

        grpc->ending |= len < 0;
        done = len < 0 ? output->len : done + (size_t)len;
    }
    rd_tls_take_output(grpc->tls, output);
}

/* Replaces the output, which has gone, with what the session has to send next. */
static void gather_output(struct grpc_client *grpc)
{
    const uint8_t *data;
    ssize_t len = 0;

    rd_buffer_clear(&grpc->output);
    grpc->written = 0;
    while ((!grpc->tls || grpc->tls->established) && grpc->output.len < WRITE_BYTES &&
           (len = rd_grpc_session_send(grpc->session, &data)) > 0)
        rd_buffer_append(&grpc->output, data, (size_t)len);
    grpc->ending |= len < 0 || grpc->output.failed;
    if (grpc->tls && !grpc->output.failed)
        encrypt(grpc);
}

/* Until there is nothing left, or the socket is full. False if it has failed. */
static bool write_output(struct grpc_client *grpc)
{
    for (;;) {
        ssize_t len;

        if (grpc->written == grpc->output.len)
            gather_output(grpc);
        if (grpc->output.failed || !grpc->output.len)
            return !grpc->output.failed;
        len = send(grpc->client.socket, grpc->output.data + grpc->written,
                   grpc->output.len - grpc->written, MSG_NOSIGNAL);
        if (len < 0)
            return errno == EAGAIN;
        grpc->written += (size_t)len;
    }
}

/* ---- Reading ---- */

static bool decrypt(struct grpc_client *grpc)
{
    uint8_t plain[READ_BYTES / 2];
    ssize_t len;

    while ((len = rd_tls_read(grpc->tls, plain, sizeof plain)) > 0)
        if (!rd_grpc_session_receive(grpc->session, plain, (size_t)len))
            return false;
    return len == 0;
}

/* False if the connection is to end. */
static bool read_input(struct grpc_client *grpc)
{
    uint8_t data[READ_BYTES];
    ssize_t len = recv(grpc->client.socket, data, sizeof data, 0);
    bool good;

    if (len <= 0)
        return len < 0 && errno == EAGAIN;
    grpc->unread = (struct rd_unread){data, (size_t)len};
    good = grpc->tls ? decrypt(grpc) : rd_grpc_session_receive(grpc->session, data, (size_t)len);
    grpc->unread = (struct rd_unread){0};
    return good;
}

/* ---- The thread ---- */

/* Waits for the socket or a call, and reads what has come. False if the client has hung up. */
static bool wait_and_read(struct grpc_client *grpc)
{
    short wanted = grpc->written < grpc->output.len         ? POLLOUT
                   : rd_grpc_session_is_full(grpc->session) ? 0
                                                            : POLLIN;
    struct pollfd fds[] = {{grpc->client.socket, (short)(wanted | POLLRDHUP), 0},
                           {grpc->wakeup, POLLIN, 0}};

    if (poll(fds, 2, -1) < 0)
        return errno == EINTR;
    if (fds[1].revents)
        eventfd_read(grpc->wakeup, &(eventfd_t){0});
    if (!(fds[0].revents & POLLIN))
        return !(fds[0].revents & ~POLLOUT);
    grpc->ending |= !read_input(grpc);
    return true;
}

static void serve(struct grpc_client *grpc)
{
    do
        rd_grpc_session_work(grpc->session);
    while (write_output(grpc) && !grpc->ending &&
           (rd_grpc_session_has_work(grpc->session) || wait_and_read(grpc)));

    shutdown(grpc->client.socket, SHUT_WR);
    rd_grpc_session_end(grpc->session);
    rd_client_hang_up(&grpc->client);
    rd_grpc_session_work(grpc->session);
    while (rd_grpc_session_is_running(grpc->session)) {
        eventfd_read(grpc->wakeup, &(eventfd_t){0});
        rd_grpc_session_work(grpc->session);
    }
}

static bool start_tls(struct grpc_client *grpc)
{
    static const gnutls_datum_t h2 = {(unsigned char *)"h2", 2};
    struct rd_client *client = &grpc->client;

    grpc->tls = rd_tls_server_new(client->guard.credentials, &grpc->unread, &client->who);
    return grpc->tls && gnutls_alpn_set_protocols(grpc->tls->session, &h2, 1, 0) == 0;
}

static void close_client(struct grpc_client *grpc)
{
    int socket = grpc->client.socket;

    rd_client_close(&grpc->client);
    close(socket);
}

static void *run(void *arg)
{
    struct grpc_client *grpc = arg;

    grpc->wakeup = eventfd(0, EFD_CLOEXEC);
    if (grpc->wakeup >= 0 && (!grpc->client.guard.credentials || start_tls(grpc)) &&
        (grpc->session = rd_grpc_session_new(&grpc->client, grpc->wakeup))) {
        serve(grpc);
        rd_grpc_session_free(grpc->session);
    }
    close(grpc->wakeup);
    rd_tls_server_free(grpc->tls);
    rd_buffer_free(&grpc->output);
    close_client(grpc);
    return NULL;
}

void rd_grpc_accept(const struct rd_listener *listener, int socket)
{
    struct grpc_client *grpc =
        rd_client_open(listener->context, sizeof *grpc, socket, listener->transport);
    pthread_attr_t attributes;
    pthread_t thread;

    if (!grpc) {
        close(socket);
        return;
    }
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, RD_CLIENT_STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (pthread_create(&thread, &attributes, run, grpc))
        close_client(grpc);
    pthread_attr_destroy(&attributes);
}
