/* Calls: their options, and their outcomes. */
#include "client/python/native/call.h"

#include "client/lib/base/deadline.h"
#include "proto/schema/codec.h"

static bool read_key(struct rd_call *call, PyObject *key)
{
    PyObject *whole;

    if (key == Py_None)
        return !call->message->keyed ||
               rd_raise(RINGD_E_INVALID,
                        "%s is keyed, so it needs the option key=", call->message->title);
    if (PyIndex_Check(key)) {
        if (!(whole = PyNumber_Index(key)))
            return false;
        call->key = PyLong_AsUnsignedLongLong(whole);
        Py_DECREF(whole);
        if (!PyErr_Occurred())
            return true;
        PyErr_Clear();
    }
    return rd_raise(RINGD_E_INVALID, "%s: key must be an integer from 0 to 2**64 - 1",
                    call->message->title);
}

static bool read_timeout(struct rd_call *call, PyObject *timeout)
{
    int64_t us;

    if (!rd_read_seconds(timeout, "timeout", &us))
        return false;
    call->deadline = us == RINGD_FOREVER ? RD_NEVER : rd_deadline(rd_now_ns(), (uint64_t)us);
    return true;
}

/* The option's value, borrowed, or NULL. A field of its name hides it, if the two are mixed. */
static PyObject *find_option(const struct rd_call *call, PyObject *keywords, bool mixed,
                             PyObject *name)
{
    PyObject *value = PyDict_GetItem(keywords, name);

    return value && mixed && rd_form_field(&call->message->request, name) ? NULL : value;
}

/* The keywords are copied if need be, as the caller may pack them again. */
static PyObject *without_options(PyObject *keywords, bool key, bool timeout)
{
    PyObject *fields = key || timeout ? PyDict_Copy(keywords) : Py_NewRef(keywords);

    if (fields && ((key && PyDict_DelItem(fields, rd_py.key)) ||
                   (timeout && PyDict_DelItem(fields, rd_py.timeout))))
        Py_CLEAR(fields);
    return fields;
}

static bool fill(struct rd_call *call, PyObject *fields, PyObject *keywords)
{
    const struct rd_message_form *message = call->message;
    bool mixed = fields == Py_None;
    PyObject *key = find_option(call, keywords, mixed, rd_py.key);
    PyObject *timeout = find_option(call, keywords, mixed, rd_py.timeout);
    bool packed;

    if (!mixed && PyDict_Size(keywords) > !!key + !!timeout)
        return rd_raise(RINGD_E_INVALID,
                        "%s: after a mapping of fields, the only keywords are key and timeout",
                        message->title);
    if (!read_key(call, key ? key : Py_None) || !read_timeout(call, timeout ? timeout : Py_None))
        return false;

    fields = mixed ? without_options(keywords, key, timeout) : Py_NewRef(fields);
    packed = fields && rd_pack(&message->request, fields, message->title,
                               message->max_request_bytes, &call->payload);
    Py_XDECREF(fields);
    return packed;
}

PyObject *rd_call_new(PyObject *codec, const struct rd_message_form *message, PyObject *fields,
                      PyObject *keywords)
{
    struct rd_call *call = (struct rd_call *)PyType_GenericAlloc(rd_py.call, 0);

    if (!call)
        return NULL;
    call->codec = Py_NewRef(codec);
    call->message = message;
    if (fill(call, fields, keywords))
        return &call->base;
    Py_DECREF(&call->base);
    return NULL;
}

void rd_call_finish(struct rd_call *call, const ringd_reply *reply)
{
    call->done = true;
    call->status = reply->status;
    call->epoch = reply->epoch;
    call->writes = reply->writes;
    rd_buffer_clear(&call->payload);
    if (reply->status)
        rd_buffer_append(&call->payload, reply->error, strlen(reply->error) + 1);
    else
        rd_buffer_append(&call->payload, reply->data, reply->len);
}

static bool set_number(PyObject *reply, PyObject *name, uint64_t value)
{
    PyObject *number = PyLong_FromUnsignedLongLong(value);
    bool set = number && PyObject_SetAttr(reply, name, number) == 0;

    Py_XDECREF(number);
    return set;
}

static PyObject *call_reply(struct rd_call *call, PyObject *Py_UNUSED(arguments))
{
    const struct rd_message_form *message = call->message;
    const struct rd_buffer *payload = &call->payload;
    struct rd_error err;
    PyObject *reply;

    if (!call->done)
        return rd_raise(RINGD_E_TIMEOUT, "no reply from %s in time; the outcome is unknown",
                        message->title);
    if (payload->failed)
        return PyErr_NoMemory();
    if (call->status)
        return rd_raise(call->status, "%s", (const char *)payload->data);
    if (rd_codec_check(message->reply.type, payload->data, payload->len, &err))
        return rd_raise(err.status, "%s: the reply is malformed: %s", message->title, err.text);
    reply = rd_unpack(&message->reply, payload->data, 0);
    if (reply && call->epoch &&
        !(set_number(reply, rd_py.epoch, call->epoch) &&
          set_number(reply, rd_py.writes, call->writes)))
        Py_CLEAR(reply);
    return reply;
}

static PyObject *call_replace(struct rd_call *call, PyObject *earlier)
{
    if (Py_IS_TYPE(earlier, rd_py.call))
        call->deadline = ((struct rd_call *)earlier)->deadline;
    return Py_NewRef(&call->base);
}

static PyObject *call_done(struct rd_call *call, PyObject *Py_UNUSED(arguments))
{
    return PyBool_FromLong(call->done);
}

static PyObject *call_time_left(struct rd_call *call, PyObject *Py_UNUSED(arguments))
{
    if (call->deadline == RD_NEVER)
        return Py_NewRef(Py_None);
    return PyFloat_FromDouble((double)rd_time_left(call->deadline) / RD_SECOND);
}

static void call_dealloc(struct rd_call *call)
{
    rd_buffer_free(&call->payload);
    Py_DECREF(call->codec);
    rd_free_object(call);
}

static PyMethodDef methods[] = {
    {"reply", RD_METHOD(call_reply), METH_NOARGS, NULL},
    {"in_place_of", RD_METHOD(call_replace), METH_O, NULL},
    {"done", RD_METHOD(call_done), METH_NOARGS, NULL},
    {"time_left", RD_METHOD(call_time_left), METH_NOARGS, NULL},
    {0},
};

PyType_Spec rd_call_spec = {
    .name = "ringd._native.Call",
    .basicsize = sizeof(struct rd_call),
    .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, call_dealloc}, {Py_tp_methods, methods}, {0}},
};
