/* Turns a packed reply into Python values. */
#include "client/python/native/form.h"

#include "proto/schema/scalar.h"

/* Fills the reply's dict, since setting attributes would treat a field `__class__` specially. */
static PyObject *unpack_struct(const struct rd_form *form, const uint8_t *payload, size_t at)
{
    PyObject *reply = PyObject_CallNoArgs(rd_py.reply);
    PyObject *fields = reply ? PyObject_GenericGetDict(reply, NULL) : NULL;

    for (uint32_t i = 0; fields && i < form->type->count; i++) {
        PyObject *value = rd_unpack(&form->parts[i], payload, at + form->type->fields[i].offset);

        if (!value || PyDict_SetItem(fields, form->parts[i].name, value))
            Py_CLEAR(fields);
        Py_XDECREF(value);
    }
    if (!fields)
        Py_CLEAR(reply);
    Py_XDECREF(fields);
    return reply;
}

/* Takes over `shape`, which is a length or a tuple, or NULL after an exception. */
static PyObject *unpack_array(const struct rd_form *element, const uint8_t *data, PyObject *shape)
{
    PyObject *array;
    Py_buffer view;

    array = shape ? PyObject_CallFunctionObjArgs(rd_py.empty, shape, element->dtype, NULL) : NULL;
    Py_XDECREF(shape);
    if (!array || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)) {
        Py_XDECREF(array);
        return NULL;
    }
    memcpy(view.buf, data, (size_t)view.len);
    PyBuffer_Release(&view);
    return array;
}

static PyObject *shape_of(const struct rd_type *tensor, const uint8_t *head)
{
    PyObject *shape = PyTuple_New(tensor->rank);

    for (unsigned i = 0; shape && i < tensor->rank; i++) {
        PyObject *item;
        uint32_t size;

        memcpy(&size, head + sizeof(ringd_span) + i * sizeof size, sizeof size);
        if (!(item = PyLong_FromUnsignedLong(size)) || PyTuple_SetItem(shape, i, item))
            Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *unpack_tensor(const struct rd_form *form, const uint8_t *head, const uint8_t *data)
{
    PyObject *array = unpack_array(form->parts, data, shape_of(form->type, head)), *named;

    if (!array || !form->labels)
        return array;
    named = PyObject_GetItem(form->labels, array);
    Py_DECREF(array);
    return named;
}

static PyObject *unpack_list(const struct rd_form *element, const uint8_t *payload, size_t at,
                             uint32_t count)
{
    PyObject *list = PyList_New(count);

    for (uint32_t i = 0; list && i < count; i++, at += element->type->size) {
        PyObject *item = rd_unpack(element, payload, at);

        if (!item || PyList_SetItem(list, i, item))
            Py_CLEAR(list);
    }
    return list;
}

PyObject *rd_unpack(const struct rd_form *form, const uint8_t *payload, size_t at)
{
    const struct rd_type *type = form->type;
    ringd_span items = {(uint32_t)at, type->count};
    const uint8_t *data;

    if (rd_type_is_scalar(type))
        return rd_number_new(rd_scalar_load(type, payload + at));
    if (type->kind == RD_KIND_STRUCT)
        return unpack_struct(form, payload, at);

    if (rd_type_is_span(type))
        memcpy(&items, payload + at, sizeof items);
    data = items.len ? payload + items.offset : payload;
    if (type->kind == RD_KIND_BYTES)
        return PyBytes_FromStringAndSize((const char *)data, items.len);
    if (type->kind == RD_KIND_STRING)
        return PyUnicode_DecodeUTF8((const char *)data, items.len, "surrogateescape");
    if (type->kind == RD_KIND_TENSOR)
        return unpack_tensor(form, payload + at, data);
    if (form->parts->dtype)
        return unpack_array(form->parts, data, PyLong_FromUnsignedLong(items.len));
    return unpack_list(form->parts, payload, at, items.len);
}
