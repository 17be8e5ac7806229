/* A Connection: a ringd_conn, whose calls all wait for the daemon, and so release the GIL. */
#include "client/python/native/native.h"

#include "proto/schema/limits.h"

struct connection_object {
    PyObject base;
    ringd_conn *handle;
};

/* A converter of bytes to a C string, which None leaves alone. */
static int read_bytes(PyObject *object, void *text)
{
    return object == Py_None || PyArg_Parse(object, "y", text);
}

static PyObject *connection_new(PyTypeObject *type, PyObject *arguments,
                                PyObject *Py_UNUSED(keywords))
{
    ringd_connect_options options = RINGD_INIT(ringd_connect_options);
    int require_lane, require_gpu, status;
    struct connection_object *connection;
    PyObject *timeout;
    PyThreadState *thread;
    const char *address = NULL;

    if (!PyArg_ParseTuple(arguments, "O&OppO&O&O&zO&", read_bytes, &address, &timeout,
                          &require_lane, &require_gpu, read_bytes, &options.tls_ca, read_bytes,
                          &options.tls_cert, read_bytes, &options.tls_key, &options.tls_server_name,
                          read_bytes, &options.nats_credentials) ||
        !rd_read_seconds(timeout, "timeout", &options.timeout_us))
        return NULL;
    if (!options.timeout_us)
        return rd_raise(RINGD_E_INVALID, "a connection's timeout must be above 0");
    options.flags = (require_lane ? RINGD_REQUIRE_LANE : 0) | (require_gpu ? RINGD_REQUIRE_GPU : 0);
    if (!(connection = (struct connection_object *)PyType_GenericAlloc(type, 0)))
        return NULL;

    thread = PyEval_SaveThread();
    status = ringd_connect(address, &options, &connection->handle);
    PyEval_RestoreThread(thread);
    if (!status)
        return &connection->base;
    Py_DECREF(&connection->base);
    return rd_raise_last(status);
}

ringd_conn *rd_connection_handle(PyObject *connection)
{
    if (Py_IS_TYPE(connection, rd_py.connection))
        return ((struct connection_object *)connection)->handle;
    PyErr_SetString(PyExc_TypeError, "expected a Connection");
    return NULL;
}

static PyObject *connection_engine(struct connection_object *connection,
                                   PyObject *Py_UNUSED(arguments))
{
    return PyUnicode_FromString(ringd_engine(connection->handle));
}

/* Lists the kernels, or with an argument describes one. */
static PyObject *connection_describe(struct connection_object *connection, PyObject *arguments)
{
    const char *kernel = NULL;
    PyThreadState *thread;
    PyObject *text;
    char *json;
    int status;

    if (!PyArg_ParseTuple(arguments, "|s", &kernel))
        return NULL;
    thread = PyEval_SaveThread();
    status = kernel ? ringd_describe(connection->handle, kernel, &json)
                    : ringd_list(connection->handle, &json);
    PyEval_RestoreThread(thread);
    if (status)
        return rd_raise_last(status);
    text = PyUnicode_DecodeUTF8(json, (Py_ssize_t)strlen(json), "replace");
    free(json);
    return text;
}

/* Gives the status and the answer. Raises only if there is no answer. */
static PyObject *connection_admin(struct connection_object *connection, PyObject *arguments)
{
    const char *message, *request;
    PyThreadState *thread;
    PyObject *answer;
    char *json;
    int status;

    if (!PyArg_ParseTuple(arguments, "ss", &message, &request))
        return NULL;
    thread = PyEval_SaveThread();
    status = ringd_admin(connection->handle, message, request, &json);
    PyEval_RestoreThread(thread);
    if (status && !json)
        return rd_raise_last(status);
    answer = Py_BuildValue("iy", status, json ? json : "{}");
    free(json);
    return answer;
}

static PyObject *connection_transfer(struct connection_object *connection, PyObject *arguments)
{
    const char *kernel, *names[RD_MAX_STATES], *paths[RD_MAX_STATES];
    PyThreadState *thread;
    PyObject *files;
    int put, status;

    if (!PyArg_ParseTuple(arguments, "psO!", &put, &kernel, &PyTuple_Type, &files))
        return NULL;

    const Py_ssize_t count = PyTuple_Size(files); /* the library refuses too many */

    for (Py_ssize_t i = 0; i < count && i < RD_MAX_STATES; i++)
        if (!PyArg_Parse(PyTuple_GetItem(files, i), "(sy)", &names[i], &paths[i]))
            return NULL;
    thread = PyEval_SaveThread();
    status = (put ? ringd_state_put : ringd_state_get)(connection->handle, kernel, names, paths,
                                                       (size_t)count);
    PyEval_RestoreThread(thread);
    return status ? rd_raise_last(status) : Py_NewRef(Py_None);
}

static bool read_queue_options(ringd_queue_options *options, PyObject *priority, PyObject *spin)
{
    if (priority != Py_None) {
        options->flags |= RINGD_QUEUE_PRIORITY;
        if (!PyArg_Parse(priority, "i", &options->priority))
            return false;
    }
    if (spin == Py_None)
        return true;
    if (!rd_read_seconds(spin, "spin", &options->spin_us))
        return false;
    if (!options->spin_us)
        options->spin_us = RINGD_NO_SPIN;
    return true;
}

static PyObject *connection_open(struct connection_object *connection, PyObject *arguments)
{
    ringd_queue_options options = RINGD_INIT(ringd_queue_options);
    unsigned long long schema;
    PyObject *priority, *spin;
    PyThreadState *thread;
    const char *kernel;
    ringd_queue *queue;
    int status;

    if (!PyArg_ParseTuple(arguments, "sKOO", &kernel, &schema, &priority, &spin) ||
        !read_queue_options(&options, priority, spin))
        return NULL;
    options.schema = schema;
    thread = PyEval_SaveThread();
    status = ringd_open(connection->handle, kernel, &options, &queue);
    PyEval_RestoreThread(thread);
    if (status == RINGD_E_SCHEMA)
        return rd_raise(status, "kernel '%s' changed while its queue was being opened", kernel);
    return status ? rd_raise_last(status) : rd_queue_new(queue, schema);
}

static void connection_dealloc(struct connection_object *connection)
{
    ringd_disconnect(connection->handle);
    rd_free_object(connection);
}

static PyMethodDef methods[] = {
    {"engine", RD_METHOD(connection_engine), METH_NOARGS, NULL},
    {"describe", RD_METHOD(connection_describe), METH_VARARGS, NULL},
    {"admin", RD_METHOD(connection_admin), METH_VARARGS, NULL},
    {"transfer", RD_METHOD(connection_transfer), METH_VARARGS, NULL},
    {"open", RD_METHOD(connection_open), METH_VARARGS, NULL},
    {0},
};

PyType_Spec rd_connection_spec = {
    .name = "ringd._native.Connection",
    .basicsize = sizeof(struct connection_object),
    .slots = (PyType_Slot[]){{Py_tp_new, connection_new},
                             {Py_tp_dealloc, connection_dealloc},
                             {Py_tp_methods, methods},
                             {0}},
};
