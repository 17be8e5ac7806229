/*
 * The monitoring endpoints.
 *
 * A connection's thread posts its request to the loop and waits for the answer. So
 * any answer shows that the loop turns, and if none comes, the thread says that the loop is stuck.
 * A connection takes one request and counts as an unfinished handshake, which bounds their number
 * and their time.
 */
#include "daemon/broker/net/http/monitor.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/admin/metrics.h"
#include "daemon/broker/base/log.h"
#include "proto/base/stopwatch.h"

#define STUCK_NS (2 * RD_SECOND)
#define PLAIN_TEXT "text/plain; charset=utf-8"
#define EXPOSITION "text/plain; version=0.0.4; charset=utf-8"

enum endpoint {
    METRICS,
    HEALTHZ,
    READYZ,
    ENDPOINTS,
};

struct rd_monitor_request {
    struct rd_monitor *monitor;
    enum endpoint endpoint;
    char kernel[RD_KERNEL_NAME_MAX + 2]; /* of /readyz/KERNEL; one too long stays so */
    struct rd_task task;
    atomic_uint refs; /* the loop, and the connection's thread */
    sem_t answered;   /* the next two are set */
    bool good;
    char *body;
    SLIST_ENTRY(rd_monitor_request) link;
};

static void drop_request(struct rd_monitor_request *request)
{
    if (--request->refs)
        return;
    sem_destroy(&request->answered);
    free(request->body);
    free(request);
}

/* ---- Answers, on the loop ---- */

/* Takes over `body`, which is NULL for lack of memory. */
static void answer(struct rd_monitor_request *request, bool good, char *body)
{
    request->good = good;
    request->body = body;
    sem_post(&request->answered);
    drop_request(request);
}

static void answer_probe(struct rd_monitor_request *request)
{
    json_object *troubles = rd_health_troubles(request->monitor->clients->admin->health,
                                               *request->kernel ? request->kernel : NULL);
    size_t count = rd_json_length(troubles), len;
    bool good = request->endpoint == HEALTHZ
                    ? rd_health_is_alive(request->monitor->clients->admin->health)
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
    struct rd_monitor *monitor = RD_OWNER(task, struct rd_monitor, sampled);
    char *page = SLIST_EMPTY(&monitor->scrapes) ? NULL : rd_metrics_text(monitor->clients->admin);
    struct rd_monitor_request *request;

    while ((request = SLIST_FIRST(&monitor->scrapes))) {
        SLIST_REMOVE_HEAD(&monitor->scrapes, link);
        answer(request, true, page ? strdup(page) : NULL);
    }
    free(page);
}

static void on_request(struct rd_task *task)
{
    struct rd_monitor_request *request = RD_OWNER(task, struct rd_monitor_request, task);
    struct rd_monitor *monitor = request->monitor;

    if (monitor->closed) {
        answer(request, false, strdup("stopping: this listener is closing\n"));
    } else if (request->endpoint != METRICS) {
        answer_probe(request);
    } else {
        if (SLIST_EMPTY(&monitor->scrapes))
            rd_sampler_refresh(request->monitor->clients->admin->sampler, &monitor->sampled);
        SLIST_INSERT_HEAD(&monitor->scrapes, request, link);
    }
}

/* ---- On libmicrohttpd's threads ---- */

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
                               const char *body)
{
    struct rd_buffer text = {.failed = !body};

    rd_buffer_append(&text, body, body ? strlen(body) : 0);
    return rd_http_respond(connection, status, &text,
                           (const char *[]){"Content-Type", type, "Connection", "close", NULL});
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
static bool is_answered_in_time(struct rd_monitor_request *request)
{
    for (struct rd_stopwatch wait = rd_stopwatch_start(); rd_stopwatch_within(&wait, STUCK_NS);) {
        struct timespec until = rd_timespec(wait.read_at + STUCK_NS / 8);

        if (sem_clockwait(&request->answered, CLOCK_MONOTONIC, &until) == 0)
            return true;
    }
    return false;
}

static enum MHD_Result ask_loop(struct rd_monitor *monitor, struct MHD_Connection *connection,
                                enum endpoint endpoint, const char *kernel)
{
    struct rd_monitor_request *request = malloc(sizeof *request);
    enum MHD_Result result;

    if (!request)
        return MHD_NO;
    *request = (struct rd_monitor_request){
        .monitor = monitor, .endpoint = endpoint, .task.run = on_request, .refs = 2};
    rd_printable(request->kernel, sizeof request->kernel, kernel, strlen(kernel));
    sem_init(&request->answered, 0, 0);
    rd_post(monitor->clients->admin->registry->loop, &request->task);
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
static enum MHD_Result on_headers(void *monitor, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *upload,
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
    return ask_loop(monitor, connection, endpoint, kernel);
}

/* ---- The listener ---- */

int rd_monitor_listen(struct rd_monitor *monitor, const char *url, struct rd_error *err)
{
    static const struct rd_http_site site = {sizeof(struct rd_client), .on_request = on_headers};
    struct rd_http_server *started = NULL;
    char bound[PATH_MAX] = "";

    if (strcmp(url, monitor->wanted) == 0 || strcmp(url, monitor->url) == 0)
        return 0;
    monitor->sampled.run = answer_scrapes;
    if (*url && !(started = rd_http_start(monitor->clients, url, &site, monitor, bound, err)))
        return rd_error_prefix(err, "metrics: ");
    rd_http_stop(monitor->server);
    monitor->server = started;
    snprintf(monitor->wanted, sizeof monitor->wanted, "%s", url);
    memcpy(monitor->url, bound, sizeof bound);
    if (started)
        rd_log("metrics on %s/metrics", bound);
    return 0;
}

void rd_monitor_close(struct rd_monitor *monitor)
{
    answer_scrapes(&monitor->sampled);
    monitor->closed = true;
    rd_http_stop(monitor->server);
    monitor->server = NULL;
}
