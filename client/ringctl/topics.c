/* ringctl sub and publish: events as lines of text or JSON, and from them. */
#include <errno.h>
#include <inttypes.h>
#include <msgpack.h>
#include <stdlib.h>
#include <string.h>

#include "client/ringctl/prepared_call.h"
#include "proto/wire/topic.h"

#define STATUS_EVERY_US 200000

/* ---- sub ---- */

/* Raw bytes come out as a bin does: as a string if they are text, and else as an array. */
static json_object *data_of(const ringd_event *event, bool *raw)
{
    struct rd_buffer bin = {0};
    msgpack_packer packer = rd_buffer_packer(&bin);
    json_object *value = NULL;
    struct rd_error ignored;

    /* Not all MessagePack has a form in JSON. */
    *raw = event->flags & RINGD_EVENT_RAW ||
           rd_json_unpack(event->data, event->len, &value, &ignored) != RINGD_OK;
    if (!*raw)
        return value;
    msgpack_pack_bin_with_body(&packer, event->data, event->len);
    if (!bin.failed)
        rd_json_unpack(bin.data, bin.len, &value, &ignored);
    rd_buffer_free(&bin);
    return must(value);
}

static void show_event(json_object *line)
{
    const char *topic = rd_json_string(line, "topic", "");
    uint64_t lost = rd_json_u64(line, "lost", 0);

    if (rd_json_bool(line, "restarted", false))
        say("%s - numbering restarted", topic);
    if (lost)
        say("%s - lost %" PRIu64 " event%s", topic, lost, lost == 1 ? "" : "s");
    say("%s %" PRIu64 " %s", topic, rd_json_u64(line, "seq", 0),
        rd_json_text(json_object_object_get(line, "data"), false));
}

static void print_event(const ringd_event *event)
{
    bool raw;
    json_object *line = must(json_object_new_object()), *data = data_of(event, &raw);

    rd_json_set_string(line, "topic", event->topic);
    rd_json_set_u64(line, "seq", event->seq);
    rd_json_set_u64(line, "epoch", event->epoch);
    rd_json_set_u64(line, "lost", event->lost);
    rd_json_set_bool(line, "restarted", event->flags & RINGD_EVENT_RESTARTED);
    rd_json_set_bool(line, "raw", raw);
    json_object_object_add(line, "data", data);
    print_result(line, show_event);
}

/* Says on standard error when it connects and disconnects, so that a script can wait for that. */
static void report_connection(ringd_subscription *subscription, bool *connected)
{
    bool now = ringd_subscription_status(subscription) == RINGD_OK;

    if (now != *connected)
        print_diagnostics(now ? "ringctl: subscribed" : "ringctl: waiting for the daemon");
    *connected = now;
}

static void print_events(ringd_subscription *subscription, uint64_t count)
{
    const ringd_event *event;
    bool connected = false;

    while (count && !ferror(stdout)) {
        int status;

        report_connection(subscription, &connected);
        status = ringd_next_event(subscription, &event, 0);
        if (status == RINGD_E_AGAIN) {
            fflush(stdout);
            status = ringd_next_event(subscription, &event, STATUS_EVERY_US);
        }
        if (status == RINGD_E_AGAIN)
            continue;
        check(status);
        print_event(event);
        count--;
    }
}

int run_sub(const struct invocation *args)
{
    ringd_subscribe_options options = RINGD_INIT(ringd_subscribe_options);
    ringd_connect_options connect = connect_options(args, args->option[OPTION_EVENTS]);
    const char *const every_topic[] = {""};
    ringd_subscription *subscription;
    uint64_t count = read_number("count", args->option[OPTION_EVENT_COUNT], UINT64_MAX);
    ringd_conn *conn = NULL;

    options.address = args->option[OPTION_EVENTS];
    if (options.address && args->option[OPTION_URL])
        die(RINGD_E_INVALID, "give --url or --events, not both");
    if (options.address)
        options.connect = &connect;
    else
        conn = connect_to_daemon(args);

    check(ringd_subscribe(conn, args->operand_count ? args->operand : every_topic,
                          args->operand_count ? args->operand_count : 1, &options, &subscription));
    ringd_disconnect(conn);
    print_events(subscription, count);
    ringd_unsubscribe(subscription);
    return RINGD_OK;
}

/* ---- publish ---- */

/* Reads no more than it takes to know that there is too much. */
static void read_input(struct rd_buffer *text)
{
    char chunk[1 << 16];
    size_t got;

    while (text->len <= RD_EVENT_MAX_BYTES && (got = fread(chunk, 1, sizeof chunk, stdin)))
        rd_buffer_append(text, chunk, got);
    if (ferror(stdin))
        die(RINGD_E_SYSTEM, "cannot read standard input: %s", strerror(errno));
    if (text->len > RD_EVENT_MAX_BYTES)
        die(RINGD_E_TOO_BIG, "the input is over an event's limit of %u bytes", RD_EVENT_MAX_BYTES);
}

static struct rd_buffer read_data(const char *operand, bool raw)
{
    struct rd_buffer data = {0};
    json_object *value;
    struct rd_error err;

    if (strcmp(operand, "-") == 0)
        read_input(&data);
    else
        rd_buffer_append(&data, operand, strlen(operand));
    if (!raw && !data.failed) {
        if (rd_json_parse_untyped(data.len ? (char *)data.data : "", data.len, &value, &err))
            die(err.status, "without --raw, the data is JSON: %s", err.text);
        rd_buffer_clear(&data);
        rd_json_pack(&data, value);
        json_object_put(value);
    }
    if (rd_buffer_check(&data, &err))
        die_with(&err);
    return data;
}

int run_publish(const struct invocation *args)
{
    bool raw = args->option[OPTION_RAW];
    struct rd_buffer data = read_data(args->operand[1], raw);
    ringd_conn *conn = connect_to_daemon(args);
    ringd_publisher *publisher;

    check(ringd_publisher_open(conn, &publisher));
    check(ringd_publish(publisher, args->operand[0], data.data, data.len,
                        raw ? 0 : RINGD_PUBLISH_MSGPACK));
    ringd_publisher_close(publisher);
    ringd_disconnect(conn);
    rd_buffer_free(&data);
    if (output_json)
        say("{}");
    return RINGD_OK;
}
