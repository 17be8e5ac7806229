/*
 * A gRPC connection after its preface. The first byte says how many bytes come at a time. However
 * it ends, it must leave nothing charged or counted.
 */
#include <sys/socket.h>

#include "daemon/broker/net/grpc/session.h"
#include "tests/fuzz/broker.h"

static int sockets[2];

static void open_clients(void)
{
    struct rd_server *server = &broker->server;
    struct rd_limits limits = broker->settings->limits;

    limits.connection_messages = 3;
    server->callers = (struct rd_callers){
        .batches = &broker->batches, .peers = &broker->peers, .max_message_bytes = 1 << 16};
    server->connections.handshakes.quotas = &broker->quotas;
    server->clients = (struct rd_clients){.admin = &broker->admin,
                                          .callers = &server->callers,
                                          .handshakes = &server->connections.handshakes};
    rd_handshakes_init(server->clients.handshakes);
    rd_handshakes_set_limits(server->clients.handshakes, &limits);
    rd_peers_set_limits(&broker->peers, &limits);
    rd_request_budget_init(&server->callers.budget, &broker->loop, &broker->quotas);
    rd_request_budget_start(&server->callers.budget);
    rd_clients_init(&server->clients);
    rd_clients_configure(&server->clients, &limits, NULL);
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
}

static bool step(struct rd_grpc_session *session, const void *data, size_t len)
{
    const uint8_t *output;
    bool good = rd_grpc_session_receive(session, data, len);
    ssize_t sent;

    rd_grpc_session_work(session);
    while ((sent = rd_grpc_session_send(session, &output)) > 0)
        continue;
    turn_loop();
    return good && !sent;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char preface[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    struct rd_grpc_session *session;
    struct rd_client *client;
    struct rd_server_load load;

    if (!broker) {
        open_idle_broker();
        open_clients();
    }
    REQUIRE(
        (client = rd_client_open(&broker->server.clients, sizeof *client, *sockets, RD_VIA_IPC)));
    REQUIRE((session = rd_grpc_session_new(client, -1)) && step(session, preface, strlen(preface)));
    for (size_t at = 1, len; at < size; at += len) {
        len = size - at < 1u + *data ? size - at : 1u + *data;
        if (!step(session, data + at, len))
            break;
    }
    rd_grpc_session_end(session);
    rd_client_hang_up(client);
    for (; rd_grpc_session_is_running(session); turn_loop())
        rd_grpc_session_work(session);
    rd_grpc_session_free(session);
    rd_client_close(client);
    turn_loop();

    load = rd_server_load(&broker->server);
    REQUIRE(!load.running && !load.unsent && !load.connections);
    for (enum rd_quota_kind kind = 0; kind < RD_QUOTA_KINDS; kind++)
        REQUIRE(!rd_quotas_used(&broker->quotas, kind));
    return 0;
}
