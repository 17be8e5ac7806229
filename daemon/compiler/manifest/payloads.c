/* Works out how large each message's payloads may be. */
#include "daemon/compiler/manifest/internal.h"

#include <math.h>
#include <sys/param.h>

#include "proto/schema/tensor.h"

/* Each block has staging memory for a whole payload, while the grid has it once. */
#define GRID_TENSOR_BYTES RD_MAX_MESSAGE_BYTES
#define BLOCK_TENSOR_BYTES (RD_MAX_MESSAGE_BYTES / 2)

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
