/*
 * The baselines for an `infer`: echoes on libmicrohttpd and on nghttp2, with a thread for each
 * connection as in ringd. They look at no header, path or body, and take one request at a time.
 */
#include <microhttpd.h>
#include <nghttp2/nghttp2.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/http2.h"
#include "tests/bench/inference.h"

static _Thread_local struct rd_buffer body;

/* ---- HTTP/1.1 ---- */

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *piece,
                                  size_t *len, void **begun)
{
    struct MHD_Response *response;
    enum MHD_Result result;

    (void)unused, (void)path, (void)method, (void)version;
    if (!*begun || *len) {
        body.len = *begun ? body.len : 0;
        rd_buffer_append(*begun = &body, piece, *len);
        *len = 0;
        return MHD_YES;
    }
    response = MHD_create_response_from_buffer(body.len, body.data, MHD_RESPMEM_PERSISTENT);
    result = MHD_queue_response(connection, MHD_HTTP_OK, response);
    MHD_destroy_response(response);
    return result;
}

int bench_echo_http(int listener, struct rd_error *err)
{
    return MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION, 0, NULL,
                            NULL, on_request, NULL, MHD_OPTION_LISTEN_SOCKET, listener,
                            MHD_OPTION_END)
               ? RINGD_OK
               : rd_fail_errno(err, "starting libmicrohttpd");
}

/* ---- gRPC ---- */

static ssize_t give_body(nghttp2_session *session, int32_t id, uint8_t *out, size_t room,
                         uint32_t *flags, nghttp2_data_source *source, void *arg)
{
    const nghttp2_nv status = bench_header("grpc-status", "0");
    struct rd_buffer *received = source->ptr;
    size_t len = received->len < room ? received->len : room;

    (void)arg;
    memcpy(out, received->data, len);
    received->len = 0;
    *flags = NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return nghttp2_submit_trailer(session, id, &status, 1) ? NGHTTP2_ERR_CALLBACK_FAILURE
                                                           : (ssize_t)len;
}

static void respond(struct bench_http2 *peer, int32_t id)
{
    const nghttp2_nv headers[] = {bench_header(":status", "200"),
                                  bench_header("content-type", "application/grpc")};

    nghttp2_submit_response(peer->session, id, headers, 2,
                            &(nghttp2_data_provider){{.ptr = &peer->received}, give_body});
}

/* Serves one connection, once it has left another thread waiting for the next. */
static void *accept_and_echo(void *listener)
{
    struct bench_http2 peer = {.socket = accept((int)(intptr_t)listener, NULL, NULL),
                               .on_end = respond};
    struct rd_error ignored;

    if (peer.socket >= 0 && !bench_echo_grpc((int)(intptr_t)listener, &ignored) &&
        bench_http2_open(&peer, true))
        while (bench_http2_send(&peer) && bench_http2_receive(&peer))
            continue;
    bench_http2_close(&peer);
    return NULL;
}

int bench_echo_grpc(int listener, struct rd_error *err)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, accept_and_echo, (void *)(intptr_t)listener))
        return rd_fail(err, RINGD_E_SYSTEM, "cannot start a thread");
    return pthread_detach(thread);
}
