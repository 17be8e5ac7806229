/* The module itself: its types, what it borrows from other modules, and how it raises errors. */
#include "client/python/native/native.h"

#include <math.h>
#include <stdarg.h>

/* Decades: anything longer is for ever, and nothing shorter overflows in nanoseconds. */
#define MAX_SECONDS 1e9

struct rd_python rd_py;

PyObject *rd_raise(int status, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    PyObject *error;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    error = PyObject_CallFunction(rd_py.error_for, "iy", status, text);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *rd_raise_last(int status)
{
    return rd_raise(status, "%s", ringd_last_error());
}

bool rd_read_seconds(PyObject *seconds, const char *name, int64_t *us)
{
    double value = seconds == Py_None        ? INFINITY
                   : PyNumber_Check(seconds) ? PyFloat_AsDouble(seconds)
                                             : NAN;

    if (!(value >= 0)) {
        if (!PyErr_Occurred())
            rd_raise(RINGD_E_INVALID, "%s must be None or a number of seconds, from 0 up", name);
        return false;
    }
    *us = value > MAX_SECONDS ? RINGD_FOREVER : (int64_t)ceil(value * 1e6);
    return true;
}

bool rd_has_attribute(PyObject *object, const char *name)
{
    PyObject *attribute = PyObject_GetAttrString(object, name);

    if (attribute) {
        Py_DECREF(attribute);
        return true;
    }
    if (PyErr_ExceptionMatches(PyExc_AttributeError))
        PyErr_Clear();
    return false;
}

void rd_free_object(void *object)
{
    PyTypeObject *type = Py_TYPE((PyObject *)object);

    PyObject_Free(object);
    Py_DECREF((PyObject *)type);
}

static bool borrow(PyObject **object, const char *module_name, const char *name)
{
    PyObject *module = PyImport_ImportModule(module_name);

    *object = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *object;
}

static bool add_type(PyObject *module, PyTypeObject **type, PyType_Spec *spec)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool fill(PyObject *module)
{
    return borrow(&rd_py.asarray, "numpy", "asarray") &&
           borrow(&rd_py.complex, "numpy", "complexfloating") &&
           borrow(&rd_py.dtype, "numpy", "dtype") && borrow(&rd_py.empty, "numpy", "empty") &&
           borrow(&rd_py.ndarray, "numpy", "ndarray") && borrow(&rd_py.record, "numpy", "void") &&
           borrow(&rd_py.json_loads, "json", "loads") &&
           borrow(&rd_py.mapping, "collections.abc", "Mapping") &&
           borrow(&rd_py.error_for, "ringd._errors", "_error_for") &&
           borrow(&rd_py.reply, "ringd._reply", "Reply") &&
           (rd_py.key = PyUnicode_InternFromString("key")) &&
           (rd_py.timeout = PyUnicode_InternFromString("timeout")) &&
           (rd_py.epoch = PyUnicode_InternFromString("_epoch")) &&
           (rd_py.writes = PyUnicode_InternFromString("_writes")) &&
           add_type(module, &rd_py.call, &rd_call_spec) &&
           add_type(module, &rd_py.codec, &rd_codec_spec) &&
           add_type(module, &rd_py.connection, &rd_connection_spec) &&
           add_type(module, &rd_py.publisher, &rd_publisher_spec) &&
           add_type(module, &rd_py.queue, &rd_queue_spec) &&
           add_type(module, &rd_py.subscription, &rd_subscription_spec) &&
           PyModule_AddStringConstant(module, "version", ringd_version()) == 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "ringd._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);

    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
