/* A Codec: the forms of one version of a kernel's messages, made from its description. */
#include "client/python/native/call.h"

#include "proto/json.h"

struct codec_object {
    PyObject base;
    struct rd_schema *schema;
    uint64_t strict_schema; /* which covers the defaults, as the codec fills those in */
    struct rd_message_form *messages;
    PyObject *indices; /* by name */
    char kernel[RD_KERNEL_NAME_MAX + 1];
};

static bool add_message(struct codec_object *codec, uint32_t index, json_object *description)
{
    const struct rd_message *message = &codec->schema->messages[index];
    struct rd_message_form *form = &codec->messages[index];
    PyObject *number = PyLong_FromUnsignedLong(index);
    bool named = number && PyDict_SetItemString(codec->indices, message->name, number) == 0;

    Py_XDECREF(number);
    form->schema = codec->strict_schema;
    form->index = index;
    form->max_request_bytes = (uint32_t)rd_json_u64(description, "max_request_bytes", 0);
    form->keyed = !strcmp(rd_json_string(description, "access", ""), "keyed");
    snprintf(form->title, sizeof form->title, "%s.%s", codec->kernel, message->name);
    return named && rd_form_init(&form->request, message->request) &&
           rd_form_init(&form->reply, message->reply);
}

static bool read_description(struct codec_object *codec, json_object *description)
{
    json_object *messages = rd_json_member(description, "messages", json_type_array);
    struct rd_error err;

    snprintf(codec->kernel, sizeof codec->kernel, "%s", rd_json_string(description, "id", ""));
    if (!(codec->schema = rd_schema_from_json(description, &err)))
        return rd_raise(err.status, "%s: %s", codec->kernel, err.text);
    codec->strict_schema = rd_json_u64(description, "strict_schema", 0);
    codec->messages = PyMem_Calloc(codec->schema->message_count, sizeof *codec->messages);
    if (!codec->messages || !(codec->indices = PyDict_New()))
        return PyErr_NoMemory();
    for (uint32_t i = 0; i < codec->schema->message_count; i++)
        if (!add_message(codec, i, json_object_array_get_idx(messages, i)))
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
    return rd_raise(RINGD_E_UNKNOWN_TYPE, "kernel '%s' no longer has a message '%s'", codec->kernel,
                    name);
}

static void codec_dealloc(struct codec_object *codec)
{
    for (uint32_t i = 0; codec->messages && i < codec->schema->message_count; i++) {
        rd_form_free(&codec->messages[i].request);
        rd_form_free(&codec->messages[i].reply);
    }
    PyMem_Free(codec->messages);
    Py_XDECREF(codec->indices);
    rd_schema_free(codec->schema);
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
