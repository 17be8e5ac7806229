/* What the gRPC client and the bare gRPC echo share. */
#include "tests/bench/http2.h"

#include <sys/socket.h>
#include <unistd.h>

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t len, void *peer)
{
    (void)session, (void)flags, (void)id;
    rd_buffer_append(&((struct bench_http2 *)peer)->received, data, len);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
    struct bench_http2 *peer = arg;

    (void)session;
    if (frame->hd.stream_id && frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        peer->on_end(peer, frame->hd.stream_id);
    return 0;
}

bool bench_http2_open(struct bench_http2 *peer, bool is_server)
{
    const nghttp2_settings_entry setting = {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1};
    nghttp2_session_callbacks *callbacks;
    int error;

    if (nghttp2_session_callbacks_new(&callbacks))
        return false;
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    error = (is_server ? nghttp2_session_server_new : nghttp2_session_client_new)(&peer->session,
                                                                                  callbacks, peer);
    nghttp2_session_callbacks_del(callbacks);
    return !error && !nghttp2_submit_settings(peer->session, 0, &setting, 1);
}

bool bench_http2_send(struct bench_http2 *peer)
{
    struct rd_buffer *unsent = &peer->unsent;
    const uint8_t *data;
    ssize_t len;

    unsent->len = 0;
    while ((len = nghttp2_session_mem_send(peer->session, &data)) > 0)
        rd_buffer_append(unsent, data, (size_t)len);
    return !len && (!unsent->len || send(peer->socket, unsent->data, unsent->len, MSG_NOSIGNAL) ==
                                        (ssize_t)unsent->len);
}

bool bench_http2_receive(struct bench_http2 *peer)
{
    uint8_t data[16384];
    ssize_t len = recv(peer->socket, data, sizeof data, 0);

    return len > 0 && nghttp2_session_mem_recv(peer->session, data, (size_t)len) == len;
}

void bench_http2_close(struct bench_http2 *peer)
{
    nghttp2_session_del(peer->session);
    rd_buffer_free(&peer->received);
    rd_buffer_free(&peer->unsent);
    close(peer->socket);
}
