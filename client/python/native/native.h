/*
 * What the parts of the extension ringd._native share. It keeps to Python's limited API and reaches
 * NumPy only through its Python functions, so one build serves every Python from 3.11 on.
 *
 * A function that fails has raised an exception. All need the GIL.
 */
#ifndef RD_NATIVE_H
#define RD_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <msgpack/object.h>
#include <ringd/ringd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Objects that last as long as the process. */
struct rd_python {
    PyObject *asarray, *complex, *dtype, *empty, *from_dlpack, *ndarray, *record; /* NumPy's */
    PyObject *json_loads, *mapping;
    PyObject *error_for, *many_rows, *reply; /* the package's own */
    PyObject *key, *timeout;                 /* the options' names */
    PyObject *epoch, *writes;                /* and a Reply's slots' */
    PyTypeObject *call, *codec, *connection, *publisher, *queue, *subscription;
};

extern struct rd_python rd_py;

extern PyType_Spec rd_call_spec, rd_codec_spec, rd_connection_spec, rd_queue_spec;
extern PyType_Spec rd_publisher_spec, rd_subscription_spec;

/* A Connection's handle, borrowed. */
ringd_conn *rd_connection_handle(PyObject *connection);

/* Raises the status's exception. Returns NULL. */
PyObject *rd_raise(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The same, for a call into libringd that has just failed. */
PyObject *rd_raise_last(int status);

/* Reads an argument in seconds as whole microseconds, rounded up. None is RINGD_FOREVER. */
bool rd_read_seconds(PyObject *seconds, const char *name, int64_t *us);

/* As PyObject_HasAttrString(), but any exception other than AttributeError stays raised. */
bool rd_has_attribute(PyObject *object, const char *name);

/* A MessagePack boolean, integer or float as Python's. */
static inline PyObject *rd_number_new(msgpack_object number)
{
    if (number.type == MSGPACK_OBJECT_BOOLEAN)
        return PyBool_FromLong(number.via.boolean);
    if (number.type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        return PyLong_FromUnsignedLongLong(number.via.u64);
    if (number.type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        return PyLong_FromLongLong(number.via.i64);
    return PyFloat_FromDouble(number.via.f64);
}

/* The last step of a type's tp_dealloc. */
void rd_free_object(void *object);

/* A method of any calling convention, as a PyMethodDef wants it. */
#define RD_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* A Queue that owns `handle`, which serves the given schema. It closes the handle on failure. */
PyObject *rd_queue_new(ringd_queue *handle, uint64_t schema);

#endif
