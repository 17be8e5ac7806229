/*
 * Works out how large each message's payloads may be.
 *
 * Tensors may take megabytes, and room for a whole batch of those would be far too much. So such a
 * kernel has a size of request, below which a request is *small*, and so is its reply, by the axes
 * that the two share. Small requests run together, and a large one runs alone.
 */
#include "daemon/compiler/manifest/internal.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "proto/schema/tensor.h"
#include "proto/wire/lane.h"

/* Each block has staging memory for a whole payload, while the grid has it once. */
#define GRID_TENSOR_BYTES RD_MAX_MESSAGE_BYTES
#define BLOCK_TENSOR_BYTES (RD_MAX_MESSAGE_BYTES / 2)

/* The most for a small request and its reply: 64 of them fill the grid's staging. */
#define SMALL_REQUEST_BYTES (64u << 10)
#define SMALL_REPLY_BYTES (256u << 10)

static double largest_tensor(const struct rd_type *tensor)
{
    double bytes = tensor->element->size;
    for (unsigned i = 0; i < tensor->rank; i++)
        bytes *= tensor->axes[i].max;
    return bytes;
}

/* Infinite if it has a span that is no tensor. */
static double largest_payload(const struct rd_type *type)
{
    struct rd_span_site sites[RD_MAX_SPANS];
    double bytes = type->size;
    rd_type_spans(type, sites);
    for (uint32_t i = 0; i < type->span_count; i++)
        bytes += sites[i].type->kind == RD_KIND_TENSOR
                     ? RD_TENSOR_ALIGN + largest_tensor(sites[i].type)
                     : INFINITY;
    return bytes;
}

int rd_fit_payload(const struct rd_manifest *m, const struct rd_yaml *node,
                   const struct rd_type *type, bool is_input, enum rd_scope scope,
                   uint32_t *largest, struct rd_error *err)
{
    const char *key = is_input ? "max_input_bytes" : "max_output_bytes";
    uint32_t limit = is_input ? m->kernel.max_input_bytes : m->kernel.max_output_bytes;
    if (type->has_tensors && !rd_manifest_key(m, key))
        limit = scope == RD_SCOPE_GRID ? GRID_TENSOR_BYTES : BLOCK_TENSOR_BYTES;
    *largest = (uint32_t)fmin(largest_payload(type), limit - RD_HEADER_BYTES);
    if (type->size <= limit - RD_HEADER_BYTES)
        return 0;
    return rd_yaml_fail(node, err, "takes %u bytes with its header, and %s is %u; raise it",
                        type->size + RD_HEADER_BYTES, key, limit);
}

/*
 * The axes of a reply's tensor that `input` has too, as a mask. Sets *bytes to the least that
 * `input` takes for each element along those axes.
 */
static unsigned share_axes(const struct rd_type *output, const struct rd_type *input, double *bytes)
{
    unsigned mask = 0;
    *bytes = input->element->size;
    for (const struct rd_axis *axis = input->axes; axis < input->axes + input->rank; axis++) {
        unsigned i = 0;
        while (i < output->rank && (mask >> i & 1 || !axis->name || !output->axes[i].name ||
                                    strcmp(axis->name, output->axes[i].name) != 0))
            i++;
        if (i < output->rank)
            mask |= 1u << i;
        else
            *bytes *= axis->min;
    }
    return mask;
}

/* The most that `output` can take, if the `count` spans of the request have `data` bytes. */
static double largest_output(const struct rd_type *output, const struct rd_span_site *inputs,
                             uint32_t count, double data)
{
    double input_bytes[1 << RD_MAX_RANK] = {0}, largest = largest_tensor(output);
    for (uint32_t i = 0; i < count; i++) {
        double bytes;
        unsigned mask = share_axes(output, inputs[i].type, &bytes);
        input_bytes[mask] += bytes;
    }
    for (unsigned mask = 1; mask < 1u << output->rank; mask++) {
        double bytes = output->element->size;
        for (unsigned i = 0; i < output->rank; i++)
            bytes *= mask >> i & 1 ? 1 : output->axes[i].max;
        if (input_bytes[mask] > 0)
            largest = fmin(largest, bytes * floor(data / input_bytes[mask]));
    }
    return largest;
}

/* For a request of `len` bytes. A reply that another kernel writes has no such bound. */
static uint32_t largest_reply(const struct rd_manifest *m, unsigned index, uint32_t len)
{
    const struct rd_message *types = &m->kernel.schema->messages[index];
    const struct rd_message_description *message = &m->kernel.messages[index];
    struct rd_span_site inputs[RD_MAX_SPANS], outputs[RD_MAX_SPANS];
    double bytes = types->reply->size;
    if (len >= message->max_request_bytes || rd_message_key(m, index, "forwards"))
        return message->max_reply_bytes;
    rd_type_spans(types->request, inputs);
    rd_type_spans(types->reply, outputs);
    for (uint32_t i = 0; i < types->reply->span_count; i++)
        bytes += outputs[i].type->kind == RD_KIND_TENSOR
                     ? RD_TENSOR_ALIGN + largest_output(outputs[i].type, inputs,
                                                        types->request->span_count,
                                                        fdim(len, types->request->size))
                     : INFINITY;
    return (uint32_t)fmin(bytes, message->max_reply_bytes);
}

/* 0 if the message needs no such size. If no size makes its replies small, they are not. */
static uint32_t small_request_of(const struct rd_manifest *m, unsigned index)
{
    const struct rd_type *request = m->kernel.schema->messages[index].request;
    uint32_t most = m->kernel.messages[index].max_request_bytes, len = 0;
    if (!request->has_tensors)
        return 0;
    for (uint32_t step = SMALL_REQUEST_BYTES; step; step /= 2)
        if (len + step <= SMALL_REQUEST_BYTES &&
            largest_reply(m, index, len + step) <= SMALL_REPLY_BYTES)
            len += step;
    if (len < request->size + RD_INLINE_BYTES)
        len = SMALL_REQUEST_BYTES;
    return len < most ? len : 0;
}

static void find_small_sizes(struct rd_manifest *m)
{
    struct rd_description *kernel = &m->kernel;
    for (unsigned i = 0; i < kernel->message_count; i++) {
        uint32_t len = small_request_of(m, i);
        if (len && (!kernel->small_request_bytes || len < kernel->small_request_bytes))
            kernel->small_request_bytes = len;
    }
    for (unsigned i = 0; i < kernel->message_count; i++)
        kernel->messages[i].small_reply_bytes = largest_reply(
            m, i, kernel->small_request_bytes ? kernel->small_request_bytes : UINT32_MAX);
}

int rd_fit_messages(struct rd_manifest *m, struct rd_error *err)
{
    for (unsigned i = 0; i < m->kernel.message_count; i++) {
        struct rd_message_description *message = &m->kernel.messages[i];
        const struct rd_message *types = &m->kernel.schema->messages[i];
        if (rd_fit_payload(m, rd_message_key(m, i, "request"), types->request, true, message->scope,
                           &message->max_request_bytes, err) ||
            rd_fit_payload(m, rd_message_key(m, i, "reply"), types->reply, false, message->scope,
                           &message->max_reply_bytes, err))
            return err->status;
    }
    find_small_sizes(m);
    return 0;
}

void rd_settle_payloads(struct rd_manifest *m)
{
    struct rd_description *kernel = &m->kernel;
    kernel->max_input_bytes =
        MAX(kernel->max_input_bytes, kernel->traits.max_request_bytes + RD_HEADER_BYTES);
    kernel->max_output_bytes =
        MAX(kernel->max_output_bytes, kernel->traits.max_reply_bytes + RD_HEADER_BYTES);
}
