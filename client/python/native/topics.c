/*
 * A Subscription, which never waits once it is made, and so needs no lock beside the GIL; and a
 * Publisher, which releases the GIL and so belongs to one thread.
 */
#include "client/python/native/topics.h"

#include "proto/wire/topic.h"

struct subscription_object {
    PyObject base;
    ringd_subscription *handle;
};

struct publisher_object {
    PyObject base;
    ringd_publisher *handle;
};

/* ---- Subscription ---- */

static bool subscribe(struct subscription_object *subscription, ringd_conn *conn, PyObject *tuple,
                      const ringd_subscribe_options *options)
{
    size_t count = (size_t)PyTuple_Size(tuple);
    const char **prefixes = calloc(count + 1, sizeof *prefixes);
    bool good = true;

    if (!prefixes)
        return PyErr_NoMemory();
    for (size_t i = 0; good && i < count; i++)
        good = PyArg_Parse(PyTuple_GetItem(tuple, (Py_ssize_t)i), "s", &prefixes[i]);
    if (good) {
        PyThreadState *thread = PyEval_SaveThread();
        int status = ringd_subscribe(conn, prefixes, count, options, &subscription->handle);

        PyEval_RestoreThread(thread);
        if (status)
            rd_raise_last(status);
    }
    free(prefixes);
    return subscription->handle;
}

static PyObject *subscription_new(PyTypeObject *type, PyObject *arguments,
                                  PyObject *Py_UNUSED(keywords))
{
    ringd_subscribe_options options = RINGD_INIT(ringd_subscribe_options);
    ringd_connect_options connect = RINGD_INIT(ringd_connect_options);
    PyObject *connection, *prefixes, *timeout = Py_None, *made;
    ringd_conn *conn = NULL;

    if (!PyArg_ParseTuple(arguments, "OO!z|Ozzzzz", &connection, &PyTuple_Type, &prefixes,
                          &options.address, &timeout, &connect.tls_ca, &connect.tls_cert,
                          &connect.tls_key, &connect.tls_server_name, &connect.nats_credentials) ||
        !rd_read_seconds(timeout, "timeout", &connect.timeout_us))
        return NULL;
    if (!connect.timeout_us)
        return rd_raise(RINGD_E_INVALID, "a subscription's timeout must be above 0");
    if (connection == Py_None)
        options.connect = &connect;
    else if (!(conn = rd_connection_handle(connection)))
        return NULL;
    made = PyType_GenericAlloc(type, 0);
    if (made && !subscribe((struct subscription_object *)made, conn, prefixes, &options))
        Py_CLEAR(made);
    return made;
}

/*
 * Making objects can run a finalizer, and with it another thread, which may take the next event.
 * Bytes and str cannot, so everything is copied into those first.
 */
static PyObject *event_fields(ringd_event event)
{
    PyObject *topic = PyUnicode_FromString(event.topic), *data = NULL, *fields = NULL;
    PyObject *bytes = topic ? PyBytes_FromStringAndSize(event.data, (Py_ssize_t)event.len) : NULL;

    if (bytes && !(event.flags & RINGD_EVENT_RAW)) {
        data = rd_value_load(PyBytes_AsString(bytes), event.len);
        /* What Python has no form for, such as a list for a key, must not end a subscriber. */
        PyErr_Clear();
    }
    if (bytes)
        fields = Py_BuildValue("OOKKKOO", topic, data ? data : bytes, (unsigned long long)event.seq,
                               (unsigned long long)event.epoch, (unsigned long long)event.lost,
                               event.flags & RINGD_EVENT_RESTARTED ? Py_True : Py_False,
                               data ? Py_False : Py_True);
    Py_XDECREF(topic);
    Py_XDECREF(bytes);
    Py_XDECREF(data);
    return fields;
}

static PyObject *subscription_take(struct subscription_object *subscription,
                                   PyObject *Py_UNUSED(arguments))
{
    const ringd_event *event;
    int status = ringd_next_event(subscription->handle, &event, 0);

    if (status == RINGD_E_AGAIN)
        return Py_NewRef(Py_None);
    return status ? rd_raise_last(status) : event_fields(*event);
}

static PyObject *subscription_fileno(struct subscription_object *subscription,
                                     PyObject *Py_UNUSED(arguments))
{
    int fd = ringd_subscription_fd(subscription->handle);

    return fd < 0 ? rd_raise_last(fd) : PyLong_FromLong(fd);
}

static PyObject *subscription_connected(struct subscription_object *subscription,
                                        PyObject *Py_UNUSED(arguments))
{
    return PyBool_FromLong(ringd_subscription_status(subscription->handle) == RINGD_OK);
}

static void subscription_dealloc(struct subscription_object *subscription)
{
    ringd_unsubscribe(subscription->handle);
    rd_free_object(subscription);
}

static PyMethodDef subscription_methods[] = {
    {"take", RD_METHOD(subscription_take), METH_NOARGS, NULL},
    {"fileno", RD_METHOD(subscription_fileno), METH_NOARGS, NULL},
    {"connected", RD_METHOD(subscription_connected), METH_NOARGS, NULL},
    {0},
};

PyType_Spec rd_subscription_spec = {
    .name = "ringd._native.Subscription",
    .basicsize = sizeof(struct subscription_object),
    .slots = (PyType_Slot[]){{Py_tp_new, subscription_new},
                             {Py_tp_dealloc, subscription_dealloc},
                             {Py_tp_methods, subscription_methods},
                             {0}},
};

/* ---- Publisher ---- */

static PyObject *publisher_new(PyTypeObject *type, PyObject *arguments,
                               PyObject *Py_UNUSED(keywords))
{
    struct publisher_object *publisher;
    PyThreadState *thread;
    PyObject *connection;
    ringd_conn *conn;
    int status;

    if (!PyArg_ParseTuple(arguments, "O", &connection) ||
        !(conn = rd_connection_handle(connection)) ||
        !(publisher = (struct publisher_object *)PyType_GenericAlloc(type, 0)))
        return NULL;
    thread = PyEval_SaveThread();
    status = ringd_publisher_open(conn, &publisher->handle);
    PyEval_RestoreThread(thread);
    if (!status)
        return &publisher->base;
    rd_raise_last(status);
    Py_DECREF(&publisher->base);
    return NULL;
}

/* Events lie end to end in one buffer, each behind one of these. */
struct packed {
    size_t len;
    uint32_t flags;
};

static bool append_bytes(struct rd_buffer *out, PyObject *value)
{
    PyObject *bytes = PyBytes_FromObject(value);

    if (!bytes)
        return false;
    rd_buffer_append(out, PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes));
    Py_DECREF(bytes);
    return true;
}

static bool pack_event(struct rd_buffer *all, PyObject *value)
{
    bool raw = rd_is_bytes(value);
    struct packed packed = {.flags = RINGD_PUBLISH_MORE | (raw ? 0 : RINGD_PUBLISH_MSGPACK)};
    size_t start = all->len + sizeof packed;
    struct rd_error err;

    rd_buffer_extend(all, sizeof packed);
    if (!(raw ? append_bytes : rd_value_dump)(all, value))
        return false;
    packed.len = all->len - start;
    if (rd_buffer_check(all, &err) || rd_event_check(all->data + start, packed.len, raw, &err))
        return rd_raise(err.status, "%s", err.text);
    memcpy(all->data + start - sizeof packed, &packed, sizeof packed);
    return true;
}

static bool send_events(ringd_publisher *handle, const char *topic, const struct rd_buffer *all)
{
    PyThreadState *thread = PyEval_SaveThread();
    struct packed packed;
    int status = RINGD_OK;

    for (size_t at = 0; !status && at < all->len; at += sizeof packed + packed.len) {
        memcpy(&packed, all->data + at, sizeof packed);
        status =
            ringd_publish(handle, topic, all->data + at + sizeof packed, packed.len, packed.flags);
    }
    if (!status)
        status = ringd_publisher_flush(handle);
    PyEval_RestoreThread(thread);
    return !status || rd_raise_last(status);
}

/* All are packed first, so that a bad one keeps all from being sent. */
static PyObject *publisher_publish(struct publisher_object *publisher, PyObject *arguments)
{
    struct rd_buffer all = {0};
    const char *topic;
    PyObject *events;
    bool good = PyArg_ParseTuple(arguments, "sO!", &topic, &PyTuple_Type, &events);

    for (Py_ssize_t i = 0; good && i < PyTuple_Size(events); i++)
        good = pack_event(&all, PyTuple_GetItem(events, i));
    good = good && send_events(publisher->handle, topic, &all);
    rd_buffer_free(&all);
    return good ? Py_NewRef(Py_None) : NULL;
}

static void publisher_dealloc(struct publisher_object *publisher)
{
    ringd_publisher_close(publisher->handle);
    rd_free_object(publisher);
}

static PyMethodDef publisher_methods[] = {
    {"publish", RD_METHOD(publisher_publish), METH_VARARGS, NULL},
    {0},
};

PyType_Spec rd_publisher_spec = {
    .name = "ringd._native.Publisher",
    .basicsize = sizeof(struct publisher_object),
    .slots = (PyType_Slot[]){{Py_tp_new, publisher_new},
                             {Py_tp_dealloc, publisher_dealloc},
                             {Py_tp_methods, publisher_methods},
                             {0}},
};
