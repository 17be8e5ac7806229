/*
 * The monitoring endpoints, on NNG's HTTP server.
 *
 * A request comes on an NNG thread and waits in a list for the loop, which has the answers. So any
 * answer shows that the loop turns, and if none comes, a timer of NNG's says that it is stuck.
 *
 * NNG tells nothing of its connections, and never ends an idle one. So each takes one request, and
 * is to the gate a handshake that never ends, which bounds their number and their time.
 *
 * Stopping a server frees its requests' aios, finished or not; it waits only for handlers that are
 * running. So a server is retired first: its handlers list nothing more, and the lists are emptied.
 */
#include "daemon/broker/monitor/http.h"

#include <arpa/inet.h>
#include <nng/nng.h>
#include <nng/supplemental/http/http.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/calls/pipes.h"
#include "daemon/broker/guard/gate.h"
#include "daemon/broker/log.h"
#include "daemon/broker/monitor/health.h"
#include "daemon/broker/monitor/metrics.h"
#include "daemon/broker/monitor/sampler.h"
#include "proto/clock.h"
#include "proto/json.h"
#include "proto/names.h"

#define STUCK_MS 2000
#define LOOK_MS 250
#define PLAIN_TEXT "text/plain; charset=utf-8"
#define EXPOSITION "text/plain; version=0.0.4; charset=utf-8"

enum endpoint {
    METRICS,
    HEALTHZ,
    READYZ,
    ENDPOINTS,
};

static const char *const paths[ENDPOINTS] = {"/metrics", "/healthz", "/readyz"};

/* A handler's data. */
struct route {
    enum endpoint endpoint;
    unsigned server; /* which one, counting from 1 */
};

struct request {
    nng_aio *aio;
    enum endpoint endpoint;
    char kernel[RD_KERNEL_NAME_MAX + 2]; /* of /readyz/KERNEL; one too long stays so */
    uint64_t received_ns;
    STAILQ_ENTRY(request) link;
};

STAILQ_HEAD(requests, request);

static nng_http_server *server;
static unsigned servers; /* started so far */
static struct rd_http_settings current;
static char bound[sizeof current.url + sizeof "65535"];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these */
static struct requests probes = STAILQ_HEAD_INITIALIZER(probes);
static struct requests scrapes = STAILQ_HEAD_INITIALIZER(scrapes);
static nng_aio *timer;
static unsigned retired; /* servers up to this one */
static bool posted, timing, closed;

/* ---- Answers ---- */

static void respond(nng_aio *aio, bool good, const char *type, const char *body)
{
    nng_http_res *response = NULL;
    int error = body ? nng_http_res_alloc(&response) : NNG_ENOMEM;

    if (!error)
        error = nng_http_res_set_status(response, good ? NNG_HTTP_STATUS_OK
                                                       : NNG_HTTP_STATUS_SERVICE_UNAVAILABLE);
    if (!error)
        error = nng_http_res_set_header(response, "Content-Type", type);
    if (!error)
        error = nng_http_res_set_header(response, "Connection", "close");
    if (!error)
        error = nng_http_res_copy_data(response, body, strlen(body));
    if (error && response)
        nng_http_res_free(response);
    nng_aio_set_output(aio, 0, error ? NULL : response);
    nng_aio_finish(aio, error);
}

/* With the lock. The oldest, if it was received by then; for the caller to answer and free. */
static struct request *take(struct requests *list, uint64_t by_ns)
{
    struct request *request = STAILQ_FIRST(list);

    if (!request || request->received_ns > by_ns)
        return NULL;
    STAILQ_REMOVE_HEAD(list, link);
    return request;
}

/* With the lock, so that nobody who finds a list empty has any of its requests to wait for. */
static void answer_all(struct requests *list, uint64_t by_ns, bool good, const char *type,
                       const char *body)
{
    for (struct request *request; (request = take(list, by_ns)); free(request))
        respond(request->aio, good, type, body);
}

/* ---- On the loop ---- */

static void answer_probe(const struct request *request)
{
    json_object *troubles = rd_health_troubles(*request->kernel ? request->kernel : NULL);
    size_t count = rd_json_length(troubles), len;
    bool good = request->endpoint == HEALTHZ ? rd_health_is_alive() : count == 0;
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
    respond(request->aio, good, PLAIN_TEXT, body);
    free(body);
    json_object_put(troubles);
}

static void answer_probes(void)
{
    for (uint64_t now = rd_now_ns();;) {
        struct request *request;

        pthread_mutex_lock(&lock);
        request = take(&probes, now);
        pthread_mutex_unlock(&lock);
        if (!request)
            return;
        answer_probe(request);
        free(request);
    }
}

static bool is_scraped(void)
{
    bool scraped;

    pthread_mutex_lock(&lock);
    scraped = !STAILQ_EMPTY(&scrapes);
    pthread_mutex_unlock(&lock);
    return scraped;
}

static void answer_scrapes(void)
{
    char *body;

    if (!is_scraped())
        return;
    body = rd_metrics_text();
    pthread_mutex_lock(&lock);
    answer_all(&scrapes, UINT64_MAX, true, EXPOSITION, body);
    pthread_mutex_unlock(&lock);
    free(body);
}

static bool sampling;

static void on_sampled(struct rd_task *task)
{
    (void)task;
    sampling = false;
    answer_scrapes();
}

static void on_requests(struct rd_task *task)
{
    static struct rd_task sampled = {.run = on_sampled};

    (void)task;
    pthread_mutex_lock(&lock);
    posted = false;
    pthread_mutex_unlock(&lock);
    answer_probes();
    if (!sampling && is_scraped()) {
        sampling = true;
        rd_sampler_refresh(&sampled);
    }
}

/* ---- On NNG's threads ---- */

/* With the lock. */
static void keep_time(void)
{
    if (timing || closed || (STAILQ_EMPTY(&probes) && STAILQ_EMPTY(&scrapes)))
        return;
    timing = true;
    nng_sleep_aio(LOOK_MS, timer);
}

static void on_timer(void *unused)
{
    static const char stuck[] = "loop_stuck: the daemon's main thread does not answer\n";
    uint64_t overdue = rd_now_ns() - STUCK_MS * RD_MS;

    (void)unused;
    pthread_mutex_lock(&lock);
    answer_all(&probes, overdue, false, PLAIN_TEXT, stuck);
    answer_all(&scrapes, overdue, false, PLAIN_TEXT, stuck);
    timing = false;
    keep_time();
    pthread_mutex_unlock(&lock);
}

static void read_kernel(struct request *request, const char *uri)
{
    static const char before[] = "/readyz/";
    const char *at = strstr(uri, before);

    if (at && at < strchrnul(uri, '?')) {
        at += strlen(before);
        snprintf(request->kernel, sizeof request->kernel, "%.*s", (int)strcspn(at, "?"), at);
    }
}

static void on_request(nng_aio *aio)
{
    static struct rd_task task = {.run = on_requests};
    const struct route *route = nng_http_handler_get_data(nng_aio_get_input(aio, 1));
    struct request *request = calloc(1, sizeof *request);
    bool listed;

    if (!request) {
        nng_aio_finish(aio, NNG_ENOMEM);
        return;
    }
    request->aio = aio;
    request->endpoint = route->endpoint;
    if (request->endpoint == READYZ)
        read_kernel(request, nng_http_req_get_uri(nng_aio_get_input(aio, 0)));

    pthread_mutex_lock(&lock);
    if ((listed = route->server > retired)) {
        struct requests *list = request->endpoint == METRICS ? &scrapes : &probes;

        request->received_ns = rd_now_ns();
        STAILQ_INSERT_TAIL(list, request, link);
        if (!posted)
            rd_post(&task);
        posted = true;
        keep_time();
    }
    pthread_mutex_unlock(&lock);
    if (!listed) {
        free(request);
        respond(aio, false, PLAIN_TEXT, "stopping: this listener is closing\n");
    }
}

/* ---- The listener ---- */

static int add_endpoint(nng_http_server *to, enum endpoint endpoint)
{
    struct route *route = malloc(sizeof *route);
    nng_http_handler *handler;
    int error = route ? nng_http_handler_alloc(&handler, paths[endpoint], on_request) : NNG_ENOMEM;

    if (error) {
        free(route);
        return error;
    }
    *route = (struct route){endpoint, servers};
    nng_http_handler_set_data(handler, route, free); /* which only a handler in use refuses */
    if ((error = nng_http_handler_collect_body(handler, true, 0)) ||
        (endpoint == READYZ && (error = nng_http_handler_set_tree(handler))) ||
        (error = nng_http_server_add_handler(to, handler)))
        nng_http_handler_free(handler);
    return error;
}

static int start_guarded(nng_http_server *fresh)
{
    nng_sockaddr own;
    int error;

    rd_gate_shut(true);
    error = nng_http_server_start(fresh);
    if (!error && (nng_http_server_get_addr(fresh, &own) || !rd_pipes_guard(&own, RD_VIA_TCP))) {
        nng_http_server_stop(fresh);
        error = NNG_ENOMEM;
    }
    rd_gate_shut(false);
    return error;
}

static int start(const char *url, nng_http_server **started)
{
    nng_url *parts;
    int error = timer ? 0 : nng_aio_alloc(&timer, on_timer, NULL);

    if (error || (error = nng_url_parse(&parts, url)))
        return error;
    error = nng_http_server_hold(started, parts);
    nng_url_free(parts);
    if (error)
        return error;
    servers++;
    for (int i = 0; i < ENDPOINTS && !error; i++)
        error = add_endpoint(*started, i);
    if (error || (error = start_guarded(*started)))
        nng_http_server_release(*started);
    return error;
}

/* Retires every server but the `kept` newest, and stops the one that was listening. */
static void stop(unsigned kept)
{
    if (!server)
        return;
    pthread_mutex_lock(&lock);
    retired = servers - kept;
    pthread_mutex_unlock(&lock);
    answer_probes();
    answer_scrapes();
    nng_http_server_stop(server);
    nng_http_server_release(server);
    server = NULL;
}

static void announce(void)
{
    nng_sockaddr address = {0};

    nng_http_server_get_addr(server, &address);
    snprintf(
        bound, sizeof bound, "%.*s:%u", (int)(strrchr(current.url, ':') - current.url), current.url,
        ntohs(address.s_family == NNG_AF_INET6 ? address.s_in6.sa_port : address.s_in.sa_port));
    rd_log("metrics on %s/metrics", bound);
}

int rd_http_listen(const struct rd_http_settings *settings, struct rd_error *err)
{
    nng_http_server *started = NULL;
    int error;

    if (strcmp(settings->url, current.url) == 0 || (server && strcmp(settings->url, bound) == 0))
        return 0;
    if (*settings->url && (error = start(settings->url, &started)))
        return rd_fail(err, RINGD_E_SYSTEM, "metrics: cannot listen on %s: %s", settings->url,
                       nng_strerror(error));
    stop(started ? 1 : 0);
    server = started;
    current = *settings;
    if (server)
        announce();
    return 0;
}

const char *rd_http_url(void)
{
    return server ? bound : NULL;
}

void rd_http_close(void)
{
    stop(0);
    pthread_mutex_lock(&lock);
    closed = true;
    pthread_mutex_unlock(&lock);
    if (timer) {
        nng_aio_stop(timer);
        nng_aio_free(timer);
    }
}
