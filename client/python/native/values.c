/* Plain Python values to and from MessagePack, for events, which have no declared type. */
#include "client/python/native/topics.h"

#include <msgpack.h>

#include "proto/base/msgpack_reader.h"

#define MAX_DEPTH 32

/* ---- From MessagePack ---- */

static PyObject *load(struct rd_reader *reader, unsigned depth);

static PyObject *load_list(struct rd_reader *reader, uint32_t count, unsigned depth)
{
    PyObject *list = PyList_New(count);

    for (uint32_t i = 0; list && i < count; i++) {
        PyObject *item = load(reader, depth);

        if (!item || PyList_SetItem(list, i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *load_dict(struct rd_reader *reader, uint32_t count, unsigned depth)
{
    PyObject *dict = PyDict_New();

    for (uint32_t i = 0; dict && i < count; i++) {
        PyObject *key = load(reader, depth), *value = key ? load(reader, depth) : NULL;

        if (!value || PyDict_SetItem(dict, key, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *load(struct rd_reader *reader, unsigned depth)
{
    struct rd_error err;
    msgpack_object value;

    if (depth > MAX_DEPTH)
        return rd_raise(RINGD_E_BAD_PAYLOAD, "the data is nested more than %d deep", MAX_DEPTH);
    if (rd_reader_next(reader, &value, &err))
        return rd_raise(err.status, "%s", err.text);
    switch (value.type) {
    case MSGPACK_OBJECT_NIL:
        return Py_NewRef(Py_None);
    case MSGPACK_OBJECT_STR:
        return PyUnicode_DecodeUTF8(value.via.str.ptr, value.via.str.size, NULL);
    case MSGPACK_OBJECT_BIN:
        return PyBytes_FromStringAndSize(value.via.bin.ptr, value.via.bin.size);
    case MSGPACK_OBJECT_ARRAY:
        return load_list(reader, value.via.array.size, depth + 1);
    case MSGPACK_OBJECT_MAP:
        return load_dict(reader, value.via.map.size, depth + 1);
    case MSGPACK_OBJECT_EXT:
        return rd_raise(RINGD_E_BAD_PAYLOAD, "the data has an extension type");
    default:
        return rd_number_new(value);
    }
}

PyObject *rd_value_load(const void *data, size_t len)
{
    struct rd_reader reader = {data, len};

    return load(&reader, 0);
}

/* ---- To MessagePack ---- */

static bool dump(msgpack_packer *packer, PyObject *value, unsigned depth);

static bool dump_integer(msgpack_packer *packer, PyObject *value)
{
    int overflow;
    long long small = PyLong_AsLongLongAndOverflow(value, &overflow);

    if (overflow)
        msgpack_pack_uint64(packer, PyLong_AsUnsignedLongLong(value));
    else
        msgpack_pack_int64(packer, small);
    if (!PyErr_Occurred())
        return true;
    PyErr_Clear();
    return rd_raise(RINGD_E_BAD_PAYLOAD, "an event's integers must fit 64 bits");
}

static bool dump_text(msgpack_packer *packer, PyObject *value)
{
    Py_ssize_t len;
    const char *text = PyUnicode_AsUTF8AndSize(value, &len);

    if (text)
        msgpack_pack_str_with_body(packer, text, (size_t)len);
    return text;
}

/* These three take over their reference, which is NULL after an exception. */

static bool dump_bytes(msgpack_packer *packer, PyObject *bytes)
{
    if (!bytes)
        return false;
    msgpack_pack_bin_with_body(packer, PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes));
    Py_DECREF(bytes);
    return true;
}

static bool dump_tuple(msgpack_packer *packer, PyObject *tuple, unsigned depth)
{
    bool good = tuple;

    if (good)
        msgpack_pack_array(packer, (size_t)PyTuple_Size(tuple));
    for (Py_ssize_t i = 0; good && i < PyTuple_Size(tuple); i++)
        good = dump(packer, PyTuple_GetItem(tuple, i), depth);
    Py_XDECREF(tuple);
    return good;
}

static bool dump_items(msgpack_packer *packer, PyObject *list, unsigned depth)
{
    bool good = list;
    PyObject *key, *value;

    if (good)
        msgpack_pack_map(packer, (size_t)PyList_Size(list));
    for (Py_ssize_t i = 0; good && i < PyList_Size(list); i++)
        good = PyArg_ParseTuple(PyList_GetItem(list, i), "OO", &key, &value) &&
               dump(packer, key, depth) && dump(packer, value, depth);
    Py_XDECREF(list);
    return good;
}

/* NumPy's arrays and scalars, and the standard library's arrays, all have tolist(). */
static bool dump_other(msgpack_packer *packer, PyObject *value, unsigned depth)
{
    bool listable = rd_has_attribute(value, "tolist"), good = false;
    PyObject *plain;

    if (PyErr_Occurred())
        return false;
    plain = listable ? PyObject_CallMethod(value, "tolist", NULL) : PyType_GetName(Py_TYPE(value));
    if (plain && listable)
        good = dump(packer, plain, depth);
    else if (plain)
        rd_raise(RINGD_E_BAD_PAYLOAD,
                 "an event cannot hold a %s; use numbers, str, bytes, lists, dicts and arrays",
                 PyUnicode_AsUTF8AndSize(plain, NULL));
    Py_XDECREF(plain);
    return good;
}

static bool dump(msgpack_packer *packer, PyObject *value, unsigned depth)
{
    if (depth > MAX_DEPTH)
        return rd_raise(RINGD_E_BAD_PAYLOAD, "the data is nested more than %d deep", MAX_DEPTH);
    if (value == Py_None)
        msgpack_pack_nil(packer);
    else if (PyBool_Check(value))
        (value == Py_True ? msgpack_pack_true : msgpack_pack_false)(packer);
    else if (PyFloat_Check(value))
        msgpack_pack_double(packer, PyFloat_AsDouble(value));
    else if (PyLong_Check(value))
        return dump_integer(packer, value);
    else if (PyUnicode_Check(value))
        return dump_text(packer, value);
    else if (rd_is_bytes(value))
        return dump_bytes(packer, PyBytes_FromObject(value));
    else if (PyList_Check(value) || PyTuple_Check(value))
        return dump_tuple(packer, PySequence_Tuple(value), depth + 1);
    else if (PyObject_IsInstance(value, rd_py.mapping) > 0)
        return dump_items(packer, PyMapping_Items(value), depth + 1);
    else
        return !PyErr_Occurred() && dump_other(packer, value, depth + 1);
    return true;
}

bool rd_value_dump(struct rd_buffer *out, PyObject *value)
{
    msgpack_packer packer = rd_buffer_packer(out);

    return dump(&packer, value, 0);
}
