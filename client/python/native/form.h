/* A message type's form in Python, and the conversions between its values and packed payloads. */
#ifndef RD_FORM_H
#define RD_FORM_H

#include "client/python/native/native.h"

#include "proto/schema/types.h"

/* A type, with the Python objects that converting it needs, made once. */
struct rd_form {
    const struct rd_type *type;
    PyObject *dtype;       /* NULL if the type holds a span, which NumPy cannot */
    PyObject *name;        /* of a field; interned */
    PyObject *fallback;    /* a field's default, or NULL */
    PyObject *labels;      /* a tensor's, as an array of objects; or NULL */
    uint32_t row_length;   /* a field's */
    bool takes_rows;       /* a matrix in this field stands for a request for each row */
    struct rd_form *parts; /* a struct's fields, or a sequence's element */
};

/* Fills a zeroed form. Free it whether or not this fails. */
bool rd_form_init(struct rd_form *form, const struct rd_type *type);
void rd_form_free(struct rd_form *form);

/* The field of a struct that has this name, or NULL. */
const struct rd_form *rd_form_field(const struct rd_form *form, PyObject *name);

/*
 * Fills the empty buffer `out` with a request of up to `limit` bytes. Errors start with `title`
 * and name the field.
 */
bool rd_pack(const struct rd_form *form, PyObject *value, const char *title, size_t limit,
             struct rd_buffer *out);

/* The value at offset `at`, with memory of its own, of a payload that rd_codec_check() has passed.
 */
PyObject *rd_unpack(const struct rd_form *form, const uint8_t *payload, size_t at);

#endif
