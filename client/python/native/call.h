/* A Call: one request, from when a Codec packs it until its reply is unpacked. */
#ifndef RD_CALL_H
#define RD_CALL_H

#include "client/python/native/form.h"

/* One message type of a kernel. */
struct rd_message_form {
    struct rd_form request, reply;
    uint64_t schema;
    uint32_t index;
    size_t max_request_bytes;
    bool keyed;
    char title[RD_KERNEL_NAME_MAX + RD_MESSAGE_NAME_MAX + 2]; /* "kernel.message" */
};

struct rd_call {
    PyObject base;
    PyObject *codec; /* keeps `message` alive */
    const struct rd_message_form *message;
    uint64_t key;
    uint64_t deadline; /* or RD_NEVER */
    bool done;
    int status;
    uint64_t epoch, writes;
    struct rd_buffer payload; /* the request; once done, the reply or the error's text */
};

/*
 * Packs a request. `fields` holds its fields, and `keywords` its options; or `fields` is None, and
 * `keywords` holds both.
 */
PyObject *rd_call_new(PyObject *codec, const struct rd_message_form *message, PyObject *fields,
                      PyObject *keywords);

/* Copies the reply. It cannot fail, and runs no Python code. */
void rd_call_finish(struct rd_call *call, const ringd_reply *reply);

#endif
