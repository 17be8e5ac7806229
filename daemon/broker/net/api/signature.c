/* Lists the tensors of a struct. Any thread. */
#include "daemon/broker/net/api/signature.h"

#include <string.h>

#include "proto/base/text.h"

#define NAME_TEXT 80

#define NUMBER(protocol, ours, of_kind, bytes)           \
    {                                                    \
        protocol, "TYPE_" protocol,                      \
        {                                                \
            .kind = of_kind, .name = ours, .size = bytes \
        }                                                \
    }

static const struct rd_datatype datatypes[] = {
    {"BYTES", "TYPE_STRING", {.kind = RD_KIND_BYTES, .name = "bytes"}},
    NUMBER("FP32", "f32", RD_KIND_FLOAT, 4),
    NUMBER("FP16", "f16", RD_KIND_FLOAT, 2),
    NUMBER("FP64", "f64", RD_KIND_FLOAT, 8),
    NUMBER("INT64", "i64", RD_KIND_SIGNED, 8),
    NUMBER("INT32", "i32", RD_KIND_SIGNED, 4),
    NUMBER("INT16", "i16", RD_KIND_SIGNED, 2),
    NUMBER("INT8", "i8", RD_KIND_SIGNED, 1),
    NUMBER("UINT64", "u64", RD_KIND_UNSIGNED, 8),
    NUMBER("UINT32", "u32", RD_KIND_UNSIGNED, 4),
    NUMBER("UINT16", "u16", RD_KIND_UNSIGNED, 2),
    NUMBER("UINT8", "u8", RD_KIND_UNSIGNED, 1),
    NUMBER("BOOL", "bool", RD_KIND_BOOL, 1),
};

#define DATATYPES (sizeof datatypes / sizeof *datatypes)

const struct rd_datatype *rd_datatype_find(const char *name, struct rd_error *err)
{
    char shown[NAME_TEXT], known[128] = "";

    for (size_t i = 0; i < DATATYPES; i++)
        if (strcmp(name, datatypes[i].name) == 0)
            return &datatypes[i];
    for (size_t i = 0; i < DATATYPES; i++)
        rd_join(known, sizeof known, ", ", "%s", datatypes[i].name);
    rd_fail(err, RINGD_E_BAD_PAYLOAD, "the datatype '%s' is none of %s",
            rd_printable(shown, sizeof shown, name, strlen(name)), known);
    return NULL;
}

/* Of a scalar, a string or bytes. */
static const struct rd_datatype *datatype_of(const struct rd_type *type)
{
    for (size_t i = 1; i < DATATYPES; i++)
        if (datatypes[i].element.kind == type->kind && datatypes[i].element.size == type->size)
            return &datatypes[i];
    return &datatypes[0];
}

/* Stops counting past the limit, as structs within structs multiply. */
unsigned rd_tensors_in(const struct rd_type *type)
{
    unsigned count = 0;

    if (type->kind != RD_KIND_STRUCT)
        return type->element ? rd_tensors_in(type->element) : 1;
    for (uint32_t i = 0; i < type->count && count <= RD_API_MAX_TENSORS; i++)
        count += rd_tensors_in(type->fields[i].type);
    return count;
}

struct listing {
    struct rd_signature *signature;
    struct rd_scratch *scratch;
    bool batches;
    int64_t shape[RD_API_MAX_RANK]; /* of the path so far */
};

static const char *join_names(struct rd_scratch *scratch, const char *outer, const char *inner)
{
    char *name = rd_scratch_alloc(scratch, strlen(outer) + strlen(inner) + 2, 1);

    if (name)
        stpcpy(stpcpy(stpcpy(name, outer), "."), inner);
    return name;
}

/* `path` describes the way to `type`, but for its shape. False for lack of memory. */
static bool list(struct listing *listing, const struct rd_type *type, uint32_t row_length,
                 struct rd_tensor_spec path)
{
    for (;
         type->kind == RD_KIND_ARRAY || type->kind == RD_KIND_VECTOR || type->kind == RD_KIND_SPAN;
         type = type->element, row_length = 0) {
        listing->shape[path.rank++] = type->kind == RD_KIND_SPAN ? RD_ANY_LENGTH
                                      : row_length               ? type->count / row_length
                                                                 : (int64_t)type->count;
        if (row_length)
            listing->shape[path.rank++] = row_length;
    }
    for (unsigned i = 0; i < type->rank; i++)
        listing->shape[path.rank++] =
            type->axes[i].min == type->axes[i].max ? (int64_t)type->axes[i].min : RD_ANY_LENGTH;
    if (listing->batches && type->rank == 1)
        listing->shape[path.rank++] = 1;
    if (type->kind != RD_KIND_STRUCT) {
        if (!(path.shape = rd_scratch_alloc(listing->scratch, path.rank, sizeof *path.shape)))
            return false;
        memcpy(path.shape, listing->shape, path.rank * sizeof *path.shape);
        path.datatype =
            datatype_of(type->kind == RD_KIND_TENSOR && !type->labels ? type->element : type);
        listing->signature->tensors[listing->signature->count++] = path;
        return true;
    }
    for (uint32_t i = 0; i < type->count; i++) {
        const struct rd_field *field = &type->fields[i];
        struct rd_tensor_spec inner = path;

        inner.name = path.name ? join_names(listing->scratch, path.name, field->name) : field->name;
        inner.optional |= field->default_value != NULL;
        if (!inner.name || !list(listing, field->type, field->row_length, inner))
            return false;
    }
    return true;
}

static bool is_listed(const char *const *names, const char *name)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names;
}

int rd_signature_of(struct rd_signature *signature, struct rd_callee callee, bool of_request,
                    struct rd_scratch *scratch, struct rd_error *err)
{
    const struct rd_message *message = &callee.kernel->schema->messages[callee.message];
    const struct rd_type *type = of_request ? message->request : message->reply;
    const struct rd_triton_model *triton = &callee.kernel->triton;
    struct listing listing = {signature, scratch, triton->max_batch_size, {0}};
    unsigned count = rd_tensors_in(type);

    *signature = (struct rd_signature){.type = type};
    if (count > RD_API_MAX_TENSORS)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "%s would be more than %d tensors; call it through /v1/call", type->name,
                       RD_API_MAX_TENSORS);
    signature->tensors = rd_scratch_alloc(scratch, count, sizeof *signature->tensors);
    if (!signature->tensors || !list(&listing, type, 0, (struct rd_tensor_spec){0}))
        return rd_fail_memory(err);
    for (unsigned i = 0; !of_request && triton->outputs && *triton->outputs && i < count; i++)
        signature->tensors[i].hidden = !is_listed(triton->outputs, signature->tensors[i].name);
    return 0;
}

int rd_signature_find(const struct rd_signature *signature, const char *what, const char *name,
                      struct rd_error *err)
{
    char shown[NAME_TEXT], known[256];

    for (unsigned i = 0; i < signature->count; i++)
        if (!signature->tensors[i].hidden && strcmp(name, signature->tensors[i].name) == 0)
            return (int)i;
    *known = '\0';
    for (unsigned i = 0; i < signature->count; i++)
        if (!signature->tensors[i].hidden)
            rd_join(known, sizeof known, ", ", "%s", signature->tensors[i].name);
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "there is no %s '%s'; it has %s", what,
                   rd_printable(shown, sizeof shown, name, strlen(name)), *known ? known : "none");
}
