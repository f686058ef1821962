/* Makes a checkpoint from a pickle, and from the values that its persistent ids stand for. */
#include "native.h"

/* PyBUF_WRITE, which the limited API names only from Python 3.11 on. */
enum { WRITABLE = 0x200 };

static bool produce(void *function, uint64_t offset, void *buffer, size_t size)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *done =
        PyObject_CallFunction(function, "KN", (unsigned long long)offset,
                              PyMemoryView_FromMemory(buffer, (Py_ssize_t)size, WRITABLE));
    /* The function keeps its own exception, since this thread may not be the caller's. */
    PyErr_Clear();
    Py_XDECREF(done);
    PyGILState_Release(gil);
    return done != NULL;
}

/* source is an address, or a function that produces the bytes. */
static sd_storage *make_storage(PyObject *source, unsigned long long size, const char *device)
{
    sd_storage_options options = {sizeof options, device, .context = source};
    sd_storage *storage;
    sd_error err;
    sd_status status =
        PyLong_Check(source)
            ? sd_storage_wrap(&storage, PyLong_AsVoidPtr(source), size, &options, &err)
            : sd_storage_produce(&storage, produce, size, &options, &err);
    if (status != SD_OK)
        raise_error(&err);
    return storage;
}

static sd_value *build_array(sd_builder *builder, const sd_storage *storage, sd_dtype dtype,
                             PyObject *sizes)
{
    int64_t shape[SD_MAX_RANK];
    Py_ssize_t rank = PyTuple_Size(sizes);
    for (Py_ssize_t d = 0; d < rank && d < SD_MAX_RANK; d++)
        shape[d] = PyLong_AsLongLong(PyTuple_GetItem(sizes, d));
    sd_tensor *tensor = NULL;
    sd_error err;
    if (!PyErr_Occurred() &&
        sd_tensor_new(&tensor, storage, dtype, (size_t)rank, shape, NULL, &err) != SD_OK)
        raise_error(&err);
    sd_value *value = sd_build_tensor(builder, tensor);
    sd_tensor_free(tensor);
    return value;
}

/* The length of a tuple tells its kind. A failure is either the builder's, or raised. */
static sd_value *build_external(sd_builder *builder, PyObject *external)
{
    const char *first;
    const char *second;
    const sd_tensor *tensor;
    if (!PyTuple_Check(external))
        return to_tensor(external, &tensor) ? sd_build_tensor(builder, tensor) : NULL;
    if (PyTuple_Size(external) == 2)
        return PyArg_ParseTuple(external, "ss", &first, &second)
                   ? sd_build_global(builder, first, second)
                   : NULL;
    PyObject *source;
    unsigned long long size;
    PyObject *owner;
    PyObject *shape = NULL;
    if (!PyArg_ParseTuple(external, "OKszO|O!", &source, &size, &first, &second, &owner,
                          &PyTuple_Type, &shape))
        return NULL;
    sd_storage *storage = make_storage(source, size, first);
    sd_dtype dtype = sd_dtype_from_name(second);
    sd_value *value = !storage ? NULL
                      : shape  ? build_array(builder, storage, dtype, shape)
                               : sd_build_storage(builder, storage, dtype);
    sd_storage_free(storage);
    return value;
}

static PyObject *build(PyObject *module, PyObject *args)
{
    (void)module;
    const char *pickle;
    Py_ssize_t size;
    PyObject *externals;
    if (!PyArg_ParseTuple(args, "y#O!", &pickle, &size, &PyList_Type, &externals))
        return NULL;
    size_t count = (size_t)PyList_Size(externals);
    sd_value **values = PyMem_Malloc(count * sizeof(sd_value *));
    if (!values)
        return PyErr_NoMemory();
    sd_builder *builder;
    sd_checkpoint *checkpoint = NULL;
    sd_error err;
    sd_status status = sd_builder_new(&builder, &err);
    for (size_t i = 0; i < count && !PyErr_Occurred(); i++)
        values[i] = build_external(builder, PyList_GetItem(externals, (Py_ssize_t)i));
    if (status == SD_OK && !PyErr_Occurred())
        WITHOUT_GIL(sd_builder_finish(
            &checkpoint, builder, sd_build_pickled(builder, pickle, (size_t)size, values, count),
            &err));
    sd_builder_free(builder);
    PyMem_Free(values);
    if (checkpoint)
        return wrap_checkpoint(checkpoint, externals);
    return PyErr_Occurred() ? NULL : raise_error(&err);
}

PyMethodDef build_functions[] = {{"build", build, METH_VARARGS, NULL}, {0}};
