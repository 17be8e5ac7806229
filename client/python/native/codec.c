/* A Codec: the forms of one version of a kernel's messages, made from its description. */
#include "client/python/native/call.h"

#include "proto/schema/description.h"

struct codec_object {
    PyObject base;
    struct rd_description kernel;
    struct rd_message_form *messages;
    PyObject *indices; /* by name */
};

static bool add_message(struct codec_object *codec, uint32_t index)
{
    const struct rd_message *message = &codec->kernel.schema->messages[index];
    struct rd_message_form *form = &codec->messages[index];
    PyObject *number = PyLong_FromUnsignedLong(index);
    bool named = number && PyDict_SetItemString(codec->indices, message->name, number) == 0;

    Py_XDECREF(number);
    form->schema = codec->kernel.strict_schema; /* as the codec fills in the defaults */
    form->index = index;
    form->max_request_bytes = codec->kernel.messages[index].max_request_bytes;
    form->keyed = codec->kernel.messages[index].access == RD_ACCESS_KEYED;
    snprintf(form->title, sizeof form->title, "%s.%s", codec->kernel.id, message->name);
    if (!named || !rd_form_init(&form->request, message->request))
        return false;
    for (uint32_t i = 0; i < message->request->count; i++) {
        struct rd_form *field = &form->request.parts[i];

        field->takes_rows = codec->kernel.messages[index].access == RD_ACCESS_READ &&
                            field->type->kind == RD_KIND_ARRAY && !field->row_length;
    }
    return rd_form_init(&form->reply, message->reply);
}

static bool read_description(struct codec_object *codec, json_object *description)
{
    struct rd_error err;

    if (rd_description_from_json(&codec->kernel, description, &err))
        return rd_raise(err.status, "%s", err.text);
    codec->messages = PyMem_Calloc(codec->kernel.schema->message_count, sizeof *codec->messages);
    if (!codec->messages || !(codec->indices = PyDict_New()))
        return PyErr_NoMemory();
    for (uint32_t i = 0; i < codec->kernel.schema->message_count; i++)
        if (!add_message(codec, i))
            return false;
    return true;
}

static PyObject *codec_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    json_object *description;
    struct rd_error err;
    const char *text;
    PyObject *codec;

    if (!PyArg_ParseTuple(arguments, "s", &text))
        return NULL;
    if (rd_json_parse(text, strlen(text), &description, &err))
        return rd_raise(err.status, "%s", err.text);
    codec = PyType_GenericAlloc(type, 0);
    if (codec && !read_description((struct codec_object *)codec, description))
        Py_CLEAR(codec);
    json_object_put(description);
    return codec;
}

static PyObject *codec_pack(struct codec_object *codec, PyObject *const *arguments,
                            Py_ssize_t count)
{
    PyObject *index;
    const char *name;

    if (count != 3 || !PyDict_Check(arguments[2]))
        return PyErr_Format(PyExc_TypeError, "pack() takes a name, fields and a dict");
    if ((index = PyDict_GetItem(codec->indices, arguments[0])))
        return rd_call_new(&codec->base, &codec->messages[PyLong_AsLong(index)], arguments[1],
                           arguments[2]);
    if (!(name = PyUnicode_AsUTF8AndSize(arguments[0], NULL)))
        return NULL;
    return rd_raise(RINGD_E_UNKNOWN_TYPE, "kernel '%s' no longer has a message '%s'",
                    codec->kernel.id, name);
}

static void codec_dealloc(struct codec_object *codec)
{
    for (uint32_t i = 0; codec->messages && i < codec->kernel.schema->message_count; i++) {
        rd_form_free(&codec->messages[i].request);
        rd_form_free(&codec->messages[i].reply);
    }
    PyMem_Free(codec->messages);
    Py_XDECREF(codec->indices);
    rd_description_release(&codec->kernel);
    rd_free_object(codec);
}

static PyMethodDef methods[] = {
    {"pack", RD_METHOD(codec_pack), METH_FASTCALL, NULL},
    {0},
};

PyType_Spec rd_codec_spec = {
    .name = "ringd._native.Codec",
    .basicsize = sizeof(struct codec_object),
    .slots =
        (PyType_Slot[]){
            {Py_tp_new, codec_new}, {Py_tp_dealloc, codec_dealloc}, {Py_tp_methods, methods}, {0}},
};
