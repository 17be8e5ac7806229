/* Importing the module: its types, and what it borrows from other modules. */
#include "client/python/native/native.h"

static bool borrow(PyObject **object, const char *module_name, const char *name)
{
    PyObject *module = PyImport_ImportModule(module_name);

    *object = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *object;
}

static bool add_type(PyObject *module, PyTypeObject **type, PyType_Spec *spec)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool fill(PyObject *module)
{
    return borrow(&rd_py.asarray, "numpy", "asarray") &&
           borrow(&rd_py.complex, "numpy", "complexfloating") &&
           borrow(&rd_py.dtype, "numpy", "dtype") && borrow(&rd_py.empty, "numpy", "empty") &&
           borrow(&rd_py.from_dlpack, "numpy", "from_dlpack") &&
           borrow(&rd_py.ndarray, "numpy", "ndarray") && borrow(&rd_py.record, "numpy", "void") &&
           borrow(&rd_py.json_loads, "json", "loads") &&
           borrow(&rd_py.mapping, "collections.abc", "Mapping") &&
           borrow(&rd_py.error_for, "ringd._errors", "_error_for") &&
           borrow(&rd_py.many_rows, "ringd._errors", "_ManyRowsError") &&
           borrow(&rd_py.reply, "ringd._reply", "Reply") &&
           (rd_py.key = PyUnicode_InternFromString("key")) &&
           (rd_py.timeout = PyUnicode_InternFromString("timeout")) &&
           (rd_py.epoch = PyUnicode_InternFromString("_epoch")) &&
           (rd_py.writes = PyUnicode_InternFromString("_writes")) &&
           add_type(module, &rd_py.call, &rd_call_spec) &&
           add_type(module, &rd_py.codec, &rd_codec_spec) &&
           add_type(module, &rd_py.connection, &rd_connection_spec) &&
           add_type(module, &rd_py.publisher, &rd_publisher_spec) &&
           add_type(module, &rd_py.queue, &rd_queue_spec) &&
           add_type(module, &rd_py.subscription, &rd_subscription_spec) &&
           PyModule_AddStringConstant(module, "version", ringd_version()) == 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "ringd._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);

    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
