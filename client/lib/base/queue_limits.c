/* A queue's limits, read from its kernel's description and the caller's options. */
#include "client/lib/base/queue_limits.h"

#include <inttypes.h>
#include <string.h>

#include "proto/json.h"
#include "proto/lane_memory.h"

enum {
    ORDER_FLAGS = RINGD_QUEUE_OUT_OF_ORDER | RINGD_QUEUE_IN_ORDER,
    PROFILING_FLAGS = RINGD_QUEUE_PROFILING | RINGD_QUEUE_NO_PROFILING,
    KNOWN_FLAGS = ORDER_FLAGS | PROFILING_FLAGS | RINGD_QUEUE_PRIORITY | RINGD_QUEUE_STOP_ON_ERROR,
};

int rd_queue_options_check(const ringd_queue_options *options, struct rd_error *err)
{
    uint32_t flags = options->flags, unknown = flags & ~(uint32_t)KNOWN_FLAGS;

    if (unknown)
        return rd_fail(err, RINGD_E_INVALID, "libringd %s does not know the queue flags %#x",
                       RINGD_VERSION, unknown);
    if ((flags & ORDER_FLAGS) == ORDER_FLAGS)
        return rd_fail(err, RINGD_E_INVALID,
                       "give RINGD_QUEUE_IN_ORDER or RINGD_QUEUE_OUT_OF_ORDER, not both");
    if ((flags & PROFILING_FLAGS) == PROFILING_FLAGS)
        return rd_fail(err, RINGD_E_INVALID,
                       "give RINGD_QUEUE_PROFILING or RINGD_QUEUE_NO_PROFILING, not both");
    if (options->priority < INT8_MIN || options->priority > INT8_MAX)
        return rd_fail(err, RINGD_E_INVALID, "priority %d is outside -128 to 127",
                       options->priority);
    if (options->priority && !(flags & RINGD_QUEUE_PRIORITY))
        return rd_fail(err, RINGD_E_INVALID, "a priority needs the flag RINGD_QUEUE_PRIORITY");
    if (options->spin_us < 0 && options->spin_us != RINGD_FOREVER &&
        options->spin_us != RINGD_NO_SPIN)
        return rd_fail(err, RINGD_E_INVALID,
                       "spin_us is negative, but neither RINGD_FOREVER nor RINGD_NO_SPIN");
    return RINGD_OK;
}

static void read_message(struct rd_message_limits *limits, json_object *message, bool has_routes)
{
    json_object *request = rd_json_member(message, "request", json_type_object);
    const char *access = rd_json_string(message, "access", "");

    snprintf(limits->name, sizeof limits->name, "%s", rd_json_string(message, "name", ""));
    limits->min_bytes = (uint32_t)rd_json_u64(request, "size", 0);
    limits->max_bytes = (uint32_t)rd_json_u64(message, "max_request_bytes", 0);
    limits->max_reply_bytes = (uint32_t)rd_json_u64(message, "max_reply_bytes", 0);
    limits->keyed = !strcmp(access, "keyed");
    limits->pure = !strcmp(access, "read") && !has_routes;
}

/* One flag of a pair overrides the manifest. */
static bool choose(uint32_t flags, uint32_t pair, uint32_t yes, bool manifest)
{
    return flags & pair ? flags & yes : manifest;
}

int rd_queue_limits_read(struct rd_queue_limits *limits, json_object *description,
                         const ringd_queue_options *options, struct rd_error *err)
{
    json_object *messages = rd_json_member(description, "messages", json_type_array);
    json_object *defaults = rd_json_member(description, "queue", json_type_object);
    json_object *routes = rd_json_member(description, "routes", json_type_array);
    uint64_t capacity = rd_json_u64(description, "queue_capacity", 0);
    size_t count = rd_json_length(messages);

    if (!count || count > RD_MAX_MESSAGES || !capacity || capacity > RD_LANE_MAX_CAPACITY)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the daemon's answer describes no kernel");

    snprintf(limits->kernel, sizeof limits->kernel, "%s", rd_json_string(description, "id", ""));
    limits->schema = rd_json_u64(description, "schema", 0);
    if (options->schema && options->schema == rd_json_u64(description, "strict_schema", 0))
        limits->schema = options->schema;
    if (options->schema && options->schema != limits->schema)
        return rd_fail(err, RINGD_E_SCHEMA,
                       "kernel '%s' has schema %" PRIu64 ", not %" PRIu64
                       "; run `ringctl header` again and rebuild",
                       limits->kernel, limits->schema, options->schema);

    rd_statuses_from_json(&limits->statuses, description);
    limits->message_count = (unsigned)count;
    limits->max_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        read_message(&limits->messages[i], json_object_array_get_idx(messages, i),
                     rd_json_length(routes) > 0);
        if (limits->max_bytes < limits->messages[i].max_bytes)
            limits->max_bytes = limits->messages[i].max_bytes;
    }

    limits->capacity =
        options->capacity && options->capacity < capacity ? options->capacity : (uint32_t)capacity;
    limits->priority = options->flags & RINGD_QUEUE_PRIORITY
                           ? options->priority
                           : (int32_t)rd_json_i64(defaults, "priority", 0);
    limits->out_of_order = choose(options->flags, ORDER_FLAGS, RINGD_QUEUE_OUT_OF_ORDER,
                                  rd_json_bool(defaults, "out_of_order", false));
    limits->profiling = choose(options->flags, PROFILING_FLAGS, RINGD_QUEUE_PROFILING,
                               rd_json_bool(defaults, "profiling", false));
    limits->stop_on_error = options->flags & RINGD_QUEUE_STOP_ON_ERROR;
    return RINGD_OK;
}

int rd_queue_limits_refuse(const struct rd_queue_limits *limits, uint32_t type, size_t len,
                           struct rd_error *err)
{
    const struct rd_message_limits *message;

    if (type >= limits->message_count)
        return rd_fail(err, RINGD_E_UNKNOWN_TYPE, "kernel '%s' has message types 0 to %u, not %d",
                       limits->kernel, limits->message_count - 1, (int)type);
    message = &limits->messages[type];
    if (len < message->min_bytes)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                       "a request to %s.%s has at least %u bytes, and this one has %zu",
                       limits->kernel, message->name, message->min_bytes, len);
    return rd_fail(err, RINGD_E_TOO_BIG,
                   "a request to %s.%s has at most %u bytes (%s), and this one has %zu",
                   limits->kernel, message->name, message->max_bytes,
                   message->max_bytes == message->min_bytes ? "its struct"
                                                            : "max_input_bytes, less the header",
                   len);
}
