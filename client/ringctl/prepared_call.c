/* From a command line to an open queue and a packed request. */
#include "client/ringctl/prepared_call.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/base/endpoint.h"
#include "proto/schema/codec.h"

#define DEFAULT_TIMEOUT_US 10000000

int check(int status)
{
    return status ? fail(status, "%s", ringd_last_error()) : RINGD_OK;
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

int connect_to_daemon(const struct invocation *args, ringd_conn **conn)
{
    const char *url = args->option[OPTION_URL];
    ringd_connect_options options = connect_options(args, url);
    int status = RINGD_OK;

    /* Through NATS the connection's timeout bounds replies too, so it must not be the shorter. */
    if (url && rd_url_is_nats(url)) {
        status = read_time(args->option[OPTION_TIMEOUT], &options.timeout_us);
        if (options.timeout_us < DEFAULT_TIMEOUT_US)
            options.timeout_us = DEFAULT_TIMEOUT_US;
    }
    return status ? status : check(ringd_connect(url, &options, conn));
}

int look_up(const struct invocation *args, const char *kernel, ringd_conn **conn,
            json_object **answer)
{
    struct rd_error err;
    char *text;
    int status;

    if ((status = connect_to_daemon(args, conn)) ||
        (status = check(kernel ? ringd_describe(*conn, kernel, &text) : ringd_list(*conn, &text))))
        return status;
    status = rd_json_parse(text, strlen(text), answer, &err);
    free(text);
    return status ? fail_with(&err) : RINGD_OK;
}

int read_time(const char *text, int64_t *us)
{
    static const struct {
        const char *name;
        double us;
    } units[] = {{"", 1e6}, {"s", 1e6}, {"ms", 1e3}, {"us", 1}};
    double number;
    char *unit;

    if (!text)
        return RINGD_OK;
    number = strtod(text, &unit);
    for (size_t i = 0; i < sizeof units / sizeof units[0]; i++) {
        double value = number * units[i].us;

        if (!strcmp(unit, units[i].name) && value >= 1 && value < 1e15) {
            *us = (int64_t)value;
            return RINGD_OK;
        }
    }
    return fail(RINGD_E_INVALID, "'%s' is not a length of time, such as 2s, 5ms or 80us", text);
}

int read_number(const char *option, const char *text, uint64_t *number)
{
    char *end;

    if (!text)
        return RINGD_OK;
    errno = 0;
    *number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || errno)
        return fail(RINGD_E_INVALID, "--%s takes a whole number from 0 to 2^64 - 1, not '%s'",
                    option, text);
    return RINGD_OK;
}

static int read_json(const char *operand, json_object **value, struct rd_error *err)
{
    char *input = NULL;
    size_t size = 0;
    ssize_t len;
    int status;

    if (strcmp(operand, "-"))
        return rd_json_parse(operand, strlen(operand), value, err);
    len = getdelim(&input, &size, '\0', stdin);
    if (len < 0)
        status = rd_fail(err, RINGD_E_INVALID, "there is nothing on standard input");
    else
        status = rd_json_parse(input, (size_t)len, value, err);
    free(input);
    return status;
}

int payload_to_json(const struct rd_type *type, const void *payload, size_t len,
                    json_object **value, struct rd_error *err)
{
    struct rd_buffer msgpack = {0};
    bool failed = rd_codec_to_msgpack(type, payload, len, &msgpack, err) ||
                  rd_buffer_check(&msgpack, err) ||
                  rd_json_unpack(msgpack.data, msgpack.len, value, err);

    rd_buffer_free(&msgpack);
    return failed ? err->status : RINGD_OK;
}

/* Zeros for the fields that have no default, as a handler may refuse a zero in the others. */
static int blank_request(const struct rd_type *type, json_object **value, struct rd_error *err)
{
    void *zeros = must(calloc(1, type->size + 1));
    int status = payload_to_json(type, zeros, type->size, value, err);

    for (uint32_t i = 0; !status && i < type->count; i++)
        if (type->fields[i].default_value)
            json_object_object_del(*value, type->fields[i].name);
    free(zeros);
    return status;
}

static int pack(struct prepared_call *prepared, const char *json, struct rd_error *err)
{
    const struct rd_type *type = prepared->types->request;
    size_t limit = prepared->message->max_request_bytes;
    struct rd_buffer msgpack = {0};
    json_object *value = NULL;
    int status;

    prepared->payload = must(calloc(1, limit + type->size + 1));
    if (json ? read_json(json, &value, err) : blank_request(type, &value, err))
        return rd_error_prefix(err, "the request: ");
    rd_json_pack(&msgpack, value);
    if (!(status = rd_buffer_check(&msgpack, err)))
        status = rd_codec_to_struct(type, msgpack.data, msgpack.len, prepared->payload, limit,
                                    &prepared->len, err);
    rd_buffer_free(&msgpack);
    json_object_put(value);
    return status;
}

int look_up_kernel(const struct invocation *args, ringd_conn **conn, struct rd_description *kernel)
{
    json_object *answer = NULL;
    struct rd_error err;
    int status = look_up(args, args->operand[0], conn, &answer);

    if (!status && rd_description_from_json(kernel, answer, &err))
        status = fail_with(&err);
    json_object_put(answer);
    return status;
}

static int choose_message(struct prepared_call *prepared, const char *name, struct rd_error *err)
{
    int index = rd_schema_select(prepared->kernel.schema, name ? name : "", 0, err);

    if (index < 0)
        return index;
    prepared->request.type = (uint32_t)index;
    prepared->types = &prepared->kernel.schema->messages[index];
    prepared->message = &prepared->kernel.messages[index];
    return RINGD_OK;
}

int prepared_call_open(struct prepared_call *prepared, const struct invocation *args,
                       const char *json, uint32_t queue_flags)
{
    ringd_queue_options options = RINGD_INIT(ringd_queue_options);
    const char *kernel = args->operand[0];
    struct rd_error err;
    int status;

    *prepared = (struct prepared_call){.request = RINGD_INIT(ringd_request),
                                       .timeout_us = DEFAULT_TIMEOUT_US};
    if ((status = read_number("key", args->option[OPTION_KEY], &prepared->request.key)) ||
        (status = read_time(args->option[OPTION_TIMEOUT], &prepared->timeout_us)) ||
        (status = look_up_kernel(args, &prepared->conn, &prepared->kernel)))
        return status;
    if (choose_message(prepared, args->option[OPTION_TYPE], &err) || pack(prepared, json, &err))
        return fail_with(&err);

    options.flags = queue_flags;
    options.schema = prepared->kernel.schema->hash;
    return check(ringd_open(prepared->conn, kernel, &options, &prepared->queue));
}

void prepared_call_close(struct prepared_call *prepared)
{
    ringd_close(prepared->queue);
    ringd_disconnect(prepared->conn);
    rd_description_release(&prepared->kernel);
    free(prepared->payload);
}
