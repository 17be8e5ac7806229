/* From a command line to an open queue and a packed request. */
#include "client/ringctl/prepared_call.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/lib/base/endpoint.h"
#include "proto/schema/codec.h"

#define DEFAULT_TIMEOUT_US 10000000

void check(int status)
{
    if (status)
        die(status, "%s", ringd_last_error());
}

/* The environment counts only where it `applies`, so that it can be set once for all addresses. */
static const char *setting(const char *option, const char *variable, bool applies)
{
    const char *value = applies ? getenv(variable) : NULL;

    return option || !value || !*value ? option : value;
}

ringd_connect_options connect_options(const struct invocation *args, const char *url)
{
    const char *const *given = args->option;
    bool tls = url && rd_url_is_tls(url), nats = url && rd_url_is_nats(url);

    return (ringd_connect_options){
        .size = sizeof(ringd_connect_options),
        .tls_ca = setting(given[OPTION_TLS_CA], "RINGD_TLS_CA", tls),
        .tls_cert = setting(given[OPTION_TLS_CERT], "RINGD_TLS_CERT", tls),
        .tls_key = setting(given[OPTION_TLS_KEY], "RINGD_TLS_KEY", tls && !given[OPTION_TLS_CERT]),
        .tls_server_name = setting(given[OPTION_TLS_SERVER_NAME], "RINGD_TLS_SERVER_NAME", tls),
        .nats_credentials = setting(given[OPTION_NATS_CREDENTIALS], "RINGD_NATS_CREDENTIALS", nats),
    };
}

ringd_conn *connect_to_daemon(const struct invocation *args)
{
    const char *url = args->option[OPTION_URL];
    ringd_connect_options options = connect_options(args, url);
    ringd_conn *conn;

    /* Through NATS the connection's timeout bounds replies too, so it must not be the shorter. */
    if (url && rd_url_is_nats(url))
        options.timeout_us = MAX(read_time_us(args->option[OPTION_TIMEOUT], 0), DEFAULT_TIMEOUT_US);
    check(ringd_connect(url, &options, &conn));
    return conn;
}

json_object *look_up(ringd_conn *conn, const char *kernel)
{
    json_object *answer;
    struct rd_error err;
    char *text;

    check(kernel ? ringd_describe(conn, kernel, &text) : ringd_list(conn, &text));
    if (rd_json_parse(text, strlen(text), &answer, &err))
        die_with(&err);
    free(text);
    return answer;
}

int64_t read_time_us(const char *text, int64_t fallback)
{
    static const struct {
        const char *name;
        double us;
    } units[] = {{"", 1e6}, {"s", 1e6}, {"ms", 1e3}, {"us", 1}};
    double number;
    char *unit;

    if (!text)
        return fallback;
    number = strtod(text, &unit);
    for (size_t i = 0; i < sizeof units / sizeof units[0]; i++) {
        double value = number * units[i].us;

        if (!strcmp(unit, units[i].name) && value >= 1 && value < 1e15)
            return (int64_t)value;
    }
    die(RINGD_E_INVALID, "'%s' is not a length of time, such as 2s, 5ms or 80us", text);
}

uint64_t read_number(const char *option, const char *text, uint64_t fallback)
{
    uint64_t number;
    char *end;

    if (!text)
        return fallback;
    errno = 0;
    number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || errno)
        die(RINGD_E_INVALID, "--%s takes a whole number from 0 to 2^64 - 1, not '%s'", option,
            text);
    return number;
}

static void read_request(const char *operand, struct rd_buffer *msgpack)
{
    bool piped = strcmp(operand, "-") == 0;
    char *input = NULL;
    ssize_t len = piped ? getdelim(&input, &(size_t){0}, '\0', stdin) : (ssize_t)strlen(operand);
    struct rd_error err;

    if (len < 0)
        die(RINGD_E_INVALID, "the request: there is nothing on standard input");
    if (rd_json_to_msgpack(piped ? input : operand, (size_t)len, msgpack, &err))
        die(err.status, "the request: %s", err.text);
    free(input);
}

json_object *payload_to_json(const struct rd_type *type, const void *payload, size_t len,
                             const char *what)
{
    struct rd_buffer msgpack = {0};
    json_object *value;
    struct rd_error err;

    if (rd_codec_to_msgpack(type, payload, len, &msgpack, &err) ||
        rd_json_unpack(msgpack.data, msgpack.len, &value, &err))
        die(err.status, "%s: %s", what, err.text);
    rd_buffer_free(&msgpack);
    return value;
}

/* Zeros for the fields that have no default, as a handler may refuse a zero in the others. */
static void blank_request(const struct rd_type *type, struct rd_buffer *msgpack)
{
    void *zeros = must(calloc(1, type->size + 1));
    json_object *value = payload_to_json(type, zeros, type->size, "the request");

    for (uint32_t i = 0; i < type->count; i++)
        if (type->fields[i].default_value)
            json_object_object_del(value, type->fields[i].name);
    rd_json_pack(msgpack, value);
    json_object_put(value);
    free(zeros);
}

static void pack(struct prepared_call *prepared, const char *json)
{
    const struct rd_type *type = prepared->types->request;
    size_t limit = prepared->message->max_request_bytes;
    struct rd_buffer msgpack = {0};
    struct rd_error err;

    prepared->payload = must(calloc(1, limit + type->size + 1));
    if (json)
        read_request(json, &msgpack);
    else
        blank_request(type, &msgpack);
    if (rd_buffer_check(&msgpack, &err) ||
        rd_codec_to_struct(type, msgpack.data, msgpack.len, prepared->payload, limit,
                           &prepared->len, &err))
        die_with(&err);
    rd_buffer_free(&msgpack);
}

void prepared_call_open(struct prepared_call *prepared, const struct invocation *args,
                        const char *json, uint32_t queue_flags)
{
    ringd_queue_options options = RINGD_INIT(ringd_queue_options);
    const char *kernel = args->operand[0], *type = args->option[OPTION_TYPE];
    struct rd_error err;
    json_object *description;
    int index;

    *prepared = (struct prepared_call){.request = RINGD_INIT(ringd_request)};
    prepared->request.key = read_number("key", args->option[OPTION_KEY], 0);
    prepared->timeout_us = read_time_us(args->option[OPTION_TIMEOUT], DEFAULT_TIMEOUT_US);
    prepared->conn = connect_to_daemon(args);
    description = look_up(prepared->conn, kernel);
    if (rd_description_from_json(&prepared->kernel, description, &err) ||
        (index = rd_schema_select(prepared->kernel.schema, type ? type : "", 0, &err)) < 0)
        die_with(&err);
    json_object_put(description);
    prepared->request.type = (uint32_t)index;
    prepared->types = &prepared->kernel.schema->messages[index];
    prepared->message = &prepared->kernel.messages[index];
    pack(prepared, json);

    options.flags = queue_flags;
    options.schema = prepared->kernel.schema->hash;
    check(ringd_open(prepared->conn, kernel, &options, &prepared->queue));
}

void prepared_call_close(struct prepared_call *prepared)
{
    ringd_close(prepared->queue);
    ringd_disconnect(prepared->conn);
    rd_description_release(&prepared->kernel);
    free(prepared->payload);
}
