/*
 * attach.sock, where local callers get their lanes and state is put and got. The loop's thread
 * only.
 *
 * A request is read only once the connection has been seen writable. Linux then takes a whole
 * packet without waiting, so no reply is ever queued here, however little its caller reads.
 */
#include "daemon/broker/net/attach.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/admin/control.h"
#include "daemon/broker/base/control_frame.h"
#include "proto/wire/lane_memory.h"

struct rd_attach_connection {
    struct rd_attach_server *attach;
    int socket;
    struct rd_peer *peer;
    uv_poll_t poll;
    struct rd_request_header request;
    struct rd_completion completion;
    struct rd_lane_order order;
    struct rd_transfer_client client;
    char putting[RD_KERNEL_NAME_MAX + 1]; /* the kernel of a transfer that needs a right */
    bool sent_window;                     /* a descriptor, which it may not have read */
    bool waiting; /* the engine's answer will come for it, so it cannot be freed */
    LIST_ENTRY(rd_attach_connection) link;
};

static void on_ready(uv_poll_t *poll, int status, int events);

static void drop(struct rd_attach_connection *connection)
{
    LIST_REMOVE(connection, link);
    rd_transfer_abandon(&connection->client);
    uv_close((uv_handle_t *)&connection->poll, rd_free_handle_data);
    if (connection->sent_window)
        rd_lane_grants_keep_unread(connection->attach->lane_table->grants,
                                   rd_peer_account(connection->peer), connection->socket);
    close(connection->socket);
    rd_peer_close(connection->peer);
}

/* Returns whether the caller has what it asked for. */
static bool send_answer(struct rd_attach_connection *connection, int status, const char *text,
                        json_object *result, const struct rd_fds *fds)
{
    struct rd_buffer out = {0};
    struct rd_error err;
    bool sent;

    rd_control_append(&out, &connection->request, status, text, result);
    if (out.len > RD_ATTACH_PACKET_BYTES) {
        status = rd_fail(&err, RINGD_E_LIMIT, /* on which the library does so */
                         "the reply is over a packet's %u bytes; use the call socket",
                         RD_ATTACH_PACKET_BYTES);
        rd_buffer_clear(&out);
        rd_control_append(&out, &connection->request, status, err.text, NULL);
    }
    sent =
        !out.failed && !rd_packet_send(connection->socket, out.data, out.len, status ? NULL : fds);
    rd_buffer_free(&out);
    if (status && strcmp(connection->request.type_name, "attach") == 0)
        rd_counters_add_lane_refusal(&connection->attach->admin->registry->counter_table, status);
    if (!sent)
        shutdown(connection->socket, SHUT_RDWR);
    return sent && !status;
}

static void read_on(struct rd_attach_connection *connection)
{
    if (connection->attach->listener.is_open)
        uv_poll_start(&connection->poll, UV_WRITABLE, on_ready);
    else
        drop(connection);
}

static void on_answer(struct rd_completion *completion, int status, const char *text,
                      json_object *result)
{
    struct rd_attach_connection *connection =
        RD_OWNER(completion, struct rd_attach_connection, completion);

    send_answer(connection, status, text, result, NULL);
    read_on(connection);
}

static void on_transfer(struct rd_transfer_client *client, const struct rd_error *err,
                        json_object *result, const struct rd_fds *fds)
{
    struct rd_attach_connection *connection = RD_OWNER(client, struct rd_attach_connection, client);

    connection->waiting = false;
    connection->sent_window |= fds && fds->count;
    send_answer(connection, err->status, err->text, result, fds);
    read_on(connection);
}

/* Asked again at each step of a transfer, as the rules may change under it. */
static int check_transfer(struct rd_attach_connection *connection, const void *payload,
                          struct rd_error *err)
{
    static const struct rd_json_key open_keys[] = {
        {"kernel", json_type_string, true},
        {"names", json_type_array, true},
        {0},
    };
    const struct rd_identity *who = rd_peer_identity(connection->peer);
    const char *step = connection->request.type_name;

    if (rd_identity_is_admin(who))
        return 0;
    if (strcmp(step, "state_get") == 0)
        return rd_fail(err, RINGD_E_DENIED, "only root and the daemon's user may get state");
    if (strcmp(step, "state_open") == 0 && !connection->client.transfer) {
        json_object *request = rd_control_read(&connection->request, payload, open_keys, err);

        if (!request)
            return err->status;
        snprintf(connection->putting, sizeof connection->putting, "%s",
                 rd_json_string(request, "kernel", ""));
        json_object_put(request);
    }
    return rd_acl_check(connection->attach->admin->acl, who, RD_MAY_PUT_STATE, connection->putting,
                        err);
}

static int serve_transfer(struct rd_attach_connection *connection, const void *payload,
                          struct rd_error *err)
{
    if (check_transfer(connection, payload, err)) {
        rd_transfer_abandon(&connection->client);
        return err->status;
    }
    connection->waiting = true;
    uv_poll_stop(&connection->poll);
    rd_transfer_ask(&connection->client, &connection->request, payload);
    return 0;
}

static void on_lane(struct rd_lane_order *order, int memfd, const struct rd_version *version,
                    const struct rd_error *err)
{
    struct rd_attach_connection *connection = RD_OWNER(order, struct rd_attach_connection, order);
    const struct rd_fds fds = {2, {memfd, connection->attach->liveness.memfd}};
    json_object *result;

    connection->waiting = false;
    if (!version) {
        rd_complete_error(&connection->completion, err);
        return;
    }
    result = json_object_new_object();
    json_object_object_add(result, "kernel", json_object_get(version->description.json));
    rd_json_set_string(result, "engine", connection->attach->admin->supervisor->target.name);
    rd_json_set_u64(result, "clock_ns", rd_now_ns());
    /* The connection lives on in the lane's duplicate, for which this is a hang-up like any. */
    if (!send_answer(connection, RINGD_OK, NULL, result, &fds))
        shutdown(connection->socket, SHUT_RDWR);
    drop(connection);
}

static int order_lane(struct rd_attach_connection *connection, json_object *request,
                      struct rd_error *err)
{
    uint64_t version = rd_json_u64(request, "lane_version", 0);
    uint64_t capacity = rd_json_u64(request, "capacity", 0);
    const char *kernel = rd_json_string(request, "kernel", "");

    if (version != RD_LANE_VERSION)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "this daemon's lanes have version %u, not %" PRIu64 "; use the call socket",
                       RD_LANE_VERSION, version);
    if (rd_acl_check(connection->attach->admin->acl, rd_peer_identity(connection->peer),
                     RD_MAY_CALL, kernel, err))
        return err->status;
    connection->order = (struct rd_lane_order){
        .lane_table = connection->attach->lane_table,
        .capacity = capacity && capacity < UINT32_MAX ? (uint32_t)capacity : UINT32_MAX,
        .bytes = RD_LANE_DEFAULT_BYTES,
        .socket = connection->socket,
        .caller = rd_peer_identity(connection->peer),
        .done = on_lane,
    };
    snprintf(connection->order.kernel, sizeof connection->order.kernel, "%s", kernel);
    connection->waiting = true;
    uv_poll_stop(&connection->poll);
    rd_lane_open(&connection->order);
    return 0;
}

/* Returns 0 if the answer is seen to. */
static int serve(struct rd_attach_connection *connection, const void *packet, size_t len,
                 struct rd_error *err)
{
    static const struct rd_json_key attach_keys[] = {
        {"kernel", json_type_string, true},
        {"lane_version", json_type_int, true},
        {"capacity", json_type_int, false},
        {0},
    };
    struct rd_request_header *header = &connection->request;
    struct rd_batch frames = rd_batch_of(packet, len);
    json_object *request;
    const void *payload;
    int status;

    if (rd_batch_next_request(&frames, header, &payload, err) ||
        rd_peer_admit(connection->peer, err))
        return err->status;
    if (connection->attach->refusing)
        return rd_fail_stopping(err);
    if (!frames.done)
        return rd_fail(err, RINGD_E_BAD_FRAME, "a packet on attach.sock holds exactly one frame");
    if (strcmp(header->kernel, RD_BROKER_KERNEL) != 0)
        return rd_fail(err, RINGD_E_DENIED, "attach.sock takes no calls; send them to ringd.sock");
    if (connection->sent_window && rd_has_unread(connection->socket))
        return rd_fail(err, RINGD_E_BUSY, "read each answer before the next request");
    if (rd_is_transfer_message(header->type_name))
        return serve_transfer(connection, payload, err);
    if (strcmp(header->type_name, "attach") != 0) {
        rd_control_ask(connection->attach->admin, connection->peer, header, payload,
                       &connection->completion);
        return 0;
    }
    request = rd_control_read(header, payload, attach_keys, err);
    status = request ? order_lane(connection, request, err) : err->status;
    json_object_put(request);
    return status;
}

static void read_request(struct rd_attach_connection *connection)
{
    ssize_t len = rd_packet_receive(connection->socket, connection->attach->received,
                                    sizeof connection->attach->received, NULL);
    struct rd_error err;

    if (len > 0) {
        if (serve(connection, connection->attach->received, (size_t)len, &err))
            rd_complete_error(&connection->completion, &err);
    } else if (len < 0 && errno == EMSGSIZE) {
        connection->request = (struct rd_request_header){0};
        rd_fail(&err, RINGD_E_TOO_BIG, "a packet on attach.sock has at most %u bytes",
                RD_ATTACH_PACKET_BYTES);
        rd_complete_error(&connection->completion, &err);
    } else if (len == 0 || errno != EAGAIN) {
        drop(connection);
    }
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    if (status < 0)
        drop(poll->data);
    else if (events & UV_WRITABLE)
        uv_poll_start(poll, UV_READABLE, on_ready);
    else
        read_request(poll->data);
}

static void on_accept(const struct rd_listener *from, int socket)
{
    struct rd_attach_server *attach = from->context;
    struct rd_attach_connection *connection = calloc(1, sizeof *connection);
    struct rd_peer *peer = NULL;
    struct rd_identity who;

    if (connection && rd_identity_of_socket(&who, socket, RD_VIA_LANE))
        peer = rd_peer_open(attach->admin->peers, &who, false);
    if (!peer || uv_poll_init(&attach->lane_table->loop->uv, &connection->poll, socket) != 0) {
        if (peer)
            rd_peer_close(peer);
        free(connection);
        close(socket);
        return;
    }
    connection->socket = socket;
    connection->peer = peer;
    connection->poll.data = connection;
    connection->completion.done = on_answer;
    connection->attach = attach;
    connection->client.transfers = attach->transfers;
    connection->client.answer = on_transfer;
    LIST_INSERT_HEAD(&attach->connections, connection, link);
    uv_poll_start(&connection->poll, UV_READABLE, on_ready);
}

int rd_attach_open(struct rd_attach_server *attach, const struct rd_socket_path *path,
                   struct rd_error *err)
{
    attach->listener = (struct rd_listener){.accepted = on_accept, .context = attach};
    if (rd_liveness_open(&attach->liveness, err))
        return err->status;
    return rd_listener_open(&attach->listener, attach->lane_table->loop, path->url, SOCK_SEQPACKET,
                            err);
}

void rd_attach_close(struct rd_attach_server *attach)
{
    rd_listener_close(&attach->listener);
    rd_liveness_close(&attach->liveness);
    for (struct rd_attach_connection *each = LIST_FIRST(&attach->connections), *next; each;
         each = next) {
        next = LIST_NEXT(each, link);
        if (!each->waiting)
            drop(each);
    }
}
