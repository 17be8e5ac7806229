/* A queue's limits, read from its kernel's description and the caller's options. */
#include "client/lib/base/queue_limits.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/wire/lane_memory.h"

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

/* One flag of a pair overrides the manifest. */
static bool choose(uint32_t flags, uint32_t pair, uint32_t yes, bool manifest)
{
    return flags & pair ? flags & yes : manifest;
}

int rd_queue_limits_fill(struct rd_queue_limits *limits, const struct rd_description *kernel,
                         const ringd_queue_options *options, struct rd_error *err)
{
    uint32_t capacity = kernel->queue_capacity;

    if (!kernel->message_count || !capacity || capacity > RD_LANE_MAX_CAPACITY)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the daemon's answer describes no kernel");

    snprintf(limits->kernel, sizeof limits->kernel, "%s", kernel->id);
    limits->schema = kernel->schema->hash;
    if (options->schema && options->schema == kernel->strict_schema)
        limits->schema = options->schema;
    if (options->schema && options->schema != limits->schema)
        return rd_fail(err, RINGD_E_SCHEMA,
                       "kernel '%s' has schema %" PRIu64 ", not %" PRIu64
                       "; run `ringctl header` again and rebuild",
                       limits->kernel, limits->schema, options->schema);

    limits->statuses = kernel->statuses;
    limits->message_count = kernel->message_count;
    limits->max_bytes = kernel->traits.max_request_bytes;
    for (unsigned i = 0; i < kernel->message_count; i++) {
        const struct rd_message_description *message = &kernel->messages[i];

        limits->messages[i] = (struct rd_message_limits){
            .min_bytes = kernel->schema->messages[i].request->size,
            .max_bytes = message->max_request_bytes,
            .max_reply_bytes = message->max_reply_bytes,
            .small_bytes = kernel->small_request_bytes,
            .small_reply_bytes = message->small_reply_bytes,
            .keyed = message->access == RD_ACCESS_KEYED,
            .pure = message->access == RD_ACCESS_READ && !kernel->route_count,
        };
        snprintf(limits->messages[i].name, sizeof limits->messages[i].name, "%s", message->name);
    }

    limits->capacity =
        options->capacity && options->capacity < capacity ? options->capacity : capacity;
    limits->priority =
        options->flags & RINGD_QUEUE_PRIORITY ? options->priority : kernel->queue.priority;
    limits->out_of_order =
        choose(options->flags, ORDER_FLAGS, RINGD_QUEUE_OUT_OF_ORDER, kernel->queue.out_of_order);
    limits->profiling =
        choose(options->flags, PROFILING_FLAGS, RINGD_QUEUE_PROFILING, kernel->queue.profiling);
    limits->stop_on_error = options->flags & RINGD_QUEUE_STOP_ON_ERROR;
    return RINGD_OK;
}

int rd_queue_limits_read(struct rd_queue_limits *limits, json_object *description,
                         const ringd_queue_options *options, struct rd_error *err)
{
    struct rd_description *kernel = malloc(sizeof *kernel); /* a caller's stack may be small */
    int status;

    if (!kernel)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    if (!(status = rd_description_from_json(kernel, description, err)))
        status = rd_queue_limits_fill(limits, kernel, options, err);
    rd_description_release(kernel);
    free(kernel);
    return status;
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
