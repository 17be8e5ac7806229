/*
 * The monitoring endpoints, on libmicrohttpd.
 *
 * Each connection has a thread, which posts its request to the loop and waits for the answer. So
 * any answer shows that the loop turns, and if none comes, the thread says that the loop is stuck.
 * A connection takes one request and counts as an unfinished handshake, which bounds their number
 * and their time.
 */
#include "daemon/broker/net/http.h"

#include <microhttpd.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/admin/metrics.h"
#include "daemon/broker/base/log.h"
#include "daemon/broker/net/listener.h"
#include "proto/base/stopwatch.h"

#define STUCK_NS (2 * RD_SECOND)
#define HEADER_BYTES ((size_t)32 << 10) /* all of a connection's memory, so also its headers' */
#define STACK_BYTES ((size_t)256 << 10)
#define PLAIN_TEXT "text/plain; charset=utf-8"
#define EXPOSITION "text/plain; version=0.0.4; charset=utf-8"

enum endpoint {
    METRICS,
    HEALTHZ,
    READYZ,
    ENDPOINTS,
};

struct rd_http_server {
    struct MHD_Daemon *daemon;
    int socket;
    uv_work_t stop;
};

struct rd_http_request {
    struct rd_http *http;
    enum endpoint endpoint;
    char kernel[RD_KERNEL_NAME_MAX + 2]; /* of /readyz/KERNEL; one too long stays so */
    struct rd_task task;
    atomic_uint refs; /* the loop, and the connection's thread */
    sem_t answered;   /* the next two are set */
    bool good;
    char *body;
    SLIST_ENTRY(rd_http_request) link;
};

static void drop_request(struct rd_http_request *request)
{
    if (--request->refs)
        return;
    sem_destroy(&request->answered);
    free(request->body);
    free(request);
}

/* ---- Answers, on the loop ---- */

/* Takes over `body`, which is NULL for lack of memory. */
static void answer(struct rd_http_request *request, bool good, char *body)
{
    request->good = good;
    request->body = body;
    sem_post(&request->answered);
    drop_request(request);
}

static void answer_probe(struct rd_http_request *request)
{
    json_object *troubles =
        rd_health_troubles(request->http->admin->health, *request->kernel ? request->kernel : NULL);
    size_t count = rd_json_length(troubles), len;
    bool good = request->endpoint == HEALTHZ ? rd_health_is_alive(request->http->admin->health)
                                             : count == 0;
    char *body = NULL;
    FILE *out = open_memstream(&body, &len);

    if (out) {
        fputs(good ? "ok\n" : "", out);
        for (size_t i = 0; i < count; i++) {
            json_object *trouble = json_object_array_get_idx(troubles, i);

            fprintf(out, "%s: %s\n", rd_json_string(trouble, "reason", ""),
                    rd_json_string(trouble, "message", ""));
        }
        fclose(out);
    }
    answer(request, good, body);
    json_object_put(troubles);
}

static void answer_scrapes(struct rd_task *task)
{
    struct rd_http *http = RD_OWNER(task, struct rd_http, sampled);
    char *page = SLIST_EMPTY(&http->scrapes) ? NULL : rd_metrics_text(http->admin);
    struct rd_http_request *request;

    while ((request = SLIST_FIRST(&http->scrapes))) {
        SLIST_REMOVE_HEAD(&http->scrapes, link);
        answer(request, true, page ? strdup(page) : NULL);
    }
    free(page);
}

static void on_request(struct rd_task *task)
{
    struct rd_http_request *request = RD_OWNER(task, struct rd_http_request, task);
    struct rd_http *http = request->http;

    if (http->closed) {
        answer(request, false, strdup("stopping: this listener is closing\n"));
    } else if (request->endpoint != METRICS) {
        answer_probe(request);
    } else {
        if (SLIST_EMPTY(&http->scrapes))
            rd_sampler_refresh(request->http->admin->sampler, &http->sampled);
        SLIST_INSERT_HEAD(&http->scrapes, request, link);
    }
}

/* ---- On libmicrohttpd's threads ---- */

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
                               const char *body)
{
    struct MHD_Response *response =
        body ? MHD_create_response_from_buffer(strlen(body), (void *)body, MHD_RESPMEM_MUST_COPY)
             : NULL;
    bool queued = response && MHD_add_response_header(response, "Content-Type", type) &&
                  MHD_add_response_header(response, "Connection", "close") &&
                  MHD_queue_response(connection, status, response);

    MHD_destroy_response(response);
    return queued ? MHD_YES : MHD_NO;
}

/* Gives what follows the endpoint's path and a slash. ENDPOINTS if there is none. */
static enum endpoint find_endpoint(const char *path, const char **kernel)
{
    static const char *const paths[ENDPOINTS] = {"/metrics", "/healthz", "/readyz"};

    for (enum endpoint each = 0; each < ENDPOINTS; each++) {
        size_t len = strlen(paths[each]);

        if (strncmp(path, paths[each], len) != 0 || (path[len] && path[len] != '/'))
            continue;
        *kernel = path + len + (path[len] == '/');
        if (each == READYZ || !**kernel)
            return each;
    }
    return ENDPOINTS;
}

/* Waits in steps, so that time for which the whole daemon was suspended does not count. */
static bool is_answered_in_time(struct rd_http_request *request)
{
    for (struct rd_stopwatch wait = rd_stopwatch_start(); rd_stopwatch_within(&wait, STUCK_NS);) {
        struct timespec until = rd_timespec(wait.read_at + STUCK_NS / 8);

        if (sem_clockwait(&request->answered, CLOCK_MONOTONIC, &until) == 0)
            return true;
    }
    return false;
}

static enum MHD_Result ask_loop(struct rd_http *http, struct MHD_Connection *connection,
                                enum endpoint endpoint, const char *kernel)
{
    struct rd_http_request *request = malloc(sizeof *request);
    enum MHD_Result result;

    if (!request)
        return MHD_NO;
    *request = (struct rd_http_request){
        .http = http, .endpoint = endpoint, .task.run = on_request, .refs = 2};
    rd_printable(request->kernel, sizeof request->kernel, kernel, strlen(kernel));
    sem_init(&request->answered, 0, 0);
    rd_post(http->admin->registry->loop, &request->task);
    if (!is_answered_in_time(request))
        result = respond(connection, MHD_HTTP_SERVICE_UNAVAILABLE, PLAIN_TEXT,
                         "loop_stuck: the daemon's main thread does not answer\n");
    else
        result =
            respond(connection, request->good ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE,
                    request->good && endpoint == METRICS ? EXPOSITION : PLAIN_TEXT, request->body);
    drop_request(request);
    return result;
}

/* Called once the headers are in. Answering at once leaves any body unread. */
static enum MHD_Result on_headers(void *http, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_len, /* NOLINT(readability-non-const-parameter) */
                                  void **context)
{
    const char *kernel = "";
    enum endpoint endpoint = find_endpoint(path, &kernel);

    (void)version;
    (void)upload;
    (void)upload_len;
    (void)context;
    if (endpoint == ENDPOINTS)
        return respond(connection, MHD_HTTP_NOT_FOUND, PLAIN_TEXT,
                       "no such page; there are /metrics, /healthz and /readyz\n");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, PLAIN_TEXT, "use GET\n");
    return ask_loop(http, connection, endpoint, kernel);
}

/* libmicrohttpd reports a connection's end before it closes the socket. */
static void on_connection(void *handshakes, struct MHD_Connection *connection, void **handshake,
                          enum MHD_ConnectionNotificationCode event)
{
    struct rd_identity who;
    int socket;

    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (*handshake)
            rd_handshake_end(handshakes, *handshake);
        free(*handshake);
        return;
    }
    socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *handshake = calloc(1, sizeof(struct rd_handshake));
    if (!*handshake || !rd_identity_of_socket(&who, socket, RD_VIA_TCP) ||
        !rd_handshake_begin(handshakes, *handshake, socket, &who))
        shutdown(socket, SHUT_RDWR);
}

/* ---- The listener ---- */

static struct rd_http_server *start(struct rd_http *http, const char *url, char bound[PATH_MAX],
                                    struct rd_error *err)
{
    struct rd_http_server *server = calloc(1, sizeof *server);

    if (!server) {
        rd_fail_errno(err, "cannot listen on %s", url);
    } else if ((server->socket = rd_listen(url, SOCK_STREAM, 0, bound, err)) >= 0) {
        /* The socket is libmicrohttpd's from here until it is quiesced. */
        server->daemon = MHD_start_daemon(
            MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL,
            NULL, on_headers, http, MHD_OPTION_LISTEN_SOCKET, server->socket,
            MHD_OPTION_NOTIFY_CONNECTION, on_connection, http->handshakes,
            MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEADER_BYTES, MHD_OPTION_THREAD_STACK_SIZE,
            STACK_BYTES, MHD_OPTION_END);
        if (server->daemon)
            return server;
        rd_fail_errno(err, "cannot serve %s", url);
    }
    free(server);
    return NULL;
}

static void join_threads(uv_work_t *work)
{
    MHD_stop_daemon(RD_OWNER(work, struct rd_http_server, stop)->daemon);
}

static void on_stopped(uv_work_t *work, int status)
{
    struct rd_http_server *server = RD_OWNER(work, struct rd_http_server, stop);

    (void)status;
    close(server->socket);
    free(server);
}

/* Frees the port at once. The threads are joined elsewhere, as they may be waiting for the loop. */
static void stop(struct rd_http *http, struct rd_http_server *server)
{
    if (!server)
        return;
    MHD_quiesce_daemon(server->daemon);
    shutdown(server->socket, SHUT_RDWR);
    uv_queue_work(&http->admin->registry->loop->uv, &server->stop, join_threads, on_stopped);
}

int rd_http_listen(struct rd_http *http, const char *url, struct rd_error *err)
{
    struct rd_http_server *started = NULL;
    char bound[PATH_MAX] = "";

    if (strcmp(url, http->wanted) == 0 || strcmp(url, http->url) == 0)
        return 0;
    http->sampled.run = answer_scrapes;
    if (*url && !(started = start(http, url, bound, err)))
        return rd_error_prefix(err, "metrics: ");
    stop(http, http->server);
    http->server = started;
    snprintf(http->wanted, sizeof http->wanted, "%s", url);
    memcpy(http->url, bound, sizeof bound);
    if (started)
        rd_log("metrics on %s/metrics", bound);
    return 0;
}

void rd_http_close(struct rd_http *http)
{
    answer_scrapes(&http->sampled);
    http->closed = true;
    stop(http, http->server);
    http->server = NULL;
}
