/* Makes a type's form: its NumPy dtype, and its fields' names and defaults. */
#include "client/python/native/form.h"

#include "proto/base/json.h"
#include "proto/schema/scalar.h"

static uint32_t part_count(const struct rd_type *type)
{
    return type->kind == RD_KIND_STRUCT ? type->count : !rd_type_is_scalar(type);
}

static PyObject *scalar_dtype(const struct rd_type *type)
{
    static const char kinds[] = {[RD_KIND_BOOL] = 'b',
                                 [RD_KIND_SIGNED] = 'i',
                                 [RD_KIND_UNSIGNED] = 'u',
                                 [RD_KIND_FLOAT] = 'f'};

    return PyObject_CallFunction(rd_py.dtype, "N",
                                 PyUnicode_FromFormat("%c%u", kinds[type->kind], type->size));
}

/* One dtype for all of f32[2][3], as NumPy does not merge a subarray of subarrays. */
static PyObject *array_dtype(const struct rd_form *form)
{
    const struct rd_form *base = form->parts;
    PyObject *shape;
    unsigned rank = 1;

    for (; base->type->element; base = base->parts)
        rank++;
    if (!(shape = PyTuple_New(rank)))
        return NULL;
    for (unsigned i = 0; i < rank; i++, form = form->parts)
        PyTuple_SetItem(shape, i, PyLong_FromUnsignedLong(form->type->count));
    return PyObject_CallFunction(rd_py.dtype, "((ON))", base->dtype, shape);
}

static PyObject *struct_dtype(const struct rd_form *form)
{
    const struct rd_type *type = form->type;
    PyObject *names = PyList_New(type->count), *formats = PyList_New(type->count);
    PyObject *offsets = PyList_New(type->count);

    for (uint32_t i = 0; names && formats && offsets && i < type->count; i++) {
        PyList_SetItem(names, i, Py_NewRef(form->parts[i].name));
        PyList_SetItem(formats, i, Py_NewRef(form->parts[i].dtype));
        PyList_SetItem(offsets, i, PyLong_FromUnsignedLong(type->fields[i].offset));
    }
    return PyObject_CallFunction(rd_py.dtype, "{sNsNsNsI}", "names", names, "formats", formats,
                                 "offsets", offsets, "itemsize", type->size);
}

static PyObject *from_json(json_object *value)
{
    return PyObject_CallFunction(rd_py.json_loads, "y", rd_json_text(value, false));
}

static bool init_field(struct rd_form *form, const struct rd_field *field)
{
    if (!rd_form_init(form, field->type) || !(form->name = PyUnicode_InternFromString(field->name)))
        return false;
    form->row_length = field->row_length;
    if (field->type->labels && !(form->labels = PyObject_CallFunction(
                                     rd_py.asarray, "Ns", from_json(field->type->labels), "O")))
        return false;
    return !field->default_value || (form->fallback = from_json(field->default_value));
}

bool rd_form_init(struct rd_form *form, const struct rd_type *type)
{
    bool is_struct = type->kind == RD_KIND_STRUCT;

    form->type = type;
    if (rd_type_is_scalar(type))
        return (form->dtype = scalar_dtype(type));

    if (!(form->parts = PyMem_Calloc(part_count(type), sizeof *form->parts)))
        return PyErr_NoMemory();
    for (uint32_t i = 0; i < part_count(type); i++)
        if (is_struct ? !init_field(&form->parts[i], &type->fields[i])
                      : !rd_form_init(&form->parts[i], type->element))
            return false;
    return type->span_count || (form->dtype = is_struct ? struct_dtype(form) : array_dtype(form));
}

void rd_form_free(struct rd_form *form)
{
    for (uint32_t i = 0; form->parts && i < part_count(form->type); i++)
        rd_form_free(&form->parts[i]);
    PyMem_Free(form->parts);
    Py_XDECREF(form->dtype);
    Py_XDECREF(form->name);
    Py_XDECREF(form->fallback);
    Py_XDECREF(form->labels);
}

const struct rd_form *rd_form_field(const struct rd_form *form, PyObject *name)
{
    /* Keywords in source code are interned, so only other names need comparing. */
    for (uint32_t i = 0; i < form->type->count; i++)
        if (form->parts[i].name == name)
            return &form->parts[i];
    for (uint32_t i = 0; PyUnicode_Check(name) && i < form->type->count; i++)
        if (PyUnicode_Compare(form->parts[i].name, name) == 0)
            return &form->parts[i];
    return NULL;
}
