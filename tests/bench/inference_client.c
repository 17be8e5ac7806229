/*
 * The client of every `infer` trial. It sends what Triton's own clients do, with the tensor as
 * bytes at the end, which is also where each server's response has it.
 */
#include <inference.pb-c.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/bench/http2.h"
#include "tests/bench/inference.h"

#define TENSOR_BYTES 64
#define MAX_CONNECTIONS 64

struct connection {
    struct bench_http2 peer; /* for HTTP/1.1, only its socket and what it has received */
    bool ended;
};

struct client {
    struct bench_worker *worker;
    bool is_grpc;
    uint8_t request[1024]; /* which ends with the tensor */
    size_t len;
    struct connection connections[MAX_CONNECTIONS];
};

int bench_dial(unsigned port)
{
    struct sockaddr_in to = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct timeval patience = {BENCH_REPLY_WAIT_US / 1000000, 0};
    int peer = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (peer >= 0 && !setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) &&
        !setsockopt(peer, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) &&
        !connect(peer, (struct sockaddr *)&to, sizeof to))
        return peer;
    close(peer);
    return -1;
}

/* ---- HTTP/1.1 ---- */

static void write_http_request(struct client *client)
{
    static const char json[] =
        "{\"inputs\":[{\"name\":\"data\",\"shape\":[8],\"datatype\":\"UINT64\",\"parameters\":"
        "{\"binary_data_size\":64}}],\"parameters\":{\"binary_data_output\":true}}";

    client->len =
        TENSOR_BYTES +
        (size_t)sprintf((char *)client->request,
                        "POST /v2/models/fixed/infer HTTP/1.1\r\nHost: 127.0.0.1\r\n"
                        "Inference-Header-Content-Length: %zu\r\nContent-Length: %zu\r\n\r\n%s",
                        strlen(json), strlen(json) + TENSOR_BYTES, json);
}

static bool receive_http(struct connection *connection)
{
    struct rd_buffer *received = &connection->peer.received;
    char data[4096];
    ssize_t len = recv(connection->peer.socket, data, sizeof data, 0);
    const char *text, *body, *length;

    if (len <= 0)
        return false;
    rd_buffer_append(received, data, (size_t)len);
    text = (char *)received->data;
    body = memmem(text, received->len, "\r\n\r\n", 4);
    length = body ? memmem(text, (size_t)(body - text), "\nContent-Length:", 16) : NULL;
    connection->ended = length && body + 4 + strtoul(length + 16, NULL, 10) == text + received->len;
    return true;
}

/* ---- gRPC ---- */

static void write_grpc_request(struct client *client)
{
    Oip__InferRequest request = OIP__INFER_REQUEST__INIT;
    Oip__Tensor tensor = OIP__TENSOR__INIT;

    tensor.name = (char[]){"data"};
    tensor.datatype = (char[]){"UINT64"};
    tensor.shape = &(int64_t){8};
    request.model_name = (char[]){"fixed"};
    request.inputs = &(Oip__Tensor *){&tensor};
    request.raw_inputs = &(ProtobufCBinaryData){TENSOR_BYTES, (uint8_t[TENSOR_BYTES]){0}};
    tensor.n_shape = request.n_inputs = request.n_raw_inputs = 1;
    client->request[4] = (uint8_t)oip__infer_request__pack(&request, client->request + 5);
    client->len = 5u + client->request[4];
}

static ssize_t give_request(nghttp2_session *session, int32_t id, uint8_t *out, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *arg)
{
    const struct client *client = source->ptr;

    (void)session, (void)id, (void)arg;
    if (room < client->len)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    memcpy(out, client->request, client->len);
    *flags = NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)client->len;
}

static bool send_grpc(struct client *client, struct bench_http2 *peer)
{
    const nghttp2_nv headers[] = {
        bench_header(":method", "POST"),
        bench_header(":scheme", "http"),
        bench_header(":path", "/inference.GRPCInferenceService/ModelInfer"),
        bench_header(":authority", "127.0.0.1"),
        bench_header("content-type", "application/grpc"),
        bench_header("te", "trailers"),
    };

    return nghttp2_submit_request(peer->session, NULL, headers, sizeof headers / sizeof *headers,
                                  &(nghttp2_data_provider){{.ptr = client}, give_request},
                                  NULL) > 0 &&
           bench_http2_send(peer);
}

static void on_end(struct bench_http2 *peer, int32_t stream)
{
    (void)stream;
    ((struct connection *)peer)->ended = true;
}

/* ---- Either. Request n goes on connection n, counting round. ---- */

static int send_request(void *context, uint64_t n)
{
    struct client *client = context;
    struct connection *connection = &client->connections[n % client->worker->job->queues];
    bool sent;

    memcpy(client->request + client->len - TENSOR_BYTES, bench_payload(n), TENSOR_BYTES);
    connection->ended = false;
    connection->peer.received.len = 0;
    sent = client->is_grpc ? send_grpc(client, &connection->peer)
                           : send(connection->peer.socket, client->request, client->len,
                                  MSG_NOSIGNAL) == (ssize_t)client->len;
    return sent ? RINGD_OK : rd_fail_errno(client->worker->err, "sending a request");
}

static int receive_response(void *context, uint64_t n)
{
    struct client *client = context;
    struct connection *connection = &client->connections[n % client->worker->job->queues];
    const struct rd_buffer *received = &connection->peer.received;

    while (!connection->ended)
        if (!(client->is_grpc ? bench_http2_receive(&connection->peer) : receive_http(connection)))
            return rd_fail_errno(client->worker->err, "waiting for a response");
    if (received->len < TENSOR_BYTES)
        return rd_fail(client->worker->err, RINGD_E_BAD_PAYLOAD, "a response has no tensor");
    return bench_check(client->worker, n, received->data + received->len - TENSOR_BYTES,
                       TENSOR_BYTES);
}

static int call(void *client, uint64_t n)
{
    int status = send_request(client, n);

    return status ? status : receive_response(client, n);
}

int bench_inference_call(struct bench_worker *worker)
{
    struct client client = {worker, .is_grpc = worker->job->transport == BENCH_GRPC};
    unsigned count = worker->job->queues, opened = 0;
    int status = RINGD_OK;

    (client.is_grpc ? write_grpc_request : write_http_request)(&client);
    while (!status && opened < count) {
        struct bench_http2 *peer = &client.connections[opened++].peer;

        peer->on_end = on_end;
        peer->socket = bench_dial((unsigned)strtoul(worker->shared->address, NULL, 10));
        if (peer->socket < 0 || (client.is_grpc && !bench_http2_open(peer, false)))
            status = rd_fail_errno(worker->err, "connecting to port %s", worker->shared->address);
    }
    if (!status) {
        bench_await_go(worker);
        status =
            count == 1
                ? bench_time_calls(worker, &(struct bench_calls){&client, NULL, call, .weight = 1})
                : bench_time_stream(worker,
                                    &(struct bench_stream){&client, send_request, receive_response,
                                                           count, .weight = 1});
    }
    while (opened)
        bench_http2_close(&client.connections[--opened].peer);
    return status;
}
