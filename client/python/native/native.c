/* What every part of the extension uses: raising errors, reading times, and freeing objects. */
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
