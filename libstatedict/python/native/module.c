/* The module itself, and what its parts share. */
#include "native.h"

static const char CHECKPOINT[] = "statedict.checkpoint";
static const char TENSOR[] = "statedict.tensor";

PyObject *raise_error(const sd_error *err)
{
    PyObject *candidates = PyList_New(0);
    for (size_t i = 0; sd_error_candidate(err, i); i++)
        append(&candidates, raw_text(sd_error_candidate(err, i)));
    PyObject *errors = candidates ? PyImport_ImportModule("statedict._errors") : NULL;
    PyObject *error = errors ? PyObject_CallMethod(errors, "from_library", "iiNNO", err->status,
                                                   sd_error_cause(err), raw_text(err->message),
                                                   raw_text(err->advice), candidates)
                             : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(candidates);
    return NULL;
}

PyObject *none_if_ok(sd_status status, const sd_error *err)
{
    return status == SD_OK ? Py_BuildValue("") : raise_error(err);
}

static void destroy_checkpoint(PyObject *capsule)
{
    sd_checkpoint_free(PyCapsule_GetPointer(capsule, CHECKPOINT));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

static void destroy_tensor(PyObject *capsule)
{
    PyObject *owner = PyCapsule_GetContext(capsule);
    if (!owner)
        sd_tensor_free(PyCapsule_GetPointer(capsule, TENSOR));
    Py_XDECREF(owner);
}

static PyObject *wrap(void *handle, const char *name, PyCapsule_Destructor destroy, PyObject *owner)
{
    PyObject *capsule = PyCapsule_New(handle, name, destroy);
    if (capsule && owner) {
        Py_INCREF(owner);
        PyCapsule_SetContext(capsule, owner);
    }
    return capsule;
}

PyObject *wrap_checkpoint(sd_checkpoint *checkpoint, PyObject *owner)
{
    PyObject *capsule = wrap(checkpoint, CHECKPOINT, destroy_checkpoint, owner);
    if (!capsule)
        sd_checkpoint_free(checkpoint);
    return capsule;
}

PyObject *wrap_tensor(const sd_tensor *tensor, PyObject *owner)
{
    PyObject *capsule = wrap((sd_tensor *)tensor, TENSOR, destroy_tensor, owner);
    if (!capsule && !owner)
        sd_tensor_free((sd_tensor *)tensor);
    return capsule;
}

int to_checkpoint(PyObject *capsule, void *checkpoint)
{
    return (*(sd_checkpoint **)checkpoint = PyCapsule_GetPointer(capsule, CHECKPOINT)) != NULL;
}

int to_tensor(PyObject *capsule, void *tensor)
{
    return (*(const sd_tensor **)tensor = PyCapsule_GetPointer(capsule, TENSOR)) != NULL;
}

static bool goes_on(void *flag, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    return !*(volatile char *)flag;
}

int to_work(PyObject *stop, void *work)
{
    if (!PyByteArray_Check(stop) || PyByteArray_Size(stop) == 0) {
        PyErr_SetString(PyExc_TypeError, "stop must be a bytearray that is not empty");
        return 0;
    }
    *(sd_work_options *)work =
        (sd_work_options){sizeof(sd_work_options), 0, goes_on, PyByteArray_AsString(stop)};
    return 1;
}

int to_optional_path(PyObject *bytes, void *path)
{
    *(char **)path = NULL;
    return bytes == Py_None || PyBytes_AsStringAndSize(bytes, path, NULL) == 0;
}

void append(PyObject **list, PyObject *item)
{
    if (!item || (*list && PyList_Append(*list, item) < 0))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *raw_text(const char *text)
{
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape")
                : Py_BuildValue("");
}

PyObject *path_text(const sd_path *path)
{
    size_t capacity = sd_path_text(path, NULL, 0) + 1;
    char *text = PyMem_Malloc(capacity);
    if (!text)
        return PyErr_NoMemory();
    sd_path_text(path, text, capacity);
    PyObject *result = raw_text(text);
    PyMem_Free(text);
    return result;
}

PyObject *value_text(const sd_value *value)
{
    char text[120];
    return raw_text(value ? sd_value_describe(value, text, sizeof text) : NULL);
}

PyObject *omission_tuple(const sd_omission *omission)
{
    return Py_BuildValue("NNNN",
                         omission->file ? raw_text(omission->file) : path_text(omission->path),
                         raw_text(omission->reason), PyBool_FromLong(omission->has_weights),
                         PyBool_FromLong(omission->is_beside_model));
}

static PyObject *escape(PyObject *module, PyObject *args)
{
    (void)module;
    const char *text;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &text, &size))
        return NULL;
    size_t capacity = sd_text_escape(NULL, 0, text, (size_t)size) + 1;
    char *safe = PyMem_Malloc(capacity);
    if (!safe)
        return PyErr_NoMemory();
    sd_text_escape(safe, capacity, text, (size_t)size);
    PyObject *result = raw_text(safe);
    PyMem_Free(safe);
    return result;
}

PyMODINIT_FUNC PyInit__native(void);

/* NOLINTNEXTLINE(bugprone-reserved-identifier): Python asks for this name */
PyMODINIT_FUNC PyInit__native(void)
{
    static PyMethodDef own[] = {{"escape", escape, METH_VARARGS, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "statedict._native",
                                     .m_methods = own};
    PyMethodDef *const parts[] = {
        checkpoint_functions, value_functions,   tensor_functions, build_functions,
        fit_functions,        verdict_functions, number_functions, NULL};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && parts[i]; i++) {
        if (PyModule_AddFunctions(module, parts[i]) < 0)
            Py_CLEAR(module);
    }
    if (module && PyModule_AddStringConstant(module, "VERSION", sd_version()) < 0)
        Py_CLEAR(module);
    return module;
}
