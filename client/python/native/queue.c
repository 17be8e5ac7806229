/*
 * A Queue: a ringd_queue that sends Calls and gives each its reply.
 *
 * One thread sends on it, but any may wait for a call, so a lock guards the handle. Whoever holds
 * it takes the next reply, whoever's that is. No Python code runs under the lock, so a signal
 * handler or a finalizer may use the queue too. Nobody waits for the lock with the GIL held.
 */
#include "client/python/native/call.h"

#include <pthread.h>

#include "client/lib/base/deadline.h"

/* Waits are made in slices, to look for signals. They are shorter once the lock is contended. */
#define SLICE_US 20000
#define SHARED_SLICE_US 1000

struct queue_object {
    PyObject base;
    ringd_queue *handle;
    uint64_t schema;
    PyObject *pending; /* the set of calls that await replies; a request's id is its call */
    unsigned generation;
    bool stale; /* it takes no more requests */
    bool shared;
    bool warned; /* that it has no lane */
    pthread_mutex_t lock;
    pthread_mutex_t
        next_in_line; /* held while waiting for `lock`, so that its holder cannot retake it */
};

/* A child must not even touch an inherited lock, which some other thread may have held. */
static unsigned generation;

static void count_fork(void)
{
    generation++;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

static bool lock(struct queue_object *queue)
{
    PyThreadState *thread;

    if (queue->generation != generation)
        return rd_raise(RINGD_E_FORKED, "the request was sent before the fork, by the parent");
    if (!queue->shared && pthread_mutex_trylock(&queue->lock) == 0)
        return true;
    queue->shared = true;
    thread = PyEval_SaveThread();
    pthread_mutex_lock(&queue->next_in_line);
    pthread_mutex_lock(&queue->lock);
    pthread_mutex_unlock(&queue->next_in_line);
    PyEval_RestoreThread(thread);
    return true;
}

static void unlock(struct queue_object *queue)
{
    pthread_mutex_unlock(&queue->lock);
}

/* Under the lock. Finishes the next call to be answered, and gives a reference to it; or NULL. */
static PyObject *take(struct queue_object *queue, int64_t wait_us)
{
    PyThreadState *thread = wait_us ? PyEval_SaveThread() : NULL;
    const ringd_reply *reply;
    int status = ringd_poll(queue->handle, &reply, wait_us);
    struct rd_call *call;

    if (thread)
        PyEval_RestoreThread(thread);
    if (status)
        return NULL;
    call = (struct rd_call *)(uintptr_t)reply->id;
    rd_call_finish(call, reply);
    if (call->status == RINGD_E_SCHEMA)
        queue->stale = true;
    Py_INCREF(&call->base);
    PySet_Discard(queue->pending, &call->base);
    return &call->base;
}

/*
 * Waits a while for any reply, unless `call` has its own by the time that the lock is ours.
 * Returns 1 if there is any point in trying again, 0 if time is up, and -1 after an exception.
 */
static int advance(struct queue_object *queue, const struct rd_call *call, uint64_t deadline)
{
    int64_t wait_us = queue->shared ? SHARED_SLICE_US : SLICE_US;
    PyObject *taken = NULL;

    if (PyErr_CheckSignals() || !lock(queue))
        return -1;
    if (deadline != RD_NEVER) {
        int64_t left_us = (int64_t)((rd_time_left(deadline) + RD_US - 1) / RD_US);

        wait_us = left_us < wait_us ? left_us : wait_us;
    }
    /* With replies at hand the GIL is kept, as a busy thread could be slow to give it back. */
    if (!call->done && !(taken = take(queue, 0)) && wait_us)
        taken = take(queue, wait_us);
    unlock(queue);
    Py_XDECREF(taken);
    return taken || wait_us;
}

/* Under the lock. */
static int submit(struct queue_object *queue, const struct rd_call *call)
{
    ringd_request request = RINGD_INIT(ringd_request);
    void *room;
    int status = ringd_reserve(queue->handle, call->payload.len, &room, 0);

    if (status)
        return status;
    memcpy(room, call->payload.data, call->payload.len);
    request.type = call->message->index;
    request.id = (uintptr_t)call;
    request.key = call->key;
    if (call->deadline != RD_NEVER)
        request.timeout_us = rd_time_left(call->deadline) / RD_US + 1;
    return ringd_submit(queue->handle, &request, call->payload.len);
}

/* A queue can lose its lane whenever it reconnects. Returns false after an exception. */
static bool warn_of_fallback(struct queue_object *queue, const struct rd_call *call)
{
    const char *reason;
    char text[1024];
    bool news;

    if (!lock(queue))
        return false;
    reason = ringd_fallback_reason(queue->handle);
    news = reason && !queue->warned;
    queue->warned = reason;
    if (news)
        snprintf(text, sizeof text, "calls to %s take the slower socket, not a lane: %s",
                 call->message->title, reason);
    unlock(queue);
    return !news || PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", text) == 0;
}

/* Returns 1 if the call was sent, 0 if there is no room, and -1 after an exception. */
static int offer(struct queue_object *queue, struct rd_call *call)
{
    int status;

    if (queue->stale || call->message->schema != queue->schema) {
        rd_raise(RINGD_E_SCHEMA, "%s: the kernel changed; the request never ran",
                 call->message->title);
        return -1;
    }
    if (!warn_of_fallback(queue, call) || !lock(queue))
        return -1;
    if (PySet_Add(queue->pending, &call->base)) {
        unlock(queue);
        return -1;
    }
    if ((status = submit(queue, call)))
        PySet_Discard(queue->pending, &call->base);
    unlock(queue);
    if (!status || status == RINGD_E_FULL)
        return !status;
    /* The codec checked the request, so the queue has an older kernel's limits. */
    queue->stale = true;
    rd_raise_last(status);
    return -1;
}

static struct rd_call *as_call(PyObject *object)
{
    if (Py_IS_TYPE(object, rd_py.call))
        return (struct rd_call *)object;
    PyErr_SetString(PyExc_TypeError, "a Call is needed");
    return NULL;
}

static PyObject *queue_offer(struct queue_object *queue, PyObject *argument)
{
    struct rd_call *call = as_call(argument);
    int sent = call ? offer(queue, call) : -1;

    return sent < 0 ? NULL : PyBool_FromLong(sent);
}

static PyObject *queue_send(struct queue_object *queue, PyObject *argument)
{
    struct rd_call *call = as_call(argument);
    int sent = -1;

    while (call && !(sent = offer(queue, call))) {
        int again = advance(queue, call, call->deadline);

        if (again < 0)
            return NULL;
        if (!again)
            return rd_raise(RINGD_E_FULL, "%s: the queue had no room in time; it never ran",
                            call->message->title);
    }
    return sent < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *queue_wait(struct queue_object *queue, PyObject *const *arguments,
                            Py_ssize_t count)
{
    struct rd_call *call = as_call(count == 2 ? arguments[0] : Py_None);
    uint64_t deadline;
    int64_t wait_us;
    int again = 1;

    if (!call || !rd_read_seconds(arguments[1], "timeout", &wait_us))
        return NULL;
    deadline = rd_deadline(rd_now_ns(), (uint64_t)wait_us);
    while (!call->done && again > 0)
        again = advance(queue, call, deadline);
    return again < 0 ? NULL : PyBool_FromLong(call->done);
}

static PyObject *queue_take(struct queue_object *queue, PyObject *Py_UNUSED(arguments))
{
    PyObject *call;

    if (!lock(queue))
        return NULL;
    call = take(queue, 0);
    unlock(queue);
    return call ? call : Py_NewRef(Py_None);
}

static PyObject *queue_fileno(struct queue_object *queue, PyObject *Py_UNUSED(arguments))
{
    int fd;

    if (!lock(queue))
        return NULL;
    fd = ringd_fd(queue->handle);
    unlock(queue);
    return fd < 0 ? rd_raise_last(fd) : PyLong_FromLong(fd);
}

static PyObject *queue_serves(struct queue_object *queue, PyObject *schema)
{
    uint64_t wanted = PyLong_AsUnsignedLongLong(schema);

    if (PyErr_Occurred())
        return NULL;
    return PyBool_FromLong(!queue->stale && queue->generation == generation &&
                           queue->schema == wanted);
}

PyObject *rd_queue_new(ringd_queue *handle, uint64_t schema)
{
    PyObject *pending = PySet_New(NULL);
    struct queue_object *queue =
        pending ? (struct queue_object *)PyType_GenericAlloc(rd_py.queue, 0) : NULL;

    if (!queue) {
        Py_XDECREF(pending);
        ringd_close(handle);
        return NULL;
    }
    queue->handle = handle;
    queue->schema = schema;
    queue->pending = pending;
    queue->generation = generation;
    pthread_mutex_init(&queue->lock, NULL);
    pthread_mutex_init(&queue->next_in_line, NULL);
    return &queue->base;
}

static void queue_dealloc(struct queue_object *queue)
{
    ringd_close(queue->handle);
    Py_DECREF(queue->pending);
    rd_free_object(queue);
}

static PyMethodDef methods[] = {
    {"offer", RD_METHOD(queue_offer), METH_O, NULL},
    {"send", RD_METHOD(queue_send), METH_O, NULL},
    {"wait", RD_METHOD(queue_wait), METH_FASTCALL, NULL},
    {"take", RD_METHOD(queue_take), METH_NOARGS, NULL},
    {"fileno", RD_METHOD(queue_fileno), METH_NOARGS, NULL},
    {"serves", RD_METHOD(queue_serves), METH_O, NULL},
    {0},
};

PyType_Spec rd_queue_spec = {
    .name = "ringd._native.Queue",
    .basicsize = sizeof(struct queue_object),
    .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, queue_dealloc}, {Py_tp_methods, methods}, {0}},
};
