/* Turns Python values into a packed request. Recursion follows the type, never the input. */
#include "client/python/native/packer.h"

#include <math.h>
#include <stdarg.h>

#include "proto/schema/scalar.h"
#include "proto/schema/tensor.h"

static bool pack(const struct rd_packer *packer, const struct rd_pack_target *target,
                 PyObject *value);

bool rd_pack_refuse(const struct rd_packer *packer, const struct rd_field_path *path, int status,
                    const char *format, ...)
{
    struct rd_error err = {.status = status};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(err.text, sizeof err.text, format, arguments);
    va_end(arguments);
    rd_field_locate(path, &err);
    return rd_raise(status, "%s: %s", packer->title, err.text);
}

static bool is_a(PyObject *value, PyObject *type)
{
    return PyObject_TypeCheck(value, (PyTypeObject *)type);
}

/*
 * Whether the exception, if any, only says that one of Python's or NumPy's own values does not
 * convert. What any other object's methods raise is its caller's to see, unchanged.
 */
static bool is_plain_failure(PyObject *value)
{
    if (!PyErr_Occurred())
        return true;
    return (PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_ValueError) ||
            PyErr_ExceptionMatches(PyExc_OverflowError)) &&
           (PyLong_Check(value) || PyUnicode_Check(value) || PyList_CheckExact(value) ||
            is_a(value, rd_py.ndarray) || is_a(value, rd_py.record));
}

/* Takes the raised exception, or gives NULL. */
static PyObject *take_exception(void)
{
    PyObject *type, *exception, *traceback;

    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback)
        PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

/* Refuses the value. The exception of a conversion that failed becomes the refusal's cause. */
static bool mismatch_with(const struct rd_packer *packer, const struct rd_pack_target *target,
                          PyObject *value, const char *hint)
{
    PyObject *cause, *shown, *refusal;
    const char *text;

    if (!is_plain_failure(value))
        return false;
    cause = take_exception();
    shown = PyUnicode_FromFormat("%.60A", value);
    if (shown && (text = PyUnicode_AsUTF8AndSize(shown, NULL)))
        rd_pack_refuse(packer, target->path, RINGD_E_BAD_PAYLOAD, "%s does not fit %s%s", text,
                       target->form->type->name, hint);
    Py_XDECREF(shown);
    if (cause) {
        refusal = take_exception();
        PyException_SetCause(refusal, cause);
        PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(refusal)), refusal, NULL);
    }
    return false;
}

static bool mismatch(const struct rd_packer *packer, const struct rd_pack_target *target,
                     PyObject *value)
{
    return mismatch_with(packer, target, value, "");
}

/* Packs a value that was made for the purpose, or reports why `original` did not give one. */
static bool pack_converted(const struct rd_packer *packer, const struct rd_pack_target *target,
                           PyObject *original, PyObject *converted)
{
    bool packed = converted ? pack(packer, target, converted) : mismatch(packer, target, original);

    Py_XDECREF(converted);
    return packed;
}

/* Takes zeroed room at the end of the payload. */
static bool allocate(const struct rd_packer *packer, const struct rd_type *type, size_t count,
                     uint32_t align, const struct rd_field_path *path, size_t *at)
{
    size_t used = packer->out->len, more;
    void *room;

    *at = rd_align_up(used, align);
    if (count > UINT32_MAX || *at + count * type->size > packer->limit)
        return rd_pack_refuse(packer, path, RINGD_E_TOO_BIG,
                              "%zu elements take the request over its limit of %zu bytes", count,
                              packer->limit);
    more = *at + count * type->size - used;
    if (!(room = rd_buffer_extend(packer->out, more)))
        return PyErr_NoMemory();
    memset(room, 0, more);
    return true;
}

bool rd_pack_room(const struct rd_packer *packer, const struct rd_pack_target *target, size_t count,
                  size_t *at)
{
    const struct rd_type *type = target->form->type;

    *at = target->at;
    if (!rd_type_is_span(type))
        return count == type->count ||
               rd_pack_refuse(packer, target->path, RINGD_E_BAD_PAYLOAD,
                              "%s takes %u elements, not %zu", type->name, type->count, count);
    if (!count)
        return true;
    if (!allocate(packer, type->element, count,
                  type->has_tensors ? RD_TENSOR_ALIGN : type->element->align, target->path, at))
        return false;
    memcpy(packer->out->data + target->at, &(ringd_span){(uint32_t)*at, (uint32_t)count},
           sizeof(ringd_span));
    return true;
}

static bool read_integer(PyObject *whole, enum rd_kind kind, msgpack_object *number)
{
    int overflow;

    number->via.i64 = PyLong_AsLongLongAndOverflow(whole, &overflow);
    number->type = !overflow && number->via.i64 < 0 ? MSGPACK_OBJECT_NEGATIVE_INTEGER
                                                    : MSGPACK_OBJECT_POSITIVE_INTEGER;
    if (!overflow)
        return true;
    /* An integer goes by way of a double, which may round it, only into a float. */
    if (kind == RD_KIND_FLOAT)
        *number = (msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = PyLong_AsDouble(whole)}};
    else
        number->via.u64 = PyLong_AsUnsignedLongLong(whole);
    if (!PyErr_Occurred())
        return true;
    PyErr_Clear();
    return false;
}

static bool has_float(PyObject *value)
{
    /* NumPy would drop the imaginary part, with only a warning. */
    return PyType_GetSlot(Py_TYPE(value), Py_nb_float) && !is_a(value, rd_py.complex);
}

/* A wider type, such as Decimal, turns into infinity where a double cannot hold it. */
static bool read_float(PyObject *value, msgpack_object *number)
{
    PyObject *narrowed;
    bool same;

    *number = (msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = PyFloat_AsDouble(value)}};
    if (!isinf(number->via.f64))
        return number->via.f64 != -1 || !PyErr_Occurred();
    narrowed = PyFloat_FromDouble(number->via.f64);
    same = narrowed && PyObject_RichCompareBool(value, narrowed, Py_EQ) > 0;
    Py_XDECREF(narrowed);
    return same;
}

/* False, perhaps with an exception, if the value is no number that 64 bits can hold. */
static bool read_number(PyObject *value, enum rd_kind kind, msgpack_object *number)
{
    if (PyIndex_Check(value)) {
        PyObject *whole = PyNumber_Index(value);
        bool read = whole && read_integer(whole, kind, number);

        Py_XDECREF(whole);
        /* An array or a tensor has __index__ whatever its dtype, and so says that it is a float. */
        if (whole || !PyErr_ExceptionMatches(PyExc_TypeError) || !has_float(value))
            return read;
        PyErr_Clear();
    }
    return (PyFloat_CheckExact(value) || has_float(value)) && read_float(value, number);
}

static bool pack_scalar(const struct rd_packer *packer, const struct rd_pack_target *target,
                        PyObject *value)
{
    const struct rd_type *type = target->form->type;
    msgpack_object number;

    if (!read_number(value, type->kind, &number))
        return mismatch(packer, target, value);
    return rd_scalar_store(type, &number, packer->out->data + target->at) ||
           mismatch_with(packer, target, value, rd_scalar_hint(type, &number));
}

/* `value` is NULL if the field was left out. */
static bool pack_field(const struct rd_packer *packer, const struct rd_pack_target *owner,
                       uint32_t index, PyObject *value)
{
    const struct rd_field *field = &owner->form->type->fields[index];
    struct rd_field_path path = {.parent = owner->path, .name = field->name};
    struct rd_pack_target target = {&owner->form->parts[index], owner->at + field->offset, &path};

    if (value && value != Py_None)
        return pack_converted(packer, &target, value, Py_NewRef(value));
    if (target.form->fallback)
        return pack(packer, &target, target.form->fallback);
    return rd_pack_refuse(packer, &path, RINGD_E_BAD_PAYLOAD, "%s, and it has no default",
                          value ? "None" : "missing");
}

static bool unknown_field(const struct rd_packer *packer, const struct rd_pack_target *target,
                          PyObject *name)
{
    const struct rd_type *type = target->form->type;
    struct rd_field_path path = {.parent = target->path};
    struct rd_suggestion suggestion = {0};

    if (!PyUnicode_Check(name) || !(path.name = PyUnicode_AsUTF8AndSize(name, NULL))) {
        PyErr_Clear(); /* of a str that is not UTF-8 */
        return rd_pack_refuse(packer, target->path, RINGD_E_BAD_PAYLOAD,
                              "a mapping's keys must be field names");
    }
    suggestion.word = path.name;
    for (uint32_t i = 0; i < type->count; i++)
        rd_suggest(&suggestion, type->fields[i].name);
    return rd_pack_refuse(packer, &path, RINGD_E_BAD_PAYLOAD, "unknown in %s%s", type->name,
                          suggestion.hint);
}

static bool pack_dict(const struct rd_packer *packer, const struct rd_pack_target *target,
                      PyObject *dict)
{
    const struct rd_form *form = target->form;
    PyObject *name, *value;

    /* A misspelt field is better called unknown than missing, so names are checked first. */
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, NULL);)
        if (!rd_form_field(form, name))
            return unknown_field(packer, target, name);
    for (uint32_t i = 0; i < form->type->count; i++) {
        value = PyDict_GetItem(dict, form->parts[i].name);
        if (!pack_field(packer, target, i, value))
            return false;
    }
    return true;
}

static bool pack_tuple(const struct rd_packer *packer, const struct rd_pack_target *target,
                       PyObject *tuple)
{
    const struct rd_type *type = target->form->type;
    Py_ssize_t given = PyTuple_Size(tuple);

    if (given > type->count)
        return rd_pack_refuse(packer, target->path, RINGD_E_BAD_PAYLOAD,
                              "%zd values for the %u fields of %s", given, type->count, type->name);
    for (uint32_t i = 0; i < type->count; i++)
        if (!pack_field(packer, target, i, i < given ? PyTuple_GetItem(tuple, i) : NULL))
            return false;
    return true;
}

/* A row of a structured array goes by its fields' names, whatever their order. */
static PyObject *dict_of_record(PyObject *record)
{
    PyObject *dtype = PyObject_GetAttrString(record, "dtype");
    PyObject *names = dtype ? PyObject_GetAttrString(dtype, "names") : NULL;
    Py_ssize_t count = names ? PySequence_Size(names) : -1;
    PyObject *dict = count < 0 ? NULL : PyDict_New();

    for (Py_ssize_t i = 0; dict && i < count; i++) {
        PyObject *name = PyTuple_GetItem(names, i), *value = PyObject_GetItem(record, name);

        if (!value || PyDict_SetItem(dict, name, value))
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    Py_XDECREF(names);
    Py_XDECREF(dtype);
    return dict;
}

static bool pack_struct(const struct rd_packer *packer, const struct rd_pack_target *target,
                        PyObject *value)
{
    PyObject *converted = NULL;

    if (PyDict_Check(value))
        return pack_dict(packer, target, value);
    if (PyTuple_Check(value))
        return pack_tuple(packer, target, value);

    if (PyList_Check(value))
        converted = PyList_AsTuple(value);
    else if (is_a(value, rd_py.reply))
        converted = PyObject_GenericGetDict(value, NULL);
    else if (is_a(value, rd_py.record))
        converted = dict_of_record(value);
    else if (PyObject_IsInstance(value, rd_py.mapping) > 0)
        converted = PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, value, NULL);
    else if (!target->path && target->form->type->count)
        return !PyErr_Occurred() && rd_pack_refuse(packer, NULL, RINGD_E_BAD_PAYLOAD,
                                                   "give the fields by name, as in %s=...",
                                                   target->form->type->fields[0].name);
    return pack_converted(packer, target, value, converted);
}

static bool pack_items(const struct rd_packer *packer, const struct rd_pack_target *target,
                       PyObject *sequence)
{
    struct rd_field_path path = {.parent = target->path};
    struct rd_pack_target element = {target->form->parts, 0, &path};
    Py_ssize_t count = PySequence_Size(sequence);

    if (count < 0)
        return mismatch(packer, target, sequence);
    if (!rd_pack_room(packer, target, (size_t)count, &element.at))
        return false;
    for (; path.index < count; path.index++, element.at += element.form->type->size)
        if (!pack_converted(packer, &element, sequence, PySequence_GetItem(sequence, path.index)))
            return false;
    return true;
}

/* Whether `value` is a one-dimensional array of exactly these structs. */
static bool is_array_of(PyObject *value, const Py_buffer *view, const struct rd_form *element)
{
    PyObject *dtype;
    bool same;

    if (view->ndim != 1 || !element->dtype || !is_a(value, rd_py.ndarray))
        return false;
    dtype = PyObject_GetAttrString(value, "dtype");
    same = dtype && PyObject_RichCompareBool(dtype, element->dtype, Py_EQ) > 0;
    Py_XDECREF(dtype);
    return same;
}

static bool pack_buffer(const struct rd_packer *packer, const struct rd_pack_target *target,
                        PyObject *value, const Py_buffer *view)
{
    const struct rd_type *base = rd_base_type(target->form->type->element);
    const struct rd_type *item = rd_type_is_scalar(base) ? rd_buffer_item_type(view) : NULL;
    size_t at;

    /* Bytes are ambiguous here: they may be small numbers, or the raw bytes of larger ones. */
    if ((PyBytes_Check(value) || PyByteArray_Check(value)) && base->size > 1)
        return mismatch(packer, target, value);
    if (item)
        return rd_pack_numbers(packer, target, view, item);
    if (is_array_of(value, view, target->form->parts))
        return rd_pack_room(packer, target, (size_t)view->shape[0], &at) &&
               PyBuffer_ToContiguous(packer->out->data + at, view, view->len, 'C') == 0;
    return !PyErr_Occurred() && pack_items(packer, target, value);
}

/* Whether a flat sequence of floats was given as a list of rows, which an array can flatten. */
static bool is_list_of_rows(const struct rd_type *type, PyObject *value)
{
    PyObject *first;

    if (type->element->kind != RD_KIND_FLOAT || !PyList_Check(value) || !PyList_Size(value))
        return false;
    first = PyList_GetItem(value, 0);
    return PyList_Check(first) || PyTuple_Check(first) || is_a(first, rd_py.ndarray);
}

static bool is_array_like(PyObject *value)
{
    return rd_has_attribute(value, "__array__") ||
           (!PyErr_Occurred() && rd_has_attribute(value, "__dlpack__"));
}

/* Neither way copies. `__array__` goes first, as it can also bring a tensor from another device. */
static PyObject *array_of(PyObject *value)
{
    bool by_dlpack = !rd_has_attribute(value, "__array__") && !PyErr_Occurred() &&
                     rd_has_attribute(value, "__dlpack__");

    if (PyErr_Occurred())
        return NULL;
    return PyObject_CallFunctionObjArgs(by_dlpack ? rd_py.from_dlpack : rd_py.asarray, value, NULL);
}

/* The mapping that a tensor is in JSON and MessagePack, and so in a default. */
static PyObject *array_of_mapping(PyObject *dict)
{
    PyObject *data = PyDict_GetItemString(dict, "data"), *flat, *array;
    PyObject *shape = PyDict_GetItemString(dict, "shape");

    if (!data || !shape || PyDict_Size(dict) != 2 || !(flat = array_of(data)))
        return NULL;
    array = PyObject_CallMethod(flat, "reshape", "(O)", shape);
    Py_DECREF(flat);
    return array;
}

/* Item by item, as NumPy would make floats of small and very large integers together. */
static bool pack_list_as_tensor(const struct rd_packer *packer, const struct rd_pack_target *target,
                                PyObject *list)
{
    uint32_t count = (uint32_t)PyList_Size(list);
    struct rd_error err;
    uint64_t len;

    if (rd_tensor_check_shape(target->form->type, (const ssize_t[]){PyList_Size(list)}, 1, &len,
                              &err))
        return rd_pack_refuse(packer, target->path, err.status, "%s", err.text);
    memcpy(packer->out->data + target->at + sizeof(ringd_span), &count, sizeof count);
    return pack_items(packer, target, list);
}

static bool pack_tensor(const struct rd_packer *packer, const struct rd_pack_target *target,
                        PyObject *value)
{
    PyObject *array = is_a(value, rd_py.ndarray) ? Py_NewRef(value)
                      : PyDict_Check(value)      ? array_of_mapping(value)
                                                 : array_of(value);
    const struct rd_type *item;
    Py_buffer view;
    bool packed;

    if (!array || PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO)) {
        Py_XDECREF(array);
        return mismatch(packer, target, value);
    }
    item = rd_buffer_item_type(&view);
    packed = item ? rd_pack_tensor(packer, target, &view, item) : mismatch(packer, target, value);
    PyBuffer_Release(&view);
    Py_DECREF(array);
    return packed;
}

/* A vector, an array or any kind of span. */
static bool pack_sequence(const struct rd_packer *packer, const struct rd_pack_target *target,
                          PyObject *value)
{
    const struct rd_type *type = target->form->type;
    Py_buffer view;
    bool packed;

    if (PyUnicode_Check(value) && type->element->size == 1)
        return pack_converted(packer, target, value,
                              PyUnicode_AsEncodedString(value, "utf-8", "surrogateescape"));
    if (PyUnicode_Check(value) || (type->kind == RD_KIND_STRING && !PyBytes_Check(value)))
        return mismatch(packer, target, value);

    if (PyObject_CheckBuffer(value)) {
        if (PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO) == 0) {
            packed = pack_buffer(packer, target, value, &view);
            PyBuffer_Release(&view);
            return packed;
        }
        if (!is_plain_failure(value))
            return false;
        /* NumPy has no buffer for some dtypes, such as structs whose fields are out of order. */
        PyErr_Clear();
        return pack_items(packer, target, value);
    }
    if (PyList_Check(value) ? is_list_of_rows(type, value) : is_array_like(value))
        return pack_converted(packer, target, value, array_of(value));
    return !PyErr_Occurred() && PySequence_Check(value) ? pack_items(packer, target, value)
                                                        : mismatch(packer, target, value);
}

static bool pack(const struct rd_packer *packer, const struct rd_pack_target *target,
                 PyObject *value)
{
    if (rd_type_is_scalar(target->form->type))
        return pack_scalar(packer, target, value);
    if (target->form->type->kind == RD_KIND_STRUCT)
        return pack_struct(packer, target, value);
    if (target->form->type->kind == RD_KIND_TENSOR)
        return target->form->type->rank == 1 && PyList_CheckExact(value)
                   ? pack_list_as_tensor(packer, target, value)
                   : pack_tensor(packer, target, value);
    return pack_sequence(packer, target, value);
}

bool rd_pack(const struct rd_form *form, PyObject *value, const char *title, size_t limit,
             struct rd_buffer *out)
{
    struct rd_packer packer = {out, limit, title};
    struct rd_pack_target target = {.form = form};
    struct rd_error err;

    if (!allocate(&packer, form->type, 1, 1, NULL, &target.at) || !pack(&packer, &target, value))
        return false;
    return !rd_tensor_check_axes(form->type, out->data, &err) ||
           rd_pack_refuse(&packer, NULL, err.status, "%s", err.text);
}
