/*
 * Checks input tensors, and packs them. A walk over the request's type meets each tensor's elements
 * in row-major order, so a tensor needs only a cursor. Any thread.
 */
#include "daemon/broker/net/api/inputs.h"

#include <inttypes.h>
#include <msgpack.h>
#include <string.h>

#include "proto/base/msgpack_reader.h"
#include "proto/base/text.h"
#include "proto/schema/scalar.h"
#include "proto/schema/shape.h"

struct rd_input_cursor {
    const struct rd_input *input; /* or NULL */
    const struct rd_type *element;
    bool batched;
    const int64_t *shape; /* of one row */
    unsigned rank;
    const uint8_t *next;
};

int rd_input_blame(const struct rd_input *input, struct rd_error *err)
{
    char shown[80];

    return rd_error_prefix(
        err, "input '%s': ", rd_printable(shown, sizeof shown, input->name, strlen(input->name)));
}

int rd_input_store(const struct rd_type *element, size_t index, const msgpack_object *value,
                   uint8_t *data, struct rd_error *err)
{
    char text[RD_VALUE_TEXT];

    if (rd_scalar_store(element, value, data + index * element->size))
        return 0;
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "element %zu, %s, does not fit %s%s", index,
                   rd_value_describe(value, text), element->name, rd_scalar_hint(element, value));
}

/* ---- Checking ---- */

/* The length of the element of BYTES at `*at`, which moves past that length. */
static uint32_t take_length(const uint8_t **at)
{
    uint32_t len;

    memcpy(&len, *at, sizeof len);
    *at += sizeof len;
    return len;
}

static int count_elements(const struct rd_input *input, uint64_t *count, struct rd_error *err)
{
    size_t size = input->datatype->element.size;

    if (size) {
        *count = input->len / size;
        if (input->len % size)
            return rd_fail(err, RINGD_E_BAD_PAYLOAD, "%zu bytes are not a whole number of %s",
                           input->len, input->datatype->name);
        return 0;
    }
    *count = 0;
    for (size_t left = input->len; left; ++*count) {
        const uint8_t *at = input->data + input->len - left;
        size_t len = sizeof(uint32_t) + (left < sizeof(uint32_t) ? 0 : take_length(&at));

        if (len > left)
            return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                           "its data ends within element %" PRIu64
                           "; each is a 4-byte length, and then that many bytes",
                           *count);
        left -= len;
    }
    return 0;
}

static int check_data(const struct rd_input *input, struct rd_error *err)
{
    uint64_t wanted = 1, given;
    char text[RD_SHAPE_TEXT];
    bool overflows = false;

    for (size_t axis = 0; axis < input->rank; axis++)
        overflows |= input->shape[axis] < 0 || input->shape[axis] > UINT32_MAX ||
                     __builtin_mul_overflow(wanted, input->shape[axis], &wanted);
    if (overflows)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "no tensor can have the shape %s",
                       rd_shape_text(text, input->shape, (int)input->rank));
    if (count_elements(input, &given, err))
        return err->status;
    if (given == wanted)
        return 0;
    return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                   "the shape %s has %" PRIu64 " elements, but its data has %" PRIu64,
                   rd_shape_text(text, input->shape, (int)input->rank), wanted, given);
}

static int match(struct rd_input_cursor *cursor, const struct rd_tensor_spec *spec,
                 const struct rd_input *input, struct rd_error *err)
{
    const int64_t *shape = spec->rank ? spec->shape : &(const int64_t){1};
    unsigned rank = spec->rank || !input->rank ? spec->rank : 1;
    bool batched = input->rank == rank + 1, fits = batched || input->rank == rank;
    char given[RD_SHAPE_TEXT], wanted[RD_SHAPE_TEXT];

    if (cursor->input)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "it is given twice");
    if (input->datatype != spec->datatype)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "its datatype is %s, but %s is wanted",
                       input->datatype->name, spec->datatype->name);
    for (unsigned axis = 0; fits && axis < rank; axis++)
        fits = shape[axis] == RD_ANY_LENGTH || shape[axis] == input->shape[batched + axis];
    if (!fits)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "its shape is %s, but %s is wanted",
                       rd_shape_text(given, input->shape, (int)input->rank),
                       rd_shape_text(wanted, shape, (int)rank));
    *cursor = (struct rd_input_cursor){input,      &spec->datatype->element,
                                       batched,    batched ? input->shape + 1 : input->shape,
                                       spec->rank, input->data};
    return check_data(input, err);
}

/* A lone number may serve all rows. Anything larger would let a small request become a huge one. */
static int check_rows(const struct rd_input_cursor *cursor, const struct rd_input *first,
                      struct rd_error *err)
{
    if (cursor->batched ? cursor->input->shape[0] == first->shape[0]
                        : !cursor->rank && cursor->element->size)
        return 0;
    rd_fail(err, RINGD_E_BAD_PAYLOAD, "it must be a batch of %" PRId64 ", as '%s' is",
            first->shape[0], first->name);
    return rd_input_blame(cursor->input, err);
}

int rd_inputs_open(struct rd_inputs *inputs, struct rd_callee callee, const struct rd_input *given,
                   size_t count, struct rd_scratch *scratch, struct rd_error *err)
{
    const struct rd_signature *signature = &inputs->signature;
    const struct rd_input *first_batched = NULL;

    *inputs = (struct rd_inputs){.rows = 1};
    if (rd_signature_of(&inputs->signature, callee, true, scratch, err))
        return err->status;
    if (!(inputs->cursors = rd_scratch_alloc(scratch, signature->count, sizeof *inputs->cursors)))
        return rd_fail_memory(err);
    for (const struct rd_input *input = given; count--; input++) {
        int index = rd_signature_find(signature, "input", input->name, err);

        if (index < 0)
            return index;
        if (match(&inputs->cursors[index], &signature->tensors[index], input, err))
            return rd_input_blame(input, err);
        if (inputs->cursors[index].batched && !first_batched)
            first_batched = input;
    }
    for (unsigned i = 0; i < signature->count; i++) {
        if (!inputs->cursors[i].input && !signature->tensors[i].optional)
            return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the input '%s' is missing",
                           signature->tensors[i].name);
        if (inputs->cursors[i].input && first_batched &&
            check_rows(&inputs->cursors[i], first_batched, err))
            return err->status;
    }
    if ((inputs->batched = first_batched) && !(inputs->rows = (uint64_t)first_batched->shape[0]))
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the input '%s' is a batch of no rows",
                       first_batched->name);
    return 0;
}

/* ---- Packing. `cursors` are those of the value's tensors, and `axis` is the next of theirs. ----
 */

static void pack_element(msgpack_packer *packer, struct rd_input_cursor *cursor)
{
    const struct rd_type *element = cursor->element;
    size_t len = element->size ? element->size : take_length(&cursor->next);

    if (element->size)
        msgpack_pack_object(packer, rd_scalar_load(element, cursor->next));
    else
        msgpack_pack_bin_with_body(packer, cursor->next, len);
    cursor->next += len;
}

/* All numbers below `axis`, flat. The codec takes a bin of any but booleans. */
static void pack_numbers(msgpack_packer *packer, struct rd_input_cursor *cursor, unsigned axis)
{
    const struct rd_type *element = cursor->element;
    size_t count = 1;

    while (axis < cursor->rank)
        count *= (size_t)cursor->shape[axis++];
    if (count && element->kind != RD_KIND_BOOL) {
        msgpack_pack_bin_with_body(packer, cursor->next, count * element->size);
        cursor->next += count * element->size;
        return;
    }
    msgpack_pack_array(packer, count);
    while (count--)
        pack_element(packer, cursor);
}

static void pack_tensor(msgpack_packer *packer, unsigned rank, struct rd_input_cursor *cursor,
                        unsigned axis)
{
    msgpack_pack_map(packer, 2);
    rd_pack_string(packer, "shape");
    msgpack_pack_array(packer, rank);
    for (unsigned each = axis; each < axis + rank; each++)
        msgpack_pack_int64(packer, cursor->shape[each]);
    rd_pack_string(packer, "data");
    pack_numbers(packer, cursor, axis);
}

static const struct rd_input_cursor *first_given(const struct rd_input_cursor *cursors,
                                                 unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (cursors[i].input)
            return &cursors[i];
    return NULL;
}

static int pack(msgpack_packer *packer, const struct rd_type *type, struct rd_input_cursor *cursors,
                unsigned axis, struct rd_error *err);

/* Leaves out the fields with no input, which the codec fills from their defaults. */
static int pack_struct(msgpack_packer *packer, const struct rd_type *type,
                       struct rd_input_cursor *cursors, unsigned axis, struct rd_error *err)
{
    msgpack_pack_array(packer, type->count);
    for (uint32_t i = 0; i < type->count; i++) {
        unsigned count = rd_tensors_in(type->fields[i].type);

        if (!first_given(cursors, count))
            msgpack_pack_nil(packer);
        else if (pack(packer, type->fields[i].type, cursors, axis, err))
            return err->status;
        cursors += count;
    }
    return 0;
}

static int pack_each(msgpack_packer *packer, const struct rd_type *element,
                     struct rd_input_cursor *cursors, unsigned axis, struct rd_error *err)
{
    unsigned count = rd_tensors_in(element);
    const struct rd_input_cursor *first = first_given(cursors, count);

    for (unsigned i = 0; i < count; i++)
        if (cursors[i].input && cursors[i].shape[axis] != first->shape[axis])
            return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                           "the inputs '%s' and '%s' are parts of one array, but have %" PRId64
                           " and %" PRId64 " of its elements",
                           first->input->name, cursors[i].input->name, first->shape[axis],
                           cursors[i].shape[axis]);
    msgpack_pack_array(packer, (size_t)first->shape[axis]);
    for (int64_t i = 0; i < first->shape[axis]; i++)
        if (pack(packer, element, cursors, axis + 1, err))
            return err->status;
    return 0;
}

static int pack(msgpack_packer *packer, const struct rd_type *type, struct rd_input_cursor *cursors,
                unsigned axis, struct rd_error *err)
{
    if (type->kind == RD_KIND_STRUCT)
        return pack_struct(packer, type, cursors, axis, err);
    if (rd_type_is_scalar(type) || type->kind == RD_KIND_STRING || type->kind == RD_KIND_BYTES)
        pack_element(packer, cursors);
    else if (type->kind == RD_KIND_TENSOR)
        pack_tensor(packer, type->rank, cursors, axis);
    else if (rd_type_is_scalar(type->element))
        pack_numbers(packer, cursors, axis);
    else
        return pack_each(packer, type->element, cursors, axis, err);
    return 0;
}

int rd_inputs_pack_row(struct rd_inputs *inputs, struct rd_buffer *out, struct rd_error *err)
{
    msgpack_packer packer = rd_buffer_packer(out);

    for (unsigned i = 0; i < inputs->signature.count; i++)
        if (inputs->cursors[i].input && !inputs->cursors[i].batched)
            inputs->cursors[i].next = inputs->cursors[i].input->data;
    return pack(&packer, inputs->signature.type, inputs->cursors, 0, err);
}
