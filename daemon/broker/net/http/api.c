/*
 * From an HTTP request to its response, on the connection's thread, which blocks wherever the
 * request has to wait. libmicrohttpd calls on_request() once for the headers, once for each piece
 * of the body, and once at its end. A refused request's body is read and dropped, as a client that
 * is cut off while it sends never sees the answer.
 */
#include "daemon/broker/net/http/api.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/broker/base/address.h"
#include "daemon/broker/net/api/request.h"
#include "daemon/broker/net/http/json.h"
#include "daemon/broker/net/http/routes.h"
#include "proto/base/json_write.h"
#include "proto/base/text.h"

#define HANG_UP_CHECK_NS (100 * RD_MS)
#define FIRST_CHUNKED_BYTES ((size_t)32 << 10)
#define JSON_LENGTH "Inference-Header-Content-Length"

struct http_client {
    struct rd_client client;
    uint64_t requests; /* so far */
    sem_t woken;       /* by the budget, or as its request is done */

    /* The request in hand. */
    bool has_request, wrong_method, is_compressed;
    struct rd_route_match route;
    uint64_t received; /* of its body */
    struct rd_api_request request;
};

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static bool read_number(const char *text, uint64_t *number)
{
    errno = 0;
    *number = strtoull(text, NULL, 10);
    return *text && !text[strspn(text, "0123456789")] && !errno;
}

/* ---- Waiting ---- */

static void on_room(struct rd_requester *requester)
{
    sem_post(&RD_OWNER(requester, struct http_client, client.requester)->woken);
}

static void on_done(struct rd_api_request *request)
{
    sem_post(&RD_OWNER(request, struct http_client, request)->woken);
}

/* False if the client hangs up first. */
static bool wait_until_woken(struct http_client *http)
{
    struct pollfd hang_up = {.fd = http->client.socket, .events = POLLRDHUP};

    for (;;) {
        struct timespec until = rd_timespec(rd_now_ns() + HANG_UP_CHECK_NS);

        if (sem_clockwait(&http->woken, CLOCK_MONOTONIC, &until) == 0)
            return true;
        if (poll(&hang_up, 1, 0) > 0)
            return false;
    }
}

static void wait_until_done(struct http_client *http)
{
    if (wait_until_woken(http))
        return;
    rd_client_hang_up(&http->client);
    while (sem_wait(&http->woken))
        continue;
}

/* ---- The headers ---- */

/* Whether a web page's own name cannot be behind it, as it is when that resolves to loopback. */
static bool is_local_host(const struct rd_http_listener *listener, const char *host)
{
    char name[sizeof listener->host];

    rd_address_host(name, sizeof name, host);
    return *name == '[' || inet_pton(AF_INET, name, &(struct in_addr){0}) == 1 ||
           strcasecmp(name, "localhost") == 0 || strcasecmp(name, listener->host) == 0;
}

static int check_headers(const struct rd_http_listener *listener, struct http_client *http,
                         struct MHD_Connection *connection)
{
    struct rd_error *err = &http->request.error;
    const char *site = header(connection, "Sec-Fetch-Site"), *host = header(connection, "Host");
    const char *encoding = header(connection, "Content-Encoding");
    char shown[80];

    /* A site of "none" is an address that the user typed. */
    if (header(connection, "Origin") || (site && strcmp(site, "none") != 0))
        return rd_refuse_web_page(err);
    if (*listener->host && host && !is_local_host(listener, host))
        return rd_fail(err, RINGD_E_DENIED,
                       "a loopback listener does not answer to the host '%s', which could be a web "
                       "page's; use 127.0.0.1 or localhost",
                       rd_printable(shown, sizeof shown, host, strlen(host)));
    return encoding ? rd_check_encoding(encoding, &http->is_compressed, err) : 0;
}

static int route(struct http_client *http, const char *path, const char *method)
{
    bool is_get = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;

    if (rd_http_route(&http->route, path, &http->request.error))
        return http->request.error.status;
    http->wrong_method = http->route.is_post ? strcmp(method, "POST") != 0 : !is_get;
    if (http->wrong_method)
        return rd_fail(&http->request.error, RINGD_E_INVALID, "this path takes only %s",
                       http->route.is_post ? "POST" : "GET");
    return 0;
}

/* False if the client has hung up. The time that it waits for room is not its own. */
static bool wait_for_room(struct http_client *http, uint64_t len)
{
    while (rd_api_reserve(&http->request, len, true) == RINGD_E_AGAIN) {
        http->client.arriving = 0;
        if (!wait_until_woken(http))
            return false;
        http->client.arriving = ++http->requests;
    }
    return true;
}

/* ---- The body ---- */

/* A chunked body outgrows its room. It cannot wait for more, as it holds what others wait for. */
static void receive(struct http_client *http, const char *piece, size_t len)
{
    struct rd_api_request *request = &http->request;
    uint64_t total = http->received + len, most = http->client.clients->callers->max_message_bytes;

    if (!request->error.status && total > request->room)
        rd_api_reserve(request, MAX(total, MIN(MAX(2 * total, FIRST_CHUNKED_BYTES), most)), false);
    if (!request->error.status)
        memcpy(request->body + http->received, piece, len);
    http->received = total;
}

static const char *body_of(const struct http_client *http)
{
    return http->request.body ? (const char *)http->request.body : "";
}

static void start_infer(struct http_client *http, struct MHD_Connection *connection)
{
    const char *stated = header(connection, JSON_LENGTH);
    struct rd_error *err = &http->request.error;
    struct rd_infer_request infer = {0};
    struct rd_scratch scratch = {0};
    uint64_t json_len = http->received;

    if (!err->status && stated && (!read_number(stated, &json_len) || json_len > http->received))
        rd_fail(err, RINGD_E_BAD_PAYLOAD,
                JSON_LENGTH " must be the length of the JSON, within the body's %" PRIu64 " bytes",
                http->received);
    if (!err->status)
        rd_infer_read_json(&infer, (const uint8_t *)body_of(http), json_len, http->received,
                           &scratch, err);
    rd_api_infer(&http->request, http->route.model, http->route.part, &infer);
    rd_scratch_free(&scratch);
}

struct call_options {
    struct rd_request_header header;
    struct rd_error *err;
};

static int read_option(struct rd_request_header *header, const char *name, const char *value,
                       struct rd_error *err)
{
    uint64_t level, *number;
    char shown[32];

    if (strcmp(name, "priority") == 0) {
        bool negative = rd_skip_prefix(&value, "-");

        if (!read_number(value, &level) || level > (uint64_t)INT8_MAX + negative)
            return rd_fail(err, RINGD_E_INVALID, "priority takes a whole number from -128 to 127");
        header->priority = negative ? -(int32_t)level : (int32_t)level;
        header->has_priority = true;
        return 0;
    }
    if (strcmp(name, "key") == 0) {
        number = &header->key;
        header->has_key = true;
    } else if (strcmp(name, "id") == 0) {
        number = &header->id;
        header->has_id = true;
    } else if (strcmp(name, "client") == 0) {
        number = &header->client;
    } else if (strcmp(name, "timeout_us") == 0) {
        number = &header->timeout_us;
    } else {
        return rd_fail(
            err, RINGD_E_INVALID,
            "there is no option '%s'; there are key, timeout_us, priority, client and id",
            rd_printable(shown, sizeof shown, name, strlen(name)));
    }
    if (!read_number(value, number))
        return rd_fail(err, RINGD_E_INVALID, "%s takes a whole number from 0 to 2^64 - 1", name);
    return 0;
}

/* The query's arguments are keys of a frame's header. */
static enum MHD_Result on_argument(void *arg, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    struct call_options *options = arg;

    (void)kind;
    return read_option(&options->header, name, value ? value : "", options->err) ? MHD_NO : MHD_YES;
}

/* Fails with `status` unless `name` could be a kernel's or a message's. */
static int copy_name(char *out, size_t size, const char *name, int status, struct rd_error *err)
{
    char shown[80];

    if (*name && !rd_name_is_valid(name, strlen(name), size - 1))
        return rd_fail(err, status, "no %s is called '%s'",
                       status == RINGD_E_UNKNOWN_KERNEL ? "kernel" : "message",
                       rd_printable(shown, sizeof shown, name, strlen(name)));
    memcpy(out, name, strlen(name) + 1);
    return 0;
}

static void start_call(struct http_client *http, struct MHD_Connection *connection)
{
    struct rd_error *err = &http->request.error;
    struct call_options options = {.err = err};
    struct rd_request_header *frame = &options.header;
    struct rd_buffer payload = {0};

    if (!err->status &&
        !copy_name(frame->kernel, sizeof frame->kernel, http->route.model, RINGD_E_UNKNOWN_KERNEL,
                   err) &&
        !copy_name(frame->type_name, sizeof frame->type_name, http->route.part,
                   RINGD_E_UNKNOWN_TYPE, err))
        MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, on_argument, &options);
    if (!err->status && frame->client && !frame->has_id)
        rd_fail(err, RINGD_E_INVALID, "client needs an id, which tells its requests apart");
    if (!err->status && http->received)
        rd_json_to_msgpack(body_of(http), http->received, &payload, err);
    rd_api_call(&http->request, *frame, &payload);
    rd_buffer_free(&payload);
}

static void start_report(struct http_client *http)
{
    struct rd_report_query query = {http->route.report, http->route.model, http->route.part, false};
    struct rd_error *err = &http->request.error;
    json_object *body = NULL;

    /* The body of the index is {"ready": true} at most, so a tree of it is small. */
    if (!err->status && query.kind == RD_REPORT_INDEX && http->received &&
        !rd_json_parse(body_of(http), MIN(http->received, 1024), &body, err))
        query.only_ready = rd_json_bool(body, "ready", false);
    json_object_put(body);
    rd_api_report(&http->request, &query);
}

/* ---- The response ---- */

/* A plain call's is that of `ringctl --json`, and any other's the protocol's. */
static void write_error(struct rd_buffer *out, const struct http_client *http)
{
    const struct rd_error *err = &http->request.error;

    rd_buffer_clear(out);
    rd_json_write(out, "{\"error\":");
    if (http->route.kind == RD_ROUTE_CALL) {
        const char *name = rd_status_name(err->status);

        rd_json_write_string(out, name, strlen(name));
        rd_json_write(out, ",\"message\":");
    }
    rd_json_write_string(out, err->text, strlen(err->text));
    rd_json_write(out, "}");
}

/* Returns the status, by which alone a probe's caller goes. */
static unsigned write_report(struct rd_buffer *out, enum rd_report_kind kind, json_object *report)
{
    const char *inner = kind == RD_REPORT_CONFIG  ? "config"
                        : kind == RD_REPORT_INDEX ? "models"
                                                  : NULL;
    const char *text = rd_json_text(inner ? json_object_object_get(report, inner) : report, false);

    out->failed = !text;
    rd_json_write(out, text ? text : "");
    return rd_report_is_probe(kind) &&
                   !rd_json_bool(report, kind == RD_REPORT_LIVE ? "live" : "ready", false)
               ? MHD_HTTP_BAD_REQUEST
               : MHD_HTTP_OK;
}

static enum MHD_Result respond(struct http_client *http, struct MHD_Connection *connection)
{
    struct rd_api_request *request = &http->request;
    const char *headers[7] = {"Content-Type", "application/json"}, **more = headers + 2;
    unsigned status = MHD_HTTP_OK;
    struct rd_buffer body = {0};
    size_t json_len = 0;
    char digits[24];

    if (!rd_api_finish(request)) {
        if (http->route.kind == RD_ROUTE_INFER)
            rd_infer_write_json(&request->infer, request->model.name, request->model.version, &body,
                                &json_len, &request->error);
        else if (http->route.kind == RD_ROUTE_CALL)
            rd_json_from_msgpack(request->reply, request->reply_len, &body, &request->error);
        else
            status = write_report(&body, http->route.report, request->report);
    }
    if (request->error.status) {
        status = rd_api_codes_of(request->error.status).http;
        write_error(&body, http);
    } else if (json_len) {
        snprintf(digits, sizeof digits, "%zu", json_len);
        headers[1] = "application/octet-stream";
        *more++ = JSON_LENGTH;
        *more++ = digits;
    }
    if (http->wrong_method) {
        status = MHD_HTTP_METHOD_NOT_ALLOWED;
        *more++ = "Allow";
        *more++ = http->route.is_post ? "POST" : "GET, HEAD";
    }
    if (http->client.clients->callers->refusing) {
        *more++ = "Connection";
        *more++ = "close";
    }
    body.failed |= !rd_api_answer(request, body.len);
    return rd_http_respond(connection, status, &body, headers);
}

static enum MHD_Result serve(struct http_client *http, struct MHD_Connection *connection)
{
    http->client.arriving = 0;
    if (http->is_compressed && !http->request.error.status &&
        !rd_api_inflate(&http->request, http->received))
        http->received = http->request.room;
    if (http->route.kind == RD_ROUTE_INFER)
        start_infer(http, connection);
    else if (http->route.kind == RD_ROUTE_CALL)
        start_call(http, connection);
    else
        start_report(http);
    wait_until_done(http);
    return respond(http, connection);
}

/* ---- libmicrohttpd's calls ---- */

static void *on_request_line(void *listener, const char *target, struct MHD_Connection *connection)
{
    struct http_client *http = rd_http_client(connection);

    (void)listener;
    (void)target;
    if (http)
        http->client.arriving = ++http->requests;
    return NULL;
}

static enum MHD_Result on_headers(const struct rd_http_listener *listener, struct http_client *http,
                                  struct MHD_Connection *connection, const char *path,
                                  const char *method)
{
    const char *stated = header(connection, "Content-Length");
    uint64_t len = 0;

    if (!http->client.requester.wake) {
        http->client.requester.wake = on_room;
        sem_init(&http->woken, 0, 0);
    }
    if (!rd_client_admit(&http->client))
        return MHD_NO;
    http->request = (struct rd_api_request){.client = &http->client, .done = on_done};
    http->has_request = true;
    http->wrong_method = http->is_compressed = false;
    http->received = 0;
    if (stated)
        read_number(stated, &len);
    if (!route(http, path, method))
        check_headers(listener, http, connection);
    if (!http->request.error.status && len && !wait_for_room(http, len))
        return MHD_NO;
    /* A client that asks first has not begun to send. */
    if (http->request.error.status && header(connection, "Expect"))
        return serve(http, connection);
    return MHD_YES;
}

static enum MHD_Result on_request(void *listener, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *piece, size_t *piece_len, void **context)
{
    struct http_client *http = rd_http_client(connection);

    (void)version;
    if (!http)
        return MHD_NO;
    if (!*context) {
        *context = http;
        return on_headers(listener, http, connection, path, method);
    }
    if (http->request.answered) { /* early, after which libmicrohttpd closes */
        *piece_len = 0;
        return MHD_YES;
    }
    if (!*piece_len)
        return serve(http, connection);
    receive(http, piece, *piece_len);
    *piece_len = 0;
    return MHD_YES;
}

/* The response has been sent, or the connection has failed. */
static void on_completed(void *listener, struct MHD_Connection *connection, void **context,
                         enum MHD_RequestTerminationCode why)
{
    struct http_client *http = *context;

    (void)listener;
    (void)connection;
    (void)why;
    if (http && http->has_request) {
        http->has_request = false;
        rd_api_free(&http->request);
    }
}

int rd_http_listen(struct rd_http_listener *listener, struct rd_clients *clients, const char *url,
                   struct rd_error *err)
{
    static const struct rd_http_site site = {sizeof(struct http_client), on_request_line,
                                             on_request, on_completed};

    if (!rd_address_is_tls(url) && rd_address_is_loopback(url))
        rd_address_host(listener->host, sizeof listener->host, strstr(url, "://") + 3);
    listener->server = rd_http_start(clients, url, &site, listener, listener->url, err);
    return listener->server ? 0 : err->status;
}
