/* Packs a buffer of numbers, such as a NumPy array: one copy if it is already as it should be. */
#include "client/python/native/packer.h"

#include <float.h>
#include <math.h>

#include "proto/base/msgpack_reader.h"
#include "proto/schema/scalar.h"
#include "proto/schema/shape.h"
#include "proto/schema/tensor.h"

/* A walk over a buffer's items in row-major order. */
struct item_iterator {
    const struct rd_packer *packer;
    const Py_buffer *view;
    const struct rd_type *from, *to;
    uint8_t *out;
};

const struct rd_type *rd_buffer_item_type(const Py_buffer *view)
{
    static const struct {
        const char *codes; /* of the struct module */
        const char *names[4];
    } kinds[] = {{"efd", {NULL, "f16", "f32", "f64"}},
                 {"BHILQN", {"u8", "u16", "u32", "u64"}},
                 {"bhilqn", {"i8", "i16", "i32", "i64"}},
                 {"?", {"bool"}}};
    static const struct rd_type *types[4][4];
    const char *code = view->format + strspn(view->format, "@=<");

    /* ctypes gives no strides, even when asked. */
    if (!code[0] || code[1] || (view->ndim && !view->strides))
        return NULL;
    for (unsigned kind = 0; kind < 4; kind++) {
        for (unsigned size = 0; size < 4; size++) {
            if (view->itemsize != 1 << size || !kinds[kind].names[size] ||
                !strchr(kinds[kind].codes, *code))
                continue;
            if (!types[kind][size])
                types[kind][size] = rd_builtin_type(kinds[kind].names[size]);
            return types[kind][size];
        }
    }
    return NULL;
}

/* A fast path for float64 into f32, the commonest case. False if a value needs checking. */
static bool narrow_doubles(uint8_t *out, const char *in, Py_ssize_t count, Py_ssize_t stride)
{
    bool in_range = true;

    for (Py_ssize_t i = 0; i < count; i++) {
        double wide;
        float narrow;

        memcpy(&wide, in + i * stride, sizeof wide);
        narrow = (float)wide;
        memcpy(out + i * sizeof narrow, &narrow, sizeof narrow);
        in_range &= fabs(wide) <= FLT_MAX;
    }
    return in_range;
}

static bool convert_item(struct item_iterator *walk, const char *in,
                         const struct rd_field_path *path)
{
    msgpack_object number = rd_scalar_load(walk->from, in);
    char text[RD_VALUE_TEXT];

    /* As in Python, a bool is also a number. */
    if (number.type == MSGPACK_OBJECT_BOOLEAN)
        number = (msgpack_object){MSGPACK_OBJECT_POSITIVE_INTEGER, {.u64 = number.via.boolean}};
    if (!rd_scalar_store(walk->to, &number, walk->out))
        return rd_pack_refuse(walk->packer, path, RINGD_E_BAD_PAYLOAD, "%s does not fit %s%s",
                              rd_value_describe(&number, text), walk->to->name,
                              rd_scalar_hint(walk->to, &number));
    walk->out += walk->to->size;
    return true;
}

static bool convert(struct item_iterator *walk, int axis, const char *in,
                    const struct rd_field_path *parent)
{
    Py_ssize_t count = walk->view->shape[axis], stride = walk->view->strides[axis];
    struct rd_field_path path = {.parent = parent};
    bool is_last = axis == walk->view->ndim - 1;

    if (is_last && walk->from->kind == RD_KIND_FLOAT && walk->from->size == sizeof(double) &&
        walk->to->kind == RD_KIND_FLOAT && walk->to->size == sizeof(float) &&
        narrow_doubles(walk->out, in, count, stride)) {
        walk->out += count * sizeof(float);
        return true;
    }
    for (; path.index < count; path.index++, in += stride)
        if (is_last ? !convert_item(walk, in, &path) : !convert(walk, axis + 1, in, &path))
            return false;
    return true;
}

/* Whether the axes after the first are those of `element`. */
static bool has_rows_of(const Py_buffer *view, const struct rd_type *element)
{
    int axis = 1;

    for (; axis < view->ndim && element->element; axis++, element = element->element)
        if (view->shape[axis] != element->count)
            return false;
    return axis == view->ndim && !element->element;
}

static bool check_shape(const struct rd_packer *packer, const struct rd_pack_target *target,
                        const Py_buffer *view)
{
    const struct rd_type *type = target->form->type;
    char shape[RD_SHAPE_TEXT];
    struct rd_error err;

    if (target->form->takes_rows && rd_type_is_scalar(type->element) && view->ndim == 2 &&
        view->shape[1] == type->count) {
        PyErr_SetNone(rd_py.many_rows);
        return false;
    }
    if (view->ndim && rd_type_is_scalar(type->element))
        return !view->len ||
               !rd_shape_check(type, target->form->row_length, view->shape, view->ndim, &err) ||
               rd_pack_refuse(packer, target->path, err.status, "%s", err.text);
    return (view->ndim && (!view->len || has_rows_of(view, type->element))) ||
           rd_pack_refuse(packer, target->path, RINGD_E_BAD_PAYLOAD,
                          "an array of shape %s does not fit %s",
                          rd_shape_text(shape, view->shape, view->ndim), type->name);
}

/* Into the room at `at`. */
static bool copy_numbers(const struct rd_packer *packer, const struct rd_pack_target *target,
                         const Py_buffer *view, const struct rd_type *item, size_t at)
{
    struct item_iterator walk = {packer, view, item, rd_base_type(target->form->type->element),
                                 packer->out->data + at};

    if (!view->len)
        return true;
    if (item->kind == walk.to->kind && item->size == walk.to->size)
        return PyBuffer_ToContiguous(walk.out, view, view->len, 'C') == 0;
    return view->ndim ? convert(&walk, 0, view->buf, target->path)
                      : convert_item(&walk, view->buf, target->path);
}

bool rd_pack_numbers(const struct rd_packer *packer, const struct rd_pack_target *target,
                     const Py_buffer *view, const struct rd_type *item)
{
    const struct rd_type *element = target->form->type->element;
    size_t items = (size_t)(view->len / view->itemsize), at;

    return check_shape(packer, target, view) &&
           rd_pack_room(packer, target, items / (element->size / rd_base_type(element)->size),
                        &at) &&
           copy_numbers(packer, target, view, item, at);
}

bool rd_pack_tensor(const struct rd_packer *packer, const struct rd_pack_target *target,
                    const Py_buffer *view, const struct rd_type *item)
{
    bool is_list_of_one = !view->ndim && target->form->type->rank == 1;
    const ssize_t *shape = is_list_of_one ? (const ssize_t[]){1} : view->shape;
    unsigned rank = is_list_of_one ? 1 : (unsigned)view->ndim;
    struct rd_error err;
    uint64_t len;
    size_t at;

    if (rd_tensor_check_shape(target->form->type, shape, rank, &len, &err))
        return rd_pack_refuse(packer, target->path, err.status, "%s", err.text);
    if (!rd_pack_room(packer, target, len, &at))
        return false;
    rd_tensor_write_head(packer->out->data + target->at, shape, rank, len ? (uint32_t)at : 0,
                         (uint32_t)len);
    return copy_numbers(packer, target, view, item, at);
}
