/* Events in Python: the types that carry them, and their data to and from MessagePack. */
#ifndef RD_PYTHON_TOPICS_H
#define RD_PYTHON_TOPICS_H

#include "client/python/native/native.h"

#include "proto/base/buffer.h"

static inline bool rd_is_bytes(PyObject *value)
{
    return PyBytes_Check(value) || PyByteArray_Check(value) || PyMemoryView_Check(value);
}

/* Any one MessagePack value as plain Python. */
PyObject *rd_value_load(const void *data, size_t len);

/* Appends None, a bool, number, str or bytes, or a list, tuple, mapping or NumPy array of them. */
bool rd_value_dump(struct rd_buffer *out, PyObject *value);

#endif
